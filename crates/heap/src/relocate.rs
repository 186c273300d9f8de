//! Relocation: with the gate closed and every context idle, copy, and then swap the mappings.

use crate::gate::{Thread, Trouble};
use crate::pages::Credit;
use crate::pause::{Patience, Pause};
use crate::pool::Pool;
use crate::swap::Piece;
use crate::{Driver, Heap, Spot};
use cuota_policy::alloc::movable::{Granules, Place, bytes_of};
use cuota_policy::alloc::relocation::{Move, Occasion, Reason};
use cuota_policy::alloc::{Movable, Trim};
use cuota_policy::{Bytes, DeviceAddr};
use std::time::Duration;

/// A pause that nobody asked for starts no further move after this long.
const LONGEST_UNASKED_PAUSE: Duration = Duration::from_millis(50);

/// Why live memory could not move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The pool is `native`, by choice or because the device has no virtual memory API.
    NotMovable,
    Capture,
    /// A kernel or a driver call outlasted the deadline.
    Busy,
    /// Exported, or prepared for RDMA.
    Guarded,
    PinningLibrary,
    /// The program can submit work that does not pass the gate.
    UnknownEntryPoint,
    /// Neither the device nor the host had room for the copy.
    NoRoom,
    /// The device's memory is the host's.
    UnifiedMemory,
    DriverError,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Relocations {
    pub moved: Bytes,
    pub returned: Bytes,
    pub pauses: u64,
    pub paused: Duration,
    pub longest_pause: Duration,
    /// What stopped the last attempt.
    pub obstacle: Option<Obstacle>,
}

impl Relocations {
    pub(crate) fn merge(&mut self, other: &Self) {
        self.moved += other.moved;
        self.returned += other.returned;
        self.pauses += other.pauses;
        self.paused += other.paused;
        self.longest_pause = self.longest_pause.max(other.longest_pause);
        self.obstacle = other.obstacle.or(self.obstacle);
    }

    pub(crate) fn count_pause(&mut self, pause: &Pause) {
        let paused = pause.began.elapsed();
        self.pauses += 1;
        self.paused += paused;
        self.longest_pause = self.longest_pause.max(paused);
    }
}

/// New pages whose copy has landed. Only `copy` makes one, and a swap takes nothing else.
pub(crate) struct Copied(Vec<Piece>);

impl Copied {
    pub fn into_pieces(self) -> Vec<Piece> {
        self.0
    }
}

impl<D: Driver> Heap<D> {
    /// Asks the trigger about each pool of `device`, and relocates where it says so.
    pub fn relocate(
        &self,
        thread: &Thread,
        device: u32,
        occasion: Occasion,
        patience: Patience,
    ) -> Relocations {
        let mut done = Relocations::default();
        for pool in self.pools_on(device) {
            self.give_up_spares(pool);
            done.merge(&self.relocate_pool(thread, pool, occasion, patience));
        }
        done
    }

    pub(crate) fn relocate_pool(
        &self,
        thread: &Thread,
        pool: &Pool,
        occasion: Occasion,
        patience: Patience,
    ) -> Relocations {
        let mut done = Relocations::default();
        let stalled = pool
            .plumbing
            .try_lock()
            .and_then(|plumbing| plumbing.stalled);
        let Some(reason) = pool
            .movable(|movable| movable.trigger(occasion, stalled))
            .flatten()
        else {
            return done;
        };
        match self.standstill(thread, patience) {
            Ok(mut pause) => {
                let held = pool.store.lock().held();
                done.obstacle = self
                    .compact(thread, &mut pause, pool, reason, &mut done.moved)
                    .err();
                done.returned = held - pool.store.lock().held();
                done.count_pause(&pause);
            }
            Err(obstacle) => done.obstacle = Some(obstacle),
        }
        let shape = pool.movable(|movable| movable.shape());
        if let Some(mut plumbing) = pool.plumbing.try_lock() {
            plumbing.stalled = shape.filter(|_| done.moved == Bytes::ZERO);
        }
        self.keep_record(pool, &done);
        done
    }

    pub(crate) fn keep_record(&self, pool: &Pool, done: &Relocations) {
        let mut total = pool.relocations.lock();
        total.merge(done);
        total.obstacle = done.obstacle;
    }

    fn compact(
        &self,
        thread: &Thread,
        pause: &mut Pause,
        pool: &Pool,
        reason: Reason,
        moved: &mut Bytes,
    ) -> Result<(), Obstacle> {
        let context = pool.context();
        if self.gate.trouble().is_some() {
            return Err(Obstacle::Busy);
        }
        self.sweep(pause, context.device);
        // Empty pages are the room already held.
        self.trim_pool(thread, pause, pool, Trim::ALL)
            .ok_or(Obstacle::Busy)?;
        // Other threads go on freeing, so the pool alone would not bound the work.
        let pages = pool
            .movable(|movable| movable.pages().count())
            .unwrap_or_default();
        for _ in 0..pages {
            let overdue =
                reason != Reason::Explicit && pause.began.elapsed() > LONGEST_UNASKED_PAUSE;
            if overdue || *moved >= reason.budget() || self.driver.must_stop() {
                break;
            }
            let Some(plan) = self.detach(pool, |movable| movable.next_move(reason)) else {
                break;
            };
            let mut credit = Credit::new(&self.driver, context);
            let copied = plan.copied();
            if credit.raise_to(copied).is_ok() {
                self.shift(pause, pool, plan, Place::Device, &mut credit)?;
            } else {
                self.shift_through_host(pause, pool, plan, reason, &mut credit)?;
            }
            *moved += copied;
        }
        Ok(())
    }

    /// With no room for a second copy on the device, the bytes wait in host pages while the source goes.
    fn shift_through_host(
        &self,
        pause: &Pause,
        pool: &Pool,
        plan: Move,
        reason: Reason,
        credit: &mut Credit<D>,
    ) -> Result<(), Obstacle> {
        if reason == Reason::ArenaFull || !self.has_host_pages(pool) {
            pool.movable(|movable| movable.reattach(plan, self.now_ms()));
            return Err(Obstacle::NoRoom);
        }
        let staged = plan.targets.clone();
        self.shift(pause, pool, plan, Place::Host, credit)?;
        for granules in staged {
            if let Some(plan) = self.detach(pool, |movable| movable.move_of(granules.start)) {
                self.shift(pause, pool, plan, Place::Device, credit)?;
            }
        }
        Ok(())
    }

    /// Plans a move and takes its sources out of the table in one step, so that no new block lands in
    /// a part that will not be copied.
    pub(crate) fn detach(
        &self,
        pool: &Pool,
        plan: impl FnOnce(&Movable) -> Option<Move>,
    ) -> Option<Move> {
        pool.movable(|movable| {
            let plan = plan(movable)?;
            plan.sources
                .iter()
                .for_each(|page| _ = movable.remove(page.granules.start));
            Some(plan)
        })?
    }

    /// Carries out a detached move. Whatever fails, no byte is lost.
    pub(crate) fn shift(
        &self,
        pause: &Pause,
        pool: &Pool,
        plan: Move,
        to: Place,
        credit: &mut Credit<D>,
    ) -> Result<(), Obstacle> {
        let sources: Vec<Piece> = plan
            .sources
            .into_iter()
            .map(|page| self.in_place(pool, page))
            .collect();
        let swapped = match self.copy(pause, pool, &sources, &plan.targets, to, credit) {
            Ok(copied) => self.swap(pause, pool, sources, copied),
            Err(error) => {
                self.install(pool, sources);
                Err(error)
            }
        };
        swapped.map_err(
            |error| match D::is_short(&error) && !self.gate.has(Trouble::Stranded) {
                true => Obstacle::NoRoom,
                false => Obstacle::DriverError,
            },
        )
    }

    fn copy(
        &self,
        pause: &Pause,
        pool: &Pool,
        sources: &[Piece],
        targets: &[Granules],
        to: Place,
        credit: &mut Credit<D>,
    ) -> Result<Copied, D::Error> {
        let context = pool.context();
        let window = pool
            .movable(|movable| movable.address_of(movable.extent().end))
            .unwrap_or_default();
        let origin = sources
            .first()
            .map_or(0, |source| source.page.granules.start);
        let mut pieces: Vec<Piece> = Vec::new();
        let mut queued = false;
        let filled = targets.iter().try_for_each(|granules| {
            let target = pieces.push_mut(credit.create(granules.clone(), to)?);
            let target_at = window + bytes_of(&(origin..granules.start));
            self.mount(pool, target, target_at)?;
            sources.iter().try_for_each(|source| {
                let from = &source.page.granules;
                let shared = from.start.max(granules.start)..from.end.min(granules.end);
                if shared.is_empty() {
                    return Ok(());
                }
                queued = true;
                let source_at = self.address_of(pool, from.start);
                let (from, to) = (
                    spot(source, source_at, shared.start),
                    spot(target, target_at, shared.start),
                );
                self.driver.copy(context, from, to, bytes_of(&shared))
            })
        });
        if queued && let Err(error) = self.driver.wait(context) {
            // The copy may still be running. Until a wait succeeds, its targets cannot be unmapped
            // and the program must not write to its sources.
            self.leave_as_litter(context, pieces);
            if self.driver.wait(context).is_err() {
                pause.closed.set_trouble(Trouble::Stranded, true);
            }
            return Err(error);
        }
        if let Err(error) =
            filled.and_then(|()| pieces.iter_mut().try_for_each(|piece| self.unmount(piece)))
        {
            pieces
                .into_iter()
                .for_each(|piece| _ = self.discard(context, piece));
            return Err(error);
        }
        Ok(Copied(pieces))
    }
}

/// Where `granule` is in a piece that starts at `at`.
fn spot(piece: &Piece, at: DeviceAddr, granule: u32) -> Spot {
    let offset = bytes_of(&(piece.page.granules.start..granule));
    match piece.page.place {
        Place::Stash => Spot::Stash {
            handle: piece.page.handle,
            offset,
        },
        Place::Device | Place::Host => Spot::Mapped(at + offset),
    }
}
