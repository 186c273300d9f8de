//! A report describes the machine at one moment. `status`, `top` and `metrics` all show it.
//!
//! It is also the JSON of `cuota status`, so fields may be added but never renamed.

pub mod columns;
mod gather;

pub use gather::Source;

use crate::escapes::Escape;
use cuota_config::PoolMode;
use cuota_policy::{Bytes, observed, pressure::Pressure};
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub version: u32,
    /// Whether the ledger covers all users.
    pub shared: bool,
    pub devices: Vec<Device>,
    /// Each group is followed by its subtree.
    pub groups: Vec<Group>,
    pub jobs: Vec<Identity>,
    /// There is one entry for each process and device.
    pub processes: Vec<Process>,
    pub outside: Vec<Outsider>,
    /// Processes that were started under a limit and use the GPU outside it.
    pub escaped: Vec<Escape>,
    pub queue: Vec<Waiter>,
    pub problems: Vec<String>,
}

/// Which device something is on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Gpu {
    /// The device's number, or `None` if only the ledger knows of the device.
    pub gpu: Option<u32>,
    pub uuid: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Device {
    #[serde(flatten)]
    pub at: Gpu,
    pub name: Option<String>,
    pub total_bytes: Bytes,
    pub used_bytes: Bytes,
    /// What processes under cuota hold.
    pub held_bytes: Bytes,
    /// What other programs hold. It is `None` where NVML cannot tell.
    pub outside_bytes: Option<Bytes>,
    pub unused_reserved_bytes: Bytes,
    /// The part of that which programs outside cuota have taken.
    pub reserved_taken_bytes: Bytes,
    /// What is neither used nor reserved.
    pub available_bytes: Bytes,
    pub pressure: Pressure,
    /// How much of the time a kernel was running. It is `None` where NVML cannot tell.
    pub utilisation_percent: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub name: String,
    pub parent: Option<String>,
    pub depth: usize,
    /// Whether a file or the command has set limits on the group, so that it lasts without members.
    pub standing: bool,
    pub processes: usize,
    pub total_max_bytes: Option<Bytes>,
    pub lend: bool,
    /// When its reservation ends.
    pub expires_in_seconds: Option<u64>,
    pub devices: Vec<GroupUse>,
}

#[derive(Clone, Debug, Serialize)]
pub struct GroupUse {
    #[serde(flatten)]
    pub at: Gpu,
    pub capacity_bytes: Bytes,
    pub current_bytes: Bytes,
    pub peak_bytes: Bytes,
    pub max_bytes: Option<Bytes>,
    pub min_bytes: Bytes,
    pub low_bytes: Bytes,
    /// How often the group's members were refused, by any limit.
    pub refusals: u64,
    /// How often this group's own limit refused.
    pub limit_hits: u64,
    /// `min_bytes`, if that is the group's own reservation and not only the sum of those below it.
    pub reserved_bytes: Option<Bytes>,
    pub would_refuse: WouldRefuse,
}

/// The requests that observe-only mode let through, and the limits would have refused.
#[derive(Clone, Debug, Serialize)]
pub struct WouldRefuse {
    pub requests: u64,
    /// The largest of them, and the limit that it did not fit.
    pub largest_bytes: Option<Bytes>,
    pub limit_bytes: Option<Bytes>,
}

impl From<observed::WouldRefuse> for WouldRefuse {
    fn from(found: observed::WouldRefuse) -> Self {
        Self {
            requests: found.requests,
            largest_bytes: (found.requests > 0).then_some(found.largest),
            limit_bytes: (found.requests > 0).then_some(found.limit),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Identity {
    /// The id is unique across containers, which a PID is not.
    pub id: String,
    pub pid: Option<u32>,
    pub user: String,
    pub group: String,
    pub command: String,
    pub container: Option<String>,
    pub age_seconds: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Process {
    #[serde(flatten)]
    pub who: Identity,
    #[serde(flatten)]
    pub at: Gpu,
    pub pool: PoolMode,
    pub held_bytes: Bytes,
    pub live_bytes: Bytes,
    pub cached_bytes: Bytes,
    /// The parts of `live_bytes` that frameworks use and that they keep. `None` without a framework.
    pub tensor_bytes: Option<Bytes>,
    pub framework_cached_bytes: Option<Bytes>,
    /// Names a framework whose cache cannot be asked for.
    pub framework_problem: Option<String>,
    pub peak_bytes: Bytes,
    pub limit_bytes: Option<Bytes>,
    pub idle_seconds: Option<f64>,
    pub pressure: Pressure,
    pub refusals: u64,
    pub calls_served: u64,
    pub driver_calls: u64,
    pub suspended: bool,
    /// What has been moved to host memory.
    pub evicted_bytes: Bytes,
    pub evictable_bytes: Bytes,
    pub guarded_bytes: Bytes,
    pub relocation: Relocation,
    /// Whether the driver's checkpoint holds all of its memory.
    pub checkpointed: bool,
    /// The part of `evicted_bytes` that is swap.
    pub swapped_bytes: Bytes,
    /// `None` unless it takes turns.
    pub turn: Option<Turn>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Turn {
    /// `has-gpu`, `idle`, `waiting` or `moved-out`.
    pub state: &'static str,
    pub slice_left_seconds: f64,
    pub needs_bytes: Bytes,
    pub waited_seconds: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Relocation {
    pub moved_bytes: Bytes,
    pub returned_bytes: Bytes,
    /// What compacting now would return.
    pub sparse_bytes: Bytes,
    pub pauses: u64,
    pub pause_seconds: f64,
    pub longest_pause_seconds: f64,
    pub obstacle: Option<&'static str>,
    pub obstacle_reason: Option<String>,
}

/// A GPU process that is not under cuota, or is in another user's private ledger.
#[derive(Clone, Debug, Serialize)]
pub struct Outsider {
    pub pid: u32,
    #[serde(flatten)]
    pub at: Gpu,
    pub user: Option<String>,
    pub command: Option<String>,
    pub used_bytes: Option<Bytes>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Waiter {
    /// The first waiter has place 1.
    pub place: usize,
    #[serde(flatten)]
    pub who: Identity,
    pub waited_seconds: f64,
    pub gpus: u32,
    pub candidates: Vec<Need>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Need {
    #[serde(flatten)]
    pub at: Gpu,
    pub bytes: Bytes,
}

impl Gpu {
    /// The device's number, or else the start of its UUID.
    pub fn label(&self) -> String {
        let start_of_uuid = || self.uuid.chars().take(12).collect();
        self.gpu.map_or_else(start_of_uuid, |gpu| gpu.to_string())
    }
}
