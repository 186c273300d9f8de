//! `cuMemAlloc` and the frees: served from the pool wherever that cannot be told from the driver.

use super::{Call, capture, direct, rejected};
use crate::process::tls;
use cuota_driver::abi::{CuStream, Outcome, Ptr};
use cuota_driver::cuda::NOWHERE;
use cuota_driver::{cuda, real};
use cuota_heap::{Blocker, FreeMode, Freed};
use cuota_policy::{Bytes, DeviceAddr};

pub fn alloc(call: &Call, out: Ptr<u64>, size: u64) -> Outcome {
    let shim = call.shim;
    let context = shim.current().ok().filter(|_| size != 0 && !out.is_null());
    let pool = context.and_then(|context| Some((context.pool?, context.device)));
    let Some((pool, device)) = pool.filter(|_| call.accounts.pools_memory()) else {
        return direct::alloc(call, out, size);
    };
    loop {
        if shim.gate.blocker().is_some() {
            drop(call.enter()?);
        }
        let request = call.alloc_request(device, Bytes(size));
        match request.alloc_pooled(pool).transpose() {
            Some(pooled) => {
                return call.traced_alloc(pooled.map(|addr| out.set(addr.0)), out, Bytes(size), 0);
            }
            // The process has been suspended meanwhile, and a block of the driver's could not follow it next time.
            None if shim.gate.has(Blocker::Suspended) && !call.thread.is_inside() => {}
            None => return direct::alloc(call, out, size),
        }
    }
}

pub fn free(call: &Call, addr: u64) -> Outcome {
    call.traced_free(addr, 0, || {
        let heap = &call.shim.heap;
        // This also fails once the driver has shut down, as frees from static destructors find.
        let current = cuda::current_context()?.raw();
        if call.shim.gate.capturing()
            && let Some((owner, Some(block))) = heap.find(DeviceAddr(addr), false)
            && block.start.0 == addr
            && let Some(owner) = call.accounts.contexts.get(owner.handle)
        {
            cuda::within(owner.handle, capture::check_unsafe_call)?;
        }
        // A cache provider frees with its framework's lock held. The work that it would wait for may
        // itself be waiting for the program's next allocation.
        let mode = match tls::local().is_ours.get() {
            true => FreeMode::Async,
            false => FreeMode::Sync,
        };
        match heap.free(call.thread, current, DeviceAddr(addr), mode)? {
            Freed::Done => Ok(()),
            Freed::Invalid => rejected(real::cuMemFree_v2(NOWHERE)),
            Freed::Foreign => direct::free(call, addr, None),
        }
    })
}

/// A pooled block is parked until the stream's context has finished what has been submitted so far.
pub fn free_async(call: &Call, addr: u64, stream: CuStream) -> Outcome {
    let stream = call.stream(stream);
    call.traced_free(addr, stream.raw(), || {
        let heap = &call.shim.heap;
        if heap.find(DeviceAddr(addr), false).is_none() {
            return direct::free(call, addr, Some(stream));
        }
        // A capture accepts only a graph's own allocations.
        let usable = cuda::is_capturing(stream) == Ok(false);
        let context = usable.then(|| cuda::stream_context(stream).ok()).flatten();
        let home = context.map(|context| call.accounts.contexts.home_of(context));
        let free = |home| heap.free(call.thread, home, DeviceAddr(addr), FreeMode::Async);
        match home.map(free).transpose()? {
            Some(Freed::Done) => Ok(()),
            _ => rejected(real::cuMemFreeAsync(NOWHERE, stream)),
        }
    })
}
