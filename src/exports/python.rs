//! Runs `python/providers.py` in the program's own interpreter, if it has one.
//!
//! Only CPython's stable ABI is used. The providers' thread evaluates the file, because the program's main
//! thread may never execute Python again. That must not overlap with the interpreter's finalisation, which
//! ends any other thread that wants the GIL. So a pending call, which CPython runs on the main thread
//! before it finalises, waits until the file has set up its exit handler.

use super::providers::{cuota_register_provider, cuota_unregister_provider};
use super::state;
use crate::process;
use crate::process::{boundary, log};
use crate::reclaim::providers;
use crate::shim::Shim;
use cuota_driver::dl::{self, Function};
use cuota_heap::poll_until;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

const SOURCE: &str = include_str!("python/providers.py");
/// `Py_file_input`
const FILE_INPUT: c_int = 257;
/// How long the main thread waits for the file to be evaluated.
const START_TIMEOUT: Duration = Duration::from_secs(2);

const CALL_ATTEMPTS: u32 = 20;
const CALL_PAUSE: Duration = Duration::from_millis(10);

type Object = *mut c_void;

macro_rules! python {
    ($($name:ident: fn($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The interpreter's functions. Those that take the GIL may end the thread, which unwinds it.
        #[allow(non_snake_case)]
        struct Python {
            $($name: unsafe extern "C-unwind" fn($($argument),*) $(-> $result)?,)*
        }

        impl Python {
            fn find() -> Option<Self> {
                Some(Self {$($name: {
                    let function = dl::first(&CString::new(stringify!($name)).ok()?)?;
                    type Signature = unsafe extern "C-unwind" fn($($argument),*) $(-> $result)?;
                    // SAFETY: this is the function's signature in the stable ABI.
                    unsafe { std::mem::transmute::<Function, Signature>(function) }
                },)*})
            }
        }
    };
}

python! {
    Py_IsInitialized: fn() -> c_int;
    Py_GetVersion: fn() -> *const c_char;
    Py_AddPendingCall: fn(extern "C" fn(*mut c_void) -> c_int, *mut c_void) -> c_int;
    PyGILState_Ensure: fn() -> c_int;
    PyGILState_Release: fn(c_int);
    PyEval_SaveThread: fn() -> *mut c_void;
    PyEval_RestoreThread: fn(*mut c_void);
    PyEval_GetBuiltins: fn() -> Object;
    PyDict_New: fn() -> Object;
    PyDict_SetItemString: fn(Object, *const c_char, Object) -> c_int;
    Py_CompileString: fn(*const c_char, *const c_char, c_int) -> Object;
    PyEval_EvalCode: fn(Object, Object, Object) -> Object;
    PyErr_Clear: fn();
}

type Switch = unsafe extern "C" fn() -> c_int;
/// `CALLBACK` in the module.
type Callback = unsafe extern "C-unwind" fn(c_int, *mut c_void) -> c_int;

static PYTHON: OnceLock<Python> = OnceLock::new();
/// `PyGC_Disable` and `PyGC_Enable`, which CPython 3.9 lacks.
static COLLECTOR: OnceLock<[Switch; 2]> = OnceLock::new();
static IS_EVALUATED: AtomicBool = AtomicBool::new(false);

/// Call this once, from `cuInit`. It does nothing in a program without Python.
#[inline(never)]
pub fn start(shim: &'static Shim) {
    let Some(python) = shim.settings.frameworks.then(Python::find).flatten() else {
        return;
    };
    let python = PYTHON.get_or_init(|| python);
    if let [Some(disable), Some(enable)] = [c"PyGC_Disable", c"PyGC_Enable"].map(dl::first) {
        // SAFETY: this is the functions' signature in the stable ABI.
        let switch = |function| unsafe { std::mem::transmute::<Function, Switch>(function) };
        COLLECTOR.get_or_init(|| [disable, enable].map(switch));
    }
    // SAFETY: these two need neither the GIL nor an interpreter, and the version is a static C string.
    let (is_running, version) = unsafe {
        let version = CStr::from_ptr((python.Py_GetVersion)());
        ((python.Py_IsInitialized)() != 0, version.to_string_lossy())
    };
    let version = version.split(' ').next().unwrap_or_default();
    let minor = version
        .strip_prefix("3.")
        .and_then(|rest| rest.split('.').next()?.parse().ok());
    let name = format!("Python {version}");
    if !is_running {
        return;
    } else if minor.is_none_or(|minor: u32| minor < 9) {
        return leave_alone(shim, &name, "cuota needs CPython 3.9 or a later 3.x");
    }
    // SAFETY: the interpreter is running, and this needs no GIL.
    if unsafe { (python.Py_AddPendingCall)(await_evaluation, std::ptr::null_mut()) } != 0 {
        return leave_alone(shim, &name, "its queue of pending calls is full");
    }
    providers::start(shim, move || {
        let source = source();
        if !boundary::without_thread_exit(|| evaluate(python, &source)) {
            leave_alone(shim, &name, "cuota's module failed; it needs ctypes");
        }
        IS_EVALUATED.store(true, Release);
    });
}

fn leave_alone(shim: &Shim, name: &str, reason: &str) {
    log!(shim.settings, "the cache of {name} is left alone: {reason}");
    shim.providers.report_problem(name);
}

/// The file, and a call of its `start`.
fn source() -> CString {
    let addresses = [
        cuota_register_provider as *const (),
        cuota_unregister_provider as *const (),
        report_problem as *const (),
        may_release as *const (),
        call_module as *const (),
        release as *const (),
    ];
    let addresses = addresses.map(<*const ()>::addr);
    CString::new(format!("{SOURCE}\nstart(*{addresses:?})\n")).unwrap_or_default()
}

/// The thread keeps its Python state and the module's objects for good, so that later calls are cheap.
fn evaluate(python: &Python, source: &CStr) -> bool {
    // SAFETY: the GIL is held from `PyGILState_Ensure` on, and every object is checked before it is used.
    unsafe {
        if (python.Py_IsInitialized)() == 0 {
            return true;
        }
        (python.PyGILState_Ensure)();
        let (globals, builtins) = ((python.PyDict_New)(), (python.PyEval_GetBuiltins)());
        let has_globals = !globals.is_null()
            && (python.PyDict_SetItemString)(globals, c"__builtins__".as_ptr(), builtins) == 0;
        let has_run = has_globals && {
            let code = (python.Py_CompileString)(source.as_ptr(), c"<cuota>".as_ptr(), FILE_INPUT);
            let run = || (python.PyEval_EvalCode)(code, globals, globals);
            !code.is_null() && !without_collection(run).is_null()
        };
        (python.PyErr_Clear)();
        (python.PyEval_SaveThread)();
        has_run
    }
}

/// A garbage collection here would run the program's finalisers on cuota's thread, which Tcl's, for
/// one, answer by aborting.
///
/// # Safety
/// The thread holds the GIL.
unsafe fn without_collection<T: Copy>(work: impl FnOnce() -> T + Copy) -> T {
    let Some([disable, enable]) = COLLECTOR.get() else {
        return work();
    };
    // SAFETY: the caller's promise.
    let was_enabled = unsafe { disable() } != 0;
    let result = work();
    if was_enabled {
        // SAFETY: the caller's promise.
        unsafe { enable() };
    }
    result
}

/// The `measure` of every Python provider. Its `data` is the module's own callback.
///
/// A thread that waits in an allocation or a free holds its framework's lock. To wait for that lock
/// with the GIL would stop the whole program, so the callback is called only when there is no such thread.
///
/// # Safety
/// The arguments are as for `cuota_measure_fn`, and the interpreter is running.
unsafe extern "C-unwind" fn call_module(
    callback: Callback,
    device: c_int,
    usage: *mut c_void,
) -> c_int {
    let (Some(python), Some(shim)) = (PYTHON.get(), state::shim()) else {
        return 1;
    };
    let is_lock_free = || !shim.gate.is_any_waiting() && !shim.providers.is_any_short();
    for _attempt in 0..CALL_ATTEMPTS {
        // SAFETY: the caller's promise, and the GIL is held between the first call and the last.
        let result = unsafe {
            let state = (python.PyGILState_Ensure)();
            let call = || callback(device, usage);
            let mut result = None;
            if is_lock_free() {
                result = Some(without_collection(call));
            }
            (python.PyGILState_Release)(state);
            result
        };
        match result {
            Some(result) => return result,
            None => std::thread::sleep(CALL_PAUSE),
        }
    }
    1
}

/// The `release` of every Python provider.
///
/// # Safety
/// As for `call_module`.
unsafe extern "C-unwind" fn release(callback: Callback, device: c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { call_module(callback, device, std::ptr::null_mut()) }
}

extern "C" fn await_evaluation(_: *mut c_void) -> c_int {
    let is_over = || IS_EVALUATED.load(Acquire) || process::forked();
    if let Some(python) = PYTHON.get().filter(|_| !is_over()) {
        // SAFETY: a pending call runs with the GIL, which is given up for the wait.
        unsafe {
            let thread = (python.PyEval_SaveThread)();
            poll_until(Instant::now() + START_TIMEOUT, is_over);
            (python.PyEval_RestoreThread)(thread);
        }
    }
    0
}

/// # Safety
/// Both arguments are C strings.
unsafe extern "C" fn report_problem(name: *const c_char, reason: *const c_char) {
    // SAFETY: the caller's promise.
    let [name, reason] = [name, reason].map(|it| unsafe { CStr::from_ptr(it) }.to_string_lossy());
    let [name, reason] = [name, reason].map(|it| cuota_config::printable(&it));
    state::shim().inspect(|shim| leave_alone(shim, &name, &reason));
}

/// A release may have waited so long for the GIL that a capture has stopped waiting for it.
extern "C" fn may_release() -> bool {
    state::shim()
        .is_some_and(|shim| !shim.providers.is_capture_beginning() && !shim.gate.capturing())
}
