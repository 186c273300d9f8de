//! A mapped page that only the kernel reads, and futexes on words that stay zero.

use super::{File, fork::Generation};
use crate::os::{PAGE_SIZE, Wakeup};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use std::time::Duration;
use std::{io, ptr};

/// The first page of a file. The mapping keeps the file's description, with its locks, open until
/// exit or `exec`, and no child inherits it. Nothing here reads through it, so shortening the file
/// cannot raise `SIGBUS`.
pub struct Page {
    pub address: usize,
    generation: Generation,
}

impl Page {
    pub fn map(file: &File) -> io::Result<Self> {
        let (generation, anywhere) = (Generation::current(), ptr::null_mut());
        // SAFETY: the kernel chooses a free address.
        let start = unsafe {
            mm::mmap(
                anywhere,
                PAGE_SIZE,
                ProtFlags::READ,
                MapFlags::SHARED,
                &file.0,
                0,
            )?
        };
        let address = start as usize;
        let page = Self {
            address,
            generation,
        };
        // SAFETY: the range is the mapping just made.
        unsafe { mm::madvise(start, PAGE_SIZE, Advice::LinuxDontFork)? };
        Ok(page)
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // In a forked child the address is free, or holds something else.
        if self.generation.is_current() {
            // SAFETY: the range is this mapping, and nothing refers into it.
            _ = unsafe { mm::munmap(self.address as *mut _, PAGE_SIZE) };
        }
    }
}

/// rustix's futex calls take a reference, which must not be made to a page that may have gone.
pub fn futex_wait(address: usize, timeout: Duration) -> Wakeup {
    let (tv_sec, tv_nsec) = (timeout.as_secs() as _, timeout.subsec_nanos().into());
    let timeout = libc::timespec { tv_sec, tv_nsec };
    // SAFETY: the kernel only reads the word, and answers a bad address with an error.
    if unsafe { libc::syscall(libc::SYS_futex, address, libc::FUTEX_WAIT, 0, &timeout) } == 0 {
        return Wakeup::Woken;
    }
    match io::Error::last_os_error().raw_os_error() {
        Some(libc::ETIMEDOUT | libc::EINTR) => Wakeup::TimedOut,
        _ => Wakeup::Failed,
    }
}

/// `true` if any thread was asleep on the word.
pub fn futex_wake(address: usize) -> bool {
    // SAFETY: the address is only a key.
    unsafe { libc::syscall(libc::SYS_futex, address, libc::FUTEX_WAKE, i32::MAX) > 0 }
}
