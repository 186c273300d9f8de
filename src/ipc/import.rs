//! The importer's side: opening a token, and closing it again.

use super::Sharing;
use super::mapping::{Mapping, map_pages};
use super::wire::{self, Offer, Token};
use crate::abi::{Handle, IpcHandle, Outcome, Ptr, Status};
use crate::dispatch::Call;
use crate::hooks::pointer::Subject;
use crate::shim::Shim;
use crate::table::real;
use crate::{cuda, say};
use cudarc::driver::sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS;
use cuota_heap::{Patience, Thread};
use cuota_policy::alloc::Block;
use cuota_policy::{Bytes, DeviceAddr};
use parking_lot::Mutex;
use rustix::net::{self};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

/// How long an exporter, which may be stopped, has to answer.
const PATIENCE: Duration = Duration::from_secs(10);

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

    pub fn notice_dead_exporters(&self) {
        let mut imports = self.imports.open.lock();
        for mapping in imports
            .values_mut()
            .filter_map(|import| import.mapping.as_mut())
        {
            mapping.inherit_if_orphaned();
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

pub fn complain(error: &io::Error) -> Status {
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
