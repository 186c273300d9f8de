//! The files of the shared state.
//!
//! ```text
//! STATE/bell               a page of zeroes that housekeepers sleep on
//! STATE/user-UID/          written by that user alone
//!     accounts             a header, then an `Account` for each process and device
//!     accounts.old         the same, if another user's lock has made it give way
//!     cards                a `MemberRecord` for each process
//!     usage, tallies       `UsageRecord`s and `HistoryRecord`s
//!     requests, answers    `RequestRecord`s and `Replies`
//!     jobs, processes      the history: a header, then a ring of `RunRecord`s
//!     tickets              a `TicketRecord` for each job that waits in a lane
//!     cancellations        a `Cancellation` for each job that was cancelled
//!     groups.toml          standing groups
//!     events               refusals and failures
//! ```
//!
//! Records are read and written with system calls, never through memory, so no state of a file can
//! fault the program. Each has one writer: whoever holds the lock on its slot.

mod dir;
mod doorbell;
pub mod events;
pub mod groups_file;
pub mod lock;
pub mod setup;
mod state_dir;
pub mod table;

pub use dir::OpenDir;
pub use doorbell::Doorbell;
pub use state_dir::{StateDir, UserDir};
