//! The stream captures that are under way. The gate counts each of them.

use cuota_driver::abi::{CuContext, CuStream, Handle};
use cuota_heap::Gate;
use parking_lot::Mutex;
use rustix::thread::Pid;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stream {
    pub handle: CuStream,
    /// A per-thread stream has the same handle in every thread and context, so these tell it apart.
    pub owner: Option<(Pid, CuContext)>,
}

/// Each capture's stream, with the context that it ends with.
#[derive(Default)]
pub struct Captures(Mutex<Vec<(Stream, Handle)>>);

impl Captures {
    pub fn insert(&self, stream: Stream, context: Handle) {
        self.0.lock().push((stream, context));
    }

    /// Returns the capture's context.
    pub fn remove(&self, stream: Stream) -> Option<Handle> {
        let mut all = self.0.lock();
        Some(all.extract_if(.., |(other, _)| *other == stream).next()?.1)
    }

    pub fn end_context(&self, context: Handle, gate: &Gate) {
        let mut all = self.0.lock();
        all.extract_if(.., |(_, other)| *other == context)
            .for_each(|_| gate.end_capture());
    }
}
