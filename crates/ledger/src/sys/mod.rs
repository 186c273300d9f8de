//! The system calls that the standard library lacks.

mod anchor;
pub mod fork;
pub mod futex;
mod kept;
pub mod lock;
mod mapping;
pub mod process;

pub use anchor::Anchor;
pub use kept::Kept;
pub use mapping::Mapping;

use std::ffi::{CString, c_int, c_uint};
use std::fs::{File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, SystemTime};

/// Which file something is: its device and inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity(u64, u64);

impl Identity {
    pub fn of(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }
}

/// Changes whenever a file is written, touched or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub identity: Identity,
    len: u64,
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            identity: Identity::of(metadata),
            len: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// File times are coarse, so another change soon after this one could leave the same stamp.
    pub fn is_settled(&self) -> bool {
        let (seconds, nanos) = self.changed;
        let grain = Duration::from_millis(if nanos == 0 { 2000 } else { 20 });
        let changed =
            Duration::from_secs(seconds as u64).saturating_add(Duration::from_nanos(nanos as u64));
        since_epoch().abs_diff(changed) > grain
    }
}

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// Opens `name` in `folder`. It follows no link and never waits, whatever it finds.
pub fn open_in(folder: &File, name: &str, flags: c_int) -> io::Result<File> {
    let name = CString::new(name)?;
    let flags = flags | libc::O_CLOEXEC | libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
    // SAFETY: `name` is a C string, and the new descriptor has no other owner.
    let file = unsafe {
        File::from_raw_fd(checked(libc::openat(
            folder.as_raw_fd(),
            name.as_ptr(),
            flags,
            0o600,
        ))?)
    };
    // With a standard stream closed, the program's output would otherwise land in this file.
    if file.as_raw_fd() <= libc::STDERR_FILENO {
        file.try_clone()
    } else {
        Ok(file)
    }
}

pub fn rename_in(folder: &File, from: &str, to: &str, flags: c_uint) -> io::Result<()> {
    let (from, to, folder) = (CString::new(from)?, CString::new(to)?, folder.as_raw_fd());
    // SAFETY: both names are C strings.
    checked(unsafe { libc::renameat2(folder, from.as_ptr(), folder, to.as_ptr(), flags) }).map(drop)
}

pub fn remove_in(folder: &File, name: &str) {
    if let Ok(name) = CString::new(name) {
        // SAFETY: the name is a C string.
        unsafe { libc::unlinkat(folder.as_raw_fd(), name.as_ptr(), 0) };
    }
}

/// Sets the times to now, which anyone who may write to it can do.
pub fn touch(file: &File) -> io::Result<()> {
    // SAFETY: a null pointer stands for the present time.
    checked(unsafe { libc::futimens(file.as_raw_fd(), std::ptr::null()) }).map(drop)
}

/// Fails if a file may not reach `len`. Trying would end the program with `SIGXFSZ`.
pub fn check_file_size(len: u64) -> io::Result<()> {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: 0,
    };
    // SAFETY: `limit` is a valid place for the answer.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if len > limit.rlim_cur {
        Err(io::Error::from_raw_os_error(libc::EFBIG))
    } else {
        Ok(())
    }
}

pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    check_file_size(offset + bytes.len() as u64)?;
    file.write_all_at(bytes, offset)
}

pub fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn now_ms() -> u64 {
    since_epoch().as_millis() as u64
}

/// The wall clock less the monotonic one. It changes only when the wall clock is stepped.
pub fn boot_time_ms() -> u64 {
    let up = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    since_epoch()
        .saturating_sub(up.try_into().unwrap_or_default())
        .as_millis() as u64
}

pub fn time_of(ms: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(ms)
}

/// Unique among processes. A forked child repeats its parent's hash keys, but not its time and PID.
pub fn unique() -> u64 {
    RandomState::new().hash_one((since_epoch(), std::process::id()))
}

/// Waits between looks at something that another process should soon change.
pub struct Backoff(u32);

impl Backoff {
    pub fn new() -> Self {
        Self(0)
    }

    pub fn pause(&mut self) {
        self.0 = self.0.saturating_add(1);
        match self.0 {
            ..4 => std::thread::yield_now(),
            looks => std::thread::sleep(Duration::from_micros(20 << (looks - 4).min(8))),
        }
    }
}
