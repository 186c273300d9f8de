//! What is done to all the pools of a device: trimming their caches and reporting on them.

use super::Heap;
use crate::deferred::ContextSet;
use crate::driver::Driver;
use crate::gate::Thread;
use crate::pause::{Pause, Timeout};
use crate::report::Report;
use crate::span_map::ARENAS;
use crate::sync::poll_until;
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use cuota_policy::alloc::classes::{CLASSES, ClassUse};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

impl<D: Driver> Heap<D> {
    /// Sets the coarse clock by which the cache ages, so that allocations and frees read no real one.
    pub fn set_time(&self, now_ms: u64) {
        self.shared.now_ms.fetch_max(now_ms, Relaxed);
    }

    /// Returns what went back to the driver, or `None` if nothing could be done. Deferred blocks are
    /// recycled too, which can make room without anything going back.
    pub fn trim(
        &self,
        thread: &Thread,
        device: u32,
        trim: Trim,
        timeout: Timeout,
    ) -> Option<Bytes> {
        let deadline = Instant::now() + timeout.limit;
        let (mut pools, mut released) = (self.pools(Some(device)), None);
        pools.retain(|pool| {
            let blocks = pool.blocks();
            blocks.release_spare_spans();
            blocks.context.has_deferred() || blocks.can_trim(trim) || pool.has_pending_releases()
        });
        if !pools.is_empty() {
            let mut pause = Pause::begin(&self.shared, thread, timeout).ok();
            for pool in pools {
                if let Some(bytes) = pool.trim_or_postpone(pause.as_mut(), trim) {
                    *released.get_or_insert_default() += bytes;
                }
            }
            self.drop_finished_pools();
        }
        self.await_releases(device, deadline);
        released
    }

    /// Memory that a thread is giving back has left the cache, but is charged until the driver has it.
    /// Waits until none of `device` can be in that state. False if some still may be at `deadline`.
    pub fn await_releases(&self, device: u32, deadline: Instant) -> bool {
        let mut contexts = self.shared.contexts(ContextSet::MAX);
        contexts.retain(|context| context.id.device == device);
        poll_until(deadline, || {
            !self.shared.gate.is_closed()
                && contexts.iter().all(|it| it.releasing.load(SeqCst) == 0)
        })
    }

    /// Whether pages of `device` that are no longer wanted, such as a destroyed context's, await a trim.
    pub fn has_pending_releases(&self, device: u32) -> bool {
        let pools = self.pools(Some(device));
        pools.iter().any(|pool| pool.has_pending_releases())
    }

    /// Recycles deferred blocks as their fences pass, for a program that has stopped freeing.
    pub fn collect_deferred(&self, thread: &Thread) {
        let mut pools = self.pools(None);
        pools.retain(|pool| pool.blocks().context.has_deferred());
        if !pools.is_empty()
            && let Ok(_pause) = Pause::begin(&self.shared, thread, Timeout::OPPORTUNISTIC)
        {
            for pool in pools {
                pool.blocks().collect_deferred(thread);
            }
        }
    }

    /// Whether all the work that has been submitted on `device` finishes in time.
    pub fn await_work(&self, thread: &Thread, device: u32, timeout: Timeout) -> bool {
        self.when_idle(thread, device, timeout, || ())
    }

    /// Runs `work` in a pause with `device` idle. False if no such pause began in time.
    pub fn when_idle(
        &self,
        thread: &Thread,
        device: u32,
        timeout: Timeout,
        work: impl FnOnce(),
    ) -> bool {
        let pause = Pause::begin(&self.shared, thread, timeout);
        let users = || self.shared.users_of_device(device);
        pause.is_ok_and(|mut pause| pause.await_idle(users()).then(work).is_some())
    }

    /// With `count_free_slots`, each slab class's `cached` includes its free slots, which takes a walk.
    pub fn report(&self, device: u32, count_free_slots: bool) -> Report {
        let mut report = Report::default();
        report.classes.resize(CLASSES, ClassUse::default());
        for pool in self.pools(Some(device)) {
            let blocks = pool.blocks();
            for slabs in (0..ARENAS).filter_map(|arena| blocks.slabs(arena)) {
                slabs.report(&mut report.classes, count_free_slots);
            }
            // A page that holds only unused spans is cache too.
            blocks.release_spare_spans();
            pool.report(&mut report);
            let deferred = blocks.context.deferred.snapshot().bytes;
            let store = blocks.store.lock();
            store.report(&mut report.classes);
            report.held += store.backing.held();
            report.cached += (store.backing.cached() + deferred).min(store.backing.held());
        }
        for class in &report.classes {
            report.total.merge(class);
        }
        report
    }
}
