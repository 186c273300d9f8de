//! The shim's own questions to the driver.

use crate::abi::{Handle, Outcome, Ptr, Status};
use crate::table::real;
use cudarc::driver::sys::{CUdevice_attribute, CUevent_flags, CUstreamCaptureMode};
use cuota_policy::{Bytes, DeviceId};

/// No allocation has this address. Asking the driver about it gets the answer, and the side effects,
/// that a dead pooled pointer deserves, without risk to the page that it lies in.
pub const NOWHERE: u64 = 1;

const LEGACY_STREAM: Handle = 1;
pub const PER_THREAD_STREAM: Handle = 2;

/// The value that `call` writes through its pointer.
#[inline]
pub fn ask<T: Default>(call: impl FnOnce(Ptr<T>) -> Status) -> Outcome<T> {
    let mut answer = T::default();
    call((&mut answer).into()).ok()?;
    Ok(answer)
}

/// Zero if there is none.
#[inline]
pub fn current_context() -> Outcome<Handle> {
    ask(real::cuCtxGetCurrent)
}

/// Runs `work` with `context` current.
pub fn within<T>(context: Handle, work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    if current_context()? == context {
        return work();
    }
    real::cuCtxPushCurrent_v2(context).ok()?;
    let result = work();
    ask(real::cuCtxPopCurrent_v2).and(result)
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
pub fn explicit_stream(stream: Handle, per_thread: bool) -> Handle {
    match stream {
        0 if per_thread => PER_THREAD_STREAM,
        0 => LEGACY_STREAM,
        stream => stream,
    }
}

/// True also for a capture that has been invalidated but not ended.
pub fn is_capturing(stream: Handle) -> Outcome<bool> {
    Ok(ask(|out| real::cuStreamIsCapturing(stream, out))? != 0)
}

pub fn stream_context(stream: Handle) -> Outcome<Handle> {
    ask(|out| real::cuStreamGetCtx(stream, out))
}

/// An event of the current context.
pub fn new_event() -> Outcome<Handle> {
    ask(|out| real::cuEventCreate(out, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))
}

/// Free and total memory of the current context's device.
pub fn memory() -> Outcome<(Bytes, Bytes)> {
    let mut total = 0;
    let free = ask(|free| real::cuMemGetInfo_v2(free, (&mut total).into()))?;
    Ok((Bytes(free), Bytes(total)))
}

/// Zero where the driver does not know the attribute.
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
