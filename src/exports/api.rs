//! The C API. `include/cuota.h` is generated from this file.
#![allow(non_camel_case_types)]

use super::{dispatch, state};
use crate::accounts::Refresh;
use crate::process::boundary;
use crate::process::boundary::Arrival;
use crate::reclaim::{checkpoint, suspension, trim};
use crate::shim::{OWN_WORK_TIMEOUT, Shim, usage};
use cuota_driver::abi::{Outcome, Status};
use cuota_heap::Obstacle;
use cuota_policy::Bytes;
use cuota_policy::alloc::classes::Class;
use std::ffi::{c_char, c_int, c_uint};

/// This process on one device. Sizes are bytes. Later releases only add fields at the end.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct cuota_stats_t {
    /// The smallest limit that applies, and never more than the device.
    pub limit: u64,
    /// All that the device holds for the process, cache included.
    pub charged: u64,
    /// The most that `charged` has been.
    pub peak: u64,
    /// Live pooled blocks, as they were requested.
    pub live: u64,
    /// What cuota_trim could give back.
    pub cached: u64,
    /// Contexts, code, stacks and arrays.
    pub overhead: u64,
    /// Allocations and frees of linear memory that the program has made.
    pub allocations: u64,
    pub frees: u64,
    /// The times that memory was taken from the driver, and given back, for those.
    pub driver_allocations: u64,
    pub driver_frees: u64,
    pub refusals: u64,
    /// 0 low, 1 moderate, 2 high, 3 extreme, 4 out of memory.
    pub pressure: u64,
    /// Copied by relocation, given back by it, and the pauses that took.
    pub moved: u64,
    pub returned: u64,
    pub pauses: u64,
    /// Why live memory cannot all move: 0 it can, 1 the pool is not movable, 2 a stream capture,
    /// 3 work outlasted the deadline, 4 it is exported or prepared for RDMA, 5 a library that pins memory
    /// is in use, 6 an unknown entry point, 7 no room for the copy, 8 unified memory, 9 a driver error.
    pub obstacle: u64,
    /// What is on the host.
    pub evicted: u64,
    /// 1 while the process is suspended.
    pub suspended: u64,
    /// Why the driver's checkpoint was last refused: 0, a code of `obstacle`, 10 the driver has none that
    /// cuota can use, 11 managed or host-backed memory, 12 a profiler.
    pub checkpoint_obstacle: u64,
}

/// One size class on one device.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct cuota_class_stats_t {
    /// The largest request of the class.
    pub size: u64,
    /// Bytes of live blocks, as they were requested.
    pub live: u64,
    /// Bytes that stand ready for the class.
    pub cached: u64,
    /// Allocations served without the driver, and with it.
    pub hits: u64,
    pub misses: u64,
    /// Time since the class last served a call, to within a quarter of a second.
    pub idle_ms: u64,
}

pub(super) fn with_shim(body: impl FnOnce(&'static Shim) -> Outcome) -> c_int {
    let status = boundary::enter(|arrival| match arrival {
        Arrival::FromProgram => dispatch::guarded(|| {
            let shim = state::shim().ok_or(Status::NOT_INITIALIZED)?;
            // None of these calls wakes a checkpointed process, unless that is its purpose.
            let _inside = checkpoint::enter_without_waking(shim);
            shim.complete_nested_frees();
            body(shim)
        }),
        // This thread may hold a lock that the call needs.
        Arrival::FromDriver | Arrival::Interrupting => Status::NOT_READY,
    });
    status.0 as c_int
}

/// Writes as much of `value` as the caller's version of the structure has, and zeros beyond ours.
///
/// # Safety
/// `out` is null or has room for `size` bytes, and `T` has no padding.
unsafe fn fill<T>(out: *mut T, size: usize, value: &T) -> Outcome {
    if out.is_null() {
        return Err(Status::INVALID_VALUE);
    }
    // SAFETY: the caller's promise.
    unsafe {
        out.cast::<u8>().write_bytes(0, size);
        out.cast::<u8>()
            .copy_from(std::ptr::from_ref(value).cast(), size.min(size_of::<T>()));
    }
    Ok(())
}

/// # Safety
/// `out` is null or valid.
unsafe fn report(out: *mut u64, bytes: Bytes) {
    // SAFETY: the caller's promise.
    if let Some(out) = unsafe { out.as_mut() } {
        *out = bytes.0;
    }
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn cuota_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Fills `out` for the device with this CUDA ordinal.
///
/// # Safety
/// `out` has room for `size` bytes: pass sizeof(cuota_stats_t).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuota_stats(device: c_int, out: *mut cuota_stats_t, size: usize) -> c_int {
    with_shim(|shim| {
        let device = shim.accounts.device(device)?;
        device.refresh(Refresh::Careful);
        let (pressure, limit) = device.assess();
        let (report, totals) = (shim.report(device), device.totals());
        let counts = device.activity.counts().clone();
        let (allocations, frees) = counts.served(&report);
        let stats = cuota_stats_t {
            limit: limit.0,
            charged: totals.taken().0,
            peak: totals.peak.0,
            live: report.total.live.0,
            cached: report.cached.0,
            overhead: totals.overhead.0,
            allocations,
            frees,
            driver_allocations: counts.driver_allocations,
            driver_frees: counts.driver_frees,
            refusals: counts.refusals,
            pressure: pressure as u64,
            moved: report.relocations.moved.0,
            returned: report.relocations.returned.0,
            pauses: report.relocations.pauses,
            obstacle: usage::obstacle_code(shim.obstacle(device, &report)).into(),
            evicted: report.away.0,
            suspended: shim.is_suspended().into(),
            checkpoint_obstacle: usage::obstacle_code(*shim.checkpoint.obstacle.lock()).into(),
        };
        // SAFETY: the caller's promise.
        unsafe { fill(out, size, &stats) }
    })
}

/// Fills `out` for one size class. Classes count from 0; past the last, this returns CUDA_ERROR_INVALID_VALUE.
///
/// # Safety
/// `out` has room for `size` bytes: pass sizeof(cuota_class_stats_t).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuota_class_stats(
    device: c_int,
    index: c_uint,
    out: *mut cuota_class_stats_t,
    size: usize,
) -> c_int {
    with_shim(|shim| {
        let device = shim.accounts.device(device)?;
        let class = Class::all()
            .nth(index as usize)
            .ok_or(Status::INVALID_VALUE)?;
        let classes = shim.heap.report(device.ordinal, true).classes;
        let used = classes[class.index()];
        let stats = cuota_class_stats_t {
            size: class.size().0,
            live: used.live.0,
            cached: used.cached.0,
            hits: used.allocations.saturating_sub(used.misses),
            misses: used.misses,
            idle_ms: device.activity.idle_ms(&classes, shim.accounts.now_ms())[class.index()],
        };
        // SAFETY: the caller's promise.
        unsafe { fill(out, size, &stats) }
    })
}

/// Gives the cache of every device back to the driver, that of cache providers included. It waits up to
/// four seconds for those, and two for queued work.
///
/// # Safety
/// `released`, which receives the bytes given back, is valid or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuota_trim(released: *mut u64) -> c_int {
    with_shim(|shim| {
        let bytes = trim::trim_providers(shim) + trim::trim_all(shim, OWN_WORK_TIMEOUT);
        // SAFETY: the caller's promise.
        unsafe { report(released, bytes) };
        Ok(())
    })
}

/// Trims, and then relocates a movable pool's live blocks so that sparse pages can go back too.
/// Returns CUDA_ERROR_NOT_READY if something stood in the way: cuota_stats says what.
///
/// # Safety
/// `released`, which receives the bytes given back, is valid or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuota_compact(released: *mut u64) -> c_int {
    with_shim(|shim| {
        let of_providers = trim::trim_providers(shim);
        let (bytes, unhindered) = trim::compact_all(shim, OWN_WORK_TIMEOUT);
        // SAFETY: the caller's promise.
        unsafe { report(released, of_providers + bytes) };
        unhindered.then_some(()).ok_or(Status::NOT_READY)
    })
}

/// Moves the process's memory to the host until it next uses the GPU. Returns
/// CUDA_ERROR_NOT_SUPPORTED if neither the driver's checkpoint nor a movable pool can do that here,
/// CUDA_ERROR_OUT_OF_MEMORY if the host had too little room, or CUDA_ERROR_NOT_READY: cuota_stats says why.
#[unsafe(no_mangle)]
pub extern "C" fn cuota_suspend() -> c_int {
    with_shim(|shim| {
        suspension::suspend(shim).map_err(|obstacle| match obstacle {
            Obstacle::NotMovable
            | Obstacle::UnifiedMemory
            | Obstacle::NoCheckpoint
            | Obstacle::Managed => Status::NOT_SUPPORTED,
            Obstacle::NoRoom => Status::OUT_OF_MEMORY,
            _ => Status::NOT_READY,
        })
    })
}

/// Brings evicted memory back. If there is no room for all of it, returns CUDA_ERROR_OUT_OF_MEMORY
/// with nothing moved and nothing lost.
#[unsafe(no_mangle)]
pub extern "C" fn cuota_resume() -> c_int {
    with_shim(suspension::resume)
}
