//! The exporter's side: a thread, started at the first export, that answers tokens.
//! An importer of movable pages stays connected for as long as it has them mapped.

use super::wire::{self, Address, Offer};
use super::{Backing, Export, Ipc};
use crate::process;
use crate::process::message;
use cuota_driver::abi::{FILE_DESCRIPTOR, IpcHandle, Outcome, Status, ask};
use cuota_driver::real;
use cuota_policy::alloc::Block;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, SocketFlags};
use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::time::Duration;

/// A stopped importer holds up the others for this long at most.
const TIMEOUT: Duration = Duration::from_secs(2);
/// How soon importers are cut off from an export whose context has ended.
const REVIEW: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 250_000_000,
};

struct Server {
    ipc: &'static Ipc,
    release: Box<dyn Fn(Block) + Send>,
}

struct Importer {
    socket: OwnedFd,
    number: u64,
}

pub fn start(ipc: &'static Ipc, release: Box<dyn Fn(Block) + Send>) -> Outcome<Address> {
    let listen = || -> io::Result<Address> {
        let mut address = Address([0; 16]);
        rustix::rand::getrandom(&mut address.0, rustix::rand::GetRandomFlags::empty())?;
        let listener = wire::socket()?;
        net::bind(&listener, &address.socket_name()?)?;
        net::listen(&listener, 1024)?;
        wire::set_timeout(&listener, TIMEOUT)?;
        process::spawn("cuota-ipc", move || {
            Server { ipc, release }.serve(address, listener)
        })?;
        Ok(address)
    };
    listen().map_err(|error| {
        message!("cannot export pooled memory: {error}");
        Status::OPERATING_SYSTEM
    })
}

impl Server {
    fn serve(&self, address: Address, listener: OwnedFd) {
        let mut importers: Vec<Importer> = Vec::new();
        loop {
            let sockets =
                std::iter::once(&listener).chain(importers.iter().map(|importer| &importer.socket));
            let mut polled: Vec<PollFd> = sockets
                .map(|socket| PollFd::new(socket, PollFlags::IN))
                .collect();
            let _interrupted = poll(&mut polled, (!importers.is_empty()).then_some(&REVIEW));
            let mut ready = polled
                .iter()
                .map(|polled| !polled.revents().is_empty())
                .collect::<Vec<_>>()
                .into_iter();
            if net::getsockname(&listener).ok() != address.socket_name().ok().map(Into::into) {
                // The program has closed our descriptors, and the numbers may be its own by now.
                return std::mem::forget((listener, importers));
            }
            let called = ready.next() == Some(true);
            importers.retain(|importer| {
                let stays = ready.next() != Some(true) && self.is_exported(importer.number);
                if !stays {
                    self.leave(importer.number);
                }
                stays
            });
            match called.then(|| net::accept_with(&listener, SocketFlags::CLOEXEC)) {
                Some(Ok(socket)) => importers.extend(self.answer(socket)),
                // Out of descriptors: the caller stays queued, so do not spin.
                Some(Err(_)) => std::thread::sleep(Duration::from_millis(50)),
                None => {}
            }
        }
    }

    /// Returns the importer if it now has pages of ours.
    fn answer(&self, socket: OwnedFd) -> Option<Importer> {
        wire::check_peer(&socket)
            .and_then(|()| wire::set_timeout(&socket, TIMEOUT))
            .ok()?;
        let number = u64::from_le_bytes(wire::receive(&socket).ok()?.0);
        let export = {
            let mut exports = self.ipc.exports.lock();
            let export = exports
                .by_number
                .get_mut(&number)
                .filter(|export| !export.freed)?;
            export.importers += 1;
            export.clone()
        };
        let sent = self.offer(&socket, number, &export).is_some();
        if sent && matches!(export.backing, Backing::Movable(_)) {
            return Some(Importer { socket, number });
        }
        self.leave(number);
        None
    }

    fn offer(&self, socket: &OwnedFd, number: u64, export: &Export) -> Option<()> {
        let (handle, pages) = match &export.backing {
            Backing::Native(handle) => (*handle, &[][..]),
            Backing::Movable(pages) => (IpcHandle([0; 64]), &pages[..]),
        };
        let device = self
            .ipc
            .accounts
            .device(export.context.device as i32)
            .ok()?;
        let offer = Offer {
            offset: export.offset,
            size: export.block.size,
            pages: pages.len() as u64,
            device: device.info.id,
            handle,
        };
        offer.send(socket).ok()?;
        pages.iter().try_for_each(|page| {
            let descriptor = process::in_background(|| {
                // Guarded pages go only with their context. The gate may be closed for a whole suspension.
                let _stable = device.lifecycle.read();
                self.is_exported(number).then_some(())?;
                // SAFETY: the page lives while it is exported, and a descriptor is an `int`.
                ask(|out| unsafe {
                    real::cuMemExportToShareableHandle(out, page.handle, FILE_DESCRIPTOR, 0)
                })
                .ok()
            })??;
            // SAFETY: the driver has just opened it for us.
            let descriptor = unsafe { OwnedFd::from_raw_fd(descriptor) };
            let size = page.size().0.to_le_bytes();
            wire::send(socket, &size, Some(descriptor.as_fd())).ok()
        })
    }

    fn is_exported(&self, number: u64) -> bool {
        self.ipc.exports.lock().by_number.contains_key(&number)
    }

    fn leave(&self, number: u64) {
        let mut exports = self.ipc.exports.lock();
        let Some(export) = exports.by_number.get_mut(&number) else {
            return;
        };
        export.importers -= 1;
        if export.freed && export.importers == 0 {
            let block = export.block;
            exports.by_number.remove(&number);
            drop(exports);
            (self.release)(block);
        }
    }
}
