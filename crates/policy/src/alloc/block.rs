//! The terms that slabs and stores share.
//!
//! A block is *live* from its allocation to its free. It is then *retired* until the GPU work that may
//! use it has finished, and only then *recycled* for another allocation.

use crate::{Bytes, DeviceAddr};

/// An allocation, with the size that the program asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub start: DeviceAddr,
    pub size: Bytes,
    /// The shim keeps a record of this block, and must be told when it is freed.
    pub marked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    Live(Block),
    /// The address is in pooled memory, but in no live block.
    Dead,
    Foreign,
}

/// Why an address cannot be freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotLive {
    /// It is in pooled memory, but is not the start of a live block.
    Invalid,
    Foreign,
}

/// What a range of addresses is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Block,
    /// It is cut into a slab's slots.
    Span,
}
