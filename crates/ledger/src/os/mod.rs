//! The clock, files and futexes: all that the protocol needs of the operating system.
//!
//! The crate's own unit tests get `fake` in place of `linux`, so that a seed decides every
//! interleaving and fault. Nothing above this module may read a clock or open a state file itself.

mod checked_file;
#[cfg(test)]
pub mod fake;
#[cfg_attr(test, allow(dead_code, unused_imports))]
mod linux;
pub mod process;

#[cfg(test)]
use fake as kernel;
#[cfg(not(test))]
use linux as kernel;

pub use checked_file::CheckedFile;
pub use kernel::{File, LockKeeper, Page, futex_wait, futex_wake, without_fork};
pub use kernel::{make_dirs, mount_of, now, sleep, status, unique, wall_clock};
pub use linux::fork::Generation;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

pub const PAGE_SIZE: usize = 4096;

/// A file's device and inode.
pub type FileId = (u64, u64);

/// What `stat` says of a file. It changes whenever the file is written, touched or replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub id: FileId,
    pub len: u64,
    pub links: u64,
    pub mode: u32,
    pub owner: u32,
    pub group: u32,
    /// Since 1970.
    pub changed: Duration,
}

impl Status {
    pub fn is_dir(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFDIR
    }

    /// File times are coarse, so a change soon after the last could leave the status the same.
    /// This says whether that moment has passed.
    pub fn is_settled(&self) -> bool {
        let has_whole_seconds = self.changed.subsec_nanos() == 0;
        let grain = Duration::from_millis(if has_whole_seconds { 2000 } else { 20 });
        since_epoch().abs_diff(self.changed) > grain
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wakeup {
    Woken,
    TimedOut,
    /// The futex word is not zero, or is no longer there.
    Failed,
}

pub fn since_epoch() -> Duration {
    wall_clock()
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
}

pub fn now_ms() -> u64 {
    since_epoch().as_millis() as u64
}

/// The wall clock less the monotonic one. It changes only when the wall clock is stepped.
pub fn boot_time_ms() -> u64 {
    since_epoch().saturating_sub(kernel::uptime()).as_millis() as u64
}

pub fn time_of(ms: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(ms)
}

/// Ignores poisoning: a panic leaves nothing here half-changed, and the program must go on.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits, longer each time, between reads of something that another process should soon change.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub fn pause(&mut self) {
        self.0 = (self.0 + 1).min(12);
        let micros = self.0.checked_sub(4).map_or(0, |power| 20 << power);
        kernel::sleep(Duration::from_micros(micros));
    }
}
