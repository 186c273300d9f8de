//! How programs come by the hooks, whichever way they look for the driver.

mod deep_binding;
mod dlsym;
mod namespaces;
pub mod proc_address;
mod sanitizer;
mod trampoline;

pub use cuota_driver::Library;

use cuota_driver::dl::{self, Function, Slot};
use std::ffi::c_void;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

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

/// Whether another copy of this library comes first, as when both the machine and a user preload one.
/// Only that copy works; this one passes everything on.
pub fn is_spare_copy() -> bool {
    static FIRST: Slot = Slot::empty();
    let own = Function::new(crate::api::cuota_version as *mut c_void);
    FIRST.get_or_find(|| dl::first(c"cuota_version").or(own)) != own
}
