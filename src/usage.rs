//! Counts of what a device has been used for, and their publication in the ledger.

use crate::abi::Outcome;
use crate::account::Device;
use crate::reclaim::OWN_PATIENCE;
use crate::shim::GATE;
use cuota_heap::{Driver, Obstacle, Report, Trouble};
use cuota_ledger::{PoolMode, Relocation, ShortName, Usage};
use cuota_policy::Bytes;
use cuota_policy::alloc::classes::ClassUse;
use cuota_policy::pressure::Pressure;
use cuota_policy::view::Bounds;
use parking_lot::{Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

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
    movable: Option<bool>,
    /// For each size class: its allocations and frees, and when that number last changed.
    classes: Vec<(u64, u64)>,
}

#[derive(Default)]
pub struct Activity(Mutex<Counts>);

impl Activity {
    pub fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock()
    }

    pub fn count_driver_call(&self, allocation: bool) {
        let mut counts = self.counts();
        *if allocation {
            &mut counts.driver_allocations
        } else {
            &mut counts.driver_frees
        } += 1;
    }

    pub fn count_unpooled(&self, allocation: bool) {
        self.count_driver_call(allocation);
        let mut counts = self.counts();
        *if allocation {
            &mut counts.unpooled_allocations
        } else {
            &mut counts.unpooled_frees
        } += 1;
    }

    pub fn count_refusal(&self, now_ms: u64) {
        let mut counts = self.counts();
        counts.refusals += 1;
        counts.refused_at_ms = Some(now_ms);
    }

    pub fn set_movable(&self, movable: bool) {
        self.counts().movable = Some(movable);
    }

    /// Whether the device has been seen to have the virtual memory API.
    pub fn is_movable(&self) -> bool {
        self.counts().movable == Some(true)
    }

    /// For how long each class has served no call, as far as the looks so far can tell.
    pub fn idle_ms(&self, classes: &[ClassUse], now_ms: u64) -> Vec<u64> {
        let mut counts = self.counts();
        counts.classes.resize(classes.len(), (0, 0));
        let mut active = false;
        let each = counts
            .classes
            .iter_mut()
            .zip(classes)
            .map(|((calls, changed_ms), class)| {
                if std::mem::replace(calls, class.allocations + class.frees) != *calls {
                    (*changed_ms, active) = (now_ms, true);
                }
                now_ms.saturating_sub(*changed_ms)
            });
        let idle = each.collect();
        if active {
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
    /// Returns the pressure, and the smallest limit that it was measured against.
    pub fn assess(&self) -> (Pressure, Bytes) {
        let bounds = self.bounds(self.free_on_device());
        let mut counts = self.activity.counts();
        let refused = counts
            .refused_at_ms
            .is_some_and(|at| self.shim.now_ms() < at + REFUSAL_MEMORY_MS);
        counts.pressure = Pressure::of(bounds.free(Bytes::ZERO), bounds.total(), refused);
        (counts.pressure, bounds.total())
    }

    /// The bounds that the program is told of, and what it could reclaim. `memory` gives the device's free
    /// and total memory. A trim between the readings would count its bytes twice or not at all, so they are
    /// repeated until the account stands still.
    pub fn told(&self, memory: impl Fn() -> Outcome<(Bytes, Bytes)>) -> Outcome<(Bounds, Bytes)> {
        let (mut tries, deadline) = (0, Instant::now() + OWN_PATIENCE);
        loop {
            self.shim.heap.await_releases(self.ordinal, deadline);
            let (before, reclaimable) = (self.totals(), self.reclaimable());
            let (free, device_total) = memory()?;
            let bounds = Bounds {
                device_total,
                ..self.bounds(Some(free))
            };
            let still = self.shim.heap.await_releases(self.ordinal, Instant::now())
                && self.totals().charged == before.taken();
            tries += 1;
            if (still && self.reclaimable() == reclaimable) || tries == 20 {
                return Ok((bounds, reclaimable));
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    /// What the program could get beyond the room that is there now.
    pub fn reclaimable(&self) -> Bytes {
        let heap = &self.shim.heap;
        let report = heap.report(self.ordinal, false);
        let can_move = report.sparse > Bytes::ZERO && heap.driver.obstacle().is_none();
        report.cached + if can_move { report.sparse } else { Bytes::ZERO }
    }
}

/// The number by which the ledger and the C API name an obstacle.
pub fn obstacle_code(obstacle: Option<Obstacle>) -> u32 {
    match obstacle {
        None => 0,
        Some(Obstacle::NotMovable) => 1,
        Some(Obstacle::Capture) => 2,
        Some(Obstacle::Busy) => 3,
        Some(Obstacle::Guarded) => 4,
        Some(Obstacle::PinningLibrary) => 5,
        Some(Obstacle::UnknownEntryPoint) => 6,
        Some(Obstacle::NoRoom) => 7,
        Some(Obstacle::UnifiedMemory) => 8,
        Some(Obstacle::DriverError) => 9,
    }
}

/// Why the device's live memory cannot all move, if it cannot.
pub fn obstacle(device: &Device, report: &Report) -> Option<Obstacle> {
    if pool_mode(device) != PoolMode::Movable {
        return Some(Obstacle::NotMovable);
    }
    let standing = device
        .shim
        .heap
        .driver
        .obstacle()
        .or(GATE.capturing().then_some(Obstacle::Capture));
    let guarded = (report.guarded > Bytes::ZERO).then_some(Obstacle::Guarded);
    // What has just been looked at afresh says nothing once it is over.
    let last = report.relocations.obstacle.filter(|last| {
        !matches!(
            last,
            Obstacle::Capture
                | Obstacle::Guarded
                | Obstacle::PinningLibrary
                | Obstacle::UnknownEntryPoint
        )
    });
    standing
        .or(device.shim.sleep.obstacle())
        .or(last)
        .or(guarded)
}

fn pool_mode(device: &Device) -> PoolMode {
    match device.shim.settings.pool {
        _ if !device.shim.pools_memory() => PoolMode::Off,
        PoolMode::Movable if device.activity.counts().movable == Some(false) => PoolMode::Native,
        mode => mode,
    }
}

/// Makes no driver call.
pub fn publish(device: &Device) -> Usage {
    let shim = device.shim;
    let (report, totals, now_ms) = (
        shim.heap.report(device.ordinal, false),
        device.totals(),
        shim.now_ms(),
    );
    device.activity.idle_ms(&report.classes, now_ms);
    let stuck = obstacle(device, &report);
    let can_move = matches!(
        stuck,
        None | Some(Obstacle::Guarded | Obstacle::Busy | Obstacle::NoRoom | Obstacle::DriverError)
    );
    let if_movable = |bytes| if can_move { bytes } else { Bytes::ZERO };
    let is_pinned = stuck == Some(Obstacle::PinningLibrary);
    let library = is_pinned
        .then(|| shim.heap.driver.pinning_library())
        .flatten();
    let pool = pool_mode(device);
    let counts = device.activity.counts().clone();
    let (allocations, frees) = counts.served(&report);
    let usage = Usage {
        live: totals.taken() - report.cached,
        cached: report.cached,
        peak: totals.peak,
        calls_served: allocations + frees,
        driver_calls: counts.driver_allocations + counts.driver_frees,
        pressure: counts.pressure,
        last_active: SystemTime::now().checked_sub(Duration::from_millis(
            now_ms.saturating_sub(counts.last_active_ms),
        )),
        pool,
        limit: device.limit,
        nvml_pid: device.nvml_pid(),
        relocation: Relocation {
            moved: report.relocations.moved,
            returned: report.relocations.returned,
            pauses: report.relocations.pauses,
            total_pause: report.relocations.paused,
            longest_pause: report.relocations.longest_pause,
            stuck_reason: obstacle_code(stuck),
        },
        evicted: report.away,
        suspended: GATE.has(Trouble::Asleep),
        evictable: if_movable(report.evictable),
        guarded: report.guarded,
        sparse: if_movable(report.sparse),
        obstacle_detail: library.map_or_else(ShortName::default, |name| ShortName::new(&name)),
        context_size: device.context_size().unwrap_or_default(),
        ..Usage::default()
    };
    if let Some((member, seat)) = device.seat {
        member.publish(seat, &usage);
    }
    usage
}
