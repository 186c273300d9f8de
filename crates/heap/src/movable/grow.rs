//! Putting pages under addresses that have just been taken, and releasing those that hold nothing.

use super::pager::{LoosePage, Pager};
use crate::driver::Driver;
use crate::gate::Thread;
use crate::pause::{Pause, Timeout};
use cuota_policy::Bytes;
use cuota_policy::alloc::movable::{Granules, Place, bytes_of};
use cuota_policy::alloc::paging::Step;
use cuota_policy::alloc::relocation::Occasion;
use cuota_policy::alloc::{GRANULE, Trim};
use std::sync::atomic::Ordering::Relaxed;

impl<D: Driver> Pager<'_, D> {
    /// Puts memory behind `range`. False if the pool cannot be changed just now.
    pub(super) fn back(&mut self, thread: &Thread, range: &Granules) -> Result<bool, D::Error> {
        let (pool, shared) = (self.pool, &self.pool.blocks.shared);
        self.swap = Bytes(thread.swap_bytes.load(Relaxed));
        // Asking for the room can take a driver call, so first see whether any answer would matter.
        let no_room = Occasion::Growth { room: Bytes::ZERO };
        let could_compact = pool.table().trigger(no_room, None).is_some();
        if could_compact || pool.table().has_too_many_pages() {
            let room = self.driver.room(self.context());
            Pager::new(pool).compact(thread, Occasion::Growth { room }, Timeout::OPPORTUNISTIC);
        }
        // Reusing empty pages needs a pause. It ends before any page is charged and created.
        let unmaps = pool.table().next_step(range, true).is_some();
        if unmaps
            && let Ok(mut pause) = Pause::begin(shared, thread, Timeout::OPPORTUNISTIC)
            && pause.await_idle(shared.users_of_device(pool.blocks.device()))
        {
            self.run_steps(range, true)?;
        }
        let _inside = shared.gate.enter(thread);
        self.run_steps(range, false)
    }

    /// Runs the steps that unmap, or else the others. The caller is inside the gate.
    fn run_steps(&mut self, range: &Granules, unmaps: bool) -> Result<bool, D::Error> {
        let (pool, _alone) = (self.pool, self.pool.growth.lock());
        if pool.blocks.shared.gate.blocker().is_some() || pool.blocks.context.is_closed() {
            return Ok(false);
        }
        let next = || pool.table().next_step(range, unmaps);
        std::iter::from_fn(next).try_for_each(|step| self.run_step(step, range))?;
        Ok(true)
    }

    fn run_step(&mut self, step: Step, range: &Granules) -> Result<(), D::Error> {
        match step {
            Step::Unmap { from, remap_to } => {
                // Another thread may have started to use the page since the step was planned.
                let page = self.pool.table().remove_if_empty(from);
                let loose = page.map(|page| self.unmap_or_insert(page)).transpose()?;
                match (loose, remap_to) {
                    (Some(mut loose), Some(to)) => {
                        loose.page.granules = to..to + loose.page.granules.len() as u32;
                        self.map_and_insert(loose)?;
                    }
                    (loose, _) => _ = self.release(loose),
                }
            }
            Step::Create { mut wanted, needed } => {
                // Charging all at once keeps a request that cannot be met from taking others' room meanwhile.
                let missing = self.pool.table().unbacked(range);
                if let Some(loose) = self.overflow(&needed, missing)? {
                    return self.map_and_insert(loose);
                }
                self.raise_credit(missing)?;
                let loose = loop {
                    match self.create(wanted.clone(), Place::Device) {
                        Err(error) if D::is_shortage(&error) && wanted.end > needed.end => {
                            wanted.end = needed.end + (wanted.end - needed.end) / 2;
                        }
                        created => break created?,
                    }
                };
                self.map_and_insert(loose)?;
            }
            Step::Grant(granules) => {
                let at = self.pool.table().address_of(granules.start);
                self.grant(at, bytes_of(&granules))?;
                self.pool.table().set_granted(granules);
            }
        }
        Ok(())
    }

    /// The next page under `needed`, if `missing` fits only with the swap. The device is filled first.
    fn overflow(
        &mut self,
        needed: &Granules,
        missing: Bytes,
    ) -> Result<Option<LoosePage>, D::Error> {
        if self.swap == Bytes::ZERO {
            return Ok(None);
        }
        let granules = |bytes: Bytes| (bytes.0 / GRANULE.0).min(u32::MAX.into()) as u32;
        let on_device = granules(self.driver.room(self.context()) + self.credit);
        let on_host = granules(self.swap - self.pool.table().evicted());
        if granules(missing) > on_device.saturating_add(on_host) {
            return Ok(None);
        }
        let first = |count: u32| needed.start..needed.start + count.min(needed.len() as u32);
        if on_device > 0 {
            match self.create(first(on_device), Place::Device) {
                Err(error) if D::is_shortage(&error) && on_host > 0 => {}
                created => return created.map(Some),
            }
        }
        // A page comes to the device whole or not at all, so these are kept small.
        let largest = self.pool.table().page_size().max(8);
        self.create(first(on_host.min(largest)), Place::Host)
            .map(Some)
    }

    fn map_and_insert(&mut self, mut loose: LoosePage) -> Result<(), D::Error> {
        let at = self.pool.address_of(&loose.page);
        let mapped = self.map(&mut loose, at);
        match mapped {
            Ok(()) => self.pool.insert([loose]),
            Err(_) => _ = self.release([loose]),
        }
        mapped
    }

    /// Releases the pending pages, and the empty ones that `trim` asks for. `None` if the device stayed busy.
    pub(super) fn trim(&mut self, pause: &mut Pause<D>, trim: Trim) -> Option<Bytes> {
        let (pool, blocks) = (self.pool, &self.pool.blocks);
        let users = || blocks.shared.users_of_device(blocks.device());
        blocks.prepare_trim(pause, users).then_some(())?;
        let (mut released, next) = (self.release_pending(), || pool.table().remove_next(trim));
        while !self.driver.must_stop()
            && let Some(Ok(loose)) = next().map(|page| self.unmap_or_insert(page))
        {
            released += self.release([loose]);
        }
        Some(released)
    }
}
