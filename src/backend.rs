//! The heap's [`Driver`]: the real driver, and this process's accounts.

mod host_pages;
mod pages;
mod waiter;

use host_pages::HostPages;
pub use pages::set_access;
use pages::{device_page, fits_granules, host_page};
pub use waiter::{outwait, outwait_before_capture};

use crate::abi::{AllocationProperties, Outcome, Status};
use crate::account::{Device, Failure, Listing, Terms};
use crate::say::log;
use crate::shim::Shim;
use crate::table::{NEWEST_KNOWN, real};
use crate::{cuda, host, interpose, lifecycle};
use cudarc::driver::sys::CUdevice_attribute::*;
use cuota_heap::{Context, Driver, Obstacle, Spot};
use cuota_ledger::PoolMode;
use cuota_policy::alloc::movable::Place;
use cuota_policy::alloc::{Block, GRANULE};
use cuota_policy::{Bytes, DeviceAddr};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

const POISON: u32 = 0xDEAD_BEEF;
/// The drivers that brought `cuCtxRecordEvent` and host-backed handles, and an attribute for the latter.
const FENCES_SINCE: i32 = 12050;
const HOST_PAGES_SINCE: i32 = 12020;
const HOST_PAGES_ATTRIBUTE_SINCE: i32 = 12090;

#[derive(Default)]
pub struct Backend {
    pub host: host::Budget,
    pub host_pages: HostPages,
}

impl Backend {
    /// The loaded library that keeps memory from moving, if there is one, fit for printing.
    pub fn pinning_library(&self) -> Option<String> {
        let unused = &shim().ok()?.settings.unused_libraries;
        // This takes a lock of the loader's, which a forked child would find held for ever.
        let library = cuota_ledger::without_fork(|| host::pinning_library(unused))?;
        Some(cuota_ledger::printable(&library))
    }
}

fn shim() -> Outcome<&'static Shim> {
    Shim::get().ok_or(Status::NOT_INITIALIZED)
}

fn device_of(context: Context) -> Outcome<&'static Device> {
    shim()?.device(context.device as i32)
}

/// Makes a call that gives (`given`) or takes back device memory, and records it.
fn exchange<T>(
    context: Context,
    given: Bytes,
    taken_back: Bytes,
    call: impl FnOnce() -> Outcome<T>,
) -> Result<T, Failure> {
    let device = device_of(context)?;
    let _changing = device.changing();
    let result = call()?;
    device.record(Listing::Listed, given, taken_back);
    device.activity.count_driver_call(given > Bytes::ZERO);
    Ok(result)
}

impl Driver for Backend {
    type Context = Context;
    type Error = Failure;

    fn is_shortage(error: &Failure) -> bool {
        matches!(error, Failure::Short(_))
    }

    fn charge(&self, context: Context, len: Bytes, place: Place) -> Result<(), Failure> {
        let device = device_of(context)?;
        let settings = &device.shim.settings;
        let evictable = settings.pool == PoolMode::Movable && device.activity.is_movable();
        Ok(match place {
            Place::Device => device.charge(
                len,
                if evictable {
                    Terms::Evictable
                } else {
                    Terms::Usual
                },
            ),
            Place::Host | Place::Stash => self.host.charge(len, settings.host_max),
        }?)
    }

    fn refund(&self, context: Context, len: Bytes, place: Place) {
        match place {
            Place::Device => _ = device_of(context).map(|device| device.refund(len)),
            Place::Host | Place::Stash => self.host.refund(len),
        }
    }

    fn room(&self, context: Context) -> Bytes {
        device_of(context).map_or(Bytes::ZERO, Device::room)
    }

    fn alloc(&self, context: Context, len: Bytes) -> Result<DeviceAddr, Failure> {
        let alloc = || cuda::ask(|out| real::cuMemAlloc_v2(out, len.0));
        exchange(context, len, Bytes::ZERO, || {
            cuda::within(context.handle, alloc)
        })
        .map(DeviceAddr)
    }

    fn free(&self, context: Context, base: DeviceAddr, len: Bytes) -> Result<(), Failure> {
        // Once the block is freed, a failure to switch back must not pass for a failure to free.
        let mut freed = Err(Status::UNKNOWN);
        exchange(context, Bytes::ZERO, len, || {
            let _switched = cuda::within(context.handle, || {
                freed = real::cuMemFree_v2(base.0).ok();
                freed
            });
            freed
        })
    }

    fn freed_with_context(&self, context: Context, len: Bytes) {
        if let Ok(device) = device_of(context) {
            device.record(Listing::Listed, Bytes::ZERO, len);
        }
    }

    fn poison(&self, context: Context, start: DeviceAddr, len: Bytes) -> Result<(), Failure> {
        let fill = || {
            real::cuMemsetD32_v2(
                start.0 as usize,
                POISON as usize,
                len.0.div_ceil(4) as usize,
            )
            .ok()
        };
        Ok(cuda::within(context.handle, fill)?)
    }

    fn wait(&self, context: Context) -> Result<(), Failure> {
        let record = shim()
            .ok()
            .and_then(|shim| shim.contexts.get(context.handle));
        waiter::wait(record.as_deref().ok_or(Status::INVALID_CONTEXT)?).map_err(Failure::Driver)
    }

    fn record_fence(&self, context: Context) -> bool {
        let shim = shim()
            .ok()
            .filter(|shim| shim.driver_version >= FENCES_SINCE);
        shim.and_then(|shim| shim.contexts.get(context.handle))
            .is_some_and(|record| {
                if record.fence.load(Acquire) == 0 {
                    record.fence.store(
                        cuda::within(context.handle, cuda::new_event).unwrap_or_default(),
                        Release,
                    );
                }
                let event = record.fence.load(Acquire);
                event != 0 && real::cuCtxRecordEvent(context.handle, event).succeeded()
            })
    }

    fn fence_passed(&self, context: Context) -> bool {
        let record = shim()
            .ok()
            .and_then(|shim| shim.contexts.get(context.handle));
        let event = record.map_or(0, |record| record.fence.load(Acquire));
        event != 0 && real::cuEventQuery(event).succeeded()
    }

    fn wait_until(&self, context: Context, deadline: Instant) -> bool {
        let record = shim()
            .ok()
            .and_then(|shim| shim.contexts.get(context.handle));
        record.is_some_and(|record| waiter::wait_until(record, deadline))
    }

    fn retains(&self, block: Block) -> bool {
        shim().is_ok_and(|shim| {
            shim.notes
                .end(block.start)
                .is_some_and(|token| shim.sharing.withdraw(token))
        })
    }

    fn obstacle(&self) -> Option<Obstacle> {
        let shim = shim().ok()?;
        // Calls that a program links directly are never looked up, so a newer driver's could go unseen.
        if shim.driver_version > NEWEST_KNOWN
            || interpose::saw_unknown_entry_point()
            || shim.contexts.any_unpooled()
        {
            return Some(Obstacle::UnknownEntryPoint);
        }
        self.pinning_library().map(|_| Obstacle::PinningLibrary)
    }

    fn must_stop(&self) -> bool {
        lifecycle::must_stop()
    }

    fn reserve(&self, context: Context) -> Option<(DeviceAddr, Bytes)> {
        let device = device_of(context).ok()?;
        let supported = cuda::attribute(
            context.device,
            CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED,
        ) != 0;
        // Addresses cost nothing, and holes between live blocks must never be what runs out.
        let len = (device.info.total.scaled(8, 1) + Bytes::gib(1)).round_up(GRANULE);
        let reserve =
            || cuda::ask(|out| real::cuMemAddressReserve(out, len.0, GRANULE.0, 0, 0)).ok();
        let base = (supported && fits_granules(device_page(context.device)))
            .then(|| cuda::relaxed(reserve))
            .flatten();
        device.activity.set_movable(base.is_some());
        if base.is_none() {
            log!(
                device.shim.settings,
                "device {} has no usable virtual memory API; its pool is native",
                context.device
            );
        }
        Some((DeviceAddr(base?), len))
    }

    fn unreserve(&self, base: DeviceAddr, len: Bytes) -> Result<(), Failure> {
        Ok(real::cuMemAddressFree(base.0, len.0).ok()?)
    }

    fn maps_host_memory(&self, context: Context) -> bool {
        let Ok(device) = device_of(context) else {
            return false;
        };
        let version = device.shim.driver_version;
        let declared = version < HOST_PAGES_ATTRIBUTE_SINCE
            || cuda::attribute(
                context.device,
                CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
            ) != 0;
        device.shim.settings.host_pages
            && !self.host_pages.are_failing()
            && version >= HOST_PAGES_SINCE
            && declared
            && !device.is_integrated()
            && fits_granules(host_page(context.device))
    }

    fn create(&self, context: Context, len: Bytes, place: Place) -> Result<u64, Failure> {
        let create = |mut properties: AllocationProperties| {
            cuda::relaxed(|| {
                cuda::ask(|out| real::cuMemCreate(out, len.0, (&mut properties).into(), 0))
            })
        };
        match place {
            Place::Device => exchange(context, len, Bytes::ZERO, || {
                create(device_page(context.device))
            }),
            Place::Host => self.host_pages.create(|| create(host_page(context.device))),
            Place::Stash => Ok(host::stash(len)?),
        }
    }

    fn release(
        &self,
        context: Context,
        handle: u64,
        len: Bytes,
        place: Place,
    ) -> Result<(), Failure> {
        let release = || real::cuMemRelease(handle).ok();
        match place {
            Place::Device => exchange(context, Bytes::ZERO, len, release),
            Place::Host => Ok(self.host_pages.release(release)?),
            // SAFETY: the heap releases each page once, with the size that it was created with.
            Place::Stash => Ok(unsafe { host::unstash(handle, len) }?),
        }
    }

    fn map(&self, at: DeviceAddr, len: Bytes, handle: u64) -> Result<(), Failure> {
        Ok(cuda::relaxed(|| real::cuMemMap(at.0, len.0, 0, handle, 0)).ok()?)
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
        Ok(cuda::relaxed(|| set_access(at, len, devices, allowed))?)
    }

    fn copy(&self, context: Context, from: Spot, to: Spot, len: Bytes) -> Result<(), Failure> {
        let address = |spot| match spot {
            Spot::Mapped(addr) => addr.0 as usize,
            Spot::Buffer { handle, offset } => (handle + offset.0) as usize,
        };
        let copy: fn(usize, usize, usize) -> Status = match (from, to) {
            (Spot::Buffer { .. }, _) => real::cuMemcpyHtoD_v2,
            (_, Spot::Buffer { .. }) => real::cuMemcpyDtoH_v2,
            _ => |to, from, len| real::cuMemcpyDtoD_v2(to as u64, from as u64, len as u64),
        };
        Ok(cuda::within(context.handle, || {
            copy(address(to), address(from), len.0 as usize).ok()
        })?)
    }
}
