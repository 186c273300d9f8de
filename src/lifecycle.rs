//! `fork`, exit, and the library's own threads.

use crate::shim::{GATE, Shim};
use crate::tls;
use parking_lot::RwLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

static FORKED: AtomicBool = AtomicBool::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);
/// Read by the library's own threads while they may call the driver.
static AT_WORK: RwLock<()> = RwLock::new(());

/// How long exit waits for those threads to leave the driver.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

/// Whether this is the child of a process that had initialised CUDA. The driver is unusable here, any
/// lock may be held by a thread that is gone, and the accounts are the parent's: the shim stands aside.
#[inline]
pub fn forked() -> bool {
    FORKED.load(Relaxed)
}

pub fn exiting() -> bool {
    EXITING.load(Acquire)
}

/// Whether exit is waiting for this thread. The program's own are served to the end.
pub fn must_stop() -> bool {
    exiting() && tls::local().is_ours.get()
}

/// Call once the driver is initialised, so that the exit handler runs before the driver's own.
pub fn watch() {
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.swap(true, Relaxed) {
        // SAFETY: the handlers are plain functions of a library that is never unloaded.
        unsafe {
            libc::pthread_atfork(None, None, Some(in_child));
            libc::atexit(at_exit);
        }
    }
}

extern "C" fn in_child() {
    FORKED.store(true, Relaxed);
    GATE.bypass();
    crate::shim::close_fast_path();
}

extern "C" fn at_exit() {
    if forked() {
        return;
    }
    EXITING.store(true, Release);
    let _quiet = AT_WORK.try_write_for(EXIT_PATIENCE);
    let _ignored = std::panic::catch_unwind(|| Shim::get().map(Shim::finish));
}

/// Runs work of the library's own, unless exit has begun. No capture of the program's is ruined by
/// its calls, and a panic ends only that piece of work.
pub fn in_background<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _at_work = AT_WORK.read_recursive();
    (!exiting()).then(|| {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| crate::cuda::relaxed(work))).ok()
    })?
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let body = || {
        tls::local().is_ours.set(true);
        body();
    };
    // SAFETY: the sets are plain data, and the caller's mask is put back before returning.
    unsafe {
        let (mut all, mut previous) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
        let spawned = std::thread::Builder::new().name(name.into()).spawn(body);
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, std::ptr::null_mut());
        spawned.map(drop)
    }
}
