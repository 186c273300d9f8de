//! Moving one page in a pause: copy its live parts to new pages, then swap the mappings.
//! Whichever driver call fails, no byte is lost.

use super::pager::{LoosePage, Pager};
use crate::driver::{CopyAddr, Driver, Obstacle};
use crate::gate::{Blocker, Closed};
use cuota_policy::DeviceAddr;
use cuota_policy::alloc::movable::{Granules, Page, Place, bytes_of};
use cuota_policy::alloc::relocation::Move;

type Pages = Vec<LoosePage>;

/// Two sets of pages that hold the same bytes. One is made only once the copy is complete.
pub struct Swap {
    pub old: Pages,
    pub new: Pages,
}

impl<D: Driver> Pager<'_, D> {
    /// Carries out a move whose sources have been taken out of the table.
    pub(super) fn run(&mut self, closed: &Closed, plan: Move, to: Place) -> Result<(), Obstacle> {
        let sources = plan.sources.iter().cloned();
        let mut old: Vec<_> = sources.map(|page| self.pool.loose(page)).collect();
        let error = match self.copy(closed, &plan, to) {
            Err(error) => {
                self.pool.insert(old);
                error
            }
            Ok(mut new) => {
                let Err(error) = self.replace(&mut old, &mut new) else {
                    self.moved += plan.copied();
                    return Ok(());
                };
                let _blocks_the_gate_if_it_fails = self.roll_back(closed, Swap { old, new });
                error
            }
        };
        match D::is_shortage(&error) && !self.pool.blocks.shared.gate.has(Blocker::FailedRelocation)
        {
            true => Err(Obstacle::NoRoom),
            false => Err(Obstacle::DriverError),
        }
    }

    /// Returns new, unmapped pages that hold the bytes of the move's sources.
    fn copy(&mut self, closed: &Closed, plan: &Move, to: Place) -> Result<Pages, D::Error> {
        let (pool, driver) = (self.pool, self.driver);
        let window = pool.table().window();
        let origin = plan.sources.first().map_or(0, |page| page.granules.start);
        let (mut pages, mut queued) = (Pages::new(), false);
        let filled = plan.targets.iter().try_for_each(|granules| {
            let target = pages.push_mut(self.create(granules.clone(), to)?);
            let target_at = window + bytes_of(&(origin..granules.start));
            self.open(target, target_at)?;
            for source in &plan.sources {
                let start = granules.start.max(source.granules.start);
                let common = start..granules.end.min(source.granules.end);
                if !common.is_empty() {
                    queued = true;
                    let from = copy_addr(source, pool.address_of(source), &common);
                    let to = copy_addr(&target.page, target_at, &common);
                    driver.copy(self.context(), from, to, bytes_of(&common))?;
                }
            }
            Ok(())
        });
        if queued && let Err(error) = driver.wait(self.context()) {
            // The copy may still be running. Until a wait succeeds, its targets cannot be unmapped,
            // the program must not write to its sources, and no earlier fence shows the context idle.
            pool.pending.lock().extend(pages);
            pool.blocks.context.update(|state| state.late_fence = None);
            if driver.wait(self.context()).is_err() {
                closed.set_blocker(Blocker::FailedRelocation, true);
            }
            return Err(error);
        }
        let unmap = |()| pages.iter_mut().try_for_each(|loose| self.unmap(loose));
        if let Err(error) = filled.and_then(unmap) {
            self.release(pages);
            return Err(error);
        }
        Ok(pages)
    }

    /// Maps `kept` in place of `dropped`, and empties both lists. The driver has no atomic remap, so a
    /// failure can leave either partly mapped.
    fn replace(&mut self, dropped: &mut Pages, kept: &mut Pages) -> Result<(), D::Error> {
        dropped.iter_mut().try_for_each(|loose| self.unmap(loose))?;
        for loose in kept.iter_mut() {
            self.open(loose, self.pool.address_of(&loose.page))?;
        }
        self.pool.insert(kept.drain(..));
        self.release(dropped.drain(..));
        Ok(())
    }

    /// Puts the old pages back. If that fails, both sets are kept and the gate lets no work through.
    fn roll_back(&mut self, closed: &Closed, mut swap: Swap) -> Result<(), D::Error> {
        self.replace(&mut swap.new, &mut swap.old).inspect_err(|_| {
            self.pool.state.lock().failed_swap = Some(swap);
            closed.set_blocker(Blocker::FailedRelocation, true);
        })
    }

    /// Tries again a rollback that failed. Every context is idle.
    pub fn repair(&mut self, closed: &Closed) -> Result<(), D::Error> {
        let failed = self.pool.state.lock().failed_swap.take();
        failed.map_or(Ok(()), |swap| self.roll_back(closed, swap))
    }
}

/// Where `part` starts in a page that is mapped at `at`.
pub(super) fn copy_addr(page: &Page, at: DeviceAddr, part: &Granules) -> CopyAddr {
    let (handle, offset) = (page.handle, bytes_of(&(page.granules.start..part.start)));
    match page.place {
        Place::Buffer => CopyAddr::Buffer { handle, offset },
        Place::Device | Place::Host => CopyAddr::Mapped(at + offset),
    }
}
