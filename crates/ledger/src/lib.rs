//! The accounts that processes share.
//!
//! A CUDA process joins as a [`Member`]. The command looks on through an [`Observer`], changes
//! standing groups with [`set_standing_group`], and holds a [`Job`] while one runs. There is no
//! daemon: each member writes only its own records, and works out every total from everybody's.
//!
//! Imports point down this list: `job`, `observer` and `standing`; `member`; `snapshot`;
//! `request` and `runs`; `replica`; `storage`; `format`; `os` and `error`.

mod error;
mod format;
mod job;
mod member;
mod observer;
mod os;
mod replica;
mod request;
mod runs;
#[cfg(test)]
mod simulation;
mod snapshot;
mod standing;
mod storage;

pub use cuota_policy::groups::Cause;
pub use error::LedgerError;
pub use format::{Ending, RunDevice, RunRecord};
pub use format::{Relocation, Request, ReservationRequest, ShortName, Usage};
pub use job::{Job, Share};
pub use member::{AccountId, AskedToGiveWay, Member, Requests};
pub use observer::{Answer, Observer, Outcome, Target, needs_ledger};
pub use os::without_fork;
pub use replica::{MAX_DEVICES, Neighbour, Peer, Refusal, View, describe_neighbours};
pub use runs::{JobRecorder, KEPT_RUNS, Predecessor, Run, Ticket};
pub use snapshot::{AccountReport, GroupReport, GroupUse, History, MemberReport, Snapshot, Waiter};
pub use standing::{has_used_ledger, overrule_configured_group, remove_group, set_standing_group};
pub use storage::events::{Event, EventKind, record_failure_for, record_startup_failure};
pub use storage::setup::set_up_machine;
