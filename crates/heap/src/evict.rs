//! Eviction is relocation to the host, and back.

use crate::gate::{Thread, Trouble};
use crate::pages::Credit;
use crate::pause::{Patience, Pause};
use crate::pool::{Pool, PoolSet};
use crate::{Driver, Heap, Obstacle, Relocations};
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use cuota_policy::alloc::movable::Place;

/// What to take off the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// This much of one device, if there is that much. The program runs on from host-backed pages.
    Part { device: u32, bytes: Bytes },
    /// Everything, until the program next uses the GPU.
    Suspend,
}

impl<D: Driver> Heap<D> {
    /// `progress` is called after each page. What moved before an obstacle stays moved.
    pub fn evict(
        &self,
        thread: &Thread,
        eviction: Eviction,
        patience: Patience,
        mut progress: impl FnMut(),
    ) -> Relocations {
        let (device, goal) = match eviction {
            Eviction::Part { device, bytes } => (Some(device), bytes),
            Eviction::Suspend => (None, Bytes::MAX),
        };
        let mut all = Relocations::default();
        let chosen = |pool: &&Pool| device.is_none_or(|device| pool.context().device == device);
        let mut pause = match self.unstranded_standstill(thread, patience) {
            Ok(pause) => pause,
            Err(obstacle) => {
                all.obstacle = Some(obstacle);
                for pool in self.live_pools().filter(chosen) {
                    self.keep_record(pool, &all);
                }
                return all;
            }
        };
        for pool in self.live_pools().filter(chosen) {
            let mut done = Relocations::default();
            let held = pool.store.lock().held();
            self.sweep(&mut pause, pool.context().device);
            if self
                .trim_pool(thread, &mut pause, pool, Trim::ALL)
                .is_none()
            {
                all.obstacle = Some(Obstacle::Busy);
                break;
            }
            let target = held - (goal - all.returned);
            done.obstacle = self
                .evict_pool(&pause, pool, target, &mut done.moved, &mut progress)
                .err();
            done.returned = held - pool.store.lock().held();
            done.count_pause(&pause);
            self.keep_record(pool, &done);
            all.merge(&done);
            if matches!(done.obstacle, Some(Obstacle::DriverError)) {
                break;
            }
        }
        let asleep =
            self.is_stashed() || (eviction == Eviction::Suspend && self.away(None) > Bytes::ZERO);
        if asleep {
            pause.closed.set_trouble(Trouble::Asleep, true);
        }
        all
    }

    fn evict_pool(
        &self,
        pause: &Pause,
        pool: &Pool,
        target: Bytes,
        moved: &mut Bytes,
        progress: &mut impl FnMut(),
    ) -> Result<(), Obstacle> {
        let context = pool.context();
        let place = if self.has_host_pages(pool) {
            Place::Host
        } else {
            Place::Stash
        };
        while pool.store.lock().held() > target {
            self.may_go_on()?;
            let Some(plan) = self.detach(pool, |movable| movable.next_move_from(Place::Device))
            else {
                return match pool.movable(|movable| movable.guarded()) {
                    None => Err(Obstacle::NotMovable),
                    Some(Bytes::ZERO) => Ok(()),
                    Some(_) => Err(Obstacle::Guarded),
                };
            };
            let copied = plan.copied();
            self.shift(
                pause,
                pool,
                plan,
                place,
                &mut Credit::new(&self.driver, context),
            )?;
            *moved += copied;
            progress();
        }
        Ok(())
    }

    fn may_go_on(&self) -> Result<(), Obstacle> {
        match self.driver.must_stop() {
            true => Err(Obstacle::Busy),
            false => Ok(()),
        }
    }

    /// Brings everything back, claiming all the room at once or none of it, and ends a suspension.
    /// `Ok` holds what stood in the way, if it was not a shortage.
    pub fn restore(
        &self,
        thread: &Thread,
        patience: Patience,
        progress: impl FnMut(),
    ) -> Result<Option<Obstacle>, D::Error> {
        let mut claims: Vec<_> = self
            .live_pools()
            .map(|pool| (pool, Credit::new(&self.driver, pool.context())))
            .collect();
        // Claimed before the pause, so that a process with no room to return to is not stopped for nothing.
        let outcome = match self.claim_room(&mut claims) {
            Ok(()) => Ok(self
                .move_home(thread, patience, &mut claims, progress)
                .err()),
            Err(error) if D::is_short(&error) => Err(error),
            Err(_) => Ok(Some(Obstacle::DriverError)),
        };
        for (_, credit) in &mut claims {
            for piece in std::mem::take(&mut credit.stock) {
                self.discard(credit.context(), piece);
            }
        }
        outcome
    }

    /// Creates every page that the return needs: a charge alone does not keep others off a full device.
    fn claim_room(&self, claims: &mut [(&Pool, Credit<D>)]) -> Result<(), D::Error> {
        for (pool, credit) in claims.iter_mut() {
            credit.raise_to(
                pool.movable(|movable| movable.live_away())
                    .unwrap_or_default(),
            )?;
        }
        for (pool, credit) in claims {
            let targets = pool.movable(|movable| movable.targets_at_home());
            for granules in targets
                .into_iter()
                .flatten()
                .take_while(|_| !self.driver.must_stop())
            {
                let piece = credit.create(granules, Place::Device)?;
                credit.stock.push(piece);
            }
        }
        Ok(())
    }

    fn move_home(
        &self,
        thread: &Thread,
        patience: Patience,
        claims: &mut [(&Pool, Credit<D>)],
        mut progress: impl FnMut(),
    ) -> Result<(), Obstacle> {
        self.may_go_on()?;
        let mut pause = self.pause_for_return(thread, patience)?;
        for (pool, credit) in claims {
            let context = credit.context();
            if pool.context() != context {
                continue;
            }
            self.sweep(&mut pause, context.device);
            let mut done = Relocations::default();
            while let Some(plan) = self.detach(pool, |movable| movable.next_move_home()) {
                let copied = plan.copied();
                self.shift(&pause, pool, plan, Place::Device, credit)?;
                done.moved += copied;
                progress();
                self.may_go_on()?;
            }
            self.keep_record(pool, &done);
        }
        pause.closed.set_trouble(Trouble::Asleep, false);
        Ok(())
    }

    /// Ends a suspension without bringing anything back. False if some of it is not mapped anywhere.
    pub fn run_from_host(&self, thread: &Thread, patience: Patience) -> bool {
        let pause = self
            .pause(thread, patience)
            .ok()
            .filter(|_| !self.is_stashed());
        pause
            .inspect(|pause| pause.closed.set_trouble(Trouble::Asleep, false))
            .is_some()
    }

    /// Whether a program can go on working while memory of `device` is on the host.
    pub fn runs_from_host(&self, device: u32) -> bool {
        self.pools_on(device).all(|pool| self.has_host_pages(pool))
    }

    /// Bytes in use that are on the host, from one device or from all.
    pub fn away(&self, device: Option<u32>) -> Bytes {
        let pools = self
            .live_pools()
            .filter(|pool| device.is_none_or(|device| pool.context().device == device));
        pools
            .filter_map(|pool| pool.movable(|movable| movable.live_away()))
            .sum()
    }

    fn is_stashed(&self) -> bool {
        let stashed = |pool: &Pool| {
            pool.movable(|movable| movable.pages().any(|page| page.place == Place::Stash))
        };
        self.live_pools().any(|pool| stashed(pool) == Some(true))
    }

    fn unstranded_standstill<'a>(
        &'a self,
        thread: &'a Thread,
        patience: Patience,
    ) -> Result<Pause<'a>, Obstacle> {
        let pause = self.standstill(thread, patience)?;
        match self.gate.has(Trouble::Stranded) {
            true => Err(Obstacle::DriverError),
            false => Ok(pause),
        }
    }

    /// A suspended process has submitted nothing since it was shown idle, and must wake whatever has
    /// been loaded meanwhile.
    fn pause_for_return<'a>(
        &'a self,
        thread: &'a Thread,
        patience: Patience,
    ) -> Result<Pause<'a>, Obstacle> {
        if self.gate.trouble() == Some(Trouble::Asleep) {
            let mut pause = self.pause(thread, patience)?;
            if self.gate.trouble() == Some(Trouble::Asleep) {
                if self.litter.lock().is_empty() {
                    return Ok(Pause::of_idle(pause.closed));
                }
                // Litter may be the target of a copy whose wait failed.
                let idle = self.await_idle(&mut pause, PoolSet::MAX);
                return idle.then_some(pause).ok_or(Obstacle::Busy);
            }
        }
        self.unstranded_standstill(thread, patience)
    }
}
