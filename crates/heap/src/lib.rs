//! Carries out the plans of `cuota-policy` over a [`Driver`]: pools, the gate, and relocation.
//!
//! Lock order: the gate, a pool's `plumbing`, then one of its other locks. Only `plumbing`, which no
//! cached allocation and no free needs, and the fence, which is only ever tried, are held across driver calls.
#![deny(unsafe_code)]

mod alloc;
#[allow(unsafe_code)]
mod barrier;
#[allow(unsafe_code)]
mod biased;
mod driver;
mod evict;
mod fence;
mod free;
mod gate;
mod heap;
pub mod model;
mod pages;
mod pause;
mod pool;
mod relocate;
mod report;
mod span_map;
mod swap;
mod trim;

pub use driver::{Context, Driver, Spot};
pub use evict::Eviction;
pub use free::{Freed, Timing};
pub use gate::{Gate, Pass, Thread, Trouble, poll_until};
pub use heap::{Heap, Options, PoolId};
pub use pause::Patience;
pub use relocate::{Obstacle, Relocations};
pub use report::Report;
