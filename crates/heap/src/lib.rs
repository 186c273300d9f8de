//! The pools and the gate: they carry out the plans of `cuota-policy` over a [`Driver`].
//!
//! The modules, from the top down. Each imports only from rows below its own.
//!
//! | Module | Job |
//! |---|---|
//! | `model` | A modelled driver, for replay and tests |
//! | `eviction` | Relocation, eviction and return, over all the movable pools |
//! | `heap` | Finds the pool of a context or an address, and holds the fast paths |
//! | `native`, `movable` | The two kinds of pool |
//! | `pool` | What both kinds share: allocating, freeing and recycling blocks |
//! | `pause` | Closing the gate and showing that contexts are idle |
//! | `context` | The open contexts, their peers and their fences |
//! | `arenas`, `deferred`, `gate`, `report` | Slab arenas, the queue of deferred frees, the gate, and statistics |
//! | `driver`, `span_map`, `sync` | The driver's interface, the map from address to span, and locks and barriers |
//!
//! Lock order: the gate, the heap's `lifecycle`, a pool's growth lock, then any other. No lock that a
//! cached allocation or a free waits for is held across a driver call.
#![forbid(unsafe_code)]

mod arenas;
mod context;
mod deferred;
mod driver;
mod eviction;
mod gate;
mod heap;
pub mod model;
mod movable;
mod native;
mod pause;
mod pool;
mod report;
mod span_map;
mod sync;

pub use context::Options;
pub use driver::{Context, CopyAddr, Driver, Obstacle};
pub use eviction::{Eviction, MovablePools};
pub use gate::{Blocker, Closed, Gate, Pass, Thread};
pub use heap::{Heap, PoolId};
pub use movable::MovablePool;
pub use native::NativePool;
pub use pause::Timeout;
pub use pool::{FreeMode, Freed};
pub use report::{Relocations, Report};
pub use sync::poll_until;
