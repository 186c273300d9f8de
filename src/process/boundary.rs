//! What every call from the program passes on its way into the library.
//!
//! Two things can interrupt a thread here. `pthread_cancel` would unwind it through Rust frames, which
//! aborts the process, so cancellation waits until the call has returned. A signal handler may call
//! `exit` or the driver, so the thread is marked as busy: code that finds the mark knows that the thread
//! may hold any of the library's locks or be inside `malloc`, and must use neither.

use super::{signals, tls};
use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

/// From `pthread.h`. The `libc` crate does not declare it for Linux.
const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
    /// glibc's form of `pthread_cleanup_push` that needs neither a macro nor an unwinder.
    fn _pthread_cleanup_push(
        buffer: *mut CleanupBuffer,
        routine: extern "C" fn(usize),
        argument: usize,
    );
    fn _pthread_cleanup_pop(buffer: *mut CleanupBuffer, execute: c_int);
}

/// Room for `struct _pthread_cleanup_buffer`.
type CleanupBuffer = [usize; 4];

/// How the calling thread came to make a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    FromProgram,
    /// From within the driver or another interposer, to which a hook has passed a call on.
    FromDriver,
    /// From a signal handler that has interrupted the library's own code, or from the `exit` that
    /// such a handler has called.
    Interrupting,
}

#[inline]
pub fn arrival() -> Arrival {
    let local = tls::local();
    match (local.forwarding.get(), local.busy.get()) {
        (true, _) => Arrival::FromDriver,
        (false, true) => Arrival::Interrupting,
        (false, false) => Arrival::FromProgram,
    }
}

/// Runs `body`, which must not unwind, with any cancellation of this thread left pending. This makes no
/// system call, takes no lock and allocates nothing.
#[inline]
pub fn without_cancellation<T>(body: impl FnOnce() -> T) -> T {
    let mut previous = 0;
    // SAFETY: the state is a valid one, and `previous` is a place for the answer.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut previous) };
    let result = body();
    // SAFETY: the state is the one that the thread had before.
    unsafe { pthread_setcancelstate(previous, &mut 0) };
    result
}

/// Runs foreign code that may call `pthread_exit`, as Python does once it is finalising. The thread
/// then sleeps for ever instead. glibc's unwinder aborts the process at a Rust frame that has anything
/// to drop, so `call` must own nothing, and must reach the foreign code through a "C-unwind" function.
#[inline(never)]
pub fn without_thread_exit<T: Copy>(call: impl FnOnce() -> T + Copy) -> T {
    extern "C" fn sleep(_: usize) {
        loop {
            std::thread::sleep(std::time::Duration::from_secs(3600));
        }
    }
    let mut buffer: CleanupBuffer = [0; 4];
    // SAFETY: the buffer outlives its registration, since the thread never unwinds past this frame.
    unsafe { _pthread_cleanup_push(&mut buffer, sleep, 0) };
    let result = call();
    // SAFETY: this is the buffer that was pushed last.
    unsafe { _pthread_cleanup_pop(&mut buffer, 0) };
    result
}

/// Runs `body`, which must neither unwind nor reach a cancellation point, with the thread marked as busy.
#[inline(always)]
pub fn marked<T>(body: impl FnOnce(Arrival) -> T) -> T {
    let (arrival, busy) = (arrival(), &tls::local().busy);
    let was_busy = busy.replace(true);
    // A signal handler on this thread must see the mark before any of the work, and until after it.
    compiler_fence(SeqCst);
    let result = body(arrival);
    compiler_fence(SeqCst);
    busy.set(was_busy);
    result
}

/// Both guards, for a `body` that does not unwind.
#[inline]
pub fn enter<T>(body: impl FnOnce(Arrival) -> T) -> T {
    without_cancellation(|| marked(body))
}

/// Defers cancellation during the fork handlers that have been registered so far, such as the ledger's.
/// The C library calls the newest handler first before a fork, and last after it.
pub fn guard_fork_handlers() {
    extern "C" fn before() {
        let previous = tls::local().cancel_state_before_fork.as_ptr();
        // SAFETY: the state is a valid one, and the answer goes to this thread's own variable.
        unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, previous) };
    }
    extern "C" fn after() {
        // SAFETY: the state is the one that the thread had before.
        unsafe { pthread_setcancelstate(tls::local().cancel_state_before_fork.get(), &mut 0) };
    }
    // SAFETY: the handlers are plain functions of a library that is never unloaded.
    signals::all_blocked(|| unsafe {
        libc::pthread_atfork(Some(before), Some(after), Some(after))
    });
}
