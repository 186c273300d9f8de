//! Compaction: moving the live parts of sparse pages to smaller ones, or merging small pages.

use super::pager::Pager;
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

impl<D: Driver> Pager<'_, D> {
    /// Compacts the pool if the policy finds a reason to on this occasion.
    pub fn compact(mut self, thread: &Thread, occasion: Occasion, timeout: Timeout) -> Relocations {
        let (pool, mut done) = (self.pool, Relocations::default());
        let stalled = pool.state.lock().stalled;
        let Some(reason) = pool.table().trigger(occasion, stalled) else {
            return done;
        };
        self.credit_limit = pool.table().largest_move(reason);
        if reason != Reason::Explicit {
            // This pause must be brief, so it charges now. The empty pages will become credit too.
            let missing = self.credit_limit - pool.table().cached();
            let room = self.driver.room(self.context());
            let _may_go_through_the_host = self.raise_credit(missing.min(room));
        }
        match Pause::for_moving(&pool.blocks.shared, thread, timeout, false) {
            Ok(mut pause) => {
                let held = pool.blocks.held();
                done.obstacle = self.compact_paused(&mut pause, reason).err();
                (done.moved, done.returned) = (self.moved, held - pool.blocks.held());
                // The credit goes back before the gate opens, where `Heap::await_releases` expects it.
                drop(self);
                done.count_pause(pause.began.elapsed());
            }
            Err(obstacle) => done.obstacle = Some(obstacle),
        }
        let stalled = (done.moved == Bytes::ZERO).then(|| pool.table().summary());
        pool.state.lock().stalled = stalled;
        pool.record(&done);
        done
    }

    fn compact_paused(&mut self, pause: &mut Pause<D>, reason: Reason) -> Result<(), Obstacle> {
        let (pool, explicit) = (self.pool, reason == Reason::Explicit);
        if pool.blocks.shared.gate.blocker().is_some() || self.trim(pause, Trim::ALL).is_none() {
            return Err(Obstacle::Busy);
        }
        // Other threads go on freeing, so only this count bounds the work.
        let pages = pool.table().pages().count();
        for _ in 0..pages {
            let overdue = !explicit && pause.began.elapsed() > LONGEST_UNASKED_PAUSE;
            if overdue || self.moved >= reason.budget() || self.driver.must_stop() {
                break;
            }
            let Some(plan) = pool.table().detach(|table| table.next_move(reason)) else {
                break;
            };
            let (needed, moved) = (plan.copied(), self.moved);
            self.credit_limit = self.credit_limit.max(needed);
            if self.credit >= needed || explicit && self.raise_credit(needed).is_ok() {
                self.run(&pause.closed, plan, Place::Device)?;
            } else if reason != Reason::ArenaFull && self.has_host_pages() {
                // The bytes wait on the host while their page is released to make room for them.
                let targets = plan.targets.clone();
                self.run(&pause.closed, plan, Place::Host)?;
                self.moved = moved;
                for granules in targets {
                    let back = pool.table().detach(|table| table.move_of(granules.start));
                    back.map_or(Ok(()), |plan| self.run(&pause.closed, plan, Place::Device))?;
                }
            } else {
                pool.insert(plan.sources.into_iter().map(|page| pool.loose(page)));
                return Err(Obstacle::NoRoom);
            }
        }
        Ok(())
    }
}
