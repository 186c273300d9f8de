//! Moving one page in a pause: copy its live parts to new pages, then swap the mappings.
//! Whichever driver call fails, no byte is lost.

use super::MovablePool;
use super::pages::{LoosePage, PageAllocator};
use crate::driver::{CopyAddr, Driver, Obstacle};
use crate::gate::{Blocker, Closed};
use cuota_policy::alloc::Movable;
use cuota_policy::alloc::movable::{Granules, Page, Place, bytes_of};
use cuota_policy::alloc::relocation::Move;
use cuota_policy::{Bytes, DeviceAddr};

/// Two sets of pages that hold the same bytes. One is made only once the copy is complete.
pub struct Swap {
    old: Vec<LoosePage>,
    new: Vec<LoosePage>,
}

impl Swap {
    pub fn into_pages(self) -> impl Iterator<Item = LoosePage> {
        self.old.into_iter().chain(self.new)
    }
}

impl<D: Driver> MovablePool<D> {
    /// Plans a move and takes its sources out of the table in one step, so that no new block lands in
    /// a part that will not be copied.
    pub(super) fn detach(&self, plan: impl FnOnce(&Movable) -> Option<Move>) -> Option<Move> {
        let mut table = self.table();
        let plan = plan(&table)?;
        plan.sources
            .iter()
            .for_each(|page| _ = table.remove(page.granules.start));
        Some(plan)
    }

    /// Carries out a detached move. Returns the bytes copied.
    pub(super) fn move_pages(
        &self,
        closed: &Closed,
        plan: Move,
        to: Place,
        allocator: &mut PageAllocator<D>,
    ) -> Result<Bytes, Obstacle> {
        let copied = self.copy(closed, &plan, to, allocator);
        let old: Vec<_> = plan
            .sources
            .iter()
            .map(|page| self.loose(page.clone()))
            .collect();
        let swapped = match copied {
            Ok(new) => self
                .swap(Swap { old, new }, allocator)
                .map_err(|(swap, error)| {
                    let _blocks_the_gate_if_it_fails = self.roll_back(closed, swap, allocator);
                    error
                }),
            Err(error) => {
                self.insert(old);
                Err(error)
            }
        };
        let is_intact = !self.blocks.shared.gate.has(Blocker::FailedRelocation);
        match swapped {
            Ok(()) => Ok(plan.copied()),
            Err(error) if D::is_shortage(&error) && is_intact => Err(Obstacle::NoRoom),
            Err(_) => Err(Obstacle::DriverError),
        }
    }

    /// Returns new, unmapped pages that hold the bytes of the move's sources.
    fn copy(
        &self,
        closed: &Closed,
        plan: &Move,
        to: Place,
        allocator: &mut PageAllocator<D>,
    ) -> Result<Vec<LoosePage>, D::Error> {
        let (driver, context) = (self.driver(), &self.blocks.context);
        let window = self.base + bytes_of(&self.table().extent());
        let origin = plan.sources.first().map_or(0, |page| page.granules.start);
        let (mut pages, mut queued) = (Vec::<LoosePage>::new(), false);
        let filled = plan.targets.iter().try_for_each(|granules| {
            let target = pages.push_mut(allocator.create(granules.clone(), to)?);
            let target_at = window + bytes_of(&(origin..granules.start));
            target.map_and_grant(driver, target_at, &self.devices())?;
            for source in &plan.sources {
                let common = granules.start.max(source.granules.start)
                    ..granules.end.min(source.granules.end);
                if !common.is_empty() {
                    queued = true;
                    let from = copy_addr(source, self.address_of(source), &common);
                    let to = copy_addr(&target.page, target_at, &common);
                    driver.copy(context.value(), from, to, bytes_of(&common))?;
                }
            }
            Ok(())
        });
        if queued && let Err(error) = driver.wait(context.value()) {
            // The copy may still be running. Until a wait succeeds, its targets cannot be unmapped,
            // the program must not write to its sources, and no earlier fence shows the context idle.
            self.pending.add(context.value(), pages, None);
            context.update(|state| state.late_fence = None);
            if driver.wait(context.value()).is_err() {
                closed.set_blocker(Blocker::FailedRelocation, true);
            }
            return Err(error);
        }
        if let Err(error) =
            filled.and_then(|()| pages.iter_mut().try_for_each(|it| it.unmap(driver)))
        {
            pages
                .into_iter()
                .for_each(|page| _ = allocator.release(page));
            return Err(error);
        }
        Ok(pages)
    }

    /// Maps the new pages in place of the old ones, and releases those. The driver has no atomic remap,
    /// so a failure returns both sets as they then are.
    fn swap(
        &self,
        mut swap: Swap,
        allocator: &mut PageAllocator<D>,
    ) -> Result<(), (Swap, D::Error)> {
        let (driver, devices) = (self.driver(), self.devices());
        let map =
            |it: &mut LoosePage| it.map_and_grant(driver, self.address_of(&it.page), &devices);
        let unmapped = swap.old.iter_mut().try_for_each(|it| it.unmap(driver));
        if let Err(error) = unmapped.and_then(|()| swap.new.iter_mut().try_for_each(map)) {
            return Err((swap, error));
        }
        self.insert(swap.new);
        swap.old
            .into_iter()
            .for_each(|page| _ = allocator.release(page));
        Ok(())
    }

    /// Puts the old pages back. If that fails, both sets are kept and the gate lets no work through.
    fn roll_back(
        &self,
        closed: &Closed,
        Swap { old, new }: Swap,
        allocator: &mut PageAllocator<D>,
    ) -> Result<(), D::Error> {
        let reversed = Swap { old: new, new: old };
        self.swap(reversed, allocator)
            .map_err(|(Swap { old, new }, error)| {
                *self.failed_swap.lock() = Some(Swap { old: new, new: old });
                closed.set_blocker(Blocker::FailedRelocation, true);
                error
            })
    }

    /// Tries again a rollback that failed. Every context is idle.
    pub(crate) fn repair(&self, closed: &Closed) -> Result<(), D::Error> {
        let failed = self.failed_swap.lock().take();
        failed.map_or(Ok(()), |swap| {
            self.roll_back(closed, swap, &mut self.allocator())
        })
    }
}

/// Where `part` starts in a page that is mapped at `at`.
fn copy_addr(page: &Page, at: DeviceAddr, part: &Granules) -> CopyAddr {
    let (handle, offset) = (page.handle, bytes_of(&(page.granules.start..part.start)));
    match page.place {
        Place::Buffer => CopyAddr::Buffer { handle, offset },
        Place::Device | Place::Host => CopyAddr::Mapped(at + offset),
    }
}
