//! Stream captures. Waiting for a context ruins them, so the shim must know of each from before it begins.

use super::Call;
use crate::accounts::captures::Stream;
use crate::backend;
use cuota_driver::abi::{CuStream, Outcome, Status, ask};
use cuota_driver::{cuda, real};
use cuota_heap::Timeout;
use cuota_policy::alloc::Trim;
use cuota_policy::alloc::relocation::Occasion;
use rustix::thread::gettid;
use std::time::Duration;

/// Nothing can be freed or moved until the capture ends, which is worth a short wait beforehand.
const TIDY_TIMEOUT: Timeout = Timeout::of(Duration::from_millis(20));

fn stream_of(call: &Call, stream: CuStream) -> Stream {
    let handle = call.stream(stream);
    let owner = (handle == CuStream::PER_THREAD)
        .then(|| (gettid(), cuda::current_context().unwrap_or_default()));
    Stream { handle, owner }
}

pub fn begin(call: &Call, stream: CuStream) -> Outcome {
    let providers = &call.shim.providers;
    providers.while_capture_begins(|| tidy_and_begin(call, stream))
}

fn tidy_and_begin(call: &Call, stream: CuStream) -> Outcome {
    let (shim, thread) = (call.shim, call.thread);
    if let (false, Ok(context)) = (call.shim.gate.capturing(), shim.current()) {
        let device = context.device;
        // Allocations in a capture cannot use the cache, so it must not be what they run into.
        let reclaimable = shim.reclaimable(device);
        if reclaimable.0 > 0 && reclaimable > device.room().scaled(1, 8) {
            shim.heap
                .trim(thread, device.ordinal, Trim::ALL, TIDY_TIMEOUT);
        }
        shim.movable()
            .relocate(thread, device.ordinal, Occasion::Capture, TIDY_TIMEOUT);
    }
    let stream = stream_of(call, stream);
    let inside = call.enter()?;
    call.shim.gate.begin_capture(&inside, call.thread);
    backend::join_waiters_before_capture();
    call.forward()
        .inspect_err(|_| call.shim.gate.end_capture())?;
    let context = cuda::stream_context(stream.handle)
        .or_else(|_| cuda::current_context())
        .unwrap_or_default();
    let context = call.accounts.contexts.home_of(context);
    call.accounts.captures.insert(stream, context);
    Ok(())
}

/// Work captured for a graphics queue runs where no fence of the context sees it, and later than the
/// capture's end. So nothing may move from then on.
pub fn begin_for_graphics(call: &Call, stream: CuStream) -> Outcome {
    begin(call, stream)?;
    let (coverage, settings) = (call.accounts.coverage, call.accounts.settings);
    coverage.note_ungated_work(call.entry.name(), || Some(settings));
    Ok(())
}

/// The end of a capture, or of a stream. A failed end may or may not have ended it.
pub fn end(call: &Call, stream: CuStream) -> Outcome {
    if !call.shim.gate.capturing() {
        return call.forward();
    }
    let (captures, stream) = (&call.accounts.captures, stream_of(call, stream));
    let capture = captures.remove(stream);
    let outcome = call.forward();
    match capture {
        Some(context) if outcome.is_err() && cuda::is_capturing(stream.handle) != Ok(false) => {
            captures.insert(stream, context)
        }
        Some(_) => call.shim.gate.end_capture(),
        None => {}
    }
    outcome
}

/// Fails, and ruins the capture as the driver would, if one forbids this thread to allocate or free.
/// The driver is asked with an allocation that could never succeed, so its own rules decide.
pub fn check_unsafe_call() -> Outcome {
    match ask(|out| real::cuMemAlloc_v2(out, 1 << 60)) {
        Err(Status::CAPTURE_UNSUPPORTED) => Err(Status::CAPTURE_UNSUPPORTED),
        _ => Ok(()),
    }
}
