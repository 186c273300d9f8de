//! Host memory for pages that have left the device.

mod memory;

use super::Shortage;
use cuota_driver::abi::{Outcome, Status};
use cuota_policy::Bytes;
use memory::Memory;
use parking_lot::Mutex;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};
use std::ffi::c_void;
use std::path::Path;

pub struct Budget {
    /// `CUOTA_HOST_MAX`.
    max: Option<Bytes>,
    used: Mutex<Bytes>,
}

impl Budget {
    pub fn new(max: Option<Bytes>) -> Self {
        Self {
            max,
            used: Mutex::default(),
        }
    }

    pub fn charge(&self, len: Bytes) -> Result<(), Shortage> {
        let memory = Memory::read(Path::new("/"));
        let mut used = self.used.lock();
        let bound = bound(memory, *used, self.max);
        if *used + len > bound {
            return Err(Shortage::Host { bound });
        }
        *used += len;
        Ok(())
    }

    /// Charges memory that the process already has.
    pub fn force(&self, len: Bytes) {
        *self.used.lock() += len;
    }

    /// Whether less than the eighth that must stay available is.
    pub fn is_short(&self) -> bool {
        let Memory { total, available } = Memory::read(Path::new("/"));
        available < total.scaled(1, 8)
    }

    pub fn refund(&self, len: Bytes) {
        self.used.lock().debit(len);
    }

    /// What could still be charged.
    pub fn room(&self) -> Bytes {
        let (memory, used) = (Memory::read(Path::new("/")), *self.used.lock());
        bound(memory, used, self.max) - used
    }
}

/// Without a setting the bound is a quarter of the memory that the process may have. Whatever the
/// bound, an eighth of that stays available, so that many processes together cannot exhaust it.
fn bound(Memory { total, available }: Memory, used: Bytes, setting: Option<Bytes>) -> Bytes {
    setting
        .unwrap_or(total.scaled(1, 4))
        .min(used + (available - total.scaled(1, 8)))
}

/// Plain memory for a page. Unlike Rust's allocator, this can fail without ending the process.
pub fn alloc_buffer(len: Bytes) -> Outcome<u64> {
    let (access, flags) = (
        ProtFlags::READ | ProtFlags::WRITE,
        MapFlags::PRIVATE | MapFlags::POPULATE,
    );
    // SAFETY: this is a new anonymous mapping, at an address of the kernel's choice.
    let base = unsafe { mmap_anonymous(std::ptr::null_mut(), len.0 as usize, access, flags) };
    let base = base.map_err(|_| Status::OUT_OF_MEMORY)?;
    // A child has no use for it, and the kernel would copy pinned pages at every `fork`.
    // SAFETY: the range is the mapping that was just made.
    let _best_effort = unsafe { madvise(base, len.0 as usize, Advice::LinuxDontFork) };
    Ok(base as u64)
}

/// # Safety
/// `base` came from `alloc_buffer(len)`, and is not used again.
pub unsafe fn free_buffer(base: u64, len: Bytes) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe { munmap(base as *mut c_void, len.0 as usize) }.map_err(|_| Status::OPERATING_SYSTEM)
}
