//! How programs come by the hooks, whichever way they look for the driver.

mod deep_binding;
mod dlsym;
mod namespaces;
pub mod proc_address;
mod sanitizer;
mod trampoline;

use super::state::{self, COVERAGE};
use crate::process::message;
use cuota_driver::dl::{self, Function, Slot};
use std::ffi::c_void;

fn note_ungated_work(name: &str) {
    COVERAGE.note_ungated_work(name, state::settings);
}

fn note_unknown_abi(name: &str) {
    if COVERAGE.note_unknown_abi() {
        state::close_fast_path();
        message!(
            "this driver has a form of {name} that cuota does not know: pooling is off, and memory taken \
             through that call is counted only afterwards"
        );
    }
}

/// Whether another copy of this library comes first, as when both the machine and a user preload one.
/// Only that copy works; this one passes everything on.
pub fn is_spare_copy() -> bool {
    static FIRST: Slot = Slot::empty();
    let own = Function::new(super::api::cuota_version as *mut c_void);
    FIRST.get_or_find(|| dl::first(c"cuota_version").or(own)) != own
}
