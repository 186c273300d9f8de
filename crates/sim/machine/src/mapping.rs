//! Host address space that costs nothing until it is written.

use crate::abort;
use std::{fs::File, io, os::fd::AsRawFd};

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

pub struct Mapping {
    address: u64,
    size: u64,
}

impl Mapping {
    fn new(
        hint: u64,
        size: u64,
        protection: i32,
        flags: i32,
        file: i32,
        offset: u64,
    ) -> io::Result<Self> {
        // SAFETY: without MAP_FIXED the kernel picks addresses that nothing uses.
        let address = unsafe {
            libc::mmap(
                hint as _,
                size as usize,
                protection,
                flags,
                file,
                offset as _,
            )
        };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self {
            address: address as u64,
            size,
        })
    }

    pub fn zeroed(size: u64) -> io::Result<Self> {
        Self::new(0, size, READ_WRITE, ANONYMOUS, -1, 0)
    }

    /// Addresses that fault when the CPU touches them, at `hint` if that is free.
    pub fn inaccessible(hint: u64, size: u64) -> io::Result<Self> {
        Self::new(hint, size, libc::PROT_NONE, ANONYMOUS, -1, 0)
    }

    /// The mapping keeps the file's open description, and so its lock, after the descriptor is closed.
    pub fn of_file(file: &File, offset: u64, size: u64) -> io::Result<Self> {
        Self::new(
            0,
            size,
            READ_WRITE,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            offset,
        )
    }

    pub fn not_inherited(self) -> Self {
        // SAFETY: the range is ours, and the advice changes nothing in this process.
        unsafe { libc::madvise(self.address as _, self.size as usize, libc::MADV_DONTFORK) };
        self
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// Shows a file's mapping at `address` too.
    ///
    /// # Safety
    /// The caller owns that many addresses there, and no reference points into them.
    pub unsafe fn show_at(&self, address: u64) {
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: an old size of 0 duplicates a shared mapping, over addresses that the caller owns.
        expect_mapped(unsafe {
            libc::mremap(
                self.address as _,
                0,
                self.size as usize,
                flags,
                address as usize,
            )
        });
    }

    /// Undoes `show_at`.
    ///
    /// # Safety
    /// The caller owns the range, and no reference points into it.
    pub unsafe fn hide(address: u64, size: u64) {
        let flags = ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the caller's promise.
        expect_mapped(unsafe {
            libc::mmap(address as _, size as usize, libc::PROT_NONE, flags, -1, 0)
        });
    }
}

fn expect_mapped(address: *mut libc::c_void) {
    if address == libc::MAP_FAILED {
        abort(format_args!(
            "cannot change a host mapping: {}",
            io::Error::last_os_error()
        ));
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and it is only ever reached through this value.
        unsafe { libc::munmap(self.address as _, self.size as usize) };
    }
}
