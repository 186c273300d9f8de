//! Events.

use super::shared_event::{EventHandle, SharedEvent};
use super::{operation::Work, queue::Mark};
use crate::prelude::*;
use std::sync::Arc;
use std::time::{Duration, Instant};

const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;

pub struct Event {
    pub context: Handle,
    flags: u32,
    marks: Vec<Mark>,
    /// If it was last recorded in a capture: that capture's id, and the nodes that the event follows.
    captured: Option<(u64, Vec<Handle>)>,
    /// When it was recorded, which is all that it knows of time.
    recorded: Option<Instant>,
    shared: Option<Arc<SharedEvent>>,
}

impl Event {
    fn new(context: Handle, flags: u32, shared: Option<SharedEvent>) -> Self {
        Self {
            context,
            flags,
            marks: Vec::new(),
            captured: None,
            recorded: None,
            shared: shared.map(Arc::new),
        }
    }

    /// The last record of an interprocess event, made by any process, unless it is complete.
    fn pending_record(&self) -> Option<Work> {
        let shared = self.shared.as_ref()?;
        let record = shared.last_record();
        (!shared.is_complete(record)).then(|| Work::WaitEvent(Arc::clone(shared), record))
    }
}

impl State {
    fn event(&mut self, handle: Handle) -> Result<&mut Event> {
        self.events.get_mut(&handle).ok_or(Error::INVALID_HANDLE)
    }

    fn record(
        &mut self,
        handle: Handle,
        marks: Vec<Mark>,
        captured: Option<(u64, Vec<Handle>)>,
    ) -> Result {
        let event = self.event(handle)?;
        (event.marks, event.captured, event.recorded) = (marks, captured, Some(Instant::now()));
        Ok(())
    }

    /// The work that an event stands for outside a capture.
    fn marks_of_event(&mut self, handle: Handle) -> Result<Vec<Mark>> {
        if let Some((capture, _)) = self.event(handle)?.captured {
            self.invalidate(|id, _| id == capture);
            return Err(Error::CAPTURED_EVENT);
        }
        Ok(self.event(handle)?.marks.clone())
    }

    fn watched_marks(&mut self, event: Handle) -> Result<Vec<Mark>> {
        let marks = self.marks_of_event(event)?;
        self.refuse_unsafe_call().map(|()| marks)
    }

    fn time_of(&mut self, handle: Handle) -> Result<Instant> {
        let marks = self.marks_of_event(handle)?;
        let event = self.event(handle)?;
        let recorded = event
            .recorded
            .filter(|_| event.flags & DISABLE_TIMING == 0)
            .ok_or(Error::INVALID_HANDLE)?;
        self.poll(&marks).map(|()| recorded)
    }
}

entries! { locked:
    [cuEventCreate 2000] fn(driver, out: Out<Handle>, flags: u32) {
        let context = driver.current()?;
        ensure(flags < 8 && flags & (INTERPROCESS | DISABLE_TIMING) != INTERPROCESS, Error::INVALID_VALUE)?;
        out.fill(|| {
            let shared = (flags & INTERPROCESS != 0).then(SharedEvent::create).transpose()?;
            Ok(register(&mut driver.events, Event::new(context, flags, shared)))
        })
    }

    [cuIpcGetEventHandle 4010] fn(driver, out: Out<EventHandle>, event: Handle) {
        let handle = driver.event(event)?.shared.as_ref().ok_or(Error::INVALID_HANDLE)?.handle;
        driver.checkpoint.has_shared_event = true;
        out.set(handle)
    }

    [cuIpcOpenEventHandle 4010] fn(driver, out: Out<Handle>, handle: EventHandle) {
        let event = Event::new(driver.current()?, INTERPROCESS | DISABLE_TIMING, Some(SharedEvent::open(handle)?));
        driver.checkpoint.has_shared_event = true;
        out.fill(|| Ok(register(&mut driver.events, event)))
    }

    [cuEventDestroy 2000, cuEventDestroy_v2 4000] fn(driver, event: Handle) {
        driver.events.remove(&event).map(drop).ok_or(Error::INVALID_HANDLE)
    }

    [cuEventRecord 2000 ptsz 7000, cuEventRecordWithFlags 11010 ptsz 11010] fn(driver, event: Handle, stream: Handle) {
        let stream = driver.stream(stream)?;
        let context = driver.event(event)?.context;
        ensure(context == driver.streams[&stream].context, Error::INVALID_HANDLE)?;
        if driver.is_captured(stream)? {
            let position = driver.capture_position(stream);
            return driver.record(event, Vec::new(), position);
        }
        // Another process cannot make this one's work run, so a host function does.
        if let Some(shared) = driver.event(event)?.shared.clone() {
            let record = shared.record();
            driver.start_host_function(stream, Arc::new(move || shared.complete(record)))?;
        }
        let marks = driver.marks_of_stream(stream);
        driver.record(event, marks, None)
    }

    [cuCtxRecordEvent 12050] fn(driver, context: Handle, event: Handle) {
        let context = driver.context(context)?.header.handle();
        ensure(driver.event(event)?.context == context, Error::INVALID_HANDLE)?;
        driver.refuse_if_capturing(context)?;
        let marks = driver.marks_of_context(context);
        driver.record(event, marks, None)
    }

    [cuStreamWaitEvent 3020 ptsz 7000] fn(driver, stream: Handle, event: Handle) {
        let stream = driver.stream(stream)?;
        let is_captured = driver.is_captured(stream)?;
        let Event { ref captured, ref marks, recorded, .. } = *driver.event(event)?;
        match (captured.clone(), marks.clone()) {
            (Some((capture, nodes)), _) => return driver.join_capture(stream, capture, nodes),
            _ if is_captured && recorded.is_some() => {
                driver.invalidate(|_, capture| capture.has(stream));
                return Err(Error::STREAM_CAPTURE_ISOLATION);
            }
            (None, marks) if !marks.is_empty() => driver.enqueue(stream, Work::Nothing, marks),
            _ => {}
        }
        if let Some(wait) = driver.event(event)?.pending_record() {
            driver.enqueue(stream, wait, Vec::new());
        }
        Ok(())
    }

    [cuEventQuery 2000] fn(driver, event: Handle) {
        let marks = driver.watched_marks(event)?;
        let recorded = driver.event(event)?.recorded;
        ensure(recorded.is_none_or(|at| at.elapsed() >= settings().event_lag), Error::NOT_READY)?;
        driver.poll(&marks)?;
        ensure(driver.event(event)?.pending_record().is_none(), Error::NOT_READY)
    }

    [cuEventSynchronize 2000] fn(driver, event: Handle) {
        let marks = driver.watched_marks(event)?;
        let record = driver.event(event)?.pending_record();
        driver.wait(&marks);
        while record.as_ref().is_some_and(|wait| !driver.is_ready(wait)) {
            driver.sleep(Duration::from_micros(200));
        }
        driver.pools.release_excess();
        Ok(())
    }

    [cuEventElapsedTime 2000, cuEventElapsedTime_v2 12080] fn(driver, out: Out<f32>, start: Handle, end: Handle) {
        let (start, end) = (driver.time_of(start)?, driver.time_of(end)?);
        out.set(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1000.0)
    }
}
