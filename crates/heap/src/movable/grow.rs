//! Putting pages under addresses that have just been taken.

use super::MovablePool;
use super::pages::{LoosePage, PageAllocator};
use crate::driver::Driver;
use crate::gate::Thread;
use crate::pause::{Pause, Timeout};
use crate::pool::Blocks;
use cuota_policy::Bytes;
use cuota_policy::alloc::movable::{Granules, Place, bytes_of};
use cuota_policy::alloc::paging::Step;
use cuota_policy::alloc::relocation::Occasion;

impl<D: Driver> MovablePool<D> {
    /// Puts memory behind `range`. False if the pool cannot be changed just now.
    pub(super) fn back(&self, thread: &Thread, range: &Granules) -> Result<bool, D::Error> {
        let Blocks {
            shared, context, ..
        } = &self.blocks;
        // Asking for the room can take a driver call, so first see whether any answer would matter.
        let no_room = Occasion::Growth { room: Bytes::ZERO };
        let could_compact = self.table().trigger(no_room, None).is_some();
        if could_compact || self.table().has_too_many_pages() {
            let room = shared.driver.room(context.value());
            self.compact(thread, Occasion::Growth { room }, Timeout::OPPORTUNISTIC);
        }
        // Reusing empty pages needs a pause. It ends before any page is charged and created.
        let next_unmap = || self.table().next_step(range, true).filter(Step::unmaps);
        if next_unmap().is_some()
            && let Ok(mut pause) = Pause::begin(shared, thread, Timeout::OPPORTUNISTIC)
            && pause.await_device(context.id.device)
        {
            self.run_steps(range, next_unmap)?;
        }
        let _inside = shared.gate.enter(thread);
        self.run_steps(range, || self.table().next_step(range, false))
    }

    /// The caller is inside the gate. False if the pool cannot be changed just now.
    fn run_steps(
        &self,
        range: &Granules,
        next: impl Fn() -> Option<Step>,
    ) -> Result<bool, D::Error> {
        let _alone = self.growth.lock();
        if self.blocks.shared.gate.blocker().is_some() || self.blocks.context.is_closed() {
            return Ok(false);
        }
        let mut allocator = self.allocator();
        while let Some(step) = next() {
            self.run_step(step, range, &mut allocator)?;
        }
        Ok(true)
    }

    fn run_step(
        &self,
        step: Step,
        range: &Granules,
        allocator: &mut PageAllocator<D>,
    ) -> Result<(), D::Error> {
        // Another thread may have started to use the page since the step was planned.
        let unmap_if_empty = |first| {
            let page = self.table().remove_if_empty(first);
            page.map(|page| self.unmap(page)).transpose()
        };
        match step {
            Step::Release(first) => _ = unmap_if_empty(first)?.map(|page| allocator.release(page)),
            Step::Remap { from, to } => {
                if let Some(mut loose) = unmap_if_empty(from)? {
                    loose.page.granules = to..to + loose.page.granules.len() as u32;
                    self.map_and_insert(loose, allocator)?;
                }
            }
            Step::Create { mut wanted, needed } => {
                // Charging all at once keeps a request that cannot be met from taking others' room meanwhile.
                let missing = self.table().unbacked(range);
                allocator.raise_credit(missing)?;
                let page = loop {
                    match allocator.create(wanted.clone(), Place::Device) {
                        Err(error) if D::is_shortage(&error) && wanted.end > needed.end => {
                            wanted.end = needed.end + (wanted.end - needed.end) / 2;
                        }
                        created => break created?,
                    }
                };
                self.map_and_insert(page, allocator)?;
            }
            Step::Grant(granules) => {
                let at = self.table().address_of(granules.start);
                self.driver()
                    .set_access(at, bytes_of(&granules), &self.devices(), true)?;
                self.table().set_granted(granules);
            }
        }
        Ok(())
    }

    fn map_and_insert(
        &self,
        mut page: LoosePage,
        allocator: &mut PageAllocator<D>,
    ) -> Result<(), D::Error> {
        let mapped = page.map(self.driver(), self.address_of(&page.page));
        match mapped {
            Ok(()) => self.insert([page]),
            Err(_) => _ = allocator.release(page),
        }
        mapped
    }
}
