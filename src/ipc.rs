//! Legacy IPC for pooled blocks.
//!
//! A large native block is the driver's own, and so is its handle. For any other, the driver's handle
//! would name a whole page, or not exist, and its 64 bytes leave no room for an offset. So the handle is
//! a token, which the importer's shim takes to a socket of the exporter's. Without the shim it is invalid.

mod import;
mod mapping;
mod server;
mod wire;

pub use import::{close, open};

use crate::abi::{Handle, IpcHandle, Outcome, Ptr, Status};
use crate::cuda::NOWHERE;
use crate::dispatch::Call;
use crate::hooks::linear::rejected;
use crate::hooks::pointer::Target;
use crate::table::real;
use cuota_heap::Context;
use cuota_policy::alloc::movable::Page;
use cuota_policy::alloc::{Block, LARGEST_SHARED};
use cuota_policy::{Bytes, DeviceAddr};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use wire::{Address, Token};

#[derive(Clone)]
enum Backing {
    /// The driver's handle for the page.
    Native(IpcHandle),
    Movable(Vec<Page>),
}

#[derive(Clone)]
struct Export {
    context: Context,
    block: Block,
    /// From the start of the first page.
    offset: Bytes,
    backing: Backing,
    /// Processes that have the pages mapped. Until the last has gone, they stay here and stay charged.
    importers: usize,
    freed: bool,
}

#[derive(Default)]
struct Exports {
    by_number: FxHashMap<u64, Export>,
    count: u64,
}

#[derive(Default)]
pub struct Sharing {
    address: OnceCell<Address>,
    exports: Mutex<Exports>,
    imports: import::Imports,
}

impl Sharing {
    /// An exported block has been freed. Returns whether its memory must be kept for importers.
    pub fn withdraw(&self, number: u64) -> bool {
        let exports = &mut self.exports.lock().by_number;
        match exports.get_mut(&number) {
            Some(export) if export.importers > 0 => export.freed = true,
            _ => _ = exports.remove(&number),
        }
        exports.contains_key(&number)
    }

    pub fn end_context(&self, context: Handle) {
        self.exports
            .lock()
            .by_number
            .retain(|_, export| export.context.handle != context);
        self.imports.end_context(context);
    }
}

pub fn export(call: &Call, out: Ptr<IpcHandle>, addr: u64) -> Outcome {
    let (shim, sharing) = (call.shim, &call.shim.sharing);
    let subject = match call.target(addr)? {
        Target::Live(subject) if subject.imported && subject.mapped => {
            return Err(Status::INVALID_VALUE);
        }
        Target::Live(subject) if !subject.imported && !out.is_null() => subject,
        Target::Dead => return rejected(real::cuIpcGetMemHandle(out, NOWHERE)),
        _ => return call.forward(),
    };
    let (context, block) = (subject.context, subject.block);
    if !subject.mapped && block.size > LARGEST_SHARED {
        call.forward()?;
        shim.heap.driver_block(block.start, true);
        // A note marks the block, so that its free is not deferred.
        shim.with_note(context, block, |_| ());
        return Ok(());
    }
    shim.current()?;
    let address = *sharing.address.get_or_try_init(|| server::start(shim))?;
    let known = shim.with_note(context, block, |note| note.export);
    let (base, backing) = match &subject.inside {
        Some(inside) => {
            let pages = shim.heap.guard(inside, block).unwrap_or_default();
            let base = pages.first().ok_or(Status::INVALID_VALUE)?.0;
            (
                base,
                Backing::Movable(pages.into_iter().map(|(_, page)| page).collect()),
            )
        }
        None => {
            let (base, _) = shim
                .heap
                .driver_block(block.start, true)
                .ok_or(Status::INVALID_VALUE)?;
            (base, Backing::Native(page_handle(base)?))
        }
    };
    let number = known.unwrap_or_else(|| {
        let export = Export {
            context,
            block: Block {
                marked: true,
                ..block
            },
            offset: Bytes(block.start.0 - base.0),
            backing,
            importers: 0,
            freed: false,
        };
        shim.with_note(context, block, |note| {
            *note.export.get_or_insert_with(|| {
                let exports = &mut *sharing.exports.lock();
                exports.count += 1;
                exports.by_number.insert(exports.count, export);
                exports.count
            })
        })
    });
    out.set(Token { address, number }.handle());
    Ok(())
}

fn page_handle(base: DeviceAddr) -> Outcome<IpcHandle> {
    let mut handle = IpcHandle([0; 64]);
    real::cuIpcGetMemHandle((&mut handle).into(), base.0)
        .ok()
        .map(|()| handle)
}
