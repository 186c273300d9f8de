//! Compaction: moving the live parts of sparse pages to smaller ones, or merging small pages.

use super::MovablePool;
use super::pages::PageAllocator;
use crate::driver::{Driver, Obstacle};
use crate::gate::Thread;
use crate::pause::{Pause, Timeout};
use crate::report::Relocations;
use cuota_policy::Bytes;
use cuota_policy::alloc::movable::Place;
use cuota_policy::alloc::relocation::{Occasion, Reason};
use cuota_policy::alloc::{Backing, Trim};
use std::time::Duration;

/// A pause that nobody asked for starts no further move after this long.
const LONGEST_UNASKED_PAUSE: Duration = Duration::from_millis(50);

impl<D: Driver> MovablePool<D> {
    /// Compacts the pool if the policy finds a reason to on this occasion.
    pub(crate) fn compact(
        &self,
        thread: &Thread,
        occasion: Occasion,
        timeout: Timeout,
    ) -> Relocations {
        let mut done = Relocations::default();
        let stalled = *self.stalled.lock();
        let Some(reason) = self.table().trigger(occasion, stalled) else {
            return done;
        };
        let mut allocator = self.allocator();
        allocator.credit_limit = self.table().largest_move(reason);
        if reason != Reason::Explicit {
            // This pause must be brief, so it charges now. The empty pages will become credit too.
            let missing = allocator.credit_limit - self.table().cached();
            let room = self.driver().room(self.blocks.context.value());
            let _may_go_through_the_host = allocator.raise_credit(missing.min(room));
        }
        match Pause::for_moving(&self.blocks.shared, thread, timeout, false) {
            Ok(mut pause) => {
                let held = self.blocks.held();
                done.obstacle = self
                    .compact_paused(&mut pause, reason, allocator, &mut done.moved)
                    .err();
                done.returned = held - self.blocks.held();
                done.count_pause(pause.began.elapsed());
            }
            Err(obstacle) => done.obstacle = Some(obstacle),
        }
        let stalled = (done.moved == Bytes::ZERO).then(|| self.table().summary());
        *self.stalled.lock() = stalled;
        self.record(&done);
        done
    }

    fn compact_paused(
        &self,
        pause: &mut Pause<D>,
        reason: Reason,
        mut allocator: PageAllocator<D>,
        moved: &mut Bytes,
    ) -> Result<(), Obstacle> {
        let (allocator, explicit) = (&mut allocator, reason == Reason::Explicit);
        if self.blocks.shared.gate.blocker().is_some() {
            return Err(Obstacle::Busy);
        }
        self.pending
            .retry(self.driver(), pause, self.blocks.context.id.device);
        self.trim_into(pause, Trim::ALL, allocator)
            .ok_or(Obstacle::Busy)?;
        // Other threads go on freeing, so only this count bounds the work.
        let pages = self.table().pages().count();
        for _ in 0..pages {
            let overdue = !explicit && pause.began.elapsed() > LONGEST_UNASKED_PAUSE;
            if overdue || *moved >= reason.budget() || self.driver().must_stop() {
                break;
            }
            let Some(plan) = self.detach(|table| table.next_move(reason)) else {
                break;
            };
            let needed = plan.copied();
            allocator.credit_limit = allocator.credit_limit.max(needed);
            if allocator.credit >= needed || explicit && allocator.raise_credit(needed).is_ok() {
                self.move_pages(&pause.closed, plan, Place::Device, allocator)?;
            } else if reason != Reason::ArenaFull && self.has_host_pages() {
                // The bytes wait on the host while their page is released to make room for them.
                let targets = plan.targets.clone();
                self.move_pages(&pause.closed, plan, Place::Host, allocator)?;
                for granules in targets {
                    if let Some(plan) = self.detach(|table| table.move_of(granules.start)) {
                        self.move_pages(&pause.closed, plan, Place::Device, allocator)?;
                    }
                }
            } else {
                self.insert(plan.sources.into_iter().map(|page| self.loose(page)));
                return Err(Obstacle::NoRoom);
            }
            *moved += needed;
        }
        Ok(())
    }
}
