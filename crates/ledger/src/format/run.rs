//! Format 1 of the history: one record for each job, and for each process that ran outside any job.
//! The order of fields and variants is the format, so only append.

use super::{Record, ReservationRequest};
use crate::os::process::ProcessId;
use cuota_config::GroupPath;
use cuota_policy::observed::WouldRefuse;
use cuota_policy::queue::Rank;
use cuota_policy::{Bytes, DeviceId};
use serde::{Deserialize, Serialize};

/// The start of `jobs` and `processes`: eight bytes of signature, and the format's version.
pub const RUNS_HEADER: &[u8; 12] = b"cuota-hs\x01\0\0\0";

/// The offset in those files of the latest id, which is only a hint.
pub const LATEST_ID_AT: usize = 16;

/// Times are on the wall clock, in milliseconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    /// Counts from 1, for each user and kind of run.
    pub id: u64,
    /// The job's `cuota run`, or the process itself.
    pub process: ProcessId,
    /// Tells one boot of the machine from the next.
    pub boot: u64,
    /// Empty if the job has none.
    pub name: String,
    pub group: GroupPath,
    /// Cut short if it is long.
    pub command: String,
    /// The CRC-32 of the whole command line.
    pub command_checksum: u32,
    pub is_detached: bool,
    pub priority: i32,
    pub submitted_ms: u64,
    pub started_ms: Option<u64>,
    /// When the figures were last written. It stands still once there is an `ending`.
    pub updated_ms: u64,
    /// What a job that has not started needs, and what it last found in its way.
    pub request: Option<ReservationRequest>,
    pub obstacle: String,
    /// The PID of a job's program, and its start in the kernel's ticks since boot.
    pub program: Option<(u32, u64)>,
    pub devices: Vec<RunDevice>,
    pub ending: Option<Ending>,
}

/// What a run was given on one device, and what it did there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunDevice {
    pub id: DeviceId,
    pub reserved: Bytes,
    /// The smallest limit that applied, other than the device's size.
    pub limit: Option<Bytes>,
    pub peak: Bytes,
    /// What it would have run in, which leaves out caches.
    pub needed: Bytes,
    /// Memory held, summed over time.
    pub mib_ms: u64,
    pub refusals: u64,
    pub would_refuse: WouldRefuse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(u8),
    Signalled(u8),
}

impl RunRecord {
    pub fn set_command(&mut self, line: &str) {
        self.command = cuota_config::text::shortened(line, 500);
        self.command_checksum = crc32fast::hash(line.as_bytes());
    }

    /// The entry for a device, which is added if there is none.
    pub fn device(&mut self, id: DeviceId) -> &mut RunDevice {
        let known = self.devices.iter().position(|device| device.id == id);
        let at = known.unwrap_or(self.devices.len());
        if known.is_none() {
            self.devices.push(RunDevice {
                id,
                ..RunDevice::default()
            });
        }
        &mut self.devices[at]
    }
}

/// Jobs and processes have a table each, so that a crowd of processes pushes no job out.
#[derive(Serialize, Deserialize)]
pub struct StoredRun<const IS_JOB: bool>(pub RunRecord);

impl<const IS_JOB: bool> Record for StoredRun<IS_JOB> {
    const FILE: &str = if IS_JOB { "jobs" } else { "processes" };
    const SIZE: usize = 2048;
}

/// A waiting job's place in its lane, in the same slot as its `RunRecord`. It counts for as long as
/// the job holds the lock on the slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TicketRecord {
    pub id: u64,
    pub process: ProcessId,
    pub lane: u64,
    pub priority: i32,
    pub arrival_us: u64,
}

impl TicketRecord {
    pub fn order(&self) -> (Rank, u64) {
        (Rank::new(self.priority, self.arrival_us), self.id)
    }
}

/// Written by `cuota cancel`, in the same slot as the job's `RunRecord`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cancellation {
    /// These two name the job, even if the history has been deleted and its ids are used again.
    pub id: u64,
    pub submitted_ms: u64,
    pub at_ms: u64,
}
