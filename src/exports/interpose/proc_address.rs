//! `cuGetProcAddress`: the driver answers first, and a hook then replaces its function.

use super::{note_ungated_work, note_unknown_abi};
use crate::hooks::EarlyCall;
use cuota_driver::abi::{Outcome, Ptr};
use cuota_driver::table::{self, Entry, NEWEST_KNOWN};
use cuota_driver::{dl::Function, real};
use std::ffi::c_char;

const PER_THREAD_STREAM: u64 = 2;

pub fn resolve(
    call: &EarlyCall,
    name: Ptr<c_char>,
    out: Ptr<usize>,
    version: i32,
    flags: u64,
) -> Outcome {
    call.forward()?;
    // The driver compares versions without a sign.
    let version = if version < 0 { i32::MAX } else { version };
    // SAFETY: the driver has just accepted it as a C string.
    let text = unsafe { name.text() }.and_then(|name| name.to_str().ok());
    let function = out
        .get()
        .and_then(|address| Function::new(address as *mut _));
    let (Some(text), Some(function)) = (text, function) else {
        return Ok(());
    };
    let Some(expected) = Entry::resolved(text, version, flags & PER_THREAD_STREAM != 0) else {
        if !table::is_known(text) {
            note_ungated_work(text);
        }
        return Ok(());
    };
    // Where the driver gives the address of an export, that names the ABI beyond doubt.
    let relatives = Entry::named(text);
    let exact = std::iter::once(expected)
        .chain(relatives)
        .find(|entry| entry.direct() == Some(function));
    let unchanged = || {
        let mut known = 0;
        // SAFETY: the driver has just accepted the name.
        unsafe { real::cuGetProcAddress(name, (&mut known).into(), NEWEST_KNOWN, flags) }
            .succeeded()
            && out.get() == Some(known)
    };
    match exact.or((version <= NEWEST_KNOWN || unchanged()).then_some(expected)) {
        Some(entry) => {
            // SAFETY: the driver gave this function for the name and version of the entry.
            unsafe { entry.adopt(function) };
            out.set(crate::exports::hook(entry).unwrap_or(function).addr().get());
        }
        // Only a driver that is newer than the table has such an ABI, and none of those is checkpointed.
        None if expected.row().is_passed => {}
        None => note_unknown_abi(text),
    }
    Ok(())
}
