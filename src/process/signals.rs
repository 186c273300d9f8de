//! Keeps what the library does from raising or taking the program's signals.

use std::ffi::c_int;
use std::io;

fn set_of(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: the set is plain data, which these calls fill in.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        for signal in signals {
            libc::sigaddset(&mut set, *signal);
        }
        set
    }
}

fn blocking<T>(signals: &libc::sigset_t, body: impl FnOnce() -> T) -> T {
    let mut previous = set_of(&[]);
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, signals, &mut previous) };
    let result = body();
    // SAFETY: this puts back the mask that the thread had.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &previous, std::ptr::null_mut()) };
    result
}

/// Runs `body` with every signal blocked. A thread that it starts keeps that mask.
pub fn all_blocked<T>(body: impl FnOnce() -> T) -> T {
    let mut all = set_of(&[]);
    // SAFETY: the set is valid.
    unsafe { libc::sigfillset(&mut all) };
    blocking(&all, body)
}

/// Runs a write so that a closed pipe or the file size limit gives an error and no signal, and so that
/// a job in a terminal's background is not stopped for it.
pub fn suppressed<T>(write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let raised_by_writes = set_of(&[libc::SIGPIPE, libc::SIGXFSZ, libc::SIGTTOU]);
    blocking(&raised_by_writes, || {
        let mut pending = set_of(&[]);
        // SAFETY: the set is valid.
        unsafe { libc::sigpending(&mut pending) };
        write().inspect_err(|error| {
            let signal = match error.raw_os_error() {
                Some(libc::EPIPE) => libc::SIGPIPE,
                Some(libc::EFBIG) => libc::SIGXFSZ,
                _ => return,
            };
            // SAFETY: the sets are valid, and a timeout of all zeros means not to wait.
            unsafe {
                // A signal that was pending before is the program's own.
                if libc::sigismember(&pending, signal) == 0 {
                    let no_wait = std::mem::zeroed();
                    libc::sigtimedwait(&set_of(&[signal]), std::ptr::null_mut(), &no_wait);
                }
            }
        })
    })
}
