//! Settings, and the accounts that processes share.
//!
//! A CUDA process loads its [`Settings`] and joins as a [`Member`]. The command looks on through an
//! [`Observer`], changes standing groups with [`set_group`], and holds a [`Job`] while one runs.
//! There is no daemon: each member writes only its own records, and works out every total from
//! everybody's.
//!
//! From top to bottom: `job`, `member` and `observer`; `call`; `roster`; `state` and `settings`; `sys`.

mod call;
mod compat;
mod error;
mod job;
mod member;
mod observer;
mod roster;
mod snapshot;
mod standing;
mod state;
mod sys;
mod usage;

pub use call::Request;
pub use compat::*;
use cuota_config::{text, users};
pub use cuota_policy::groups::Cause;
pub use error::LedgerError;
pub use job::{Job, Share, Wish};
pub use member::{Member, Requests, Seat};
pub use observer::{Answer, Observer, Outcome, Target, needs_ledger};
pub use roster::{MAX_DEVICES, Neighbour, Peer, Refusal, View, describe_neighbours};
pub use snapshot::{GroupReport, GroupUse, History, MemberReport, SeatReport, Snapshot, Waiter};
pub use standing::{remove_group, set_standing_group};
pub use state::events::{Event, EventKind, record_failure_for, record_startup_failure};
pub use state::setup::set_up_machine;
pub use sys::fork::excluded as without_fork;
pub use usage::{Relocation, ShortName, Usage};
