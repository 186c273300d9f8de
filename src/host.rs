//! The host's side of relocation: memory for evicted pages, and libraries that forbid moving any.

mod memory;

use crate::abi::{Outcome, Status};
use crate::account::Shortage;
use cuota_policy::Bytes;
use memory::Memory;
use parking_lot::Mutex;
use std::ffi::{CStr, c_int, c_void};
use std::path::Path;

/// These hand physical addresses to other hardware, through no CUDA call that the shim sees.
const PINNING_LIBRARIES: [&str; 9] = [
    "libibverbs",
    "libgdrapi",
    "libcufile",
    "libnvshmem",
    "libuct",
    "libfabric",
    "libnvcuvid",
    "libnvidia-encode",
    "libnvidia-opticalflow",
];

/// Host memory taken for pages that have left the device.
#[derive(Default)]
pub struct Budget(Mutex<Bytes>);

impl Budget {
    pub fn charge(&self, len: Bytes, setting: Option<Bytes>) -> Result<(), Shortage> {
        let memory = Memory::read(Path::new("/"));
        let mut used = self.0.lock();
        let bound = bound(memory, *used, setting);
        if *used + len > bound {
            return Err(Shortage::Host { bound });
        }
        *used += len;
        Ok(())
    }

    pub fn refund(&self, len: Bytes) {
        self.0.lock().debit(len);
    }

    /// What could still be charged.
    pub fn room(&self, setting: Option<Bytes>) -> Bytes {
        let (memory, used) = (Memory::read(Path::new("/")), *self.0.lock());
        bound(memory, used, setting) - used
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
pub fn stash(len: Bytes) -> Outcome<u64> {
    let (access, kind) = (
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    );
    // SAFETY: a new anonymous mapping, at an address of the kernel's choice.
    let base = unsafe {
        libc::mmap(
            std::ptr::null_mut(),
            len.0 as usize,
            access,
            kind | libc::MAP_POPULATE,
            -1,
            0,
        )
    };
    (base != libc::MAP_FAILED)
        .then_some(base as u64)
        .ok_or(Status::OUT_OF_MEMORY)
}

/// # Safety
/// `base` came from `stash(len)`, and is not used again.
pub unsafe fn unstash(base: u64, len: Bytes) -> Outcome {
    // SAFETY: the caller's promise.
    let unmapped = unsafe { libc::munmap(base as *mut c_void, len.0 as usize) };
    (unmapped == 0)
        .then_some(())
        .ok_or(Status::OPERATING_SYSTEM)
}

/// The file name of the first loaded library that may pin memory. `unused` names libraries that the
/// user says are loaded but never called.
pub fn pinning_library(unused: &[String]) -> Option<String> {
    struct Search<'a> {
        unused: &'a [String],
        found: Option<String>,
    }
    unsafe extern "C" fn visit(
        object: *mut libc::dl_phdr_info,
        _size: usize,
        search: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid entry, and the search is the one given below.
        let (path, search) = unsafe {
            (
                CStr::from_ptr((*object).dlpi_name),
                &mut *search.cast::<Search>(),
            )
        };
        let file = path
            .to_bytes()
            .rsplit(|byte| *byte == b'/')
            .next()
            .unwrap_or_default();
        let is = |name: &str| file.starts_with(name.as_bytes());
        if PINNING_LIBRARIES.into_iter().any(is) && !search.unused.iter().any(|name| is(name)) {
            search.found = Some(String::from_utf8_lossy(file).into_owned());
        }
        search.found.is_some().into()
    }
    let mut search = Search {
        unused,
        found: None,
    };
    // SAFETY: `visit` reads its last argument as what it is here.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.found
}
