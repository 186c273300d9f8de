//! The importer's side: opening a token, and closing it again.

use super::Ipc;
use super::mapping::{Mapping, map_pages};
use super::wire::{self, Offer, Token};
use crate::accounts::Context;
use crate::process::message;
use cuota_driver::abi::{Handle, IpcHandle, Outcome, Status, ask};
use cuota_driver::{cuda, real};
use cuota_policy::alloc::Block;
use cuota_policy::{Bytes, DeviceAddr};
use parking_lot::Mutex;
use rustix::net::{self};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

/// How long an exporter, which may be stopped, has to answer.
const TIMEOUT: Duration = Duration::from_secs(10);

struct Import {
    handle: IpcHandle,
    context: cuota_heap::Context,
    size: Bytes,
    /// Where the driver opened the page, or where the pages were mapped instead.
    page: DeviceAddr,
    mapping: Option<Mapping>,
    opens: usize,
}

#[derive(Default)]
pub struct Imports {
    open: Mutex<BTreeMap<DeviceAddr, Import>>,
    /// An unmap waits for nothing, so these wait for a pause, each with the device that used it.
    closed: Mutex<Vec<(u32, Mapping)>>,
}

impl Imports {
    pub fn end_context(&self, context: Handle) {
        let mut open = self.open.lock();
        open.extract_if(.., |_, import| import.context.handle == context)
            .for_each(|(_, import)| self.retire(import));
    }

    fn retire(&self, import: Import) {
        if let Some(mapping) = import.mapping {
            self.closed.lock().push((import.context.device, mapping));
        }
    }
}

impl Ipc {
    pub fn has_imports(&self) -> bool {
        let has_open = !self.imports.open.lock().is_empty();
        has_open || !self.imports.closed.lock().is_empty()
    }

    pub fn has_closed_imports(&self, device: u32) -> bool {
        let closed = self.imports.closed.lock();
        closed.iter().any(|(user, _)| *user == device)
    }

    /// Call this in a pause with `device` idle.
    pub fn unmap_closed_imports(&self, device: u32) {
        let mut closed = self.imports.closed.lock();
        closed.retain(|(user, _)| *user != device);
    }

    /// The imported block at `addr`, the context that opened it, and whether it is backed by mappings.
    pub fn imported_at(&self, addr: DeviceAddr) -> Option<(cuota_heap::Context, Block, bool)> {
        let imports = self.imports.open.lock();
        let (&start, import) = imports.range(..=addr).next_back()?;
        addr.offset_in(start, import.size)?;
        let block = Block {
            start,
            size: import.size,
            marked: false,
        };
        Some((import.context, block, import.mapping.is_some()))
    }

    pub fn notice_dead_exporters(&self) {
        let mut imports = self.imports.open.lock();
        for mapping in imports
            .values_mut()
            .filter_map(|import| import.mapping.as_mut())
        {
            mapping.inherit_if_orphaned();
        }
    }

    pub fn open(
        &self,
        context: &Context,
        token: Token,
        handle: IpcHandle,
        flags: u32,
    ) -> Outcome<DeviceAddr> {
        if self.address.get() == Some(&token.address) {
            // As the driver answers a process that opens its own handle.
            return Err(Status::INVALID_CONTEXT);
        }
        let owner = cuota_heap::Context {
            handle: context.home(),
            device: context.device.ordinal,
        };
        let reopen = |imports: &mut BTreeMap<DeviceAddr, Import>| {
            let (start, import) = imports
                .iter_mut()
                .find(|(_, import)| (import.handle, import.context) == (handle, owner))?;
            import.opens += 1;
            Some(*start)
        };
        if let Some(start) = reopen(&mut self.imports.open.lock()) {
            return Ok(start);
        }
        let (socket, offer) = call_exporter(token).map_err(|error| report_open_error(&error))?;
        let mapping = (offer.pages > 0)
            .then(|| cuda::relaxed(|| map_pages(context, socket, &offer)))
            .transpose()?;
        let page = match &mapping {
            Some(mapping) => mapping.base,
            None => DeviceAddr(ask(|out| {
                real::cuIpcOpenMemHandle_v2(out, offer.handle, flags)
            })?),
        };
        let mut imports = self.imports.open.lock();
        // Another thread may have opened the same handle meanwhile.
        if let Some(start) = reopen(&mut imports) {
            if mapping.is_none() {
                real::cuIpcCloseMemHandle(page.0).ok()?;
            }
            return Ok(start);
        }
        // A slot that was freed and exported anew while it was open here comes back at the same address.
        let start = page + offer.offset;
        let earlier = imports.remove(&start).map_or(0, |earlier| {
            let _one_reference_is_enough = real::cuIpcCloseMemHandle(earlier.page.0);
            earlier.opens
        });
        let import = Import {
            handle,
            context: owner,
            size: offer.size,
            page,
            mapping,
            opens: earlier + 1,
        };
        imports.insert(start, import);
        Ok(start)
    }

    /// Returns whether this ended an import. `wait` waits for a context's work, and `forward` closes an
    /// address that was not opened from a token.
    pub fn close(
        &self,
        start: DeviceAddr,
        wait: impl FnOnce(Handle) -> Outcome,
        forward: impl FnOnce() -> Outcome,
    ) -> Outcome<bool> {
        let imports = &self.imports.open;
        let mut table = imports.lock();
        let Some(import) = table.get_mut(&start) else {
            // Closing a page by an address that was never returned would close it under its slots.
            let is_page = table.values().any(|import| import.page == start);
            drop(table);
            return match is_page {
                true => Err(Status::INVALID_VALUE),
                false => forward().map(|()| false),
            };
        };
        if import.opens > 1 {
            import.opens -= 1;
            return Ok(false);
        }
        let import = table.remove(&start).ok_or(Status::UNKNOWN)?;
        drop(table);
        let closed = match import.mapping {
            None => real::cuIpcCloseMemHandle(import.page.0).ok(),
            Some(_) => wait(import.context.handle),
        };
        if let Err(status) = closed {
            imports.lock().insert(start, import);
            return Err(status);
        }
        self.imports.retire(import);
        Ok(true)
    }
}

fn call_exporter(token: Token) -> io::Result<(OwnedFd, Offer)> {
    let (socket, name) = (wire::socket()?, token.address.socket_name()?);
    wire::set_timeout(&socket, TIMEOUT)?;
    rustix::io::retry_on_intr(|| net::connect(&socket, &name))?;
    wire::check_peer(&socket)?;
    wire::send(&socket, &token.number.to_le_bytes(), None)?;
    let offer = Offer::receive(&socket)?;
    Ok((socket, offer))
}

pub fn report_open_error(error: &io::Error) -> Status {
    let cause = match error.kind() {
        io::ErrorKind::ConnectionRefused => {
            "its exporter has ended, or is in another network namespace".into()
        }
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
            "its block has been freed".into()
        }
        io::ErrorKind::PermissionDenied => "its exporter is another user's".into(),
        io::ErrorKind::WouldBlock => "its exporter does not answer".into(),
        _ => error.to_string(),
    };
    message!("cannot open an IPC handle: {cause}");
    Status::INVALID_VALUE
}
