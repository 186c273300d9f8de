//! Stream capture, and the calls that it forbids.

use super::graph::Task;
use crate::context::Header;
use crate::memory::location::Location;
use crate::prelude::*;
use crate::thread::thread;

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

pub struct Capture {
    pub context: &'static Header,
    pub origin: Handle,
    graph: Handle,
    owns_graph: bool,
    mode: u32,
    thread: u64,
    is_valid: bool,
    /// By stream, the nodes that its next task follows.
    frontiers: BTreeMap<Handle, Vec<Handle>>,
}

impl Capture {
    pub fn has(&self, stream: Handle) -> bool {
        self.frontiers.contains_key(&stream)
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.context.busy.fetch_sub(1, Release);
    }
}

impl State {
    fn capture_of(&mut self, stream: Handle) -> Option<(u64, &mut Capture)> {
        self.captures
            .iter_mut()
            .find(|(_, capture)| capture.has(stream))
            .map(|(id, capture)| (*id, capture))
    }

    /// The id of a stream's capture, and the stream's frontier in it.
    pub fn capture_position(&mut self, stream: Handle) -> Option<(u64, Vec<Handle>)> {
        self.capture_of(stream)
            .map(|(id, capture)| (id, capture.frontiers[&stream].clone()))
    }

    /// Says whether any capture conflicted.
    pub fn invalidate(&mut self, conflicts: impl Fn(u64, &Capture) -> bool) -> bool {
        let conflicting = self
            .captures
            .iter_mut()
            .filter(|(id, capture)| conflicts(**id, capture));
        conflicting
            .map(|(_, capture)| capture.is_valid = false)
            .count()
            > 0
    }

    fn refuse(&mut self, conflicts: impl Fn(&Capture) -> bool) -> Result {
        ensure(
            !self.invalidate(|_, capture| conflicts(capture)),
            Error::STREAM_CAPTURE_UNSUPPORTED,
        )
    }

    /// For calls that the calling thread's capture mode may forbid.
    pub fn refuse_unsafe_call(&mut self) -> Result {
        let (mode, caller) = (thread().capture_mode.get(), thread().id.get());
        self.refuse(|capture| match capture.thread == caller {
            true => mode != RELAXED && capture.mode != RELAXED,
            false => mode == GLOBAL && capture.mode == GLOBAL,
        })
    }

    /// For calls on all of a context's work, in any mode.
    pub fn refuse_if_capturing(&mut self, context: Handle) -> Result {
        self.refuse(|capture| capture.context.handle() == context)
    }

    /// For calls that wait for a stream, in any mode.
    pub fn refuse_if_captured(&mut self, stream: Handle) -> Result {
        self.refuse(|capture| capture.has(stream))?;
        self.is_captured(stream).map(drop)
    }

    /// The captures on which a stream would implicitly depend. Only the legacy stream has any.
    fn implied_captures(&self, stream: Handle) -> Vec<u64> {
        let context = self.streams[&stream].context;
        let is_tied = |other: &Handle| {
            let is_blocking = self
                .streams
                .get(other)
                .is_some_and(|it| it.context == context && it.is_blocking());
            is_blocking && self.legacy_stream_of(context) == Some(stream)
        };
        self.captures
            .iter()
            .filter(|(_, capture)| capture.frontiers.keys().any(is_tied))
            .map(|(id, _)| *id)
            .collect()
    }

    /// For a call that is about to put something in a stream.
    pub fn is_captured(&mut self, stream: Handle) -> Result<bool> {
        let implied = self.implied_captures(stream);
        ensure(
            !self.invalidate(|id, _| implied.contains(&id)),
            Error::STREAM_CAPTURE_IMPLICIT,
        )?;
        let Some((_, capture)) = self.capture_of(stream) else {
            return Ok(false);
        };
        ensure(capture.is_valid, Error::STREAM_CAPTURE_INVALIDATED).map(|()| true)
    }

    pub fn capture_task(&mut self, stream: Handle, task: Task) -> Result {
        let (id, frontier) = self.capture_position(stream).ok_or(Error::ILLEGAL_STATE)?;
        let node = self
            .graphs
            .add_node(self.captures[&id].graph, frontier, task)?;
        self.captures
            .entry(id)
            .and_modify(|capture| drop(capture.frontiers.insert(stream, vec![node])));
        Ok(())
    }

    pub fn capture_allocation(
        &mut self,
        stream: Handle,
        location: Location,
        size: u64,
    ) -> Result<u64> {
        let (task, address) = self.allocation_task(location, size)?;
        self.capture_task(stream, task).map(|()| address)
    }

    pub fn capture_free(&mut self, stream: Handle, address: u64) -> Result {
        let task = self.free_task(address)?;
        self.capture_task(stream, task)
    }

    /// Makes a stream follow captured nodes, which brings it into their capture.
    pub fn join_capture(&mut self, stream: Handle, id: u64, nodes: Vec<Handle>) -> Result {
        if let Some((other, _)) = self.capture_of(stream).filter(|(other, _)| *other != id) {
            self.invalidate(|either, _| either == id || either == other);
            return Err(Error::STREAM_CAPTURE_MERGE);
        }
        let capture = self.captures.get_mut(&id).ok_or(Error::CAPTURED_EVENT)?;
        let frontier = capture.frontiers.entry(stream).or_default();
        frontier.retain(|node| !nodes.contains(node));
        frontier.extend(nodes);
        Ok(())
    }

    /// Adds to the nodes that a stream's next task follows, or replaces them.
    fn update_frontier(&mut self, stream: Handle, nodes: Vec<Handle>, flags: u32) -> Result {
        const REPLACE: u32 = 1;
        let stream = self.stream(stream)?;
        let (id, _) = self.capture_of(stream).ok_or(Error::ILLEGAL_STATE)?;
        let known = self.graphs.graph(self.captures[&id].graph)?;
        ensure(
            flags <= REPLACE && nodes.iter().all(|node| known.contains(node)),
            Error::INVALID_VALUE,
        )?;
        if let Some((_, capture)) = self.capture_of(stream).filter(|_| flags == REPLACE) {
            capture.frontiers.insert(stream, Vec::new());
        }
        self.join_capture(stream, id, nodes)
    }

    /// Captures into the given graph after the given nodes, or else into a new one.
    fn begin_capture(
        &mut self,
        stream: Handle,
        mode: u32,
        into: Option<(Handle, Vec<Handle>)>,
    ) -> Result {
        let origin = self.stream(stream)?;
        let context = self.context(self.streams[&origin].context)?.header;
        ensure(mode <= RELAXED, Error::INVALID_VALUE)?;
        ensure(
            self.legacy_stream_of(context.handle()) != Some(origin),
            Error::STREAM_CAPTURE_UNSUPPORTED,
        )?;
        ensure(self.capture_of(origin).is_none(), Error::ILLEGAL_STATE)?;
        let owns_graph = into.is_none();
        let (graph, frontier) = into.unwrap_or_else(|| (self.graphs.create(), Vec::new()));
        let (frontiers, thread) = (BTreeMap::from([(origin, frontier)]), thread().id.get());
        context.busy.fetch_add(1, Release);
        let capture = Capture {
            context,
            origin,
            graph,
            owns_graph,
            mode,
            thread,
            is_valid: true,
            frontiers,
        };
        register(&mut self.captures, capture);
        Ok(())
    }

    fn end_capture(&mut self, stream: Handle) -> Result<Handle> {
        let (id, capture) = self.capture_of(stream).ok_or(Error::ILLEGAL_STATE)?;
        ensure(capture.origin == stream, Error::STREAM_CAPTURE_UNMATCHED)?;
        ensure(
            capture.mode == RELAXED || capture.thread == thread().id.get(),
            Error::STREAM_CAPTURE_WRONG_THREAD,
        )?;
        let capture = self.captures.remove(&id).ok_or(Error::ILLEGAL_STATE)?;
        let joined = self.graphs.ancestry(&capture.frontiers[&stream]);
        let is_joined = capture
            .frontiers
            .values()
            .flatten()
            .all(|node| joined.contains(node));
        let outcome = ensure(capture.is_valid, Error::STREAM_CAPTURE_INVALIDATED)
            .and(ensure(is_joined, Error::STREAM_CAPTURE_UNJOINED));
        if outcome.is_err() && capture.owns_graph {
            self.graphs.destroy(capture.graph)?;
        }
        outcome.map(|()| capture.graph)
    }

    /// Reports a stream's `CUstreamCaptureStatus` and its capture's id, and returns its graph and frontier.
    fn report_capture(
        &mut self,
        stream: Handle,
        status: Out<u32>,
        id: Option<Out<u64>>,
    ) -> Result<(Handle, &[Handle])> {
        let stream = self.stream(stream)?;
        ensure(
            self.implied_captures(stream).is_empty(),
            Error::STREAM_CAPTURE_IMPLICIT,
        )?;
        let Some((capture_id, capture)) = self.capture_of(stream) else {
            return status.set(0).map(|()| (0, &[][..]));
        };
        id.inspect(|id| id.offer(capture_id));
        status
            .set(if capture.is_valid { 1 } else { 2 })
            .map(|()| (capture.graph, &capture.frontiers[&stream][..]))
    }
}

fn offer_frontier(
    found: (Handle, &[Handle]),
    graph: Out<Handle>,
    nodes: Out<*const Handle>,
    count: Out<usize>,
) {
    graph.offer(found.0);
    nodes.offer(found.1.as_ptr());
    count.offer(found.1.len());
}

entries! { locked:
    [cuStreamBeginCapture 10000 ptsz 10000] fn(driver, stream: Handle) {
        driver.begin_capture(stream, GLOBAL, None)
    }

    [cuStreamBeginCapture_v2 10010 ptsz 10010] fn(driver, stream: Handle, mode: u32) {
        driver.begin_capture(stream, mode, None)
    }

    [cuStreamBeginCaptureToGraph 12030 ptsz 12030]
    fn(driver, stream: Handle, graph: Handle, after: In<Handle>, _: usize, count: usize, mode: u32) {
        driver.graphs.graph(graph)?;
        driver.begin_capture(stream, mode, Some((graph, after.list(count)?)))
    }

    [cuStreamUpdateCaptureDependencies 11030 ptsz 11030]
    fn(driver, stream: Handle, nodes: In<Handle>, count: usize, flags: u32) {
        driver.update_frontier(stream, nodes.list(count)?, flags)
    }

    [cuStreamUpdateCaptureDependencies_v2 12030 ptsz 12030]
    fn(driver, stream: Handle, nodes: In<Handle>, _: usize, count: usize, flags: u32) {
        driver.update_frontier(stream, nodes.list(count)?, flags)
    }

    [cuStreamEndCapture 10000 ptsz 10000] fn(driver, stream: Handle, out: Out<Handle>) {
        let stream = driver.stream(stream)?;
        out.offer(0);
        driver.end_capture(stream).map(|graph| out.offer(graph))
    }

    [cuStreamIsCapturing 10000 ptsz 10000] fn(driver, stream: Handle, status: Out<u32>) {
        driver.report_capture(stream, status, None).map(drop)
    }

    [cuStreamGetCaptureInfo 10010 ptsz 10010] fn(driver, stream: Handle, status: Out<u32>, id: Out<u64>) {
        driver.report_capture(stream, status, Some(id)).map(drop)
    }

    [cuStreamGetCaptureInfo_v2 11030 ptsz 11030] fn(
        driver, stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, nodes: Out<*const Handle>,
        count: Out<usize>,
    ) {
        driver.report_capture(stream, status, Some(id)).map(|found| offer_frontier(found, graph, nodes, count))
    }

    [cuStreamGetCaptureInfo_v3 12030 ptsz 12030] fn(
        driver, stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, nodes: Out<*const Handle>,
        edges: Out<usize>, count: Out<usize>,
    ) {
        edges.offer(0);
        driver.report_capture(stream, status, Some(id)).map(|found| offer_frontier(found, graph, nodes, count))
    }
}

entries! { unlocked:
    [cuThreadExchangeStreamCaptureMode 10010] fn(thread, mode: Out<u32>) {
        ensure(mode.get()? <= RELAXED, Error::INVALID_VALUE)?;
        mode.set(thread.capture_mode.replace(mode.get()?))
    }
}
