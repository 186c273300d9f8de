//! Running a scenario in a child process, and calling the libraries from it.

use std::ffi::{CStr, CString};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};
use std::time::{Duration, Instant};
use std::{env, path::PathBuf, thread};

pub const MIB: u64 = 1 << 20;
pub const CONTEXT: u64 = 64 * MIB;
pub const INVALID_VALUE: i32 = 1;
pub const OUT_OF_MEMORY: i32 = 2;
pub const NOT_READY: i32 = 600;
pub const NOT_SUPPORTED: i32 = 801;

const IN_CHILD: &str = "SIMULATOR_TEST_CHILD";

/// Calls a function whose arguments are integers and pointers, and gives its whole return register.
macro_rules! raw {
    ($name:ident($($argument:expr),*)) => {
        $crate::support::invoke(stringify!($name), &[$($argument as u64),*])
    };
}

/// Gives the status.
macro_rules! status {
    ($($call:tt)*) => { raw!($($call)*) as i32 };
}

/// Expects success.
macro_rules! ok {
    ($($call:tt)*) => { assert_eq!(status!($($call)*), 0, "{}", stringify!($($call)*)) };
}

/// Expects success, and gives the result that the function stores through an extra first argument.
macro_rules! get {
    ($name:ident($($argument:expr),*)) => {{
        let mut result = 0_u64;
        ok!($name(&raw mut result $(, $argument)*));
        result
    }};
}

pub fn symbol(name: &str) -> u64 {
    let library = if name.starts_with("nvml") {
        "libnvidia-ml.so.1"
    } else {
        "libcuda.so.1"
    };
    let path: PathBuf = env::current_exe()
        .unwrap()
        .ancestors()
        .nth(2)
        .unwrap()
        .join("sim")
        .join(library);
    let (path, name) = (
        CString::new(path.to_str().unwrap()).unwrap(),
        CString::new(name).unwrap(),
    );
    // SAFETY: both strings are terminated.
    let address =
        unsafe { libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), name.as_ptr()) };
    assert!(!address.is_null(), "{path:?} lacks {name:?}");
    address as u64
}

pub fn invoke(name: &str, arguments: &[u64]) -> u64 {
    type Function = extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u64;
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: a C function ignores surplus arguments, and each test passes what its function expects.
    let function = unsafe { std::mem::transmute::<u64, Function>(symbol(name)) };
    function(
        at(0),
        at(1),
        at(2),
        at(3),
        at(4),
        at(5),
        at(6),
        at(7),
        at(8),
        at(9),
        at(10),
    )
}

/// In the test, runs the test again as a child and returns the outcome. In that child, runs the scenario.
fn isolate(variables: &[(&str, &str)], scenario: impl FnOnce()) -> Option<Output> {
    if env::var_os(IN_CHILD).is_some() {
        scenario();
        return None;
    }
    let machine = tempfile::tempdir().unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    child
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env_clear()
        .current_dir(&machine);
    Some(
        child
            .env(IN_CHILD, "1")
            .env("CUSIM_DIR", machine.path())
            .envs(variables.iter().copied())
            .output()
            .unwrap(),
    )
}

pub fn passes(variables: &[(&str, &str)], scenario: impl FnOnce()) {
    if let Some(output) = isolate(variables, scenario) {
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        assert!(
            String::from_utf8_lossy(&output.stdout).contains("1 passed"),
            "the scenario did not run"
        );
    }
}

pub fn aborts(variables: &[(&str, &str)], message: &str, scenario: impl FnOnce()) {
    if let Some(output) = isolate(variables, scenario) {
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.signal() == Some(libc::SIGABRT) && errors.contains(message),
            "{errors}"
        );
    }
}

/// Starts the driver, and makes the first device's primary context current.
pub fn start() -> u64 {
    ok!(cuInit(0));
    let context = get!(cuDevicePrimaryCtxRetain(0));
    ok!(cuCtxSetCurrent(context));
    context
}

pub fn used() -> u64 {
    raw!(cusim_used(0))
}

pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out");
        thread::sleep(Duration::from_millis(1));
    }
}

pub fn load(extra_ptx: &str) -> u64 {
    let source = CString::new([include_str!("../../kernels.ptx"), extra_ptx].concat()).unwrap();
    get!(cuModuleLoadData(source.as_ptr()))
}

pub fn launch(kernel: &CStr, stream: u64, arguments: &[u64]) {
    let function = get!(cuModuleGetFunction(load(""), kernel.as_ptr()));
    let pointers: Vec<&u64> = arguments.iter().collect();
    ok!(cuLaunchKernel(
        function,
        1,
        1,
        1,
        32,
        1,
        1,
        0,
        stream,
        pointers.as_ptr(),
        0
    ));
}

pub fn word_at(address: u64) -> u32 {
    let mut word = 0_u32;
    ok!(cuMemcpyDtoH_v2(&raw mut word, address, 4));
    word
}

/// An exportable handle on the first device.
pub fn create(size: u64) -> u64 {
    get!(cuMemCreate(size, [1_u32, 1, 1, 0, 0, 0, 0, 0].as_ptr(), 0))
}

pub fn grant(address: u64, size: u64) {
    ok!(cuMemSetAccess(address, size, [1_u32, 0, 3].as_ptr(), 1));
}

/// Maps a handle without granting access.
pub fn map(handle: u64, size: u64) -> u64 {
    let address = get!(cuMemAddressReserve(size, 0, 0, 0));
    ok!(cuMemMap(address, size, 0, handle, 0));
    address
}
