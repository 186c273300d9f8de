//! Allocation: from the thread's slabs, then from the store, then from the driver.

use crate::gate::Thread;
use crate::pool::{Care, Pool};
use crate::span_map::{ARENAS, Owner, SpanMap};
use crate::{Context, Driver, Heap, PoolId};
use cuota_policy::alloc::classes::{Class, LARGEST_SLOT};
use cuota_policy::alloc::movable::Place;
use cuota_policy::alloc::{Kind, LARGEST_SHARED, Native, Trim};
use cuota_policy::{Bytes, DeviceAddr};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

/// `Ok(None)` means that the pool cannot serve this request, and the caller should pass it to the driver.
pub type Allocated<D> = Result<Option<DeviceAddr>, <D as Driver>::Error>;

impl<D: Driver> Heap<D> {
    /// The fast path: a slot that is ready, in the pool that this thread used last.
    #[inline]
    pub fn alloc_ready(&self, thread: &Thread, context: usize, size: Bytes) -> Option<DeviceAddr> {
        let pool = self.pool(thread.last_pool.load(Relaxed))?;
        let small = size.0.wrapping_sub(1) < LARGEST_SLOT.0;
        if !small || pool.handle.load(Acquire) != context || self.gate.capturing() {
            return None;
        }
        pool.slabs(thread.number % ARENAS, thread)
            .take(Class::of(size), size)
    }

    /// `size` is not zero. On a shortage the cache is still there: the caller decides what to reclaim.
    pub fn alloc(&self, thread: &Thread, id: PoolId, size: Bytes) -> Allocated<D> {
        let Some(pool) = self.pool(id.0).filter(|_| !self.gate.capturing()) else {
            return Ok(None);
        };
        thread.last_pool.store(id.0, Relaxed);
        if size <= LARGEST_SLOT {
            match self.alloc_slot(thread, pool, size) {
                Ok(None) => {}
                // With no room for a whole span, a slot of another thread's or an exact fit will do.
                Err(error) if D::is_short(&error) => {
                    let mut arenas = pool.arenas.iter();
                    if let Some(slot) =
                        arenas.find_map(|slabs| slabs.lock().take(Class::of(size), size))
                    {
                        return Ok(Some(slot));
                    }
                    self.give_up_spares(pool);
                }
                outcome => return outcome,
            }
        }
        let start = self.obtain(thread, pool, size, Kind::Block, size)?;
        Ok(start.inspect(|start| pool.store.lock().hand_out(*start)))
    }

    fn alloc_slot(&self, thread: &Thread, pool: &Pool, size: Bytes) -> Allocated<D> {
        let (arena, class) = (thread.number % ARENAS, Class::of(size));
        if let Some(slot) = pool.slabs(arena, thread).take(class, size) {
            return Ok(Some(slot));
        }
        let len = class.span_len();
        let Some(base) = self.obtain(thread, pool, len, Kind::Span, size)? else {
            return Ok(None);
        };
        let mut slabs = pool.slabs(arena, thread);
        let owner = Owner::new(pool.index, arena, slabs.next_id());
        let Some(owner) = owner.filter(|_| SpanMap::can_hold(base, len)) else {
            drop(slabs);
            pool.store.lock().give(base, self.now_ms());
            return Ok(None);
        };
        slabs.add(class, base);
        self.spans.insert(base, len, owner);
        Ok(slabs.take(class, size))
    }

    /// `len` bytes from the store, with memory behind them, for a request of `request` bytes.
    fn obtain(
        &self,
        thread: &Thread,
        pool: &Pool,
        len: Bytes,
        kind: Kind,
        request: Bytes,
    ) -> Allocated<D> {
        let mut taken = pool.store.lock().take(len, kind);
        if !matches!(taken, Some((_, true))) && pool.needs(Care::Parked) {
            if let Some((start, _)) = taken {
                pool.store.lock().give(start, self.now_ms());
            }
            self.advance(thread, pool);
            taken = pool.store.lock().take(len, kind);
        }
        if taken.is_none() && self.options.movable && self.choose_backing(thread, pool) {
            let Some(addresses) = pool.store.lock().take(len, kind) else {
                return Ok(None);
            };
            taken = Some(addresses);
        }
        let start = match taken {
            Some((start, true)) => return Ok(Some(start)),
            Some((start, false)) => {
                let backed = self.back(thread, pool, start, len, kind);
                if !matches!(backed, Ok(true)) {
                    pool.store.lock().give(start, self.now_ms());
                }
                backed?.then_some(start)
            }
            None => self.grow(thread, pool, len, kind)?,
        };
        Ok(start.inspect(|_| pool.store.lock().count_miss(request)))
    }

    /// Takes a new block from the driver for a native pool, first cutting the cache down to its cap.
    fn grow(&self, thread: &Thread, pool: &Pool, len: Bytes, kind: Kind) -> Allocated<D> {
        let (context, region) = (pool.context(), Native::region_for(len));
        let allowance = pool
            .store
            .lock()
            .native()
            .map(|native| native.cache_allowance(region));
        let trim = Trim::keeping(allowance.unwrap_or(Bytes::MAX));
        if pool.store.lock().wants(trim) {
            self.trim_in_passing(thread, pool, trim);
        }

        let _inside = self.gate.enter(thread);
        let _alone = (len <= LARGEST_SHARED).then(|| pool.plumbing.lock());
        if let Some((start, _)) = pool.store.lock().take(len, kind) {
            return Ok(Some(start));
        }
        let base = self.take_from_driver(context, region)?;
        let mut store = pool.store.lock();
        if let Some(native) = store.native().filter(|_| pool.context() == context) {
            native.add(base, region, self.now_ms());
            return Ok(store.take(len, kind).map(|(start, _)| start));
        }
        // Another thread destroyed the context, and the block with it.
        drop(store);
        self.driver.lost(context, region);
        self.driver.refund(context, region, Place::Device);
        Ok(None)
    }

    fn take_from_driver(&self, context: Context, len: Bytes) -> Result<DeviceAddr, D::Error> {
        self.driver.charge(context, len, Place::Device)?;
        let base = self.driver.alloc(context, len);
        base.inspect_err(|_| self.driver.refund(context, len, Place::Device))
    }
}
