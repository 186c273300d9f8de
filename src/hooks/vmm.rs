//! The program's own use of the virtual memory API.

use super::{Call, rejected};
use crate::accounts::trace::Allocator;
use crate::accounts::{ChargeKind, NvmlScope};
use cuota_driver::abi::{
    AllocationProperties, ArrayMapping, FILE_DESCRIPTOR, Outcome, Ptr, Status,
};
use cuota_driver::cuda::NOWHERE;
use cuota_driver::real;
use cuota_driver::table::Hazard;
use cuota_policy::{Bytes, DeviceAddr};

pub fn create(
    call: &Call,
    out: Ptr<u64>,
    size: u64,
    properties: Ptr<AllocationProperties>,
) -> Outcome {
    let ordinal = properties
        .get()
        .and_then(|properties| properties.location.device());
    let Some(device) = call.device(ordinal.unwrap_or(-1))? else {
        // A restore of host-backed handles has been seen to hang (NVIDIA/nccl#2350).
        call.accounts.coverage.note_hazard(Some(Hazard::Managed));
        return call.forward();
    };
    call.alloc_request(device, Bytes(size)).retry_or_refuse(|| {
        let claim = device.claim(Bytes(size), ChargeKind::Normal)?;
        let _changing = device.changing();
        call.forward()?;
        let (handles, holding) = (
            &call.accounts.handles,
            claim.hold(Bytes(size), NvmlScope::Included),
        );
        handles.insert(
            out.get().unwrap_or_default(),
            holding.traced(Allocator::Vmm),
        );
        Ok(())
    })
}

pub fn release(call: &Call, handle: u64) -> Outcome {
    call.accounts.handles.release(handle, || call.forward())
}

pub fn map(call: &Call, addr: u64, handle: u64) -> Outcome {
    let map = || not_for_pooled(call, addr);
    call.accounts.handles.map(DeviceAddr(addr), handle, map)
}

pub fn unmap(call: &Call, addr: u64, size: u64) -> Outcome {
    // An unmap waits for nothing, and the program cannot know that a relocation's copy is running.
    let _inside = call.shim.gate.enter(call.thread);
    let (handles, unmap) = (&call.accounts.handles, || not_for_pooled(call, addr));
    handles.unmap(DeviceAddr(addr), Bytes(size), unmap)
}

pub fn retain(call: &Call, out: Ptr<u64>, addr: u64) -> Outcome {
    let (shim, addr) = (call.shim, DeviceAddr(addr));
    if shim.heap.find(addr, false).is_some() || shim.ipc.imported_at(addr).is_some() {
        return rejected(real::cuMemRetainAllocationHandle(out, NOWHERE));
    }
    call.forward()?;
    if let Some(handle) = out.get() {
        call.accounts.handles.retain(addr, handle);
    }
    Ok(())
}

pub fn export(call: &Call, out: Ptr<i32>, handle: u64, kind: u32) -> Outcome {
    call.forward()?;
    if kind == FILE_DESCRIPTOR {
        call.accounts
            .handles
            .export(handle, out.get().unwrap_or(-1));
    }
    Ok(())
}

pub fn import(call: &Call, out: Ptr<u64>, shared: usize, kind: u32) -> Outcome {
    call.forward()?;
    let (handle, descriptor) = (
        out.get().unwrap_or_default(),
        (kind == FILE_DESCRIPTOR).then_some(shared),
    );
    call.accounts.handles.import(handle, descriptor);
    Ok(())
}

pub fn map_arrays(call: &Call, list: Ptr<ArrayMapping>, count: u32) -> Outcome {
    let _inside = call.enter()?;
    call.forward()?;
    // SAFETY: the driver has just read this many.
    for mapping in unsafe { list.items(count as usize) }.filter_map(Ptr::get) {
        call.accounts.handles.map_array(mapping);
    }
    Ok(())
}

/// Passes on a call that the driver refuses for `cuMemAlloc` memory, unless that is what `addr` passes for.
pub fn not_for_pooled(call: &Call, addr: u64) -> Outcome {
    match call.shim.is_in_movable_pool(DeviceAddr(addr)) {
        true => Err(Status::INVALID_VALUE),
        false => call.forward(),
    }
}
