//! What the program has set or asked about a pooled block. Most blocks have no record here.

use cuota_driver::abi::Handle;
use cuota_policy::DeviceAddr;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

/// Far above any id that the driver will reach by counting.
const FIRST_BUFFER_ID: u64 = 1 << 48;

#[derive(Clone, Copy, Debug, Default)]
pub struct BlockInfo {
    context: Handle,
    pub buffer_id: u64,
    pub sync_memops: bool,
    /// The number under which the block was exported.
    pub export: Option<u64>,
}

/// The records by start address, and how many have ever been made.
#[derive(Default)]
pub struct BlockTable(Mutex<(FxHashMap<DeviceAddr, BlockInfo>, u64)>);

impl BlockTable {
    /// Reads or changes a block's record, creating it if need be. `mark` marks the block in the heap, and
    /// returns whether it was marked before. If it was not, any record is of an earlier block.
    pub fn with<T>(
        &self,
        context: Handle,
        start: DeviceAddr,
        mark: impl FnOnce() -> bool,
        change: impl FnOnce(&mut BlockInfo) -> T,
    ) -> T {
        let (records, count) = &mut *self.0.lock();
        if !mark() {
            records.remove(&start);
        }
        change(records.entry(start).or_insert_with(|| {
            *count += 1;
            BlockInfo {
                context,
                buffer_id: FIRST_BUFFER_ID + *count,
                ..BlockInfo::default()
            }
        }))
    }

    /// Forgets a block, and returns its export if it had one.
    pub fn end(&self, start: DeviceAddr) -> Option<u64> {
        self.0.lock().0.remove(&start)?.export
    }

    pub fn end_context(&self, context: Handle) {
        self.0.lock().0.retain(|_, info| info.context != context);
    }
}
