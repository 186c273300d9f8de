//! Format 1: what the tables hold. The order of fields and variants is the format, so only append.

mod run;
mod usage;

pub use run::{
    Cancellation, Ending, LATEST_ID_AT, RUNS_HEADER, RunDevice, RunRecord, StoredRun, TicketRecord,
};
pub use usage::{Relocation, ShortName, Usage};

use crate::os::process::ProcessId;
use cuota_config::{GroupKey, GroupPath, Limit, Uid};
use cuota_policy::{Bytes, DeviceId, observed::WouldRefuse, providers::Need, turns::Ticket};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// A random number that stands for one member for its whole life.
pub type MemberId = u64;

/// The sender of a request that a person made with the command.
pub const COMMAND: MemberId = 0;

/// The start of `accounts`: eight bytes of signature, and the format's version.
pub const HEADER: &[u8; 12] = b"cuota-db\x01\0\0\0";

/// The offset in `accounts` of the time, in milliseconds, when it last had no dead member in it.
pub const SWEPT_AT: usize = 16;

/// What one member holds on one device. Every charge reads all of these, so it is small.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub member: MemberId,
    /// The slot of the member's first account, which is also that of its `MemberRecord` and `Replies`.
    pub first_slot: u32,
    /// The `MemberRecord` is at least this new.
    pub revision: u32,
    /// An index into the member's devices. Its first account may not have a device yet.
    pub device_index: u8,
    pub held: Bytes,
    /// The part of `held` that was cache when the member last published its usage.
    pub cached: Bytes,
    /// Asked for, and neither granted nor refused yet.
    pub claim: Bytes,
    /// Orders claims, with the member's id to break ties. Any order will do: it is the wall clock.
    pub ticket: u64,
    /// The part of `held` that the driver has not given yet, and that no peak may count.
    pub unconfirmed: Bytes,
    /// `unconfirmed` is for the driver's restore of a checkpoint, which must not find the device full.
    pub is_restoring: bool,
}

/// Who a member is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemberRecord {
    pub id: MemberId,
    pub revision: u32,
    pub process: ProcessId,
    pub started_ms: u64,
    /// The member is `cuota run`, which holds no memory: its charges are reservations being made.
    pub is_job: bool,
    pub group: GroupPath,
    pub command: String,
    /// Each with its size.
    pub devices: Vec<(DeviceId, Bytes)>,
    pub declared: Vec<DeclaredLimits>,
    /// What a job is queueing for, and since when in microseconds.
    pub queued: Option<(ReservationRequest, u64)>,
    /// Empty outside a container, and in one that was given no name.
    pub container: String,
}

/// What a waiting job needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReservationRequest {
    /// How many devices.
    pub count: u32,
    /// The devices that would do, each with what the job needs there.
    pub candidates: Vec<(DeviceId, Bytes)>,
}

/// Limits on a group that apply while a live member's record lists them. Every member of the group
/// copies them, so that they outlast the member that set them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeclaredLimits {
    /// The group is this many levels down the member's own path.
    pub depth: u8,
    /// Neither this nor `reserved` names a device by number.
    pub max: Limit,
    pub reserved: Limit,
    /// A `max` that the command sets after this time replaces this one.
    pub made_ms: u64,
    pub lends: bool,
}

impl DeclaredLimits {
    pub fn repeats(&self, other: &Self) -> bool {
        (self.depth, &self.max, &self.reserved) == (other.depth, &other.max, &other.reserved)
    }
}

/// What a member last published, in the slot of its account.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageRecord {
    pub member: MemberId,
    pub refusals: u64,
    pub usage: Usage,
}

/// Peaks and counts, which outlast their writer. The next member with the same group and device
/// continues the record, so that nothing ever has to be merged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HistoryRecord {
    pub group: GroupPath,
    pub device: DeviceId,
    pub device_size: Bytes,
    pub started_ms: u64,
    pub refusals: u64,
    pub calls_served: u64,
    pub driver_calls: u64,
    pub levels: Vec<HistoryLevel>,
    /// The most that one of its writers needed. It is zero if the last was of the first release.
    pub need: Need,
    /// What its writers held, summed over time.
    pub mib_ms: u64,
    pub would_refuse: WouldRefuse,
    /// The most that a member had in swap.
    pub swap_peak: Bytes,
}

/// What a member saw of one of the groups that it is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HistoryLevel {
    /// The group is the user's own, not the machine's.
    pub is_owned: bool,
    pub depth: u8,
    pub peak: Bytes,
    /// Refusals for which this group was named.
    pub refused: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Give cached memory back to the driver.
    Trim,
    Compact,
    Suspend,
    Resume,
    /// Move this much live memory to the host.
    Evict {
        device: DeviceId,
        bytes: Bytes,
    },
    /// Make this much room for the turn-taker with this ticket. A member refuses unless that one's turn has come.
    GiveWay {
        device: DeviceId,
        bytes: Bytes,
        ticket: Ticket,
    },
}

impl Request {
    /// Whether only the process's own user, or root, may send it. Other users can have memory
    /// evicted only to fill a reservation.
    pub fn is_privileged(self) -> bool {
        matches!(self, Self::Suspend | Self::Resume | Self::Evict { .. })
    }
}

/// A request, which is open for as long as its sender holds the lock on its slot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestRecord {
    pub id: u64,
    pub sender: MemberId,
    pub audience: Audience,
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Audience {
    Member(MemberId),
    Group(GroupKey),
}

impl Audience {
    pub fn includes(&self, user: Uid, member: &MemberRecord) -> bool {
        match self {
            Self::Member(id) => *id == member.id,
            Self::Group(group) => group.covers(user, &member.group),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Replies {
    pub member: MemberId,
    /// Rises with every reply, and whenever the member wants to show that it is running.
    pub serial: u64,
    /// The ids of the requests that it has dealt with, and whether each succeeded.
    pub done: Vec<(u64, bool)>,
}

impl Replies {
    /// As many as fit in the record.
    pub const MAX_DONE: usize = 360;
}

/// A kind of record, with the file that is its table and the size of a slot there.
pub trait Record: Serialize + DeserializeOwned {
    const FILE: &str;
    const SIZE: usize;
}

macro_rules! tables {
    ($($record:ty: $file:literal, $size:literal;)*) => {
        $(impl Record for $record {
            const FILE: &str = $file;
            const SIZE: usize = $size;
        })*
    };
}

tables! {
    Account: "accounts", 80;
    MemberRecord: "cards", 8192;
    UsageRecord: "usage", 512;
    HistoryRecord: "tallies", 1024;
    RequestRecord: "requests", 512;
    Replies: "answers", 4096;
    TicketRecord: "tickets", 64;
    Cancellation: "cancellations", 64;
}
