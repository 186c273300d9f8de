//! A page of a file that is mapped and never touched.

use super::fork::Generation;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// It keeps the file's description, with its locks, open until exit or `exec`, and no child inherits
/// it. Only the kernel ever reads through it, so shortening the file cannot raise `SIGBUS`.
pub struct Mapping {
    address: usize,
    generation: Generation,
}

impl Mapping {
    pub const LEN: usize = 4096;

    pub fn new(file: &File) -> io::Result<Self> {
        let generation = Generation::current();
        // SAFETY: the kernel chooses a free address.
        let address = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                Self::LEN,
                libc::PROT_READ,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            )
        };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let mapping = Self {
            address: address as usize,
            generation,
        };
        // SAFETY: the range is the mapping just made.
        super::checked(unsafe { libc::madvise(address, Self::LEN, libc::MADV_DONTFORK) })?;
        Ok(mapping)
    }

    pub fn address(&self) -> usize {
        self.address
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // In a child the address is free, or something else's.
        if self.generation.is_current() {
            // SAFETY: the range is this mapping, and nothing refers into it.
            unsafe { libc::munmap(self.address as *mut _, Self::LEN) };
        }
    }
}
