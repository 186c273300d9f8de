//! Moving one pool's pages to the host, and back.

use super::MovablePool;
use super::pages::PageAllocator;
use crate::driver::{Driver, Obstacle};
use crate::gate::Closed;
use crate::report::Relocations;
use cuota_policy::Bytes;
use cuota_policy::alloc::Movable;
use cuota_policy::alloc::movable::Place;
use std::sync::atomic::Ordering::Relaxed;

impl<D: Driver> MovablePool<D> {
    /// Whether host memory can be mapped at the pool's addresses. A driver that declares so can still
    /// fail, as in a container that may not choose its NUMA node. A host that is full for now is no failure.
    pub(crate) fn has_host_pages(&self) -> bool {
        let mut allocator = self.allocator();
        let mut trial = || match allocator.create(0..1, Place::Host) {
            Ok(page) => {
                self.made_host_page.store(true, Relaxed);
                allocator.release(page);
                true
            }
            Err(error) => D::is_shortage(&error),
        };
        self.driver().maps_host_memory(self.blocks.context.value())
            && (self.made_host_page.load(Relaxed) || trial())
    }

    /// Whether some of the pool's memory is in host buffers, where no GPU work can reach it.
    pub(crate) fn has_buffers(&self) -> bool {
        self.table().pages().any(|page| page.place == Place::Buffer)
    }

    /// The device memory that bringing everything back would take.
    pub(crate) fn evicted_in_use(&self) -> Bytes {
        self.table().evicted_in_use()
    }

    /// Moves pages to the host until the pool holds at most `target` on the device.
    pub(crate) fn evict(
        &self,
        closed: &Closed,
        target: Bytes,
        moved: &mut Bytes,
        mut progress: impl FnMut(),
    ) -> Result<(), Obstacle> {
        while self.blocks.held() > target {
            self.check_stop()?;
            let Some(plan) = self.detach(Movable::next_move_to_host) else {
                let all_moved = self.table().guarded() == Bytes::ZERO;
                return all_moved.then_some(()).ok_or(Obstacle::Guarded);
            };
            let place = match self.has_host_pages() {
                true => Place::Host,
                false => Place::Buffer,
            };
            *moved += self.move_pages(closed, plan, place, &mut self.allocator())?;
            progress();
        }
        Ok(())
    }

    /// Creates every page that `restore` will need, since a charge does not keep others off a full device.
    pub(crate) fn stock_for_restore(
        &self,
        allocator: &mut PageAllocator<D>,
    ) -> Result<(), D::Error> {
        let targets = self.table().targets_on_device();
        for granules in targets
            .into_iter()
            .take_while(|_| !self.driver().must_stop())
        {
            let page = allocator.create(granules, Place::Device)?;
            allocator.stock.push(page);
        }
        Ok(())
    }

    /// Moves every page that is on the host back to the device.
    pub(crate) fn restore(
        &self,
        closed: &Closed,
        allocator: &mut PageAllocator<D>,
        mut progress: impl FnMut(),
    ) -> Result<(), Obstacle> {
        let mut done = Relocations::default();
        while let Some(plan) = self.detach(Movable::next_move_to_device) {
            done.moved += self.move_pages(closed, plan, Place::Device, allocator)?;
            progress();
            self.check_stop()?;
        }
        self.record(&done);
        Ok(())
    }

    fn check_stop(&self) -> Result<(), Obstacle> {
        (!self.driver().must_stop())
            .then_some(())
            .ok_or(Obstacle::Busy)
    }
}
