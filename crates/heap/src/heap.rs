//! The heap: a pool for each context, created at its first allocation and dropped when it is destroyed.

mod calls;
mod upkeep;

use crate::context::{OpenContext, Options, Shared};
use crate::deferred::ContextSet;
use crate::driver::{Context, Driver};
use crate::gate::{Gate, Pass, Thread};
use crate::movable::MovablePool;
use crate::native::NativePool;
use crate::pool::{Blocks, Pool};
use cuota_policy::DeviceAddr;
use cuota_policy::alloc::classes::{CLASSES, ClassUse};
use cuota_policy::alloc::{Block, Lookup, Movable, Native, Store};
use parking_lot::{Mutex, RwLock};
use std::any::Any;
use std::sync::Arc;

/// Names an open context and its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolId(usize);

pub struct Heap<D: Driver> {
    pub driver: Arc<D>,
    pub(crate) shared: Arc<Shared<D>>,
    /// A closed pool stays here until its pending releases are done.
    pools: RwLock<Vec<Arc<dyn Pool<D>>>>,
    /// Held while a context is opened or closed, or gets its pool.
    lifecycle: Mutex<()>,
}

/// The pool as its own type, if it is a `P`.
pub fn downcast<D: Driver, P: Pool<D>>(pool: Arc<dyn Pool<D>>) -> Option<Arc<P>> {
    (pool as Arc<dyn Any + Send + Sync>).downcast().ok()
}

impl<D: Driver> Heap<D> {
    pub fn new(driver: D, gate: &'static Gate, options: Options) -> Self {
        let driver = Arc::new(driver);
        let shared = Arc::new(Shared::new(driver.clone(), gate, options));
        let (pools, lifecycle) = Default::default();
        Self {
            driver,
            shared,
            pools,
            lifecycle,
        }
    }

    /// Starts to track a context. `None` if too many are open.
    pub fn open(&self, context: D::Context) -> Option<PoolId> {
        let _alone = self.lifecycle.lock();
        self.shared.open(context).map(PoolId)
    }

    /// Brackets a driver call that may destroy the context, so that no thread starts to wait for it.
    pub fn set_destroying(&self, _inside: &Pass, thread: &Thread, id: PoolId, destroying: bool) {
        let mut awaited_by_others = false;
        for context in self.shared.contexts(ContextSet::MAX) {
            match context.index == id.0 {
                true => context.update(|state| state.destroying = destroying),
                false => awaited_by_others |= context.users() >> id.0 & 1 == 1,
            }
        }
        if destroying && awaited_by_others {
            self.shared.gate.drain_waits(thread);
        }
    }

    /// Forgets a context that has been destroyed, and returns how many calls its pool had served.
    /// A movable pool's pages stay pending until the next `trim`.
    pub fn close(&self, id: PoolId) -> ClassUse {
        let _alone = self.lifecycle.lock();
        let (mut classes, mut served) = (vec![ClassUse::default(); CLASSES], ClassUse::default());
        let (context, pool) = (self.shared.context(id.0), self.pool(id.0));
        context.inspect(|context| self.shared.close(context));
        if let Some(pool) = pool {
            pool.blocks().clear_arenas(&mut classes);
            pool.blocks().store.lock().report(&mut classes);
            pool.close();
            self.drop_finished_pools();
        }
        classes.iter().for_each(|class| served.merge(class));
        served
    }

    /// Records that the context `peer` may, or may no longer, use the memory of the context `owner`.
    pub fn set_peer(
        &self,
        _inside: &Pass,
        owner: PoolId,
        peer: PoolId,
        allowed: bool,
    ) -> Result<(), D::Error> {
        let [Some(owner), Some(peer)] = [owner, peer].map(|id| self.shared.context(id.0)) else {
            return Ok(());
        };
        owner.update(|state| match allowed {
            true => state.peers |= peer.bit(),
            false => state.peers &= !peer.bit(),
        });
        self.pool(owner.index)
            .map_or(Ok(()), |pool| pool.set_access(peer.id.device, allowed))
    }

    /// The context whose pool has `addr`, and the live block there. With `mark`, that block is marked,
    /// so that [`Driver::retains`] is called when it is freed.
    pub fn find(&self, addr: DeviceAddr, mark: bool) -> Option<(Context, Option<Block>)> {
        let (pool, block) = self.locate(addr, mark)?;
        Some((pool.blocks().context.id, block))
    }

    /// Whether `addr` belongs to the context `handle`, or to one that it has peer access to.
    pub fn is_open_to(&self, addr: DeviceAddr, handle: usize) -> bool {
        let (found, context) = (self.locate(addr, false), self.shared.set_of(handle));
        found.is_some_and(|(pool, _)| pool.blocks().context.with_peers() & context != 0)
    }

    pub fn native_pool_at(&self, addr: DeviceAddr) -> Option<Arc<NativePool<D>>> {
        downcast(self.locate(addr, false)?.0)
    }

    pub fn movable_pool_at(&self, addr: DeviceAddr) -> Option<Arc<MovablePool<D>>> {
        downcast(self.locate(addr, false)?.0)
    }

    /// For tests: panics if a structure is inconsistent. No other call may be under way.
    pub fn check_invariants(&self) {
        let open = self.shared.contexts(ContextSet::MAX);
        let pools = open.iter().filter_map(|context| self.pool(context.index));
        pools.for_each(|pool| pool.blocks().check_invariants());
    }

    /// The pools of one device, or of all.
    pub(crate) fn pools(&self, device: Option<u32>) -> Vec<Arc<dyn Pool<D>>> {
        let mut pools = self.pools.read().clone();
        pools.retain(|pool| device.is_none_or(|device| pool.blocks().device() == device));
        pools
    }

    fn pool(&self, index: usize) -> Option<Arc<dyn Pool<D>>> {
        let is_it = |context: &OpenContext<D>| context.index == index && !context.is_closed();
        let pools = self.pools.read();
        pools.iter().find(|it| is_it(&it.blocks().context)).cloned()
    }

    fn drop_finished_pools(&self) {
        let mut pools = self.pools.write();
        pools.retain(|pool| !pool.blocks().context.is_closed() || pool.has_pending_releases());
    }

    /// Chooses the kind of pool for a context, at its first allocation.
    fn create_pool(&self, thread: &Thread, index: usize) -> Option<Arc<dyn Pool<D>>> {
        let (shared, _inside) = (&self.shared, self.shared.gate.enter(thread));
        let _alone = self.lifecycle.lock();
        self.pool(index).or_else(|| {
            let context = shared.context(index)?;
            let reserve = || shared.driver.reserve(context.value());
            let pool: Arc<dyn Pool<D>> = match shared.options.movable.then(reserve).flatten() {
                Some((base, len)) => {
                    let blocks = self.blocks(context, Movable::new(base, len));
                    Arc::new(MovablePool::new(blocks, base, len))
                }
                None => Arc::new(NativePool::new(self.blocks(context, Native::default()))),
            };
            self.pools.write().push(pool.clone());
            Some(pool)
        })
    }

    fn blocks<B>(&self, context: Arc<OpenContext<D>>, backing: B) -> Blocks<D, B> {
        let (shared, store) = (self.shared.clone(), Mutex::new(Store::new(backing)));
        Blocks {
            shared,
            context,
            store,
        }
    }

    /// The pool that has `addr`, and the live block there if there is one.
    fn locate(&self, addr: DeviceAddr, mark: bool) -> Option<(Arc<dyn Pool<D>>, Option<Block>)> {
        let mut in_destroyed = None;
        // This must not allocate, since a signal may have interrupted the thread in `malloc`. It goes
        // backwards, so that no pool is missed when an earlier one is dropped meanwhile.
        let count = self.pools.read().len();
        let pool_at = |index: usize| self.pools.read().get(index).cloned();
        for pool in (0..count).rev().filter_map(pool_at) {
            let block = match pool.blocks().find(addr, mark) {
                _ if pool.blocks().context.is_closed() => continue,
                Lookup::Live(block) => Some(block),
                Lookup::Dead => None,
                Lookup::Foreign => continue,
            };
            // The driver may already have given a destroyed context's addresses to another, which comes first.
            if !pool.blocks().context.state().destroying {
                return Some((pool, block));
            }
            in_destroyed = Some((pool, block));
        }
        in_destroyed
    }
}
