//! The figures that the program is told, and those that are published in the ledger.

use super::{OWN_WORK_TIMEOUT, Shim};
use crate::accounts::Device;
use crate::accounts::trace::Trace;
use crate::process;
use crate::process::log;
use cuota_config::PoolMode;
use cuota_driver::abi::Outcome;
use cuota_heap::{Obstacle, Report};
use cuota_ledger::{Relocation, ShortName, Usage};
use cuota_policy::Bytes;
use cuota_policy::view::Bounds;
use std::time::{Duration, Instant, SystemTime};

impl Shim {
    /// The bounds that the program is told of, and what it could reclaim. `memory` gives the device's free
    /// and total memory. A trim between the readings would count its bytes twice or not at all, so they are
    /// repeated until the account stands still.
    pub fn reported_bounds(
        &self,
        device: &Device,
        memory: impl Fn() -> Outcome<(Bytes, Bytes)>,
    ) -> Outcome<(Bounds, Bytes)> {
        let (mut tries, deadline) = (0, Instant::now() + OWN_WORK_TIMEOUT.limit);
        loop {
            self.heap.await_releases(device.ordinal, deadline);
            let (before, reclaimable) = (device.totals(), self.reclaimable(device));
            let (free, device_total) = memory()?;
            let bounds = Bounds {
                device_total,
                ..device.bounds(Some(free))
            };
            let still = self.heap.await_releases(device.ordinal, Instant::now())
                && device.totals().charged == before.taken();
            tries += 1;
            if (still && self.reclaimable(device) == reclaimable) || tries == 20 {
                return Ok((self.with_turns_and_swap(device, bounds), reclaimable));
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    /// Adds what other turn-takers would give up, and the swap.
    fn with_turns_and_swap(&self, device: &Device, mut bounds: Bounds) -> Bounds {
        bounds.swap = self.swap(device);
        if self.takes_turns() || bounds.swap > Bytes::ZERO {
            bounds.away = self.report(device).away;
        }
        let ledger = device
            .ledger
            .filter(|_| self.takes_turns())
            .zip(bounds.device_free);
        if let Some((free, room)) =
            ledger.and_then(|((member, account), free)| member.room_after_turns(account, free))
        {
            bounds.device_free = Some(free);
            bounds.group_room = bounds.group_room.map(|before| before.max(room));
        }
        bounds
    }

    /// The heap's report, with what a checkpoint has taken counted as away.
    pub fn report(&self, device: &Device) -> Report {
        let mut report = self.heap.report(device.ordinal, false);
        if let checkpointed @ Bytes(1..) = device.totals().checkpointed {
            report.away += checkpointed;
            (report.held, report.cached, report.sparse, report.evictable) = Default::default();
        }
        report
    }

    /// What the program could get beyond the room that is there now.
    pub fn reclaimable(&self, device: &Device) -> Bytes {
        let report = self.report(device);
        let can_move = report.sparse > Bytes::ZERO && self.accounts.obstacle().is_none();
        report.cached + if can_move { report.sparse } else { Bytes::ZERO }
    }

    /// Why the device's live memory cannot all move, if it cannot.
    pub fn obstacle(&self, device: &Device, report: &Report) -> Option<Obstacle> {
        if device.pool_mode() != PoolMode::Movable {
            return Some(Obstacle::NotMovable);
        }
        let standing = self
            .accounts
            .obstacle()
            .or(self.gate.capturing().then_some(Obstacle::Capture));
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
            .or(*self.suspension.obstacle.lock())
            .or(last)
            .or(guarded)
    }

    /// Writes the figures for `cuota status` to the ledger. This makes no driver call.
    pub fn publish(&self, device: &Device) -> Usage {
        let report = self.report(device);
        let (totals, now_ms) = (device.totals(), self.accounts.now_ms());
        device.activity.idle_ms(&report.classes, now_ms);
        let stuck = self.obstacle(device, &report);
        let can_move = matches!(
            stuck,
            None | Some(
                Obstacle::Guarded | Obstacle::Busy | Obstacle::NoRoom | Obstacle::DriverError
            )
        );
        let if_movable = |bytes| if can_move { bytes } else { Bytes::ZERO };
        let checkpoint_obstacle = *self.checkpoint.obstacle.lock();
        let is_pinned = [stuck, checkpoint_obstacle].contains(&Some(Obstacle::PinningLibrary));
        let library = is_pinned.then(|| self.accounts.pinning_library()).flatten();
        let pool = device.pool_mode();
        let counts = device.activity.counts().clone();
        let (allocations, frees) = counts.served(&report);
        let of_providers = self.providers.figures(device.ordinal, totals.peak);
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
            suspended: self.is_suspended(),
            evictable: if_movable(report.evictable),
            guarded: report.guarded,
            sparse: if_movable(report.sparse),
            obstacle_detail: library.map_or_else(ShortName::default, |name| ShortName::new(&name)),
            context_size: device.context_size().unwrap_or_default(),
            framework: of_providers.total,
            need: of_providers.need,
            framework_problem: of_providers.problem,
            swapped: if self.is_suspended() {
                Bytes::ZERO
            } else {
                report
                    .away
                    .min(device.swap.get().copied().unwrap_or_default())
            },
            checkpointed: totals.checkpointed,
            checkpoint_obstacle: obstacle_code(checkpoint_obstacle),
            ..Usage::default()
        };
        if let Some((member, account)) = device.ledger {
            member.publish(account, &usage);
        }
        usage
    }

    pub fn publish_all(&self) {
        self.accounts
            .devices()
            .for_each(|device| _ = self.publish(device));
    }

    pub fn report_at_exit(&'static self) {
        let write_trace = || self.accounts.trace.iter().for_each(Trace::flush);
        let publish = || {
            for device in self.accounts.devices() {
                let usage = self.publish(device);
                log!(
                    self.settings,
                    "device {}: peak {}; allocations and frees: {}; driver calls for them: {}",
                    device.ordinal,
                    usage.peak,
                    usage.calls_served,
                    usage.driver_calls
                );
            }
            if let Some(member) = self.accounts.member {
                member.record_exit(process::exit_status());
            }
        };
        if let Err(error) = process::report_at_exit(write_trace, publish) {
            log!(self.settings, "no figures will be written at exit: {error}");
        }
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
        Some(Obstacle::NoCheckpoint) => 10,
        Some(Obstacle::Managed) => 11,
        Some(Obstacle::Profiler) => 12,
    }
}
