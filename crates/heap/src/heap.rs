//! The heap: a pool for each context, from the context's start to its end.

use crate::gate::{Gate, Pass, Thread};
use crate::pool::{Care, Plumbing, Pool, PoolSet};
use crate::span_map::{Owner, POOLS, SpanMap};
use crate::swap::Litter;
use crate::{Context, Driver};
use cuota_policy::alloc::classes::{CLASSES, ClassUse};
use cuota_policy::alloc::movable::Place;
use cuota_policy::alloc::{Block, Lookup, Span};
use cuota_policy::{Bytes, DeviceAddr};
use parking_lot::Mutex;
use std::mem::take;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub movable: bool,
    /// A free does not wait; its block is reused once a fence has passed.
    pub deferred: bool,
    pub poison: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolId(pub(crate) usize);

pub struct Heap<D> {
    pub driver: D,
    pub(crate) gate: &'static Gate,
    pub(crate) options: Options,
    pub(crate) spans: SpanMap,
    /// Filled from the front.
    pub(crate) pools: [OnceLock<Box<Pool>>; POOLS],
    /// Held while a pool is opened or emptied.
    tenancy: Mutex<()>,
    /// What could not be given back to the driver yet.
    pub(crate) litter: Mutex<Vec<Litter>>,

    now_ms: AtomicU64,
}

impl<D: Driver> Heap<D> {
    pub fn new(driver: D, gate: &'static Gate, options: Options) -> Self {
        Self {
            driver,
            gate,
            options,
            spans: SpanMap::default(),
            pools: std::array::from_fn(|_| OnceLock::new()),
            tenancy: Mutex::new(()),
            litter: Mutex::default(),

            now_ms: AtomicU64::new(0),
        }
    }

    /// Sets the coarse clock by which the cache ages. Allocations and frees never read a real one.
    pub fn set_time(&self, now_ms: u64) {
        self.now_ms.fetch_max(now_ms, Relaxed);
    }

    /// Gives a context its pool. `None` if there are too many contexts.
    pub fn open(&self, context: Context) -> Option<PoolId> {
        let _tenancy = self.tenancy.lock();
        let mut pools = self.pools.iter().enumerate().map(|(index, place)| {
            place.get_or_init(|| {
                Box::new(Pool {
                    index,
                    ..Pool::default()
                })
            })
        });
        let pool = pools.find(|pool| pool.handle.load(Acquire) == 0)?;
        pool.device.store(context.device, Release);
        pool.set(Care::Always, self.options.deferred || self.options.poison);
        pool.handle.store(context.handle, Release);
        Some(PoolId(pool.index))
    }

    pub fn pool_of(&self, handle: usize) -> Option<PoolId> {
        let pool = self
            .live_pools()
            .find(|pool| pool.context().handle == handle)?;
        Some(PoolId(pool.index))
    }

    /// Brackets a driver call that may destroy the context, so that no thread starts to wait for it.
    pub fn set_dying(&self, _inside: &Pass, thread: &Thread, id: PoolId, dying: bool) {
        let Some(pool) = self.pool(id.0) else { return };
        pool.set(Care::Dying, dying);
        let others = self.live_pools().filter(|other| other.index != pool.index);
        let awaited = others.fold(0, |set, other| set | self.users_of(other));
        if dying && awaited & pool.bit() != 0 {
            self.gate.outwait_waiters(thread);
        }
    }

    /// Drops the pool of a context that is gone. Movable pages outlive their context: `trim` releases them.
    /// Returns how many calls the pool had served.
    pub fn close(&self, id: PoolId) -> ClassUse {
        let Some(pool) = self.pool(id.0) else {
            return ClassUse::default();
        };
        let mut classes = vec![ClassUse::default(); CLASSES];
        let _tenancy = self.tenancy.lock();
        let context = pool.context();
        pool.handle.store(0, Release);
        for other in self.live_pools() {
            if other.peers.fetch_and(!pool.bit(), SeqCst) == pool.bit() {
                // Under the lock that `set_peer` takes, since another peer may be arriving.
                let _alone = other.plumbing.lock();
                other.set(Care::Peers, other.with_peers() != other.bit());
            }
            other.parked.lock().users &= !pool.bit();
        }
        for (arena, slabs) in pool.arenas.iter().enumerate() {
            let slabs = take(&mut *slabs.lock());
            slabs.report(&mut classes, false);
            slabs
                .spans()
                .for_each(|span| self.unlist(pool, arena, span));
        }
        let plumbing = take(&mut *pool.plumbing.lock());
        let mut store = take(&mut *pool.store.lock());
        store.report(&mut classes);
        let mut served = ClassUse::default();
        classes.iter().for_each(|class| served.merge(class));
        pool.parked.lock().clear();
        take(&mut *pool.trim_due.lock());
        take(&mut *pool.relocations.lock());
        pool.fence.lock().pass_all();
        pool.made_host_page.store(false, Release);
        pool.peers.store(0, Release);
        pool.care.store(0, Release);
        match (store.held(), store.movable(), plumbing) {
            (
                _,
                Some(movable),
                Plumbing {
                    reservation,
                    stranded,
                    ..
                },
            ) => {
                self.abandon(context, movable, stranded, reservation);
            }
            (held, None, _) => {
                self.driver.lost(context, held);
                self.driver.refund(context, held, Place::Device);
            }
        }
        served
    }

    /// What lies at `addr`, and in which context. With `mark`, the driver hears of a live block's end.
    pub fn find(&self, addr: DeviceAddr, mark: bool) -> Option<(Context, Option<Block>)> {
        let (pool, found) = self.locate(addr, mark)?;
        Some((pool.context(), found))
    }

    /// Whether `addr` belongs to `context`, or to one that it has peer access to.
    pub fn is_open_to(&self, addr: DeviceAddr, context: usize) -> bool {
        let users = self
            .locate(addr, false)
            .map_or(0, |(pool, _)| pool.with_peers());
        self.pools_in(users)
            .any(|user| user.context().handle == context)
    }

    /// The driver's own block that holds `addr`, in a native pool. With `seal`, it will not be reused.
    pub fn driver_block(&self, addr: DeviceAddr, seal: bool) -> Option<(DeviceAddr, Bytes)> {
        let (pool, _) = self.locate(addr, false)?;
        let mut store = pool.store.lock();
        let native = store.native()?;
        if seal {
            native.seal(addr);
        }
        native.region_of(addr)
    }

    /// The pool that has `addr`, and the live block there if there is one.
    pub(crate) fn locate(&self, addr: DeviceAddr, mark: bool) -> Option<(&Pool, Option<Block>)> {
        let answer = |pool, lookup| match lookup {
            Lookup::Live(block) => Some((pool, Some(block))),
            Lookup::Dead => Some((pool, None)),
            Lookup::Foreign => None,
        };
        let in_slabs = self.slabs_at(addr).and_then(|(pool, owner)| {
            answer(
                pool,
                pool.arenas[owner.arena()]
                    .lock()
                    .find(owner.span(), addr, mark),
            )
        });
        if in_slabs.is_some() {
            return in_slabs;
        }
        // The driver may already have given a dying pool's addresses to another, which then comes first.
        let mut in_dying = None;
        for pool in self.live_pools() {
            match answer(pool, pool.store.lock().find(addr, mark)) {
                None => {}
                found if pool.needs(Care::Dying) => in_dying = found,
                found => return found,
            }
        }
        in_dying
    }

    #[inline]
    pub(crate) fn slabs_at(&self, addr: DeviceAddr) -> Option<(&Pool, Owner)> {
        let owner = self.spans.get(addr)?;
        Some((self.pool(owner.pool())?, owner))
    }

    /// Takes a span out of the map. The arena's lock must still be held, or its id could be reused.
    pub(crate) fn unlist(&self, pool: &Pool, arena: usize, span: Span) {
        if let Some(owner) = Owner::new(pool.index, arena, span.id) {
            self.spans.remove(span.base, span.len, owner);
        }
    }

    #[inline]
    pub(crate) fn pool(&self, index: usize) -> Option<&Pool> {
        self.pools.get(index)?.get().map(Box::as_ref)
    }

    pub(crate) fn live_pools(&self) -> impl Iterator<Item = &Pool> {
        let pools = (0..POOLS).map_while(|index| self.pool(index));
        pools.filter(|pool| pool.handle.load(Acquire) != 0)
    }

    pub(crate) fn pools_on(&self, device: u32) -> impl Iterator<Item = &Pool> {
        self.live_pools()
            .filter(move |pool| pool.context().device == device)
    }

    pub(crate) fn pools_in(&self, set: PoolSet) -> impl Iterator<Item = &Pool> {
        self.live_pools().filter(move |pool| set & pool.bit() != 0)
    }

    /// The pools whose contexts may have work on this one's freed blocks.
    pub(crate) fn users_of(&self, pool: &Pool) -> PoolSet {
        pool.with_peers() | pool.parked.lock().users
    }

    pub(crate) fn now_ms(&self) -> u64 {
        self.now_ms.load(Relaxed)
    }
}
