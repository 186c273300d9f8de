//! Getting memory back: before a refusal, in the background, and by suspending the process.

pub mod checkpoint;
pub mod housekeeper;
mod observed;
pub mod providers;
mod refusal;
mod request;
mod rest;
pub mod suspension;
mod swap;
pub mod trim;
mod turns;

pub use request::AllocRequest;

use cuota_heap::Timeout;
use std::time::Duration;

/// Nobody is waiting for upkeep, so it barely holds the program up. Even on an idle GPU, a fence
/// takes a moment to pass.
const IDLE_TIMEOUT: Timeout = Timeout::of(Duration::from_millis(2));
