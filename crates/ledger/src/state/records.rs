//! What the tables hold. The order of fields and variants is the format: only ever append.

use super::table::{self, Record};
use crate::error::{LedgerError, Result};
use crate::sys::process::ProcessId;
use crate::{GroupKey, GroupPath, Limit, Request, Uid, Usage, Wish};
use cuota_policy::{Bytes, DeviceId};
use serde::{Deserialize, Serialize};
use std::path::Path;

/// A random number that stands for one member for its whole life.
pub type Token = u64;

/// The start of `accounts`: a signature and the format's version.
pub const HEADER: &[u8; 12] = b"cuota-db\x01\0\0\0";
const SIGNATURE: usize = 8;

/// Where `accounts` holds the time, in milliseconds, when it last had no dead member in it.
pub const SWEPT_AT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    Blank,
    Current,
    Newer(u32),
    Damaged,
}

impl Header {
    pub fn of(raw: &[u8]) -> Self {
        let raw = raw.get(..HEADER.len()).unwrap_or(raw);
        // A read may overlap the first member's write of the header.
        let is_unfinished = raw
            .iter()
            .zip(HEADER)
            .all(|(found, due)| found == due || *found == 0);
        let version = raw
            .strip_prefix(&HEADER[..SIGNATURE])
            .and_then(|rest| rest.try_into().ok());
        match version.map(u32::from_le_bytes) {
            Some(1) => Self::Current,
            Some(version @ 2..) => Self::Newer(version),
            _ if is_unfinished => Self::Blank,
            _ => Self::Damaged,
        }
    }

    pub fn check(self, folder: &Path) -> Result<Self> {
        let path = folder.join(Account::FILE);
        match self {
            Self::Blank | Self::Current => Ok(self),
            Self::Newer(version) => Err(LedgerError::about(
                &path,
                format_args!(
                    "has the newer format {version}, and this cuota reads format 1; upgrade cuota"
                ),
            )),
            Self::Damaged => Err(LedgerError::about(
                &path,
                "is damaged; delete it, and running programs will write it anew",
            )),
        }
    }
}

/// What one member holds on one device. Every charge reads all of these, so it is small.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub token: Token,
    /// The slot of the member's first account, which is also that of its card and its answers.
    pub card: u32,
    /// The card is at least this new.
    pub revision: u32,
    /// An index into the card's devices. A member's first account may not have one yet.
    pub seat: u8,
    pub held: Bytes,
    /// The part of `held` that was cache when the member last said.
    pub cached: Bytes,
    /// Asked for and not yet settled.
    pub claim: Bytes,
    /// With the token, orders claims. Microseconds since 1970.
    pub ticket: u64,
    /// The part of `held` that the driver has not given yet, and that no peak may count.
    pub unconfirmed: Bytes,
}

/// Who a member is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub token: Token,
    pub revision: u32,
    pub process: ProcessId,
    pub started_ms: u64,
    /// It stands for `cuota run`, which holds no memory: its charges are reservations being made.
    pub is_job: bool,
    pub group: GroupPath,
    pub command: String,
    /// Each with its size.
    #[serde(with = "crate::state::device_ids::Amounts")]
    pub devices: Vec<(DeviceId, Bytes)>,
    pub declared: Vec<Declaration>,
    /// What a job is queueing for, and since when in microseconds.
    pub wish: Option<(Wish, u64)>,
}

impl Card {
    pub fn device(&self, seat: u8) -> Option<(DeviceId, Bytes)> {
        self.devices.get(usize::from(seat)).copied()
    }
}

/// Limits on a group that last as long as a live member carries them. Every member of the group
/// copies them, so that they outlive the one who brought them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Declaration {
    /// The group is this many levels down the member's own path.
    pub depth: u8,
    /// Neither names a device by number.
    pub max: Limit,
    pub reserved: Limit,
    /// A `max` set by the command after this time replaces this one.
    pub made_ms: u64,
    pub lends: bool,
}

impl Declaration {
    pub fn repeats(&self, other: &Self) -> bool {
        (self.depth, &self.max, &self.reserved) == (other.depth, &other.max, &other.reserved)
    }
}

/// What a member last published, in the slot of its account.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub token: Token,
    pub refusals: u64,
    pub usage: Usage,
}

/// History, which outlasts its writer. The next member with the same group and device carries on
/// from it, so that nothing ever has to be merged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub group: GroupPath,
    #[serde(with = "crate::state::device_ids::One")]
    pub device: DeviceId,
    pub device_size: Bytes,
    pub started_ms: u64,
    pub refusals: u64,
    pub calls_served: u64,
    pub driver_calls: u64,
    pub levels: Vec<Level>,
}

/// What a member saw of one of the groups above it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Level {
    /// It is the user's own group, not the machine's.
    pub is_owned: bool,
    pub depth: u8,
    pub peak: Bytes,
    /// Refusals for which this group was named.
    pub refused: u64,
}

/// It stands for as long as the asker holds its slot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    pub id: u64,
    pub asker: Token,
    pub audience: Audience,
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Audience {
    Member(Token),
    Group(GroupKey),
}

impl Audience {
    pub fn includes(&self, user: Uid, card: &Card) -> bool {
        match self {
            Self::Member(token) => *token == card.token,
            Self::Group(group) => group.covers(user, &card.group),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Answers {
    pub token: Token,
    /// Rises with every answer, and when the member comes back from being stopped.
    pub serial: u64,
    /// The requests that it has dealt with, and whether each succeeded.
    pub done: Vec<(u64, bool)>,
}

impl Answers {
    /// As many as fit in the record.
    pub const MAX_DONE: usize = 360;
}

macro_rules! tables {
    ($($record:ty: $file:literal, $size:literal;)*) => {
        $(impl table::Record for $record {
            const FILE: &str = $file;
            const SIZE: usize = $size;
        })*
    };
}

tables! {
    Account: "accounts", 80;
    Card: "cards", 8192;
    Report: "usage", 512;
    Tally: "tallies", 1024;
    Ask: "requests", 512;
    Answers: "answers", 4096;
}
