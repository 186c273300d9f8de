//! What has been said about a pooled block. Most blocks are never asked about, and have no note.

use crate::abi::Handle;
use crate::shim::Shim;
use cuota_heap::Context;
use cuota_policy::DeviceAddr;
use cuota_policy::alloc::Block;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

/// Far above any id that the driver will reach by counting.
const FIRST_BUFFER_ID: u64 = 1 << 48;

#[derive(Clone, Copy, Debug, Default)]
pub struct Note {
    context: Handle,
    pub buffer_id: u64,
    pub sync_memops: bool,
    /// The token under which it was exported.
    pub export: Option<u64>,
}

#[derive(Default)]
struct Written {
    by_start: FxHashMap<DeviceAddr, Note>,
    count: u64,
}

#[derive(Default)]
pub struct Notes(Mutex<Written>);

impl Notes {
    /// Forgets a block, and returns its export if it had one.
    pub fn end(&self, start: DeviceAddr) -> Option<u64> {
        self.0.lock().by_start.remove(&start)?.export
    }

    pub fn end_context(&self, context: Handle) {
        self.0
            .lock()
            .by_start
            .retain(|_, note| note.context != context);
    }
}

impl Shim {
    /// Reads or changes the note on a live block, starting one if there is none.
    pub fn with_note<T>(
        &self,
        context: Context,
        block: Block,
        f: impl FnOnce(&mut Note) -> T,
    ) -> T {
        let written = &mut *self.notes.0.lock();
        let marked = self
            .heap
            .find(block.start, true)
            .and_then(|(_, block)| block)
            .is_some_and(|block| block.marked);
        if !marked {
            written.by_start.remove(&block.start);
        }
        f(written.by_start.entry(block.start).or_insert_with(|| {
            written.count += 1;
            Note {
                context: context.handle,
                buffer_id: FIRST_BUFFER_ID + written.count,
                ..Note::default()
            }
        }))
    }
}
