//! Every decision that cuota makes, as functions of plain data: no `unsafe`, clock, environment or I/O.
#![forbid(unsafe_code)]

pub mod admission;
pub mod alloc;
pub mod estimate;
pub mod floor;
pub mod groups;
pub mod observed;
pub mod pressure;
pub mod providers;
pub mod queue;
pub mod reclaim;
pub mod residence;
pub mod sizing;
pub mod turns;
mod underflow;
mod units;
pub mod view;
pub mod visible;

pub use underflow::{Underflow, on_underflow};
pub use units::{Bytes, DeviceAddr, DeviceId};
