//! A pause: the gate closed and contexts shown idle, within a deadline. Only then does the heap free
//! or remap on its own initiative, since a free can stall other threads and an unmap waits for nothing.
//!
//! On a shared GPU even an idle context's fence waits for a time slice, which outlasts a brief pause.
//! So a late fence is remembered. If it has passed by a later pause, and nothing was submitted or freed
//! in between, the context is idle.

use crate::context::{LateFence, OpenContext, Shared};
use crate::deferred::{ContextSet, Fences};
use crate::driver::{Driver, Obstacle};
use crate::gate::{Blocker, Closed, Thread};
use crate::sync::poll_until;
use std::time::{Duration, Instant};

/// A pause with a longer timeout records a new fence, which also covers work that the gate cannot see.
const BRIEF: Duration = Duration::from_millis(5);
const LATE_FENCE_LIFETIME: Duration = Duration::from_secs(5);

/// How long the program may be kept waiting for a pause to begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeout {
    pub limit: Duration,
    /// Whether a driver without fences may be asked through [`Driver::wait_until`].
    pub may_wait: bool,
}

impl Timeout {
    /// For optional work during a call of the program's.
    pub const OPPORTUNISTIC: Self = Self {
        limit: Duration::from_micros(300),
        may_wait: false,
    };

    pub const fn of(limit: Duration) -> Self {
        Self {
            limit,
            may_wait: true,
        }
    }

    /// The timeout for a later pause of one operation, so that an endless kernel holds the program up
    /// only once. A tenth always remains, because the earlier steps may have spent the time on work.
    pub fn remaining_since(self, began: Instant) -> Self {
        let limit = self.limit.saturating_sub(began.elapsed());
        let limit = limit.max(self.limit / 10);
        Self { limit, ..self }
    }
}

pub type Paused<'a, D> = Result<Pause<'a, D>, Obstacle>;

pub struct Pause<'a, D: Driver> {
    pub thread: &'a Thread,
    pub closed: Closed<'a>,
    pub began: Instant,
    /// The contexts that have been shown idle.
    pub idle: ContextSet,
    accepts_late_fences: bool,
    shared: &'a Shared<D>,
    timeout: Timeout,
}

impl<'a, D: Driver> Pause<'a, D> {
    /// Closes the gate. No context has been shown idle yet.
    pub fn begin(shared: &'a Shared<D>, thread: &'a Thread, timeout: Timeout) -> Paused<'a, D> {
        let (gate, began) = (shared.gate, Instant::now());
        let closed = (!gate.capturing()).then(|| gate.close(thread, began + timeout.limit));
        let closed = closed.filter(|_| !gate.capturing());
        let closed = closed.ok_or(Obstacle::Capture)?.ok_or(Obstacle::Busy)?;
        Ok(Self {
            thread,
            closed,
            began,
            idle: 0,
            accepts_late_fences: timeout.limit <= BRIEF,
            shared,
            timeout,
        })
    }

    /// A pause in which live memory may move. Every context must be idle: any may copy from any pool.
    pub fn for_moving(
        shared: &'a Shared<D>,
        thread: &'a Thread,
        timeout: Timeout,
        accepts_late_fences: bool,
    ) -> Paused<'a, D> {
        shared.driver.obstacle().map_or(Ok(()), Err)?;
        let mut pause = Self::begin(shared, thread, timeout)?;
        pause.accepts_late_fences = accepts_late_fences;
        match pause.await_idle(ContextSet::MAX) {
            false => Err(Obstacle::Busy),
            true if shared.gate.has(Blocker::FailedRelocation) => Err(Obstacle::DriverError),
            true => Ok(pause),
        }
    }

    /// Whether the contexts of `set` finish their work before the pause's deadline.
    pub fn await_idle(&mut self, set: ContextSet) -> bool {
        let mut all_idle = true;
        // The loop goes on after a busy context, so that the next pause finds a late fence on each.
        for context in self.shared.contexts(set & !self.idle) {
            match self.await_context(&context, all_idle && self.timeout.may_wait) {
                true => self.idle |= context.bit(),
                false => all_idle = false,
            }
        }
        all_idle
    }

    fn await_context(&self, context: &OpenContext<D>, may_wait: bool) -> bool {
        let (driver, deadline) = (&*self.shared.driver, self.began + self.timeout.limit);
        let passes = |number| poll_until(deadline, || context.fence_passed(driver, number));
        let contexts = self.shared.contexts(ContextSet::MAX);
        let frees = contexts.iter().map(|it| it.deferred.snapshot().end).sum();
        let activity = (self.closed.submissions(), frees);
        let late = context.state().late_fence.filter(|late| {
            self.accepts_late_fences
                && late.activity == activity
                && late.recorded.elapsed() < LATE_FENCE_LIFETIME
        });
        if let Some(late) = late {
            return passes(late.number);
        }
        // A new fence would replace the pending one, and on a busy context none would be seen to pass.
        if !passes(Fences::NEWEST) {
            return false;
        }
        let Some(number) = context.record_fence(driver) else {
            return may_wait && driver.wait_until(context.value(), deadline);
        };
        let (recorded, idle) = (Instant::now(), passes(number));
        let late = (!idle).then_some(LateFence {
            number,
            recorded,
            activity,
        });
        context.update(|state| state.late_fence = late);
        idle
    }
}
