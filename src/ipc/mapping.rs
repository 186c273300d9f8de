//! The pages of another process's movable pool, mapped into this one.

use super::import::complain;
use super::wire::{self, Offer};
use crate::abi::{FILE_DESCRIPTOR, Outcome, Status};
use crate::account::{Device, Holding, Listing};
use crate::contexts::Context;
use crate::dispatch::Call;
use crate::table::real;
use crate::trace::Allocator;
use crate::{backend, cuda};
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
                    .hold(self.len, Listing::Unlisted)
                    .traced(Allocator::Ipc)
            });
        }
    }
}

pub fn map_pages(
    call: &Call,
    context: &Context,
    socket: OwnedFd,
    offer: &Offer,
) -> Outcome<Mapping> {
    let shim = call.shim;
    let mut pages = Vec::new();
    // Each descriptor is closed at once, so that a large block does not exhaust them.
    let received = (0..offer.pages).try_for_each(|_| {
        let (size, descriptor) = wire::receive(&socket).map_err(|error| complain(&error))?;
        let descriptor = descriptor.ok_or(Status::OPERATING_SYSTEM)?;
        let handle = cuda::ask(|out| {
            real::cuMemImportFromShareableHandle(
                out,
                descriptor.as_raw_fd() as usize,
                FILE_DESCRIPTOR,
            )
        })?;
        pages.push((handle, Bytes(u64::from_le_bytes(size))));
        Ok(())
    });
    let mapping = received.and_then(|()| {
        let len: Bytes = pages.iter().map(|(_, size)| *size).sum();
        let ordinal =
            (0..shim.device_count()).find(|ordinal| cuda::uuid(*ordinal) == Ok(offer.device));
        let mut mapping = Mapping {
            base: DeviceAddr(cuda::ask(|out| {
                real::cuMemAddressReserve(out, len.0, GRANULE.0, 0, 0)
            })?),
            len,
            mapped: Vec::new(),
            device: ordinal.and_then(|ordinal| shim.device(ordinal).ok()),
            exporter: Some(socket),
            inherited: None,
        };
        let mut at = mapping.base;
        for (handle, size) in &pages {
            real::cuMemMap(at.0, size.0, 0, *handle, 0).ok()?;
            mapping.mapped.push((at, *size));
            at = at + *size;
        }
        backend::set_access(mapping.base, len, &[context.device.ordinal], true)?;
        Ok(mapping)
    });
    // The mappings keep the memory alive.
    pages
        .iter()
        .for_each(|(handle, _)| _ = real::cuMemRelease(*handle));
    mapping
}
