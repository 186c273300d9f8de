//! The importer's side: opening a token, and closing it again.

use super::Sharing;
use super::wire::{self, Offer, Token};
use crate::abi::{FILE_DESCRIPTOR, Handle, IpcHandle, Outcome, Ptr, Status};
use crate::account::{Device, Holding, Listing};
use crate::contexts::Context;
use crate::dispatch::Call;
use crate::hooks::pointer::Subject;
use crate::shim::Shim;
use crate::table::real;
use crate::{backend, cuda, say};
use cudarc::driver::sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS;
use cuota_heap::{Patience, Thread};
use cuota_policy::alloc::{Block, GRANULE};
use cuota_policy::{Bytes, DeviceAddr};
use parking_lot::Mutex;
use rustix::net::{self, RecvFlags};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

/// How long an exporter, which may be stopped, has to answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// Another process's pages, mapped side by side. Dropping this unmaps them.
struct Mapping {
    base: DeviceAddr,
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
        self.closed.lock().extend(
            import
                .mapping
                .map(|mapping| (import.context.device, mapping)),
        );
    }
}

impl Shim {
    /// Unmaps the imports that have been closed, where the device can be shown idle.
    pub fn unmap_closed_imports(&self, thread: &Thread, patience: Patience) {
        let closed = &self.sharing.imports.closed;
        for device in self.devices().filter(|device| {
            closed
                .lock()
                .iter()
                .any(|(user, _)| *user == device.ordinal)
        }) {
            self.heap.when_idle(thread, device.ordinal, patience, || {
                closed.lock().retain(|(user, _)| *user != device.ordinal)
            });
        }
    }
}

impl Sharing {
    pub fn imported_at<'a>(&self, addr: DeviceAddr) -> Option<Subject<'a>> {
        let imports = self.imports.open.lock();
        let (start, import) = imports.range(..=addr).next_back()?;
        addr.offset_in(*start, import.size)?;
        Some(Subject {
            context: import.context,
            block: Block {
                start: *start,
                size: import.size,
                marked: false,
            },
            imported: true,
            mapped: import.mapping.is_some(),
            inside: None,
        })
    }

    /// Pages that outlive their exporter still take memory, so they are charged here from then on.
    pub fn notice_dead_exporters(&self) {
        let mut imports = self.imports.open.lock();
        for mapping in imports
            .values_mut()
            .filter_map(|import| import.mapping.as_mut())
        {
            let hung_up = |socket: &mut OwnedFd| {
                net::recv(socket, &mut [0], RecvFlags::DONTWAIT | RecvFlags::PEEK)
                    .is_ok_and(|(read, _)| read == 0)
            };
            if mapping.exporter.take_if(hung_up).is_some() {
                mapping.inherited = mapping
                    .device
                    .map(|device| device.no_claim().hold(mapping.len, Listing::Unlisted));
            }
        }
    }
}

fn call_exporter(token: Token) -> io::Result<(OwnedFd, Offer)> {
    let (socket, name) = (wire::socket()?, token.address.socket_name()?);
    wire::set_patience(&socket, PATIENCE)?;
    rustix::io::retry_on_intr(|| net::connect(&socket, &name))?;
    wire::check_peer(&socket)?;
    wire::send(&socket, &token.number.to_le_bytes(), None)?;
    let offer = Offer::receive(&socket)?;
    Ok((socket, offer))
}

fn complain(error: &io::Error) -> Status {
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
    say::line(format_args!("cannot open an IPC handle: {cause}"));
    Status::INVALID_VALUE
}

fn map_pages(call: &Call, context: &Context, socket: OwnedFd, offer: &Offer) -> Outcome<Mapping> {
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

pub fn open(call: &Call, out: Ptr<u64>, handle: IpcHandle, flags: u32) -> Outcome {
    let sharing = &call.shim.sharing;
    let Some(token) = Token::read(&handle).filter(|_| !out.is_null()) else {
        return call.forward();
    };
    let context = call.shim.current()?;
    if flags > CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32 {
        return Err(Status::INVALID_VALUE);
    }
    if sharing.address.get() == Some(&token.address) {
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
        out.set(start.0);
        Some(())
    };
    if reopen(&mut sharing.imports.open.lock()).is_some() {
        return Ok(());
    }
    let (socket, offer) = call_exporter(token).map_err(|error| complain(&error))?;
    let mapping = (offer.pages > 0)
        .then(|| cuda::relaxed(|| map_pages(call, &context, socket, &offer)))
        .transpose()?;
    let page = match &mapping {
        Some(mapping) => mapping.base,
        None => DeviceAddr(cuda::ask(|out| {
            real::cuIpcOpenMemHandle_v2(out, offer.handle, flags)
        })?),
    };
    let mut imports = sharing.imports.open.lock();
    // Another thread may have opened the same handle meanwhile.
    if reopen(&mut imports).is_some() {
        return if mapping.is_some() {
            Ok(())
        } else {
            real::cuIpcCloseMemHandle(page.0).ok()
        };
    }
    // A slot that was freed and exported anew while it was open here comes back at the same address.
    let start = page + offer.offset;
    let earlier = imports.remove(&start).map_or(0, |earlier| {
        let _one_reference_is_enough = real::cuIpcCloseMemHandle(earlier.page.0);
        earlier.opens
    });
    imports.insert(
        start,
        Import {
            handle,
            context: owner,
            size: offer.size,
            page,
            mapping,
            opens: earlier + 1,
        },
    );
    out.set(start.0);
    Ok(())
}

pub fn close(call: &Call, addr: u64) -> Outcome {
    let (imports, start) = (&call.shim.sharing.imports.open, DeviceAddr(addr));
    let mut table = imports.lock();
    let Some(import) = table.get_mut(&start) else {
        // Closing a page by an address that was never returned would close it under its slots.
        let is_page = table.values().any(|import| import.page == start);
        drop(table);
        return if is_page {
            Err(Status::INVALID_VALUE)
        } else {
            call.forward()
        };
    };
    if import.opens > 1 {
        import.opens -= 1;
        return Ok(());
    }
    let import = table.remove(&start).ok_or(Status::UNKNOWN)?;
    drop(table);
    let closed = match import.mapping {
        None => real::cuIpcCloseMemHandle(import.page.0).ok(),
        Some(_) => call
            .shim
            .heap
            .wait_unless_capturing(call.thread, import.context.handle)
            .map_err(Status::from),
    };
    if let Err(status) = closed {
        imports.lock().insert(start, import);
        return Err(status);
    }
    call.shim.sharing.imports.retire(import);
    call.shim
        .unmap_closed_imports(call.thread, Patience::of(Duration::from_millis(100)));
    Ok(())
}
