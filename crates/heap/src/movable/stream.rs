//! Bringing pages back from host buffers as fast as the link allows, and as far as there is room.
//!
//! Nothing is mapped at a buffer's addresses. So its new page is mapped there at once, and the next page is
//! created and mapped while the copy runs. A buffer is given up only after its copy is known to be complete.

use super::pager::{LoosePage, Pager};
use super::swap::copy_addr;
use crate::driver::Driver;
use crate::gate::{Blocker, Closed};
use cuota_policy::alloc::Movable;
use cuota_policy::alloc::movable::{Place, bytes_of};
use cuota_policy::alloc::relocation::Move;

impl<D: Driver> Pager<'_, D> {
    /// What has arrived before an error stays on the device. Every context is idle.
    pub fn stream_in(&mut self, closed: &Closed) -> Result<(), D::Error> {
        let (pool, driver) = (self.pool, self.driver);
        let (mut moves, mut outcome) = (Vec::new(), Ok(()));
        while outcome.is_ok()
            && !driver.must_stop()
            && let Some(plan) = { pool.table().detach(Movable::next_move_from_buffer) }
        {
            let mut pages = Vec::new();
            outcome = self.queue_copies(&plan, &mut pages);
            moves.push((plan, pages, outcome.is_ok()));
        }
        let any_queued = moves.iter().any(|(_, pages, _)| !pages.is_empty());
        let waited = if any_queued {
            driver.wait(self.context())
        } else {
            Ok(())
        };
        for (plan, pages, is_queued) in moves {
            let copied = plan.copied();
            let buffers = plan.sources.into_iter().map(|page| pool.loose(page));
            if is_queued && waited.is_ok() {
                pool.insert(pages);
                self.release(buffers);
                self.moved += copied;
                continue;
            }
            pool.insert(buffers);
            match waited {
                Ok(()) => _ = self.release(pages),
                // A copy may still be running, so its target cannot be unmapped yet.
                Err(_) => pool.pending.lock().extend(pages),
            }
        }
        if waited.is_err() {
            pool.blocks.context.update(|state| state.late_fence = None);
            if driver.wait(self.context()).is_err() {
                closed.set_blocker(Blocker::FailedRelocation, true);
            }
        }
        waited.and(outcome)
    }

    /// Adds each new page to `pages` as soon as it exists. The move has one source.
    fn queue_copies(&mut self, plan: &Move, pages: &mut Vec<LoosePage>) -> Result<(), D::Error> {
        for granules in &plan.targets {
            pages.push(self.create(granules.clone(), Place::Device)?);
        }
        for (target, source) in pages.iter_mut().zip(plan.sources.iter().cycle()) {
            let at = self.pool.address_of(&target.page);
            self.open(target, at)?;
            let part = &target.page.granules;
            let (from, to) = (
                copy_addr(source, at, part),
                copy_addr(&target.page, at, part),
            );
            self.driver.copy(self.context(), from, to, bytes_of(part))?;
        }
        Ok(())
    }
}
