//! How programs come by the hooks when they do not link them, and how the hooks come by the driver.

mod dlsym;
pub mod proc_address;

use crate::table::Function;
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

/// Set once the program holds an entry point that the table does not know, which may submit work
/// without passing the gate.
static UNKNOWN_ENTRY_POINT: AtomicBool = AtomicBool::new(false);
/// Set once it holds an unknown ABI of a hooked one, which must never be given a pooled pointer.
static UNKNOWN_ABI: AtomicBool = AtomicBool::new(false);

pub fn note_ungated_work(name: &str) {
    if !UNKNOWN_ENTRY_POINT.swap(true, Relaxed)
        && let Some(settings) = crate::shim::settings()
    {
        crate::say::log!(
            settings,
            "no memory will move, because {name} may submit work that cuota cannot see"
        );
    }
}

pub fn saw_unknown_entry_point() -> bool {
    UNKNOWN_ENTRY_POINT.load(Relaxed) || saw_unknown_abi()
}

pub fn saw_unknown_abi() -> bool {
    UNKNOWN_ABI.load(Relaxed)
}

fn note_unknown_abi(name: &str) {
    if !UNKNOWN_ABI.swap(true, Relaxed) {
        crate::shim::close_fast_path();
        crate::say::line(format_args!(
            "this driver has a form of {name} that cuota does not know: pooling is off, and memory taken \
             through that call is counted only afterwards"
        ));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    Cuda,
    Nvml,
}

impl Library {
    /// Loads the library if the program has not. It is never unloaded.
    pub fn symbol(self, symbol: &CStr) -> Option<Function> {
        quietly(dlsym::real(self.handle(libc::RTLD_LAZY)?.as_ptr(), symbol))
    }

    pub fn is_loaded(self) -> bool {
        self.handle(libc::RTLD_LAZY | libc::RTLD_NOLOAD).is_some()
    }

    fn handle(self, flags: i32) -> Option<NonNull<c_void>> {
        static HANDLES: [AtomicPtr<c_void>; 2] =
            [const { AtomicPtr::new(std::ptr::null_mut()) }; 2];
        let (slot, name) = match self {
            Self::Cuda => (&HANDLES[0], c"libcuda.so.1"),
            Self::Nvml => (&HANDLES[1], c"libnvidia-ml.so.1"),
        };
        NonNull::new(slot.load(Acquire)).or_else(|| {
            // SAFETY: the name is a C string.
            let handle = quietly(NonNull::new(unsafe { libc::dlopen(name.as_ptr(), flags) }))?;
            slot.store(handle.as_ptr(), Release);
            Some(handle)
        })
    }
}

/// Whether another copy of this library comes first, as when both the machine and a user preload one.
/// Only that copy works; this one passes everything on.
pub fn is_spare_copy() -> bool {
    static FIRST: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    let own = crate::api::cuota_version as *mut c_void;
    if FIRST.load(Relaxed).is_null() {
        let first = quietly(dlsym::real(libc::RTLD_DEFAULT, c"cuota_version"));
        FIRST.store(first.map_or(own, NonNull::as_ptr), Relaxed);
    }
    FIRST.load(Relaxed) != own
}

/// What the next library after this one exports as `symbol`.
pub fn next_export(symbol: &CStr) -> Option<Function> {
    quietly(dlsym::real(libc::RTLD_NEXT, symbol))
}

/// The shim's own failed look-ups must not show in the program's `dlerror`.
fn quietly<T>(found: Option<T>) -> Option<T> {
    if found.is_none() {
        // SAFETY: this only clears the calling thread's message.
        unsafe { libc::dlerror() };
    }
    found
}
