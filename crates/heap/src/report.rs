//! What the heap holds on a device.

use crate::{Driver, Heap, Obstacle, Relocations};
use cuota_policy::Bytes;
use cuota_policy::alloc::classes::{CLASSES, ClassUse};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// Device memory that the driver has given the pools.
    pub held: Bytes,
    /// What a trim could give back.
    pub cached: Bytes,
    /// What only a relocation could give back.
    pub sparse: Bytes,
    /// What eviction could move to the host.
    pub evictable: Bytes,
    pub guarded: Bytes,
    /// Pages that are on the host.
    pub away: Bytes,
    /// The sum of all classes.
    pub total: ClassUse,
    pub classes: Vec<ClassUse>,
    pub relocations: Relocations,
}

impl<D: Driver> Heap<D> {
    /// With `thorough`, each slab class's `cached` counts its free slots, which takes a walk.
    pub fn report(&self, device: u32, thorough: bool) -> Report {
        let litter = self.litter_on(device);
        let mut report = Report {
            held: litter,
            cached: litter,
            sparse: Bytes::ZERO,
            evictable: Bytes::ZERO,
            guarded: Bytes::ZERO,
            away: Bytes::ZERO,
            total: ClassUse::default(),
            classes: vec![ClassUse::default(); CLASSES],
            relocations: Relocations::default(),
        };
        for pool in self.pools_on(device) {
            for slabs in &pool.arenas {
                slabs.lock().report(&mut report.classes, thorough);
            }
            // A page that holds nothing but spare spans is cache too.
            self.give_up_spares(pool);
            report.relocations.merge(&pool.relocations.lock());
            let parked = pool.parked.lock().bytes;
            let mut store = pool.store.lock();
            store.report(&mut report.classes);
            report.held += store.held();
            report.cached += (store.cached() + parked).min(store.held());
            if let Some(movable) = store.movable() {
                report.sparse += movable.sparse();
                report.evictable += movable.evictable();
                report.guarded += movable.guarded();
                report.away += movable.away();
            } else if store.held() > Bytes::ZERO {
                report.relocations.obstacle = Some(Obstacle::NotMovable);
            }
        }
        report
            .classes
            .iter()
            .for_each(|class| report.total.merge(class));
        report
    }
}
