//! The pages of another process's movable pool, mapped into this one.

use super::import::report_open_error;
use super::wire::{self, Offer};
use crate::accounts::trace::Allocator;
use crate::accounts::{Context, Device, Holding, NvmlScope};
use cuota_driver::abi::{FILE_DESCRIPTOR, Outcome, Status, ask};
use cuota_driver::{cuda, real};
use cuota_policy::alloc::GRANULE;
use cuota_policy::{Bytes, DeviceAddr};
use rustix::net::{self, RecvFlags};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

/// Another process's pages, mapped side by side. Dropping this unmaps them.
pub struct Mapping {
    pub base: DeviceAddr,
    len: Bytes,
    mapped: Vec<(DeviceAddr, Bytes)>,
    /// `None` if this process cannot see the device that the pages are on.
    device: Option<&'static Device>,
    /// The exporter is charged for the pages while this stays connected, and this process afterwards.
    exporter: Option<OwnedFd>,
    inherited: Option<Arc<Holding>>,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        for (at, len) in &self.mapped {
            let _best_effort = real::cuMemUnmap(at.0, len.0);
        }
        let _best_effort = real::cuMemAddressFree(self.base.0, self.len.0);
        // Closing would not do: a forked child may have the socket too.
        self.exporter
            .iter()
            .for_each(|socket| _ = net::shutdown(socket, net::Shutdown::Both));
    }
}

impl Mapping {
    /// Pages that outlive their exporter still take memory, so they are charged here from then on.
    pub fn inherit_if_orphaned(&mut self) {
        let hung_up = |socket: &mut OwnedFd| {
            net::recv(socket, &mut [0], RecvFlags::DONTWAIT | RecvFlags::PEEK)
                .is_ok_and(|(read, _)| read == 0)
        };
        if self.exporter.take_if(hung_up).is_some() {
            self.inherited = self.device.map(|device| {
                device
                    .no_claim()
                    .hold(self.len, NvmlScope::Excluded)
                    .traced(Allocator::Ipc)
            });
        }
    }
}

pub fn map_pages(context: &Context, socket: OwnedFd, offer: &Offer) -> Outcome<Mapping> {
    let accounts = context.device.accounts;
    let mut pages = Vec::new();
    // Each descriptor is closed at once, so that a large block does not exhaust them.
    let received = (0..offer.pages).try_for_each(|_| {
        let (size, descriptor) =
            wire::receive(&socket).map_err(|error| report_open_error(&error))?;
        let descriptor = descriptor.ok_or(Status::OPERATING_SYSTEM)?;
        let number = descriptor.as_raw_fd() as usize;
        // SAFETY: the argument is an open descriptor, as its kind says.
        let handle = ask(|out| unsafe {
            real::cuMemImportFromShareableHandle(out, number, FILE_DESCRIPTOR)
        })?;
        pages.push((handle, Bytes(u64::from_le_bytes(size))));
        Ok(())
    });
    let mapping = received.and_then(|()| {
        let len: Bytes = pages.iter().map(|(_, size)| *size).sum();

        let mut mapping = Mapping {
            base: DeviceAddr(ask(|out| {
                real::cuMemAddressReserve(out, len.0, GRANULE.0, 0, 0)
            })?),
            len,
            mapped: Vec::new(),
            device: accounts.device_with_id(offer.device),
            exporter: Some(socket),
            inherited: None,
        };
        let mut at = mapping.base;
        for (handle, size) in &pages {
            // SAFETY: the handle was imported above.
            unsafe { real::cuMemMap(at.0, size.0, 0, *handle, 0) }.ok()?;
            mapping.mapped.push((at, *size));
            at = at + *size;
        }
        cuda::set_access(mapping.base.0, len, &[context.device.ordinal], true)?;
        Ok(mapping)
    });
    for (handle, _) in pages {
        // SAFETY: the handle is not used again. The mapping keeps its memory alive.
        let _best_effort = unsafe { real::cuMemRelease(handle) };
    }
    mapping
}
