//! Giving the cache back to the driver.

use crate::gate::{Thread, poll_until};
use crate::pause::{Patience, Pause};
use crate::pool::{Care, Pool};
use crate::{Driver, Heap};
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use cuota_policy::alloc::movable::Place;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

impl<D: Driver> Heap<D> {
    /// Returns what went back, or `None` if there was nothing that could be done.
    /// Parked blocks are recycled too, which can make room without anything going back.
    pub fn trim(
        &self,
        thread: &Thread,
        device: u32,
        trim: Trim,
        patience: Patience,
    ) -> Option<Bytes> {
        let deadline = Instant::now() + patience.limit;
        let released = self.trim_due(thread, device, trim, patience);
        // What another thread is giving back has left the cache, but is charged until that is done.
        poll_until(deadline, || {
            !self.gate.is_closed()
                && self
                    .pools_on(device)
                    .all(|pool| pool.leaving.load(SeqCst) == 0)
        });
        released
    }

    fn trim_due(
        &self,
        thread: &Thread,
        device: u32,
        trim: Trim,
        patience: Patience,
    ) -> Option<Bytes> {
        self.pools_on(device)
            .for_each(|pool| self.give_up_spares(pool));
        let due = |pool: &&Pool| pool.needs(Care::Parked) || pool.store.lock().wants(trim);
        if !self.pools_on(device).any(|pool| due(&pool)) && !self.has_litter(device) {
            return None;
        }
        let mut pause = self.pause(thread, patience).ok();
        let mut released = pause.as_mut().and_then(|pause| self.sweep(pause, device));
        for pool in self.pools_on(device).filter(due) {
            match pause
                .as_mut()
                .and_then(|pause| self.trim_pool(thread, pause, pool, trim))
            {
                Some(bytes) => *released.get_or_insert_default() += bytes,
                None => self.leave_for_next_free(pool, trim),
            }
        }
        released
    }

    /// Lets parked blocks come back as their fences pass, for a program that has stopped freeing.
    pub fn collect_parked(&self, thread: &Thread) {
        if self.live_pools().any(|pool| pool.needs(Care::Parked))
            && let Ok(_pause) = self.pause(thread, Patience::IN_PASSING)
        {
            self.live_pools()
                .for_each(|pool| _ = self.advance(thread, pool));
        }
    }

    pub(crate) fn trim_in_passing(&self, thread: &Thread, pool: &Pool, trim: Trim) {
        let pause = self.pause(thread, Patience::IN_PASSING).ok();
        if pause
            .and_then(|mut pause| self.trim_pool(thread, &mut pause, pool, trim))
            .is_none()
        {
            self.leave_for_next_free(pool, trim);
        }
    }

    /// The program has just asked for a free and waited for it, so a driver free now is what it expects.
    pub(crate) fn trim_at_free(&self, thread: &Thread, pool: &Pool) {
        let due = pool.needs(Care::TrimDue).then(|| {
            pool.set(Care::TrimDue, false);
            pool.trim_due.lock().take()
        });
        let trim = due.flatten().unwrap_or(Trim::keeping(Bytes::MAX));
        let mut store = pool.store.lock();
        let (wanted, native) = (store.wants(trim), store.native().is_some());
        drop(store);
        if wanted && native {
            pool.leaving.fetch_add(1, SeqCst);
            while self
                .gate
                .no_capture(thread)
                .is_some_and(|_proof| self.free_one(pool, trim).is_some())
            {}
            pool.leaving.fetch_sub(1, SeqCst);
        } else if wanted && let Ok(mut pause) = self.pause(thread, Patience::IN_PASSING) {
            self.trim_pool(thread, &mut pause, pool, trim);
        }
    }

    /// `None` if the context stayed busy.
    pub(crate) fn trim_pool(
        &self,
        thread: &Thread,
        pause: &mut Pause,
        pool: &Pool,
        trim: Trim,
    ) -> Option<Bytes> {
        let movable = pool.movable(|_| ()).is_some();
        let mark = pool.parked.lock().mark();
        let users = if movable {
            self.sharing(pool.context().device)
        } else {
            self.users_of(pool)
        };
        self.await_idle(pause, users).then_some(())?;
        self.settle(thread, pool, mark, None);
        if self.options.poison && pool.needs(Care::Parked) {
            // A fill whose wait failed may still be running.
            pause.doubt(pool.bit());
            self.await_idle(pause, users).then_some(())?;
        }
        self.give_up_spares(pool);
        let next = || match movable {
            _ if self.driver.must_stop() => None,
            true => self
                .release_page(
                    pool,
                    pool.movable(|movable| movable.remove(movable.victim(trim)?))??,
                )
                .ok(),
            false => self.free_one(pool, trim),
        };
        Some(std::iter::from_fn(next).sum())
    }

    fn leave_for_next_free(&self, pool: &Pool, trim: Trim) {
        *pool.trim_due.lock() = Some(trim);
        pool.set(Care::TrimDue, true);
    }

    fn free_one(&self, pool: &Pool, trim: Trim) -> Option<Bytes> {
        let context = pool.context();
        let (base, len) = pool.store.lock().native()?.evict(trim)?;
        if self.driver.free(context, base, len).is_ok() {
            self.driver.refund(context, len, Place::Device);
            return Some(len);
        }
        pool.store.lock().native()?.keep_doomed(base, len);
        None
    }
}
