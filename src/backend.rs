//! The heap's [`Driver`]: the real driver, and this process's accounts.

mod buffers;
mod host_pages;
mod pages;
mod waiter;

pub use waiter::{join_waiters, join_waiters_before_capture};

use crate::accounts::{Accounts, ChargeKind, Context, Device, Failure, NvmlScope};
use crate::ipc::Ipc;
use crate::process;
use crate::process::log;
use buffers::Buffers;
use cudarc::driver::sys::CUdevice_attribute::*;
use cuota_driver::abi::{AllocationProperties, CuContext, Outcome, Status, ask};
use cuota_driver::{cuda, real};
use cuota_heap::{CopyAddr, Driver, Gate, Obstacle};
use cuota_policy::alloc::movable::Place;
use cuota_policy::alloc::{Block, GRANULE};
use cuota_policy::{Bytes, DeviceAddr};
use host_pages::HostPages;
use pages::{device_page, fits_granules, host_page};
use std::sync::Arc;
use std::time::Instant;

const POISON: u32 = 0xDEAD_BEEF;
/// The drivers that brought `cuCtxRecordEvent` and host-backed handles, and an attribute for the latter.
const FENCES_SINCE: i32 = 12050;
const HOST_PAGES_SINCE: i32 = 12020;
const HOST_PAGES_ATTRIBUTE_SINCE: i32 = 12090;

pub struct Backend {
    accounts: &'static Accounts,
    ipc: &'static Ipc,
    gate: &'static Gate,
    pub host_pages: HostPages,
    pub buffers: Buffers,
}

/// What the heap keeps for each pool, and hands back with every call.
#[derive(Clone, Copy)]
pub struct PoolContext {
    id: cuota_heap::Context,
    handle: CuContext,
    device: &'static Device,
}

impl PoolContext {
    pub fn new(handle: CuContext, device: &'static Device) -> Self {
        let id = cuota_heap::Context {
            handle: handle.raw(),
            device: device.ordinal,
        };
        Self { id, handle, device }
    }

    /// Makes a driver call that takes device memory (`given`) or returns it, and records the change.
    fn exchange<T>(
        self,
        given: Bytes,
        taken_back: Bytes,
        call: impl FnOnce() -> Outcome<T>,
    ) -> Result<T, Failure> {
        let _changing = self.device.changing();
        let result = call()?;
        self.device.record(NvmlScope::Included, given, taken_back);
        self.device.activity.count_driver_call(given > Bytes::ZERO);
        Ok(result)
    }
}

impl AsRef<cuota_heap::Context> for PoolContext {
    fn as_ref(&self) -> &cuota_heap::Context {
        &self.id
    }
}

impl Backend {
    pub fn new(accounts: &'static Accounts, ipc: &'static Ipc, gate: &'static Gate) -> Self {
        Self {
            accounts,
            ipc,
            gate,
            host_pages: HostPages::default(),
            buffers: Buffers::new(accounts),
        }
    }

    fn has_virtual_memory(device: &Device) -> bool {
        let supported = CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED;
        cuda::attribute(device.ordinal, supported) != 0
            && fits_granules(device_page(device.ordinal))
    }

    fn declares_host_pages(&self, device: &Device) -> bool {
        let version = self.accounts.driver_version;
        let declared = version < HOST_PAGES_ATTRIBUTE_SINCE
            || cuda::attribute(
                device.ordinal,
                CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
            ) != 0;
        self.accounts.settings.host_pages
            && !self.host_pages.are_failing()
            && version >= HOST_PAGES_SINCE
            && declared
            && !device.is_integrated()
            && fits_granules(host_page(device.ordinal))
    }

    /// Whether the device can have a movable pool with host-backed pages. One is made to find out.
    pub fn can_swap(&self, device: &Device) -> bool {
        let try_one = || {
            let mut properties = host_page(device.ordinal);
            let handle = ask(|out| real::cuMemCreate(out, GRANULE.0, (&mut properties).into(), 0))?;
            // SAFETY: nothing else has the handle.
            unsafe { real::cuMemRelease(handle) }.ok()
        };
        Self::has_virtual_memory(device)
            && self.declares_host_pages(device)
            && cuda::relaxed(try_one).is_ok()
    }

    /// Returns `None` once the context has been destroyed.
    fn live(&self, context: PoolContext) -> Option<Arc<Context>> {
        self.accounts.contexts.get(context.id.handle)
    }
}

impl Driver for Backend {
    type Context = PoolContext;
    type Error = Failure;

    fn is_shortage(error: &Failure) -> bool {
        matches!(error, Failure::Short(_))
    }

    fn charge(&self, context: PoolContext, len: Bytes, place: Place) -> Result<(), Failure> {
        Ok(match place {
            Place::Device if context.device.has_movable_pool() => {
                context.device.charge(len, ChargeKind::Evictable)
            }
            Place::Device => context.device.charge(len, ChargeKind::Normal),
            Place::Host | Place::Buffer => {
                self.buffers
                    .charge(len, place == Place::Buffer, self.gate.is_closed())
            }
        }?)
    }

    fn refund(&self, context: PoolContext, len: Bytes, place: Place) {
        match place {
            Place::Device => context.device.refund(len),
            Place::Host | Place::Buffer => self.accounts.host.refund(len),
        }
    }

    fn room(&self, context: PoolContext) -> Bytes {
        context.device.room()
    }

    fn alloc(&self, context: PoolContext, len: Bytes) -> Result<DeviceAddr, Failure> {
        let alloc = || ask(|out| real::cuMemAlloc_v2(out, len.0));
        context
            .exchange(len, Bytes::ZERO, || cuda::within(context.handle, alloc))
            .map(DeviceAddr)
    }

    fn free(&self, context: PoolContext, base: DeviceAddr, len: Bytes) -> Result<(), Failure> {
        // Once the block is freed, a failure to switch back must not pass for a failure to free.
        let mut freed = Err(Status::UNKNOWN);
        context.exchange(Bytes::ZERO, len, || {
            let _switched = cuda::within(context.handle, || {
                freed = real::cuMemFree_v2(base.0).ok();
                freed
            });
            freed
        })
    }

    fn freed_with_context(&self, context: PoolContext, len: Bytes) {
        context.device.record(NvmlScope::Included, Bytes::ZERO, len);
    }

    fn poison(&self, context: PoolContext, start: DeviceAddr, len: Bytes) -> Result<(), Failure> {
        let (start, words) = (start.0 as usize, len.0.div_ceil(4) as usize);
        // SAFETY: the driver checks device addresses, and no host memory is involved.
        let fill = || unsafe { real::cuMemsetD32_v2(start, POISON as usize, words) }.ok();
        Ok(cuda::within(context.handle, fill)?)
    }

    fn wait(&self, context: PoolContext) -> Result<(), Failure> {
        let context = self.live(context).ok_or(Status::INVALID_CONTEXT)?;
        waiter::wait(&context).map_err(Failure::Driver)
    }

    fn record_fence(&self, context: PoolContext) -> bool {
        let Some(context) = self
            .live(context)
            .filter(|_| self.accounts.driver_version >= FENCES_SINCE)
        else {
            return false;
        };
        let fence = context
            .fence
            .get_or_try_init(|| cuda::within(context.handle, cuda::new_event));
        fence.is_ok_and(|fence| real::cuCtxRecordEvent(context.handle, *fence).succeeded())
    }

    fn fence_passed(&self, context: PoolContext) -> bool {
        let fence = self
            .live(context)
            .and_then(|live| live.fence.get().copied());
        fence.is_some_and(|fence| real::cuEventQuery(fence).succeeded())
    }

    fn wait_until(&self, context: PoolContext, deadline: Instant) -> bool {
        self.live(context)
            .is_some_and(|context| waiter::wait_until(context, deadline))
    }

    fn retains(&self, block: Block) -> bool {
        let export = self.accounts.block_info.end(block.start);
        export.is_some_and(|number| self.ipc.withdraw(number))
    }

    fn obstacle(&self) -> Option<Obstacle> {
        self.accounts.open_devices.forget();
        self.accounts.obstacle()
    }

    fn must_stop(&self) -> bool {
        process::must_stop()
    }

    fn reserve(&self, context: PoolContext) -> Option<(DeviceAddr, Bytes)> {
        let device = context.device;
        // Addresses cost nothing, and holes between live blocks must never be what runs out.
        let len = (device.info.total.scaled(8, 1) + Bytes::gib(1)).round_up(GRANULE);
        let reserve = || ask(|out| real::cuMemAddressReserve(out, len.0, GRANULE.0, 0, 0)).ok();
        let base = Self::has_virtual_memory(device)
            .then(|| cuda::relaxed(reserve))
            .flatten();
        device.activity.counts().movable = Some(base.is_some());
        if base.is_none() {
            log!(
                self.accounts.settings,
                "device {} has no usable virtual memory API; its pool is native",
                device.ordinal
            );
        }
        Some((DeviceAddr(base?), len))
    }

    fn unreserve(&self, base: DeviceAddr, len: Bytes) -> Result<(), Failure> {
        Ok(real::cuMemAddressFree(base.0, len.0).ok()?)
    }

    fn maps_host_memory(&self, context: PoolContext) -> bool {
        self.declares_host_pages(context.device)
    }

    fn create(&self, context: PoolContext, len: Bytes, place: Place) -> Result<u64, Failure> {
        let create = |mut properties: AllocationProperties| {
            cuda::relaxed(|| ask(|out| real::cuMemCreate(out, len.0, (&mut properties).into(), 0)))
        };
        match place {
            Place::Device => {
                context.exchange(len, Bytes::ZERO, || create(device_page(context.id.device)))
            }
            Place::Host => self
                .host_pages
                .create(|| create(host_page(context.id.device))),
            Place::Buffer => Ok(self.buffers.create(context.handle, len)?),
        }
    }

    fn release(
        &self,
        context: PoolContext,
        handle: u64,
        len: Bytes,
        place: Place,
    ) -> Result<(), Failure> {
        // SAFETY: the heap releases each handle from `create` once.
        let release = || unsafe { real::cuMemRelease(handle) }.ok();
        match place {
            Place::Device => context.exchange(Bytes::ZERO, len, release),
            Place::Host => Ok(self.host_pages.release(release)?),
            // SAFETY: the heap releases each page once, with the size that it was created with.
            Place::Buffer => Ok(unsafe { self.buffers.release(handle, len) }?),
        }
    }

    fn map(&self, at: DeviceAddr, len: Bytes, handle: u64) -> Result<(), Failure> {
        // SAFETY: the heap maps only live handles from `create`.
        Ok(cuda::relaxed(|| unsafe { real::cuMemMap(at.0, len.0, 0, handle, 0) }).ok()?)
    }

    fn unmap(&self, at: DeviceAddr, len: Bytes) -> Result<(), Failure> {
        Ok(real::cuMemUnmap(at.0, len.0).ok()?)
    }

    fn set_access(
        &self,
        at: DeviceAddr,
        len: Bytes,
        devices: &[u32],
        allowed: bool,
    ) -> Result<(), Failure> {
        Ok(cuda::relaxed(|| {
            cuda::set_access(at.0, len, devices, allowed)
        })?)
    }

    fn copy(
        &self,
        context: PoolContext,
        from: CopyAddr,
        to: CopyAddr,
        len: Bytes,
    ) -> Result<(), Failure> {
        let address = |spot| match spot {
            CopyAddr::Mapped(addr) => addr.0 as usize,
            CopyAddr::Buffer { handle, offset } => (handle + offset.0) as usize,
        };
        let (target, source, size) = (address(to), address(from), len.0);
        // SAFETY: a buffer's handle is its host address, and the heap copies only within live pages.
        let copy = || unsafe {
            match (from, to) {
                (CopyAddr::Buffer { .. }, _) if self.buffers.are_pinned() => {
                    real::cuMemcpyHtoDAsync_v2(target, source, size as usize, 0)
                }
                (CopyAddr::Buffer { .. }, _) => {
                    real::cuMemcpyHtoD_v2(target, source, size as usize)
                }
                (_, CopyAddr::Buffer { .. }) => {
                    real::cuMemcpyDtoH_v2(target, source, size as usize)
                }
                _ => real::cuMemcpyDtoD_v2(target as u64, source as u64, size),
            }
        };
        Ok(cuda::within(context.handle, || copy().ok())?)
    }
}
