//! Moving one pool's pages to the host, and back.

use super::pager::Pager;
use crate::driver::{Driver, Obstacle};
use crate::gate::Closed;
use cuota_policy::Bytes;
use cuota_policy::alloc::Movable;
use cuota_policy::alloc::movable::Place;

impl<D: Driver> Pager<'_, D> {
    /// Whether host memory can be mapped at the pool's addresses. A driver that declares so can still
    /// fail, as in a container that may not choose its NUMA node. A host that is full for now is no failure.
    pub fn has_host_pages(&mut self) -> bool {
        let declared = self.driver.maps_host_memory(self.context());
        if !declared || self.pool.state.lock().made_host_page {
            return declared;
        }
        let trial = self.create(0..1, Place::Host);
        self.pool.state.lock().made_host_page |= trial.is_ok();
        let released = trial.map(|loose| self.release([loose]));
        released.err().is_none_or(|error| D::is_shortage(&error))
    }

    /// Moves one page to the host, where it stays mapped if it can and `to_buffer` is false. False if none
    /// is left on the device. A page with more than `most` in use stays.
    pub fn evict_page(
        &mut self,
        closed: &Closed,
        to_buffer: bool,
        most: Bytes,
    ) -> Result<bool, Obstacle> {
        self.check_stop()?;
        if most < Bytes::MAX
            && self
                .pool
                .table()
                .next_move_to_host()
                .is_some_and(|plan| plan.copied() > most)
        {
            return Err(Obstacle::NoRoom);
        }
        let next = match to_buffer {
            true => Movable::next_move_to_buffers,
            false => Movable::next_move_to_host,
        };
        let Some(plan) = self.pool.table().detach(next) else {
            let all_moved = self.pool.table().guarded() == Bytes::ZERO;
            return all_moved.then_some(false).ok_or(Obstacle::Guarded);
        };
        let place = match !to_buffer && self.has_host_pages() {
            true => Place::Host,
            false => Place::Buffer,
        };
        self.run(closed, plan, place).map(|()| true)
    }

    /// Creates every page that `restore` will need, since a charge does not keep others off a full device.
    pub fn stock_for_restore(&mut self) -> Result<(), D::Error> {
        let (driver, targets) = (self.driver, self.pool.table().targets_on_device());
        for granules in targets.into_iter().take_while(|_| !driver.must_stop()) {
            let loose = self.create(granules, Place::Device)?;
            self.stock.push(loose);
        }
        Ok(())
    }

    /// Moves every page that is on the host back to the device. Every context is idle.
    pub fn restore(&mut self, closed: &Closed, mut progress: impl FnMut()) -> Result<(), Obstacle> {
        self.release_pending();
        let pool = self.pool;
        while let Some(plan) = { pool.table().detach(Movable::next_move_to_device) } {
            self.run(closed, plan, Place::Device)?;
            progress();
            self.check_stop()?;
        }
        Ok(())
    }

    /// Moves host-backed pages to the device until the next would take `moved` past `most`.
    pub fn restore_up_to(&mut self, closed: &Closed, most: Bytes) -> Result<(), Obstacle> {
        let pool = self.pool;
        loop {
            let next = |table: &Movable| {
                table
                    .next_move_to_device()
                    .filter(|plan| self.moved + plan.copied() <= most)
            };
            let Some(plan) = pool.table().detach(next) else {
                return Ok(());
            };
            self.run(closed, plan, Place::Device)?;
            self.check_stop()?;
        }
    }

    /// Moves the pages that are in buffers to host-backed pages, from which the program can run.
    pub fn map_buffers(&mut self, closed: &Closed) -> Result<(), Obstacle> {
        let pool = self.pool;
        self.release_pending();
        while self.has_host_pages()
            && let Some(plan) = { pool.table().detach(Movable::next_move_from_buffer) }
        {
            self.run(closed, plan, Place::Host)?;
        }
        Ok(())
    }

    fn check_stop(&self) -> Result<(), Obstacle> {
        let goes_on = !self.driver.must_stop();
        goes_on.then_some(()).ok_or(Obstacle::Busy)
    }
}
