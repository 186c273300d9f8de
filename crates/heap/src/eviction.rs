//! What is done to all the movable pools at once: compaction, eviction to the host, and return.

use crate::deferred::ContextSet;
use crate::driver::{Driver, Obstacle};
use crate::gate::{Blocker, Thread};
use crate::heap::{Heap, downcast};
use crate::movable::{MovablePool, Pager};
use crate::pause::{Pause, Paused, Timeout};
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
    /// As `Part`, of one device or of all, into buffers. The program is suspended until they come back.
    Turn { device: Option<u32>, bytes: Bytes },
    /// As `Part`, and no more than `most` goes to the host.
    Swap {
        device: u32,
        bytes: Bytes,
        most: Bytes,
    },
}

/// The movable pools of a heap.
pub struct MovablePools<'a, D: Driver>(&'a Heap<D>);

impl<'a, D: Driver> MovablePools<'a, D> {
    pub fn of(heap: &'a Heap<D>) -> Self {
        Self(heap)
    }

    fn on(&self, device: Option<u32>) -> impl Iterator<Item = Arc<MovablePool<D>>> {
        self.0.pools(device).into_iter().filter_map(downcast)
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
            let timeout = timeout.remaining_since(began);
            done.merge(&Pager::new(&pool).compact(thread, occasion, timeout));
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
        let (device, goal, suspends) = match eviction {
            Eviction::Part { device, bytes } | Eviction::Swap { device, bytes, .. } => {
                (Some(device), bytes, false)
            }
            Eviction::Suspend => (None, Bytes::MAX, true),
            Eviction::Turn { device, bytes } => (device, bytes, device.is_none()),
        };
        let to_buffers = matches!(eviction, Eviction::Turn { .. });
        let most = |moved| match eviction {
            Eviction::Swap { most, .. } => most - moved,
            _ => Bytes::MAX,
        };
        let mut all = Relocations::default();
        // The brief pause that found the process idle enough to suspend may have left a late fence.
        let mut pause = match Pause::for_moving(&self.0.shared, thread, timeout, suspends) {
            Ok(pause) => pause,
            Err(obstacle) => {
                all.obstacle = Some(obstacle);
                self.on(device).for_each(|pool| pool.record(&all));
                return all;
            }
        };
        for pool in self.0.pools(device) {
            let (held, mut done) = (pool.blocks().held(), Relocations::default());
            if pool.trim(&mut pause, Trim::ALL).is_none() {
                all.obstacle = Some(Obstacle::Busy);
                break;
            }
            let holds_too_much = || pool.blocks().held() > held - (goal - all.returned);
            let movable: Option<Arc<MovablePool<D>>> = downcast(pool.clone());
            let mut pager = movable.as_deref().map(Pager::new);
            while done.obstacle.is_none() && holds_too_much() {
                let pager = pager.as_mut().ok_or(Obstacle::NotMovable);
                match pager.and_then(|pager| {
                    pager.evict_page(&pause.closed, to_buffers, most(all.moved + pager.moved))
                }) {
                    Ok(true) => progress(),
                    Ok(false) => break,
                    Err(obstacle) => done.obstacle = Some(obstacle),
                }
            }
            done.moved = pager.map_or(Bytes::ZERO, |pager| pager.moved);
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
        let pools: Vec<_> = self.on(None).collect();
        let mut pagers: Vec<_> = pools.iter().map(|pool| Pager::new(pool)).collect();
        // Claiming before the pause keeps a process that has no room from being stopped for nothing.
        let claimed = pagers.iter_mut().try_for_each(|pager| {
            let needed = pager.pool.table().evicted_in_use();
            pager.raise_credit(needed)
        });
        match claimed.and_then(|()| pagers.iter_mut().try_for_each(Pager::stock_for_restore)) {
            Err(error) if D::is_shortage(&error) => return Err(error),
            Err(_) => return Ok(Some(Obstacle::DriverError)),
            Ok(()) if self.0.driver.must_stop() => return Ok(Some(Obstacle::Busy)),
            Ok(()) => {}
        }
        let restored = self.pause_to_restore(thread, timeout).and_then(|pause| {
            for pager in &mut pagers {
                pager.restore(&pause.closed, &mut progress)?;
                pager.pool.record(&Relocations {
                    moved: pager.moved,
                    ..Relocations::default()
                });
            }
            pause.closed.set_blocker(Blocker::Suspended, false);
            Ok(())
        });
        Ok(restored.err())
    }

    /// Brings back the buffers of `device`, and then `mapped` bytes of its host-backed pages, as far as there
    /// is room. What has come back stays, and a suspension goes on. The result is as for `restore`.
    pub fn restore_part(
        &self,
        thread: &Thread,
        device: u32,
        mapped: Bytes,
        timeout: Timeout,
    ) -> Result<Option<Obstacle>, D::Error> {
        let pools: Vec<_> = self.on(Some(device)).collect();
        let mut pagers: Vec<_> = pools.iter().map(|pool| Pager::new(pool)).collect();
        // A charge can wait on another process, which a running program must not be paused for.
        if let [pager] = &mut pagers[..] {
            let wanted = mapped.min(pager.pool.table().evicted_in_use());
            let _charged_page_by_page = pager.raise_credit(wanted);
        }
        let pause = match self.pause_to_restore(thread, timeout) {
            Ok(pause) => pause,
            Err(obstacle) => return Ok(Some(obstacle)),
        };
        let mut left = mapped;
        for pager in &mut pagers {
            pager.release_pending();
            let streamed = pager.stream_in(&pause.closed);
            let from_buffers = pager.moved;
            let outcome = match streamed {
                Ok(()) => Ok(pager
                    .restore_up_to(&pause.closed, from_buffers + left)
                    .err()),
                Err(error)
                    if D::is_shortage(&error)
                        && !self.0.shared.gate.has(Blocker::FailedRelocation) =>
                {
                    Err(error)
                }
                Err(_) => Ok(Some(Obstacle::DriverError)),
            };
            left -= pager.moved - from_buffers;
            pager.pool.record(&Relocations {
                moved: pager.moved,
                ..Relocations::default()
            });
            if !matches!(outcome, Ok(None)) {
                return outcome;
            }
        }
        Ok(None)
    }

    /// Lets a suspended program run from the host, by moving its buffers to host-backed pages.
    pub fn map_buffers(&self, thread: &Thread, timeout: Timeout) -> Result<(), Obstacle> {
        let pause = self.pause_to_restore(thread, timeout)?;
        self.on(None)
            .try_for_each(|pool| Pager::new(&pool).map_buffers(&pause.closed))
    }

    /// The part of `evicted_in_use` that the program cannot reach.
    pub fn buffered_in_use(&self, device: u32) -> Bytes {
        let pools = self.on(Some(device));
        pools.map(|pool| pool.table().buffered_in_use()).sum()
    }

    /// Ends a suspension without bringing anything back. False if some memory is not mapped anywhere.
    pub fn run_from_host(&self, thread: &Thread, timeout: Timeout) -> bool {
        let pause = Pause::begin(&self.0.shared, thread, timeout).ok();
        let pause = pause.filter(|_| !self.has_buffers());
        let resumed = pause.map(|pause| pause.closed.set_blocker(Blocker::Suspended, false));
        resumed.is_some()
    }

    /// Whether the program could go on working with memory of `device` on the host.
    pub fn can_run_from_host(&self, device: u32) -> bool {
        let mut pools = self.0.pools(Some(device)).into_iter().map(downcast::<D, _>);
        pools.all(|pool| pool.is_some_and(|pool| Pager::<D>::new(&pool).has_host_pages()))
    }

    /// The device memory that bringing back one device's pages, or all, would take.
    pub fn evicted_in_use(&self, device: Option<u32>) -> Bytes {
        let pools = self.on(device);
        pools.map(|pool| pool.table().evicted_in_use()).sum()
    }

    /// Tries to clear [`Blocker::FailedRelocation`] by rolling back again.
    pub fn repair(&self, thread: &Thread, timeout: Timeout) -> Result<(), D::Error> {
        let shared = &self.0.shared;
        let closed = shared.gate.close(thread, Instant::now() + timeout.limit);
        if let Some(closed) = closed.filter(|_| shared.gate.has(Blocker::FailedRelocation)) {
            // The program has submitted nothing since the failure, but the copy may still be running.
            shared.wait_for(thread, ContextSet::MAX)?;
            for pool in self.on(None) {
                Pager::new(&pool).repair(&closed)?;
            }
            closed.set_blocker(Blocker::FailedRelocation, false);
        }
        Ok(())
    }

    fn has_buffers(&self) -> bool {
        self.on(None).any(|pool| pool.table().has_buffers())
    }

    /// A suspended process has submitted nothing since it was shown idle, and it must wake even if a
    /// library that pins memory has been loaded since.
    fn pause_to_restore(&self, thread: &'a Thread, timeout: Timeout) -> Paused<'a, D> {
        let is_suspended = || self.0.shared.gate.blocker() == Some(Blocker::Suspended);
        if is_suspended() {
            let mut pause = Pause::begin(&self.0.shared, thread, timeout)?;
            if is_suspended() {
                // A pending page may be the target of a copy that is still running.
                let doubtful = self.on(None).any(|pool| pool.has_pending_releases());
                let idle = !doubtful || pause.await_idle(ContextSet::MAX);
                return idle.then_some(pause).ok_or(Obstacle::Busy);
            }
        }
        Pause::for_moving(&self.0.shared, thread, timeout, false)
    }
}
