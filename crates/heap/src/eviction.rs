//! What is done to all the movable pools at once: compaction, eviction to the host, and return.

use crate::deferred::ContextSet;
use crate::driver::{Driver, Obstacle};
use crate::gate::{Blocker, Thread};
use crate::heap::{Heap, downcast};
use crate::movable::MovablePool;
use crate::pause::{Pause, Timeout};
use crate::pool::Pool;
use crate::report::Relocations;
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use cuota_policy::alloc::relocation::Occasion;
use std::sync::Arc;
use std::time::Instant;

/// What to take off the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// This much of one device, if there is that much. The program runs on from host-backed pages.
    Part { device: u32, bytes: Bytes },
    /// Everything, until the program next uses the GPU.
    Suspend,
}

/// The movable pools of a heap.
pub struct MovablePools<'a, D: Driver>(&'a Heap<D>);

impl<'a, D: Driver> MovablePools<'a, D> {
    pub fn of(heap: &'a Heap<D>) -> Self {
        Self(heap)
    }

    fn on(&self, device: Option<u32>) -> Vec<Arc<MovablePool<D>>> {
        self.0
            .pools(device)
            .into_iter()
            .filter_map(downcast)
            .collect()
    }

    /// Compacts each pool of `device` in which the policy finds a reason to on this occasion.
    pub fn relocate(
        &self,
        thread: &Thread,
        device: u32,
        occasion: Occasion,
        timeout: Timeout,
    ) -> Relocations {
        let (mut done, began) = (Relocations::default(), Instant::now());
        for pool in self.on(Some(device)) {
            pool.blocks().release_spare_spans();
            done.merge(&pool.compact(thread, occasion, timeout.remaining_since(began)));
        }
        done
    }

    /// `progress` is called after each page. What moved before an obstacle stays moved.
    pub fn evict(
        &self,
        thread: &Thread,
        eviction: Eviction,
        timeout: Timeout,
        mut progress: impl FnMut(),
    ) -> Relocations {
        let (heap, suspends) = (self.0, eviction == Eviction::Suspend);
        let (device, goal) = match eviction {
            Eviction::Part { device, bytes } => (Some(device), bytes),
            Eviction::Suspend => (None, Bytes::MAX),
        };
        let mut all = Relocations::default();
        // The brief pause that found the process idle enough to suspend may have left a late fence.
        let mut pause = match self.pause(thread, timeout, suspends) {
            Ok(pause) => pause,
            Err(obstacle) => {
                all.obstacle = Some(obstacle);
                self.on(device).iter().for_each(|pool| pool.record(&all));
                return all;
            }
        };
        for pool in heap.pools(device) {
            let (held, mut done) = (pool.blocks().held(), Relocations::default());
            heap.pending
                .retry(&heap.driver, &mut pause, pool.blocks().context.id.device);
            if pool.trim(&mut pause, Trim::ALL).is_none() {
                all.obstacle = Some(Obstacle::Busy);
                break;
            }
            let target = held - (goal - all.returned);
            let movable: Option<Arc<MovablePool<D>>> = downcast(pool.clone());
            done.obstacle = match &movable {
                Some(pool) => pool
                    .evict(&pause.closed, target, &mut done.moved, &mut progress)
                    .err(),
                None => (pool.blocks().held() > target).then_some(Obstacle::NotMovable),
            };
            done.returned = held - pool.blocks().held();
            done.count_pause(pause.began.elapsed());
            movable.inspect(|pool| pool.record(&done));
            all.merge(&done);
            if done.obstacle == Some(Obstacle::DriverError) {
                break;
            }
        }
        if self.has_buffers() || suspends && self.evicted_in_use(None) > Bytes::ZERO {
            pause.closed.set_blocker(Blocker::Suspended, true);
        }
        all
    }

    /// Brings everything back, claiming all the room or none of it, and ends a suspension.
    /// `Err` is a shortage, and `Ok` holds any other obstacle.
    pub fn restore(
        &self,
        thread: &Thread,
        timeout: Timeout,
        mut progress: impl FnMut(),
    ) -> Result<Option<Obstacle>, D::Error> {
        let (heap, pools) = (self.0, self.on(None));
        let mut claims: Vec<_> = pools.iter().map(|pool| (pool, pool.allocator())).collect();
        // Claiming before the pause keeps a process that has no room from being stopped for nothing.
        let claimed = claims
            .iter_mut()
            .try_for_each(|(pool, allocator)| allocator.raise_credit(pool.evicted_in_use()));
        let stocked = claimed.and_then(|()| {
            claims
                .iter_mut()
                .try_for_each(|(pool, allocator)| pool.stock_for_restore(allocator))
        });
        match stocked {
            Err(error) if D::is_shortage(&error) => return Err(error),
            Err(_) => return Ok(Some(Obstacle::DriverError)),
            Ok(()) if heap.driver.must_stop() => return Ok(Some(Obstacle::Busy)),
            Ok(()) => {}
        }
        let restored = self
            .pause_to_restore(thread, timeout)
            .and_then(|mut pause| {
                for (pool, allocator) in &mut claims {
                    heap.pending
                        .retry(&heap.driver, &mut pause, pool.blocks().context.id.device);
                    pool.restore(&pause.closed, allocator, &mut progress)?;
                }
                pause.closed.set_blocker(Blocker::Suspended, false);
                Ok(())
            });
        Ok(restored.err())
    }

    /// Ends a suspension without bringing anything back. False if some memory is not mapped anywhere.
    pub fn run_from_host(&self, thread: &Thread, timeout: Timeout) -> bool {
        let pause = Pause::begin(&self.0.shared, thread, timeout).ok();
        let pause = pause.filter(|_| !self.has_buffers());
        pause
            .map(|pause| pause.closed.set_blocker(Blocker::Suspended, false))
            .is_some()
    }

    /// Whether the program could go on working with memory of `device` on the host.
    pub fn can_run_from_host(&self, device: u32) -> bool {
        let mut pools = self
            .0
            .pools(Some(device))
            .into_iter()
            .map(downcast::<D, MovablePool<D>>);
        pools.all(|pool| pool.is_some_and(|pool| pool.has_host_pages()))
    }

    /// The device memory that bringing back one device's pages, or all, would take.
    pub fn evicted_in_use(&self, device: Option<u32>) -> Bytes {
        self.on(device)
            .iter()
            .map(|pool| pool.evicted_in_use())
            .sum()
    }

    /// Tries to clear [`Blocker::FailedRelocation`] by rolling back again.
    pub fn repair(&self, thread: &Thread, timeout: Timeout) -> Result<(), D::Error> {
        let shared = &self.0.shared;
        let closed = shared.gate.close(thread, Instant::now() + timeout.limit);
        if let Some(closed) = closed.filter(|_| shared.gate.has(Blocker::FailedRelocation)) {
            // The program has submitted nothing since the failure, but the copy may still be running.
            shared.wait_for(thread, ContextSet::MAX)?;
            self.on(None)
                .iter()
                .try_for_each(|pool| pool.repair(&closed))?;
            closed.set_blocker(Blocker::FailedRelocation, false);
        }
        Ok(())
    }

    fn has_buffers(&self) -> bool {
        self.on(None).iter().any(|pool| pool.has_buffers())
    }

    fn pause(
        &self,
        thread: &'a Thread,
        timeout: Timeout,
        accepts_late_fences: bool,
    ) -> Result<Pause<'a, D>, Obstacle> {
        let pause = Pause::for_moving(&self.0.shared, thread, timeout, accepts_late_fences)?;
        let is_intact = !self.0.shared.gate.has(Blocker::FailedRelocation);
        is_intact.then_some(pause).ok_or(Obstacle::DriverError)
    }

    /// A suspended process has submitted nothing since it was shown idle, and it must wake even if a
    /// library that pins memory has been loaded since.
    fn pause_to_restore(
        &self,
        thread: &'a Thread,
        timeout: Timeout,
    ) -> Result<Pause<'a, D>, Obstacle> {
        let is_suspended = || self.0.shared.gate.blocker() == Some(Blocker::Suspended);
        if is_suspended() {
            let mut pause = Pause::begin(&self.0.shared, thread, timeout)?;
            if is_suspended() {
                // A pending page may be the target of a copy that is still running.
                if self.0.pending.is_empty() {
                    pause.idle = ContextSet::MAX;
                }
                return pause
                    .await_idle(ContextSet::MAX)
                    .then_some(pause)
                    .ok_or(Obstacle::Busy);
            }
        }
        self.pause(thread, timeout, false)
    }
}
