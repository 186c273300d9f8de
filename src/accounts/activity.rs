//! Counts of what a device has been used for, and the pressure on it.

use super::{Device, Shortage};
use cuota_config::PoolMode;
use cuota_heap::Report;
use cuota_policy::Bytes;
use cuota_policy::alloc::classes::ClassUse;
use cuota_policy::pressure::Pressure;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use std::mem::{Discriminant, discriminant};

/// Frameworks probe by failing, so each kind of refusal is printed at most this often.
const REPEAT_AFTER_MS: u64 = 10_000;
/// A refusal counts as the highest pressure for this long.
const REFUSAL_MEMORY_MS: u64 = 1000;

#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// Calls for linear memory that went straight to the driver.
    pub unpooled_allocations: u64,
    pub unpooled_frees: u64,
    /// Calls that took memory from the driver or gave it back, those included.
    pub driver_allocations: u64,
    pub driver_frees: u64,
    /// What the pools of contexts that have ended had served.
    pub ended: ClassUse,
    pub refusals: u64,
    pub pressure: Pressure,
    pub last_active_ms: u64,
    refused_at_ms: Option<u64>,
    /// For each kind of refusal: when it may be printed again, and how many have not been printed.
    printed: FxHashMap<Discriminant<Shortage>, (u64, u64)>,
    /// Whether the device has the virtual memory API, once a movable pool has been tried on it.
    pub movable: Option<bool>,
    /// For each size class: its allocations and frees, and when that number last changed.
    classes: Vec<(u64, u64)>,
    pooled_allocations: u64,
}

#[derive(Default)]
pub struct Activity(Mutex<Counts>);

impl Activity {
    pub fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock()
    }

    pub fn count_driver_call(&self, is_allocation: bool) {
        let mut counts = self.counts();
        counts.driver_allocations += u64::from(is_allocation);
        counts.driver_frees += u64::from(!is_allocation);
    }

    pub fn count_unpooled(&self, is_allocation: bool) {
        self.count_driver_call(is_allocation);
        let mut counts = self.counts();
        counts.unpooled_allocations += u64::from(is_allocation);
        counts.unpooled_frees += u64::from(!is_allocation);
    }

    /// If this refusal should be printed, returns how many like it have not been.
    pub fn count_refusal(&self, shortage: &Shortage, now_ms: u64) -> Option<u64> {
        let mut counts = self.counts();
        counts.refusals += 1;
        counts.refused_at_ms = Some(now_ms);
        let (next_ms, suppressed) = counts.printed.entry(discriminant(shortage)).or_default();
        if now_ms < *next_ms {
            *suppressed += 1;
            return None;
        }
        *next_ms = now_ms + REPEAT_AFTER_MS;
        Some(std::mem::take(suppressed))
    }

    /// For how long each class has served no call, as far as the looks so far can tell.
    pub fn idle_ms(&self, classes: &[ClassUse], now_ms: u64) -> Vec<u64> {
        let mut counts = self.counts();
        counts.classes.resize(classes.len(), (0, 0));
        let each = counts
            .classes
            .iter_mut()
            .zip(classes)
            .map(|((calls, changed_ms), class)| {
                if std::mem::replace(calls, class.allocations + class.frees) != *calls {
                    *changed_ms = now_ms;
                }
                now_ms.saturating_sub(*changed_ms)
            });
        let idle = each.collect();
        // A free is no sign of work, since cuota may have asked a framework for it.
        let allocations = classes.iter().map(|class| class.allocations).sum();
        if std::mem::replace(&mut counts.pooled_allocations, allocations) != allocations {
            counts.last_active_ms = now_ms;
        }
        idle
    }
}

impl Counts {
    /// Allocations and frees of linear memory, pooled or not.
    pub fn served(&self, report: &Report) -> (u64, u64) {
        (
            report.total.allocations + self.ended.allocations + self.unpooled_allocations,
            report.total.frees + self.ended.frees + self.unpooled_frees,
        )
    }
}

impl Device {
    pub fn has_movable_pool(&self) -> bool {
        self.activity.counts().movable == Some(true)
    }

    pub fn pool_mode(&self) -> PoolMode {
        match self.accounts.settings.pool {
            _ if !self.accounts.pools_memory() => PoolMode::Off,
            PoolMode::Movable if self.activity.counts().movable == Some(false) => PoolMode::Native,
            mode => mode,
        }
    }

    pub fn mark_active(&self) {
        self.activity.counts().last_active_ms = self.accounts.now_ms();
    }

    /// Returns the pressure, and the smallest limit that it was measured against.
    pub fn assess(&self) -> (Pressure, Bytes) {
        let bounds = self.bounds(self.free_on_device());
        let mut counts = self.activity.counts();
        let refused = counts
            .refused_at_ms
            .is_some_and(|at| self.accounts.now_ms() < at + REFUSAL_MEMORY_MS);
        counts.pressure = Pressure::of(bounds.free(Bytes::ZERO), bounds.total(), refused);
        (counts.pressure, bounds.total())
    }
}
