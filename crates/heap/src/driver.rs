//! What the heap needs of the world: a driver, and someone who keeps the accounts.

use crate::Obstacle;
use cuota_policy::alloc::Block;
use cuota_policy::alloc::movable::Place;
use cuota_policy::{Bytes, DeviceAddr};
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    /// Never zero.
    pub handle: usize,
    pub device: u32,
}

/// One end of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spot {
    Mapped(DeviceAddr),
    Stash { handle: u64, offset: Bytes },
}

/// Any method may be called on any thread, whichever context is current there.
pub trait Driver {
    type Error;

    /// Whether `error` means that a limit or the device has no room.
    fn is_short(error: &Self::Error) -> bool;

    /// Accounts for memory that is about to be taken.
    fn charge(&self, context: Context, len: Bytes, place: Place) -> Result<(), Self::Error>;
    fn refund(&self, context: Context, len: Bytes, place: Place);
    /// What could still be charged on the device.
    fn room(&self, context: Context) -> Bytes;

    fn alloc(&self, context: Context, len: Bytes) -> Result<DeviceAddr, Self::Error>;
    fn free(&self, context: Context, base: DeviceAddr, len: Bytes) -> Result<(), Self::Error>;
    /// Tells of blocks from `alloc` that ended with their context.
    fn lost(&self, context: Context, len: Bytes);
    /// Queues a fill with `0xDEADBEEF`.
    fn poison(&self, context: Context, start: DeviceAddr, len: Bytes) -> Result<(), Self::Error>;

    /// Waits for all of the context's work, however long that takes.
    fn wait(&self, context: Context) -> Result<(), Self::Error>;
    /// Marks all of the context's work so far, replacing the last mark. False if the driver cannot.
    fn record_fence(&self, context: Context) -> bool;
    fn fence_passed(&self, context: Context) -> bool;
    /// For drivers without fences: whether a wait for the context ended before `deadline`.
    fn wait_until(&self, context: Context, deadline: Instant) -> bool;

    /// Hears of the end of a marked block. True keeps its memory until [`crate::Heap::let_go`].
    fn keeps(&self, block: Block) -> bool;
    /// A reason, outside the heap's sight, why live memory must not move.
    fn obstacle(&self) -> Option<Obstacle>;
    /// Whether the calling thread must give up a long trim or move. It is asked between pages.
    fn must_stop(&self) -> bool {
        false
    }

    /// Addresses for a movable pool, or `None` if the device has no virtual memory API.
    fn reserve(&self, context: Context) -> Option<(DeviceAddr, Bytes)>;
    fn unreserve(&self, base: DeviceAddr, len: Bytes) -> Result<(), Self::Error>;
    /// Whether the driver declares that pages can be made at [`Place::Host`].
    fn maps_host_memory(&self, context: Context) -> bool;
    fn create(&self, context: Context, len: Bytes, place: Place) -> Result<u64, Self::Error>;
    fn release(
        &self,
        context: Context,
        handle: u64,
        len: Bytes,
        place: Place,
    ) -> Result<(), Self::Error>;
    fn map(&self, at: DeviceAddr, len: Bytes, handle: u64) -> Result<(), Self::Error>;
    fn unmap(&self, at: DeviceAddr, len: Bytes) -> Result<(), Self::Error>;
    /// Gives `devices` access to whole mappings, or takes it away.
    fn set_access(
        &self,
        at: DeviceAddr,
        len: Bytes,
        devices: &[u32],
        allowed: bool,
    ) -> Result<(), Self::Error>;
    /// Queues a copy. It has landed once `wait` returns.
    fn copy(&self, context: Context, from: Spot, to: Spot, len: Bytes) -> Result<(), Self::Error>;
}
