//! A pause: the gate closed and contexts shown idle, within a deadline. Only then does the heap free
//! or remap on its own initiative, since a free can stall other threads and an unmap waits for nothing.

use crate::gate::{Closed, Thread, poll_until};
use crate::pool::PoolSet;
use crate::{Driver, Heap, Obstacle};
use std::time::{Duration, Instant};

/// How long the program may be kept waiting for a pause to begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    pub limit: Duration,
    /// Whether a driver without fences may be asked through [`Driver::wait_until`].
    pub may_wait: bool,
}

impl Patience {
    /// For tidying up on the way to something else.
    pub const IN_PASSING: Self = Self {
        limit: Duration::from_micros(300),
        may_wait: false,
    };

    pub const fn of(limit: Duration) -> Self {
        Self {
            limit,
            may_wait: true,
        }
    }

    /// For a later pause of one attempt, so that an endless kernel holds the program up only once.
    /// Some always remains, because the earlier steps may have spent the time on work.
    pub fn left_since(self, began: Instant) -> Self {
        let limit = self.limit.saturating_sub(began.elapsed());
        Self {
            limit: limit.max(self.limit / 10),
            ..self
        }
    }
}

pub(crate) struct Pause<'a> {
    pub closed: Closed<'a>,
    pub began: Instant,
    patience: Patience,
    idle: PoolSet,
}

impl<'a> Pause<'a> {
    /// For a gate that has let nothing through since every context was shown idle.
    pub fn of_idle(closed: Closed<'a>) -> Self {
        Self {
            closed,
            began: Instant::now(),
            patience: Patience::IN_PASSING,
            idle: PoolSet::MAX,
        }
    }

    /// The heap itself has given these contexts work since they were shown idle.
    pub fn doubt(&mut self, set: PoolSet) {
        self.idle &= !set;
    }
}

impl<D: Driver> Heap<D> {
    /// Closes the gate. No context has been shown idle yet.
    pub(crate) fn pause<'a>(
        &'a self,
        thread: &'a Thread,
        patience: Patience,
    ) -> Result<Pause<'a>, Obstacle> {
        let no_capture = || {
            if self.gate.capturing() {
                Err(Obstacle::Capture)
            } else {
                Ok(())
            }
        };
        no_capture()?;
        let began = Instant::now();
        let closed = self
            .gate
            .close(thread, began + patience.limit)
            .ok_or(Obstacle::Busy)?;
        no_capture()?;
        Ok(Pause {
            closed,
            began,
            patience,
            idle: 0,
        })
    }

    /// Whether the contexts of `set` finish their work before the pause's deadline.
    pub(crate) fn await_idle(&self, pause: &mut Pause, set: PoolSet) -> bool {
        let deadline = pause.began + pause.patience.limit;
        for pool in self.pools_in(set & !pause.idle) {
            // A new fence replaces the last, which would then never be seen to pass on a busy context.
            if !poll_until(deadline, || self.last_has_passed(pool)) {
                return false;
            }
            let idle = match self.record(pool) {
                Some(ticket) => poll_until(deadline, || self.passed(pool, ticket)),
                None => pause.patience.may_wait && self.driver.wait_until(pool.context(), deadline),
            };
            if !idle {
                return false;
            }
            pause.idle |= pool.bit();
        }
        true
    }

    /// A pause with every context idle: any of them may copy from a pool, peer or not.
    pub(crate) fn standstill<'a>(
        &'a self,
        thread: &'a Thread,
        patience: Patience,
    ) -> Result<Pause<'a>, Obstacle> {
        if let Some(obstacle) = self.driver.obstacle() {
            return Err(obstacle);
        }
        let mut pause = self.pause(thread, patience)?;
        match self.await_idle(&mut pause, PoolSet::MAX) {
            true => Ok(pause),
            false => Err(Obstacle::Busy),
        }
    }

    /// Whether all the work that has been submitted on `device` finishes in time.
    pub fn await_work(&self, thread: &Thread, device: u32, patience: Patience) -> bool {
        self.when_idle(thread, device, patience, || ())
    }

    /// Runs `work` in a pause with `device` idle. False if that could not be had in time.
    pub fn when_idle(
        &self,
        thread: &Thread,
        device: u32,
        patience: Patience,
        work: impl FnOnce(),
    ) -> bool {
        let pause = self.pause(thread, patience);
        pause.is_ok_and(|mut pause| {
            self.await_idle(&mut pause, self.sharing(device))
                .then(work)
                .is_some()
        })
    }

    /// The pools that must be idle before a mapping on `device` is removed.
    pub(crate) fn sharing(&self, device: u32) -> PoolSet {
        self.pools_on(device)
            .fold(0, |set, pool| set | self.users_of(pool))
    }
}
