//! The host's side of relocation: memory for evicted pages, and libraries that forbid moving any.

use crate::abi::{Outcome, Status};
use crate::account::Shortage;
use cuota_policy::Bytes;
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
    /// Without a setting the bound is a quarter of the memory that the process may have. Whatever the
    /// bound, an eighth of that stays available, so that many processes together cannot exhaust it.
    pub fn charge(&self, len: Bytes, setting: Option<Bytes>) -> Result<(), Shortage> {
        let (total, available) = memory();
        let mut used = self.0.lock();
        let bound = setting
            .unwrap_or(total.scaled(1, 4))
            .min(*used + (available - total.scaled(1, 8)));
        if *used + len > bound {
            return Err(Shortage::Host { bound });
        }
        *used += len;
        Ok(())
    }

    pub fn refund(&self, len: Bytes) {
        *self.0.lock() -= len;
    }
}

/// Total and available memory: the machine's, or that of the tightest control group around the process.
fn memory() -> (Bytes, Bytes) {
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    let field = |text: &str, name: &str| {
        let mut words = text
            .lines()
            .find_map(|line| line.strip_prefix(name))?
            .split_whitespace();
        words.next()?.parse::<u64>().ok()
    };
    let machine = read(Path::new("/proc/meminfo"));
    let kib = |name| Bytes::kib(field(&machine, name).unwrap_or_default());
    let groups = read(Path::new("/proc/self/cgroup"));
    let own = groups
        .lines()
        .find_map(|line| line.strip_prefix("0::/"))
        .unwrap_or_default();
    let limits = Path::new(own).ancestors().filter_map(|group| {
        let file = |name| read(&Path::new("/sys/fs/cgroup").join(group).join(name));
        let (max, current) = (
            field(&file("memory.max"), "")?,
            field(&file("memory.current"), "")?,
        );
        let droppable = field(&file("memory.stat"), "inactive_file ").unwrap_or_default();
        Some((Bytes(max), Bytes(max) + Bytes(droppable) - Bytes(current)))
    });
    limits.fold((kib("MemTotal:"), kib("MemAvailable:")), |so_far, group| {
        (so_far.0.min(group.0), so_far.1.min(group.1))
    })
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

/// `unused` names libraries that the user says are loaded but never called.
pub fn has_pinning_library(unused: &[String]) -> bool {
    unsafe extern "C" fn visit(
        object: *mut libc::dl_phdr_info,
        _size: usize,
        unused: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid entry, and the slice is the one given below.
        let (path, unused) = unsafe {
            (
                CStr::from_ptr((*object).dlpi_name),
                *unused.cast::<&[String]>(),
            )
        };
        let file = path
            .to_bytes()
            .rsplit(|byte| *byte == b'/')
            .next()
            .unwrap_or_default();
        let is = |name: &str| file.starts_with(name.as_bytes());
        (PINNING_LIBRARIES.into_iter().any(is) && !unused.iter().any(|name| is(name))).into()
    }
    let mut unused = unused;
    // SAFETY: `visit` reads its last argument as what it is here.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut unused).cast()) != 0 }
}
