//! What a log is replayed through, and the library's own heap in that role.

use cuota_heap::model::{Machine, Model, alloc_reclaiming};
use cuota_heap::{
    Context, Driver, FreeMode, Gate, Heap, MovablePools, Options, PoolId, Thread, Timeout,
};
use cuota_policy::alloc::{Trim, movable::Place, relocation::Occasion};
use cuota_policy::{Bytes, DeviceAddr};
use std::time::Duration;

const CONTEXT: Context = Context {
    handle: 1,
    device: 0,
};
pub static GATE: Gate = Gate::new();

pub trait Allocator {
    /// Returns `None` if the limit has no room for the block.
    fn alloc(&mut self, size: Bytes) -> Option<DeviceAddr>;
    fn free(&mut self, addr: DeviceAddr, size: Bytes);
    /// Counts a context or another allocator's memory against the limit, if there is room for it.
    fn charge(&mut self, size: Bytes) -> bool;
    fn refund(&mut self, size: Bytes);
    fn counters(&self) -> Counters;
}

/// An allocator's totals so far. They leave out what was charged.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub held: Bytes,
    /// The peak includes what was held in the middle of an event.
    pub peak: Bytes,
    pub driver_calls: u64,
    pub relocated: Bytes,
}

/// The heap over a modelled driver, with one context and one thread.
pub struct Pooled<'a> {
    heap: Heap<Model>,
    thread: &'a Thread,
    id: PoolId,
}

impl<'a> Pooled<'a> {
    /// `thread` must be registered with [`GATE`].
    pub fn new(movable: bool, limit: Bytes, thread: &'a Thread) -> Self {
        let (mut machine, mut options) = (Machine::default(), Options::default());
        (machine.limit, options.movable) = (limit, movable);
        let heap = Heap::new(Model::new(machine), &GATE, options);
        let id = heap.open(CONTEXT).expect("a new heap has room");
        Self { heap, thread, id }
    }
}

impl Allocator for Pooled<'_> {
    fn alloc(&mut self, size: Bytes) -> Option<DeviceAddr> {
        alloc_reclaiming(&self.heap, self.thread, (self.id, CONTEXT), size).ok()?
    }

    fn free(&mut self, addr: DeviceAddr, _: Bytes) {
        let (heap, thread, current) = (&self.heap, self.thread, CONTEXT.handle);
        if heap.free_fast(thread, current, addr, || true).is_none() {
            // A free never fails in the modelled driver.
            _ = heap.free(thread, current, addr, FreeMode::Sync);
        }
    }

    fn charge(&mut self, size: Bytes) -> bool {
        let (heap, timeout) = (&self.heap, Timeout::of(Duration::from_secs(1)));
        let fits = || heap.driver.charge(CONTEXT, size, Place::Device).is_ok();
        let fits_after_trim = || {
            heap.trim(self.thread, CONTEXT.device, Trim::ALL, timeout);
            fits()
        };
        let fits_after_relocation = || {
            MovablePools::of(heap).relocate(self.thread, CONTEXT.device, Occasion::Asked, timeout);
            fits()
        };
        fits() || fits_after_trim() || fits_after_relocation()
    }

    fn refund(&mut self, size: Bytes) {
        self.heap.driver.refund(CONTEXT, size, Place::Device);
    }

    fn counters(&self) -> Counters {
        let usage = self.heap.driver.usage();
        Counters {
            held: usage.device.used,
            peak: usage.device.peak,
            driver_calls: usage.memory_calls,
            relocated: usage.copied,
        }
    }
}
