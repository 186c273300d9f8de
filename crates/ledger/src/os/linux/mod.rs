//! The real operating system.

mod file;
pub mod fork;
#[cfg(not(test))]
mod lock_keeper;
mod page;

pub use file::{File, make_dirs, mount_of, status};
pub use fork::without_fork;
#[cfg(not(test))]
pub use lock_keeper::LockKeeper;
pub use page::{Page, futex_wait, futex_wake};

use rustix::time::{ClockId, clock_gettime};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant, SystemTime};

pub fn now() -> Instant {
    Instant::now()
}

pub fn wall_clock() -> SystemTime {
    SystemTime::now()
}

pub fn uptime() -> Duration {
    clock_gettime(ClockId::Monotonic)
        .try_into()
        .unwrap_or_default()
}

/// Zero only yields the processor. Unlike the C library's sleep, this is no cancellation point.
pub fn sleep(time: Duration) {
    match time.try_into() {
        Ok(timespec) if !time.is_zero() => _ = rustix::thread::nanosleep(&timespec),
        _ => rustix::thread::sched_yield(),
    }
}

/// Unique among processes. A forked child repeats its parent's hash keys, but not its time and PID.
pub fn unique() -> u64 {
    RandomState::new().hash_one((wall_clock(), std::process::id()))
}
