//! The locks, atomics and barriers that the concurrent structures are built from. The model checks in
//! `tests/loom` compile those structures against a module of their own in place of this one.

use rustix::thread::{MembarrierCommand, Timespec, membarrier, nanosleep};
use std::sync::atomic::{Ordering, compiler_fence};
use std::time::Instant;

pub use parking_lot::{Mutex, MutexGuard};
pub use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, fence};

/// Acts as a full fence towards any thread that calls [`heavy_fence`], and costs no instruction.
#[inline]
pub fn light_fence() {
    compiler_fence(Ordering::SeqCst);
}

/// Runs a full fence on every running thread of the process. False if the kernel refuses.
pub fn heavy_fence() -> bool {
    membarrier(MembarrierCommand::PrivateExpedited).is_ok()
}

/// Must succeed once before [`heavy_fence`] can. It may take several milliseconds.
pub fn register_heavy_fence() -> bool {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}

/// Calls `done` until it is true or `deadline` has passed, and at least nine times however late it is.
pub fn poll_until(deadline: Instant, mut done: impl FnMut() -> bool) -> bool {
    let mut round = 0;
    while !done() {
        if round >= 8 && Instant::now() >= deadline {
            return false;
        }
        back_off(&mut round);
    }
    true
}

/// Spins in the first rounds, then yields, then sleeps. Unlike libc's sleep, it is no cancellation point.
#[cold]
pub fn back_off(round: &mut u32) {
    match *round {
        0..8 => std::hint::spin_loop(),
        8..64 => std::thread::yield_now(),
        _ => {
            _ = nanosleep(&Timespec {
                tv_sec: 0,
                tv_nsec: 200_000,
            })
        }
    }
    *round = round.saturating_add(1);
}
