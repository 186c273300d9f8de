//! Old names, kept until their callers have moved to the new ones.
#![allow(non_upper_case_globals)]

use crate::model::{Model, Usage};
use crate::{
    Blocker, Driver, Eviction, FreeMode, Gate, Heap, MovablePools, Obstacle, Pass, PoolId,
    Relocations, Thread, Timeout,
};
use crossbeam_utils::CachePadded;
use cuota_policy::alloc::Block;
use cuota_policy::alloc::movable::Page;
use cuota_policy::alloc::relocation::Occasion;
use cuota_policy::{Bytes, DeviceAddr};
use std::sync::Arc;
use std::time::Instant;

pub type Patience = Timeout;
pub type Spot = crate::CopyAddr;
pub type Timing = FreeMode;
pub type Trouble = Blocker;

/// Each row is `old(arguments) -> result = new;`.
macro_rules! renamed {
    ($this:ident; $($old:ident($($name:ident: $type:ty),*) $(-> $result:ty)? = $new:expr;)*) => {
        $(#[inline] pub fn $old(&$this, $($name: $type),*) $(-> $result)? { $new })*
    };
}

impl Timeout {
    pub const IN_PASSING: Self = Self::OPPORTUNISTIC;
    renamed! { self;
        left_since(began: Instant) -> Self = self.remaining_since(began);
    }
}

impl FreeMode {
    pub const Wait: Self = Self::Sync;
    pub const Later: Self = Self::Async;
}

impl Blocker {
    pub const Stranded: Self = Self::FailedRelocation;
    pub const Asleep: Self = Self::Suspended;
}

impl Model {
    renamed! { self;
        books() -> Usage = self.usage();
    }
}

impl Gate {
    renamed! { self;
        expedite() = self.enable_fast_path();
        bypass() = self.disable_fast_path();
        admit() -> Arc<CachePadded<Thread>> = self.register();
        dismiss(thread: &Thread) = self.unregister(thread);
        trouble() -> Option<Blocker> = self.blocker();
    }
}

impl<D: Driver> Heap<D> {
    renamed! { self;
        alloc_ready(thread: &Thread, current: usize, size: Bytes) -> Option<DeviceAddr>
            = self.alloc_fast(thread, current, size);
        free_ready(thread: &Thread, current: usize, addr: DeviceAddr, wait: impl FnOnce() -> bool) -> Option<()>
            = self.free_fast(thread, current, addr, wait);
        set_dying(inside: &Pass, thread: &Thread, id: PoolId, dying: bool)
            = self.set_destroying(inside, thread, id, dying);
        let_go(block: Block) = self.release_retained(block);
        has_litter(device: u32) -> bool = self.has_pending_releases(device);
        collect_parked(thread: &Thread) = self.collect_deferred(thread);
        driver_block(addr: DeviceAddr, _seal: bool) -> Option<(DeviceAddr, Bytes)>
            = self.native_pool_at(addr)?.export(addr);
        guard(inside: &Pass, block: Block) -> Option<Vec<(DeviceAddr, Page)>>
            = Some(self.movable_pool_at(block.start)?.guard(inside, block));
        movable_access(addr: DeviceAddr) -> Option<Vec<u32>> = Some(self.movable_pool_at(addr)?.devices());
        relocate(thread: &Thread, device: u32, occasion: Occasion, timeout: Timeout) -> Relocations
            = MovablePools::of(self).relocate(thread, device, occasion, timeout);
        evict(thread: &Thread, eviction: Eviction, timeout: Timeout, progress: impl FnMut()) -> Relocations
            = MovablePools::of(self).evict(thread, eviction, timeout, progress);
        restore(thread: &Thread, timeout: Timeout, progress: impl FnMut()) -> Result<Option<Obstacle>, D::Error>
            = MovablePools::of(self).restore(thread, timeout, progress);
        run_from_host(thread: &Thread, timeout: Timeout) -> bool = MovablePools::of(self).run_from_host(thread, timeout);
        runs_from_host(device: u32) -> bool = MovablePools::of(self).can_run_from_host(device);
        away(device: Option<u32>) -> Bytes = MovablePools::of(self).evicted_in_use(device);
        mend(thread: &Thread, timeout: Timeout) -> Result<(), D::Error> = MovablePools::of(self).repair(thread, timeout);
    }
}
