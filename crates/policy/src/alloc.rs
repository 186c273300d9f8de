//! Where blocks go: size classes, slabs, best fit, and the two backings under them.
//!
//! Each structure states its invariants at the top of its file. Its `check_invariants` panics if one
//! is broken, and the property tests call it after every step.

mod best_fit;
mod block;
pub mod classes;
pub mod movable;
mod native;
pub mod paging;
pub mod relocation;
mod slabs;
mod store;

pub use block::{Block, Kind, Lookup, NotLive};
pub use movable::Movable;
pub use native::Native;
pub use slabs::{Slabs, Span, SpanId};
pub use store::{Backing, Store, Trim};

use crate::Bytes;

/// Every block starts at a multiple of this, as the driver's do.
pub const ALIGNMENT: Bytes = Bytes(512);

/// The unit in which the device hands out memory.
pub const GRANULE: Bytes = Bytes::mib(2);

/// The driver packs requests up to this size into shared granules, and rounds larger ones.
pub const LARGEST_SHARED: Bytes = Bytes::mib(1);
