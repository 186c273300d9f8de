//! The figures that a member publishes. The order of fields is a stored format: only ever
//! append to [`Usage`], with types whose zero bytes mean "nothing".

use cuota_config::PoolMode;
use cuota_policy::providers::{CacheUse, Need};
use cuota_policy::{Bytes, pressure::Pressure, turns::Turn};
use serde::{Deserialize, Serialize};
use std::time::{Duration, SystemTime};

/// One process on one device. Counts run from the start of the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub live: Bytes,
    pub cached: Bytes,
    pub peak: Bytes,
    /// Allocations and frees that the program asked for.
    pub calls_served: u64,
    /// Allocations and frees that reached the driver.
    pub driver_calls: u64,
    pub pressure: Pressure,
    pub last_active: Option<SystemTime>,
    pub pool: PoolMode,
    /// The process's own limit.
    pub limit: Option<Bytes>,
    /// The PID that NVML knows it by, which in a container is the host's.
    pub nvml_pid: Option<u32>,
    pub relocation: Relocation,
    /// Moved to the host.
    pub evicted: Bytes,
    pub suspended: bool,
    /// What could still move to the host.
    pub evictable: Bytes,
    /// What must stay where it is.
    pub guarded: Bytes,
    /// What compacting would give back.
    pub sparse: Bytes,
    /// The library or file that `relocation.stuck_reason` is about.
    pub obstacle_detail: ShortName,
    /// What a context was measured to take on this device, or zero.
    pub context_size: Bytes,
    /// The wall clock's time of boot when this was written. The ledger fills it in.
    pub boot_time_ms: u64,
    /// The part of `live` that cache providers account for, if there is one.
    pub framework: Option<CacheUse>,
    /// The most that the process has needed, where `peak` is the most that it has held.
    pub need: Need,
    /// Names a framework whose cache cannot be asked for.
    pub framework_problem: ShortName,
    /// The part of `evicted` that the driver's checkpoint holds.
    pub checkpointed: Bytes,
    /// Why the last checkpoint that was asked for could not be taken, as `stuck_reason` has it.
    pub checkpoint_obstacle: u32,
    /// The part of `evicted` that stands in for device memory under `CUOTA_SWAP_MAX`.
    pub swapped: Bytes,
    /// Only `Member::publish_turn` changes it.
    pub turn: Turn,
}

impl Usage {
    /// cuota's own cache and the frameworks'.
    pub fn all_cached(&self) -> Bytes {
        self.cached + self.framework.unwrap_or_default().cached
    }

    /// Moves `last_active` by as much as the wall clock has been stepped since this was written.
    pub(crate) fn follow_clock(&mut self, boot_time_ms: u64) {
        let step = Duration::from_millis(boot_time_ms.abs_diff(self.boot_time_ms));
        if self.boot_time_ms != 0 && step > Duration::from_secs(1) {
            self.last_active =
                self.last_active
                    .and_then(|time| match boot_time_ms > self.boot_time_ms {
                        true => time.checked_add(step),
                        false => time.checked_sub(step),
                    });
        }
    }
}

/// Up to 32 bytes of text, padded with zeroes. It may be another user's, so escape it for display.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShortName([u8; 32]);

impl Relocation {
    /// Whether `stuck_reason` is one that lasts, and that rules out eviction too.
    pub(crate) fn prevents_eviction(&self) -> bool {
        matches!(self.stuck_reason, 1 | 5 | 6 | 8)
    }
}

impl ShortName {
    /// Cuts off what does not fit.
    pub fn new(text: &str) -> Self {
        let mut name = Self::default();
        let len = text.floor_char_boundary(name.0.len());
        name.0[..len].copy_from_slice(&text.as_bytes()[..len]);
        name
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0)
            .unwrap_or_default()
            .trim_end_matches('\0')
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Relocation {
    pub moved: Bytes,
    pub returned: Bytes,
    pub pauses: u64,
    pub total_pause: Duration,
    pub longest_pause: Duration,
    /// Why memory cannot move; 0 if it can.
    pub stuck_reason: u32,
}
