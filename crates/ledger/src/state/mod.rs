//! The files of the shared state.
//!
//! ```text
//! STATE/bell               a page of zeroes that housekeepers sleep on
//! STATE/user-UID/          written by that user alone
//!     accounts             a header, then one small record for each process and device
//!     cards                who each member is, and the limits that it declares
//!     usage, tallies       figures for showing
//!     requests, answers    what members and the command ask of members
//!     groups.toml          standing groups
//!     events               refusals and failures
//! ```
//!
//! Records are read and written with system calls, never through memory, so no state of a file can
//! fault the program. Each has one writer: whoever holds the lock on its slot.

pub mod bell;
pub mod device_ids;
pub mod events;
pub mod folder;
pub mod open_folder;
pub mod records;
pub mod setup;
pub mod store;
pub mod table;
