//! The native pool: its memory is whole blocks from the driver's own allocator, so it never moves.

use crate::driver::{Driver, Obstacle};
use crate::gate::Thread;
use crate::pause::{Pause, Timeout};
use crate::pool::{Allocated, Blocks, Pool};
use crate::report::Report;
use cuota_policy::alloc::movable::Place;
use cuota_policy::alloc::{Backing, Kind, LARGEST_SHARED, Native, Store, Trim};
use cuota_policy::{Bytes, DeviceAddr};
use parking_lot::Mutex;
use std::sync::atomic::Ordering::SeqCst;

pub struct NativePool<D: Driver> {
    blocks: Blocks<D, Native>,
    /// Held while a shared page is added, so that threads that miss together add only one.
    growth: Mutex<()>,
}

impl<D: Driver> NativePool<D> {
    pub(crate) fn new(blocks: Blocks<D, Native>) -> Self {
        let growth = Mutex::new(());
        Self { blocks, growth }
    }

    /// Returns the driver's own block that holds `addr`, which will not be reused once it is empty.
    pub fn export(&self, addr: DeviceAddr) -> Option<(DeviceAddr, Bytes)> {
        let native = &mut self.blocks.store.lock().backing;
        native.set_exported(addr);
        native.region_of(addr)
    }

    /// Frees the next driver block that `trim` asks for.
    fn free_next(&self, trim: Trim) -> Option<Bytes> {
        let (driver, context) = (self.blocks.driver(), &self.blocks.context);
        let (base, len) = self.blocks.store.lock().backing.remove_next(trim)?;
        if driver.free(context.value(), base, len).is_ok() {
            driver.refund(context.value(), len, Place::Device);
            return Some(len);
        }
        self.add(len, |store| store.backing.retry_free(base, len));
        None
    }

    /// Lets `add` put a driver block in the store, unless the block has just gone with its context.
    fn add<T>(&self, len: Bytes, add: impl FnOnce(&mut Store<Native>) -> T) -> Option<T> {
        let mut store = self.blocks.store.lock();
        let added = (!self.blocks.context.is_closed()).then(|| add(&mut store));
        drop(store);
        if added.is_none() {
            self.write_off(len);
        }
        added
    }

    fn write_off(&self, len: Bytes) {
        let (driver, context) = (self.blocks.driver(), &self.blocks.context);
        driver.freed_with_context(context.value(), len);
        driver.refund(context.value(), len, Place::Device);
    }
}

impl<D: Driver> Pool<D> for NativePool<D> {
    fn blocks(&self) -> &Blocks<D> {
        &self.blocks
    }

    fn grow(&self, thread: &Thread, len: Bytes, kind: Kind) -> Allocated<D> {
        let (shared, context) = (&self.blocks.shared, &self.blocks.context);
        let (driver, region) = (&shared.driver, Native::region_for(len));
        let trim = Trim::keeping(self.blocks.store.lock().backing.cache_allowance(region));
        if self.blocks.can_trim(trim) {
            let pause = Pause::begin(shared, thread, Timeout::OPPORTUNISTIC);
            self.trim_or_postpone(pause.ok().as_mut(), trim);
        }
        let _inside = shared.gate.enter(thread);
        let _alone = (len <= LARGEST_SHARED).then(|| self.growth.lock());
        if let Some(start) = self.blocks.take_cached(len, kind) {
            return Ok(Some(start));
        }
        driver.charge(context.value(), region, Place::Device)?;
        let base = driver.alloc(context.value(), region);
        let base = base.inspect_err(|_| driver.refund(context.value(), region, Place::Device))?;
        let start = self.add(region, |store| {
            store.backing.add(base, region, shared.now_ms());
            store.take_cached(len, kind, shared.now_ms())
        });
        Ok(start.flatten())
    }

    fn trim(&self, pause: &mut Pause<D>, trim: Trim) -> Option<Bytes> {
        let (driver, context) = (self.blocks.driver(), &self.blocks.context);
        let next = || (!driver.must_stop()).then(|| self.free_next(trim))?;
        let idle = self.blocks.prepare_trim(pause, || context.users());
        idle.then(|| std::iter::from_fn(next).sum())
    }

    /// This needs no pause, because a driver free is what the program expects of its own free.
    fn trim_after_free(&self, thread: &Thread, trim: Trim) {
        let (shared, context) = (&self.blocks.shared, &self.blocks.context);
        context.releasing.fetch_add(1, SeqCst);
        while let Some(_no_capture) = shared.gate.no_capture(thread)
            && self.free_next(trim).is_some()
        {}
        context.releasing.fetch_sub(1, SeqCst);
    }

    fn report(&self, report: &mut Report) {
        let native = &self.blocks.store.lock().backing;
        native.report(&mut report.classes);
        if native.held() > Bytes::ZERO {
            report.relocations.obstacle = Some(Obstacle::NotMovable);
        }
    }

    fn close(&self) {
        let empty = Store::new(Native::default());
        let old = std::mem::replace(&mut *self.blocks.store.lock(), empty);
        self.write_off(old.backing.held());
    }
}
