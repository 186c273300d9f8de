//! Stream captures. Waiting for a context ruins them, so the shim must know of each from before it begins.

use crate::abi::{Handle, Outcome, Status};
use crate::cuda::{self, PER_THREAD_STREAM};
use crate::dispatch::Call;
use crate::shim::GATE;
use crate::table::real;
use cuota_heap::Patience;
use cuota_policy::alloc::Trim;
use cuota_policy::alloc::relocation::Occasion;
use parking_lot::Mutex;
use rustix::thread::{Pid, gettid};
use std::time::Duration;

/// Nothing can be freed or moved until the capture ends, which is worth a short wait beforehand.
const TIDY_PATIENCE: Patience = Patience::of(Duration::from_millis(20));

/// A per-thread stream has the same handle in every thread and context.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stream {
    handle: Handle,
    owner: Option<(Pid, Handle)>,
}

struct Capture {
    stream: Stream,
    context: Handle,
}

#[derive(Default)]
pub struct Captures(Mutex<Vec<Capture>>);

impl Captures {
    pub fn end_context(&self, context: Handle) {
        self.0
            .lock()
            .extract_if(.., |capture| capture.context == context)
            .for_each(|_| GATE.end_capture());
    }
}

fn stream_of(call: &Call, stream: Handle) -> Stream {
    let handle = cuda::explicit_stream(stream, call.entry.is_per_thread());
    let owner = (handle == PER_THREAD_STREAM)
        .then(|| (gettid(), cuda::current_context().unwrap_or_default()));
    Stream { handle, owner }
}

pub fn begin(call: &Call, stream: Handle) -> Outcome {
    let shim = call.shim;
    if let (false, Ok(context)) = (GATE.capturing(), shim.current()) {
        let device = context.device;
        // Allocations in a capture cannot use the cache, so it must not be what they run into.
        let reclaimable = device.reclaimable();
        if reclaimable.0 > 0 && reclaimable > device.room().scaled(1, 8) {
            shim.heap
                .trim(call.thread, device.ordinal, Trim::ALL, TIDY_PATIENCE);
        }
        shim.heap.relocate(
            call.thread,
            device.ordinal,
            Occasion::Capture,
            TIDY_PATIENCE,
        );
    }
    let stream = stream_of(call, stream);
    let inside = call.enter()?;
    GATE.begin_capture(&inside, call.thread);
    crate::backend::outwait_before_capture();
    call.forward().inspect_err(|_| GATE.end_capture())?;
    let context = cuda::stream_context(stream.handle)
        .or_else(|_| cuda::current_context())
        .unwrap_or_default();
    let context = shim
        .contexts
        .get(context)
        .map_or(context, |known| known.home());
    shim.captures.0.lock().push(Capture { stream, context });
    Ok(())
}

/// Work captured for a graphics queue runs where no fence of the context sees it, and later than the
/// capture's end. So nothing may move from then on.
pub fn begin_for_graphics(call: &Call, stream: Handle) -> Outcome {
    begin(call, stream).inspect(|()| crate::interpose::note_ungated_work(call.entry.name()))
}

/// The end of a capture, or of a stream. A failed end may or may not have ended it.
pub fn end(call: &Call, stream: Handle) -> Outcome {
    if !GATE.capturing() {
        return call.forward();
    }
    let (captures, stream) = (&call.shim.captures.0, stream_of(call, stream));
    let capture = captures
        .lock()
        .extract_if(.., |capture| capture.stream == stream)
        .next();
    let outcome = call.forward();
    match capture {
        Some(capture) if outcome.is_err() && cuda::is_capturing(stream.handle) != Ok(false) => {
            captures.lock().push(capture)
        }
        Some(_) => GATE.end_capture(),
        None => {}
    }
    outcome
}

/// Fails, and ruins the capture as the driver would, if one forbids this thread to allocate or free.
/// The driver is asked with an allocation that could never succeed, so its own rules decide.
pub fn check_unsafe_call() -> Outcome {
    match cuda::ask(|out| real::cuMemAlloc_v2(out, 1 << 60)) {
        Err(Status::CAPTURE_UNSUPPORTED) => Err(Status::CAPTURE_UNSUPPORTED),
        _ => Ok(()),
    }
}
