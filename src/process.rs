//! Living in someone else's process: `fork`, exit, signals, cancellation, threads and messages.

pub mod boundary;
mod coverage;
mod exit;
mod message;
pub mod signals;
pub mod tls;

pub use coverage::Coverage;
pub use exit::{exit_status, exiting, report_at_exit};
pub use message::print;
pub(crate) use message::{log, message};

use cuota_driver::cuda;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static FORKED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    /// glibc's `atexit` whose handler is given the exit status. The two share one list.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Whether this is the child of a process that had initialised CUDA. The driver is unusable here, any
/// lock may be held by a thread that is gone, and the accounts are the parent's: the shim stands aside.
#[inline]
pub fn forked() -> bool {
    FORKED.load(Relaxed)
}

/// Whether exit is waiting for this thread. The program's own are served to the end.
pub fn must_stop() -> bool {
    exiting() && tls::local().is_ours.get()
}

/// Call this once the driver is initialised, so that the exit handler runs before the driver's own.
/// `in_child` may only store to atomics, because a signal handler may fork.
pub fn register_handlers(in_child: extern "C" fn()) {
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.swap(true, Relaxed) {
        // These calls take locks that `fork` and `exit` need, so no signal handler may run meanwhile.
        // SAFETY: the handlers are plain functions of a library that is never unloaded.
        signals::all_blocked(|| unsafe {
            libc::pthread_atfork(None, None, Some(mark_forked));
            libc::pthread_atfork(None, None, Some(in_child));
            on_exit(exit::at_exit, std::ptr::null_mut());
        });
    }
}

extern "C" fn mark_forked() {
    FORKED.store(true, Relaxed);
}

/// Runs work of the library's own, unless exit has begun. No capture of the program's is ruined by
/// its calls, and a panic ends only that piece of work.
pub fn in_background<T>(work: impl FnOnce() -> T) -> Option<T> {
    let work = || catch_unwind(AssertUnwindSafe(|| cuda::relaxed(work))).ok();
    exit::unless_exiting(&exit::AT_WORK, work)?
}

/// As `in_background`, for work that runs the program's own code and may block. Exit waits less for it.
pub fn beside_the_program<T>(work: impl FnOnce() -> T) -> Option<T> {
    exit::unless_exiting(&exit::IN_PROGRAM, || {
        catch_unwind(AssertUnwindSafe(work)).ok()
    })?
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let body = || {
        tls::local().is_ours.set(true);
        body();
    };
    signals::all_blocked(|| std::thread::Builder::new().name(name.into()).spawn(body)).map(drop)
}
