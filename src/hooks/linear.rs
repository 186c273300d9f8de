//! `cuMemAlloc` and the frees: served from the pool wherever that cannot be told from the driver.

use super::{capture, direct};
use crate::abi::{Handle, Outcome, Ptr, Status};
use crate::cuda::{self, NOWHERE};
use crate::dispatch::Call;
use crate::shim::{GATE, fast_path};
use crate::table::real;
use crate::{nested_free, tls};
use cuota_heap::{Freed, Timing};
use cuota_policy::{Bytes, DeviceAddr};
use std::panic::{AssertUnwindSafe, catch_unwind};

#[inline]
pub fn alloc_fast(out: Ptr<u64>, size: u64) -> Option<Status> {
    let local = tls::local();
    let (heap, thread) = (fast_path()?, local.known_thread()?);
    if out.is_null() || local.forwarding.get() {
        return None;
    }
    let context = cuda::current_context()
        .ok()
        .filter(|context| *context != 0)?;
    let addr = catch_unwind(AssertUnwindSafe(|| {
        heap.alloc_ready(thread, context, Bytes(size))
    }))
    .ok()??;
    out.set(addr.0);
    Some(Status::SUCCESS)
}

#[inline]
pub fn free_fast(addr: u64) -> Option<Status> {
    let local = tls::local();
    if local.is_in_driver() {
        return nested_free::defer(addr);
    }
    let (heap, thread) = (fast_path()?, local.known_thread()?);
    let context = cuda::current_context()
        .ok()
        .filter(|context| *context != 0)?;
    let mut status = Status::SUCCESS;
    let wait = || {
        status = real::cuCtxSynchronize();
        status.succeeded()
    };
    let freed = catch_unwind(AssertUnwindSafe(|| {
        heap.free_ready(thread, context, DeviceAddr(addr), wait)
    }))
    .ok()?;
    // An error from earlier work is the program's to see, and waiting again might not repeat it.
    (freed.is_some() || !status.succeeded()).then_some(status)
}

pub fn alloc(call: &Call, out: Ptr<u64>, size: u64) -> Outcome {
    let shim = call.shim;
    let context = shim.current().ok().filter(|_| size != 0 && !out.is_null());
    let pool = context.and_then(|context| {
        Some((
            context.pool.filter(|_| shim.pools_memory())?,
            context.device,
        ))
    });
    let Some((pool, device)) = pool else {
        return direct::alloc(call, out, size);
    };
    if GATE.trouble().is_some() {
        drop(call.enter()?);
    }
    match call
        .wish(device, Bytes(size))
        .pursue(|| shim.heap.alloc(call.thread, pool, Bytes(size)))
        .transpose()
    {
        Some(pooled) => call.traced_alloc(pooled.map(|addr| out.set(addr.0)), out, Bytes(size), 0),
        None => direct::alloc(call, out, size),
    }
}

pub fn free(call: &Call, addr: u64) -> Outcome {
    call.traced_free(addr, 0, || {
        let heap = &call.shim.heap;
        // This also fails once the driver has shut down, as frees from static destructors find.
        let current = cuda::current_context()?;
        if GATE.capturing()
            && let Some((owner, Some(block))) = heap.find(DeviceAddr(addr), false)
            && block.start.0 == addr
        {
            cuda::within(owner.handle, capture::check_unsafe_call)?;
        }
        match heap.free(call.thread, current, DeviceAddr(addr), Timing::Wait)? {
            Freed::Done => Ok(()),
            Freed::Invalid => rejected(real::cuMemFree_v2(NOWHERE)),
            Freed::Foreign => direct::free(call, addr, None),
        }
    })
}

/// A pooled block is parked until the stream's context has finished what has been submitted so far.
pub fn free_async(call: &Call, addr: u64, stream: Handle) -> Outcome {
    let stream = cuda::explicit_stream(stream, call.entry.is_per_thread());
    call.traced_free(addr, stream, || {
        let heap = &call.shim.heap;
        if heap.find(DeviceAddr(addr), false).is_none() {
            return direct::free(call, addr, Some(stream));
        }
        // A capture accepts only a graph's own allocations.
        let usable = cuda::is_capturing(stream) == Ok(false);
        let context = usable.then(|| cuda::stream_context(stream).ok()).flatten();
        let home = context.map(|handle| {
            call.shim
                .contexts
                .get(handle)
                .map_or(handle, |context| context.home())
        });
        match home
            .map(|home| heap.free(call.thread, home, DeviceAddr(addr), Timing::Later))
            .transpose()?
        {
            Some(Freed::Done) => Ok(()),
            _ => rejected(real::cuMemFreeAsync(NOWHERE, stream)),
        }
    })
}

/// The driver's answer about an address that it does not know, which must be an error.
pub fn rejected(answer: Status) -> Outcome {
    answer.ok().and(Err(Status::INVALID_VALUE))
}
