//! The program's allocations and frees, each with a fast path for slab slots.

use super::{Heap, PoolId};
use crate::arenas::SlabsGuard;
use crate::driver::Driver;
use crate::gate::Thread;
use crate::pool::{Allocated, FreeMode, Freed};
use crate::report::Report;
use crate::span_map::{ARENAS, Owner};
use cuota_policy::alloc::classes::{Class, LARGEST_SLOT};
use cuota_policy::alloc::{Block, Span};
use cuota_policy::{Bytes, DeviceAddr};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

impl<D: Driver> Heap<D> {
    /// Takes a free slot from the pool that this thread used last. `None` leaves the request to `alloc`.
    #[inline]
    pub fn alloc_fast(&self, thread: &Thread, current: usize, size: Bytes) -> Option<DeviceAddr> {
        let arenas = self.shared.arenas.get(thread.last_pool.load(Relaxed))?;
        let small = size.0.wrapping_sub(1) < LARGEST_SLOT.0;
        if !small || arenas.handle.load(Acquire) != current || self.shared.gate.capturing() {
            return None;
        }
        let class = Class::of(size);
        arenas.lock(thread.number % ARENAS).take(class, size)
    }

    /// `size` is not zero. After a shortage the cache is still there: the caller decides what to reclaim.
    pub fn alloc(&self, thread: &Thread, id: PoolId, size: Bytes) -> Allocated<D> {
        if self.shared.gate.capturing() {
            return Ok(None);
        }
        thread.last_pool.store(id.0, Relaxed);
        let pool = self.pool(id.0).or_else(|| self.create_pool(thread, id.0));
        pool.map_or(Ok(None), |pool| pool.alloc(thread, size))
    }

    /// As `alloc`, and a movable pool puts on the host what the device has no room for. All the pools of
    /// `device` together have at most `swap` there.
    pub fn alloc_with_swap(
        &self,
        thread: &Thread,
        id: PoolId,
        device: u32,
        size: Bytes,
        swap: Bytes,
    ) -> Allocated<D> {
        let mut of_others = Report::default();
        let pools = self.pools(Some(device));
        let others = pools
            .iter()
            .filter(|pool| pool.blocks().context.index != id.0);
        others.for_each(|pool| pool.report(&mut of_others));
        thread.swap_bytes.store((swap - of_others.away).0, Relaxed);
        let allocated = self.alloc(thread, id, size);
        thread.swap_bytes.store(0, Relaxed);
        allocated
    }

    /// Frees an unmarked slot of the context `current`, which is not zero. `None` leaves it to `free`.
    #[inline]
    pub fn free_fast(
        &self,
        thread: &Thread,
        current: usize,
        addr: DeviceAddr,
        wait_for_current: impl FnOnce() -> bool,
    ) -> Option<()> {
        let (arenas, owner) = self.shared.arenas.at(addr)?;
        if arenas.fast_free_handle.load(Acquire) != current {
            return None;
        }
        let no_capture = self.shared.gate.no_capture(thread)?;
        wait_for_current().then_some(())?;
        drop(no_capture);
        let mut slabs = arenas.lock(owner.arena());
        if let Some(span) = slabs.give(owner.span(), addr).ok()? {
            self.release_span(owner, slabs, span);
        }
        Some(())
    }

    #[cold]
    fn release_span(&self, owner: Owner, slabs: SlabsGuard, span: Span) {
        if let Some(pool) = self.pool(owner.pool()) {
            pool.blocks().release_spans(owner.arena(), slabs, &[span]);
        }
    }

    /// `current` is the calling thread's context, or zero. After an error the block is still live.
    pub fn free(
        &self,
        thread: &Thread,
        current: usize,
        addr: DeviceAddr,
        mode: FreeMode,
    ) -> Result<Freed, D::Error> {
        let (options, caller) = (self.shared.options, self.shared.set_of(current));
        let waits = mode == FreeMode::Sync && (options.poison || !options.deferred);
        // With no wait to come, a slot needs no lookup first, because retiring it checks it.
        if !waits
            && let Some((arenas, owner)) = self.shared.arenas.at(addr)
            && let Some(pool) = self.pool(owner.pool())
            && let Ok(block) = { arenas.lock(owner.arena()).retire(owner.span(), addr) }
        {
            pool.defer(thread, block, caller, mode);
            return Ok(Freed::Done);
        }
        let (pool, block) = match self.locate(addr, false) {
            Some((pool, Some(block))) if block.start == addr => (pool, block),
            Some(_) => return Ok(Freed::Invalid),
            None => return Ok(Freed::Foreign),
        };
        // The driver's handle to an exported block must stop working now, not when a fence has passed.
        let waits = waits || mode == FreeMode::Sync && block.marked;
        let (blocks, context) = (pool.blocks(), &pool.blocks().context);
        let earlier = context.deferred.snapshot().end;
        let waited = waits && self.shared.wait_for(thread, context.users() | caller)?;
        match blocks.retire(addr) {
            None => return Ok(Freed::Invalid),
            Some(block) if waited => {
                pool.finish_free(thread, earlier, blocks.unless_retained(block))
            }
            Some(block) => pool.defer(thread, block, caller, mode),
        }
        Ok(Freed::Done)
    }

    /// Lets the memory of a block for which [`Driver::retains`] returned true be reused.
    pub fn release_retained(&self, block: Block) {
        if let Some((pool, _)) = self.locate(block.start, false) {
            pool.blocks().defer(block, 0);
        }
    }

    /// Waits for one context, as a free would.
    pub fn wait_unless_capturing(&self, thread: &Thread, handle: usize) -> Result<(), D::Error> {
        let context = self.shared.set_of(handle);
        self.shared.wait_for(thread, context).map(drop)
    }
}
