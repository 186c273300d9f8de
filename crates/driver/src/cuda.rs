//! Safe calls to the driver, for those that `real` does not make simple enough.

use crate::abi::*;
use crate::table::real;
use cudarc::driver::sys::{CUdevice_attribute, CUevent_flags, CUstreamCaptureMode};
use cuota_policy::{Bytes, DeviceId};

/// No allocation has this address. Asking the driver about it gets the answer, and the side effects,
/// that a dead pooled pointer deserves, without risk to the page that it lies in.
pub const NOWHERE: u64 = 1;

/// It is null if there is none.
#[inline]
pub fn current_context() -> Outcome<CuContext> {
    ask(real::cuCtxGetCurrent)
}

/// Runs `work` with `context` current.
pub fn within<T>(context: CuContext, work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    if current_context()? == context {
        return work();
    }
    real::cuCtxPushCurrent_v2(context).ok()?;
    let result = work();
    // If this failed for good, the program would go on in the wrong context.
    let pop = || ask(real::cuCtxPopCurrent_v2);
    pop().or_else(|_| pop()).and(result)
}

/// Runs `work` so that no capture forbids its calls, and none is ruined by them.
pub fn relaxed<T>(work: impl FnOnce() -> T) -> T {
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
    let exchanged = real::cuThreadExchangeStreamCaptureMode((&mut mode).into()).succeeded();
    let result = work();
    if exchanged {
        let _restored = real::cuThreadExchangeStreamCaptureMode((&mut mode).into());
    }
    result
}

/// A name for `stream` that means the same in every variant of an entry point.
pub fn explicit_stream(stream: CuStream, per_thread: bool) -> CuStream {
    match stream.raw() {
        0 if per_thread => CuStream::PER_THREAD,
        0 => CuStream::LEGACY,
        _ => stream,
    }
}

/// This is also true for a capture that has been invalidated but not ended.
pub fn is_capturing(stream: CuStream) -> Outcome<bool> {
    Ok(ask(|out| real::cuStreamIsCapturing(stream, out))? != 0)
}

pub fn stream_context(stream: CuStream) -> Outcome<CuContext> {
    ask(|out| real::cuStreamGetCtx(stream, out))
}

/// An event of the current context.
pub fn new_event() -> Outcome<CuEvent> {
    ask(|out| real::cuEventCreate(out, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))
}

/// Free and total memory of the current context's device.
pub fn memory() -> Outcome<(Bytes, Bytes)> {
    let mut total = 0;
    let free = ask(|free| real::cuMemGetInfo_v2(free, (&mut total).into()))?;
    Ok((Bytes(free), Bytes(total)))
}

/// It is zero where the driver does not know the attribute.
pub fn attribute(device: u32, attribute: CUdevice_attribute) -> u64 {
    let value = ask(|out| real::cuDeviceGetAttribute(out, attribute as u32, device as i32));
    value.map_or(0, |value| value.max(0) as u64)
}

pub fn uuid(device: i32) -> Outcome<DeviceId> {
    let uuid = ask(|out| real::cuDeviceGetUuid_v2(out, device));
    uuid.or_else(|_| ask(|out| real::cuDeviceGetUuid(out, device)))
        .map(DeviceId)
}

pub fn primary_is_active(device: u32) -> Outcome<bool> {
    Ok(
        ask(|active| real::cuDevicePrimaryCtxGetState(device as i32, (&mut 0).into(), active))?
            != 0,
    )
}

pub fn driver_version() -> i32 {
    ask(real::cuDriverGetVersion).unwrap_or_default()
}

pub fn name(device: i32) -> Outcome<String> {
    // SAFETY: the buffer has this size.
    ask_text(|out, size| unsafe { real::cuDeviceGetName(out, size as i32, device) })
}

pub fn graph_nodes(graph: CuGraph) -> Outcome<Vec<CuGraphNode>> {
    // SAFETY: with a null list, the driver only counts.
    let mut count = ask(|count| unsafe { real::cuGraphGetNodes(graph, Ptr::NULL, count) })?;
    let mut nodes = vec![CuGraphNode::default(); count as usize];
    // SAFETY: the list has room for `count` nodes.
    unsafe { real::cuGraphGetNodes(graph, Ptr::to_first(&mut nodes), (&mut count).into()) }.ok()?;
    nodes.truncate(count as usize);
    Ok(nodes)
}

/// Lets `devices` read and write whole mappings, or takes that away.
pub fn set_access(addr: u64, len: Bytes, devices: &[u32], allowed: bool) -> Outcome {
    let flags = cudarc::driver::sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE as u32
        * u32::from(allowed);
    let locations = devices.iter().copied().map(Location::of_device);
    let access: &mut Vec<_> = &mut locations
        .map(|location| Access { location, flags })
        .collect();
    let count = access.len() as u64;
    // SAFETY: the list has this length.
    unsafe { real::cuMemSetAccess(addr, len.0, Ptr::to_first(access), count) }.ok()
}

pub fn copy_to_device(to: u64, from: &[u8]) -> Outcome {
    // SAFETY: the driver reads this many bytes before it returns.
    unsafe { real::cuMemcpyHtoD_v2(to as usize, from.as_ptr() as usize, from.len()) }.ok()
}

pub fn copy_from_device(to: &mut [u8], from: u64) -> Outcome {
    // SAFETY: the driver writes this many bytes before it returns.
    unsafe { real::cuMemcpyDtoH_v2(to.as_mut_ptr() as usize, from as usize, to.len()) }.ok()
}
