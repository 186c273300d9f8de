//! The commands that list jobs and act on them.

pub mod cancel;
pub mod list;
pub mod logs;
mod processes;
pub mod rerun;
pub mod wait;
