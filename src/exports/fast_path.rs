//! Allocations and frees of slab slots, with no dispatch. `None` leaves the call to its hook.

use super::state;
use crate::process::tls;
use cuota_driver::abi::{Handle, Ptr, Status};
use cuota_driver::{cuda, real};
use cuota_policy::{Bytes, DeviceAddr};
use std::panic::{AssertUnwindSafe, catch_unwind};

#[inline]
pub fn alloc(out: Ptr<u64>, size: u64) -> Option<Status> {
    let local = tls::local();
    let (heap, thread) = (state::fast_path()?, local.known_thread()?);
    if out.is_null() || local.forwarding.get() {
        return None;
    }
    let context = current_context()?;
    let addr = catch_unwind(AssertUnwindSafe(|| {
        heap.alloc_fast(thread, context, Bytes(size))
    }))
    .ok()??;
    out.set(addr.0);
    Some(Status::SUCCESS)
}

#[inline]
pub fn free(addr: u64) -> Option<Status> {
    let local = tls::local();
    if local.is_in_driver() {
        return nested_free(addr);
    } else if local.is_ours.get() {
        return None;
    }
    let (heap, thread) = (state::fast_path()?, local.known_thread()?);
    let context = current_context()?;
    let mut status = Status::SUCCESS;
    let wait = || {
        status = real::cuCtxSynchronize();
        status.succeeded()
    };
    let freed = catch_unwind(AssertUnwindSafe(|| {
        heap.free_fast(thread, context, DeviceAddr(addr), wait)
    }))
    .ok()?;
    // An error from earlier work is the program's to see, and waiting again might not repeat it.
    (freed.is_some() || !status.succeeded()).then_some(status)
}

/// A free from within the driver would reach it unhooked, so a pooled block is set aside here.
pub fn nested_free(addr: u64) -> Option<Status> {
    let shim = state::shim().filter(|_| tls::local().is_in_driver())?;
    shim.defer_nested_free(addr)
}

#[inline]
fn current_context() -> Option<Handle> {
    Some(cuda::current_context().ok()?.raw()).filter(|handle| *handle != 0)
}
