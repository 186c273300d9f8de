//! What the heap needs from outside: a GPU driver, and accounts to charge.

use cuota_policy::alloc::Block;
use cuota_policy::alloc::movable::Place;
use cuota_policy::{Bytes, DeviceAddr};
use std::time::Instant;

/// Identifies a CUDA context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    /// Never zero.
    pub handle: usize,
    pub device: u32,
}

impl AsRef<Self> for Context {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// The source or the target of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyAddr {
    Mapped(DeviceAddr),
    /// In a page that was created at [`Place::Buffer`].
    Buffer {
        handle: u64,
        offset: Bytes,
    },
}

/// Why live memory could not move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The pool is `native`, by choice or because the device has no virtual memory API.
    NotMovable,
    Capture,
    /// A kernel or a driver call outlasted the deadline.
    Busy,
    /// The memory is exported, or prepared for RDMA.
    Guarded,
    PinningLibrary,
    /// The program can submit work that does not pass the gate.
    UnknownEntryPoint,
    /// Neither the device nor the host had room for the copy.
    NoRoom,
    /// The device's memory is the host's.
    UnifiedMemory,
    DriverError,
    /// The driver has no checkpoint calls that cuota can use.
    NoCheckpoint,
    /// The driver cannot checkpoint managed or host-backed memory.
    Managed,
    /// The driver cannot checkpoint a process that is being profiled.
    Profiler,
}

/// Any method may be called on any thread, whichever context is current there.
pub trait Driver: Send + Sync + 'static {
    /// What the caller passes to `Heap::open`, and gets back in every call about that context. It can
    /// carry all that the implementation needs, such as the device's account. Pages may outlive their
    /// context, and this value is kept until they have been released.
    type Context: AsRef<Context> + Clone + Send + Sync;
    type Error;

    /// Whether `error` means that a limit or the device has no room.
    fn is_shortage(error: &Self::Error) -> bool;

    /// Accounts for memory that is about to be taken. For device memory it may wait on another process.
    fn charge(&self, context: Self::Context, len: Bytes, place: Place) -> Result<(), Self::Error>;
    fn refund(&self, context: Self::Context, len: Bytes, place: Place);
    /// What could still be charged on the device.
    fn room(&self, context: Self::Context) -> Bytes;

    fn alloc(&self, context: Self::Context, len: Bytes) -> Result<DeviceAddr, Self::Error>;
    fn free(&self, context: Self::Context, at: DeviceAddr, len: Bytes) -> Result<(), Self::Error>;
    /// Reports blocks from `alloc` that the driver freed when it destroyed their context.
    fn freed_with_context(&self, context: Self::Context, len: Bytes);
    /// Queues a fill with `0xDEADBEEF`.
    fn poison(&self, context: Self::Context, at: DeviceAddr, len: Bytes)
    -> Result<(), Self::Error>;

    /// Waits for all of the context's work, however long that takes.
    fn wait(&self, context: Self::Context) -> Result<(), Self::Error>;
    /// Records a fence after the context's work so far, replacing the last. False if the driver cannot.
    fn record_fence(&self, context: Self::Context) -> bool;
    fn fence_passed(&self, context: Self::Context) -> bool;
    /// For drivers without fences: whether a wait for the context ended before `deadline`.
    fn wait_until(&self, context: Self::Context, deadline: Instant) -> bool;

    /// Reports that a marked block was freed. True keeps its memory until `Heap::release_retained`.
    fn retains(&self, block: Block) -> bool;
    /// A reason that the heap cannot see why live memory must not move.
    fn obstacle(&self) -> Option<Obstacle>;
    /// Whether the calling thread must give up a long trim or move. The heap asks between pages.
    fn must_stop(&self) -> bool {
        false
    }

    /// Reserves a movable pool's addresses. `None` if the device has no virtual memory API.
    fn reserve(&self, context: Self::Context) -> Option<(DeviceAddr, Bytes)>;
    fn unreserve(&self, base: DeviceAddr, len: Bytes) -> Result<(), Self::Error>;
    /// Whether the driver declares that pages can be created at [`Place::Host`].
    fn maps_host_memory(&self, context: Self::Context) -> bool;
    fn create(&self, context: Self::Context, len: Bytes, place: Place) -> Result<u64, Self::Error>;
    fn release(
        &self,
        context: Self::Context,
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
    /// Queues a copy, which is complete once `wait` returns.
    fn copy(
        &self,
        context: Self::Context,
        from: CopyAddr,
        to: CopyAddr,
        len: Bytes,
    ) -> Result<(), Self::Error>;
}
