//! A simulated `libnvidia-ml.so.1`. It reads the machine's accounts and needs no CUDA in the process.

use cuota_sim_machine::abi::{Null, Out};
use cuota_sim_machine::{rules::Rules, settings::settings};
use std::ffi::c_char;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// Defines entry points, each under one or more names, and lists the names in `SYMBOLS`.
macro_rules! entries {
    ($([$($name:ident),+] fn $arguments:tt $body:block)*) => {
        pub(crate) const SYMBOLS: &[&str] = &[$($(stringify!($name)),+),*];
        $($(entries!(@one $name $arguments $body);)+)*
    };
    (@one $name:ident ($($argument:tt: $type:ty),*) $body:block) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> i32 {
            $crate::call(stringify!($name), || $body)
        }
    };
}

mod device;
mod memory;
mod unsupported;

#[derive(Clone, Copy)]
enum Error {
    Uninitialized = 1,
    InvalidArgument = 2,
    NotSupported = 3,
    NotFound = 6,
    InsufficientSize = 7,
    ArgumentVersionMismatch = 25,
    Unknown = 999,
}

type Result<T = ()> = std::result::Result<T, Error>;

impl From<Null> for Error {
    fn from(_: Null) -> Self {
        Self::InvalidArgument
    }
}

static STARTS: AtomicU32 = AtomicU32::new(0);

fn call(symbol: &str, body: impl FnOnce() -> Result) -> i32 {
    static RULES: LazyLock<Rules> = LazyLock::new(|| {
        let symbols = [
            SYMBOLS,
            device::SYMBOLS,
            memory::SYMBOLS,
            unsupported::SYMBOLS,
        ];
        Rules::from_environment(symbols.into_iter().flatten().copied(), "cu")
    });
    let needs_start =
        !symbol.starts_with("nvmlInit") && !symbol.starts_with("nvmlSystemGetCudaDriverVersion");
    match RULES.apply(symbol) {
        Some(0) => Error::Unknown as i32,
        Some(error) => error,
        None if needs_start && STARTS.load(SeqCst) == 0 => Error::Uninitialized as i32,
        None => body().map_or_else(|error| error as i32, |()| 0),
    }
}

fn set_text(out: Out<u8>, text: &str, room: u32) -> Result {
    if text.len() >= room as usize {
        return Err(Error::InsufficientSize);
    }
    out.set_text(text, room as usize)
}

/// A driver release of the right age, since tools choose their calls by it.
fn driver_release() -> &'static str {
    if let Some(release) = &settings().driver_release {
        return release;
    }
    match settings().driver_version {
        ..12000 => "520.0.0",
        12000..12040 => "535.0.0",
        12040..12080 => "550.0.0",
        12080..13000 => "570.0.0",
        13000.. => "580.0.0",
    }
}

entries! {
    [nvmlInit, nvmlInit_v2, nvmlInitWithFlags] fn() {
        STARTS.fetch_add(1, SeqCst);
        Ok(())
    }

    [nvmlShutdown] fn() {
        let stopped = STARTS.fetch_update(SeqCst, SeqCst, |starts| starts.checked_sub(1));
        stopped.map(drop).map_err(|_| Error::Uninitialized)
    }

    [nvmlSystemGetDriverVersion] fn(out: Out<u8>, room: u32) {
        set_text(out, driver_release(), room)
    }

    [nvmlSystemGetNVMLVersion] fn(out: Out<u8>, room: u32) {
        set_text(out, &format!("{}.{}", settings().driver_version / 1000, driver_release()), room)
    }

    [nvmlSystemGetCudaDriverVersion, nvmlSystemGetCudaDriverVersion_v2] fn(out: Out<i32>) {
        out.set(settings().driver_version)
    }

    [nvmlSystemGetProcessName] fn(pid: u32, out: Out<u8>, room: u32) {
        let pid = pid.wrapping_sub(settings().pid_offset);
        let program = std::fs::read_link(format!("/proc/{pid}/exe")).map_err(|_| Error::NotFound)?;
        out.set_text(&program.to_string_lossy(), room as usize)
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(error: i32) -> *const c_char {
    let text = match error {
        0 => c"Success",
        1 => c"Uninitialized",
        2 => c"Invalid Argument",
        3 => c"Not Supported",
        6 => c"Not Found",
        7 => c"Insufficient Size",
        25 => c"Argument Version Mismatch",
        _ => c"Unknown Error",
    };
    text.as_ptr()
}
