//! Legacy IPC for pooled blocks.
//!
//! A large native block is the driver's own, and so is its handle. For any other, the driver's handle
//! would name a whole page, or not exist, and its 64 bytes leave no room for an offset. So the handle is
//! a token, which the importer's shim takes to a socket of the exporter's. Without the shim it is invalid.

mod import;
mod mapping;
mod server;
mod wire;

pub use wire::Token;

use crate::accounts::Accounts;
use cuota_driver::abi::{Handle, IpcHandle, Outcome};
use cuota_heap::Context;
use cuota_policy::alloc::Block;
use cuota_policy::alloc::movable::Page;
use cuota_policy::{Bytes, DeviceAddr};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use wire::Address;

#[derive(Clone)]
pub enum Backing {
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

pub struct Ipc {
    accounts: &'static Accounts,
    address: OnceCell<Address>,
    exports: Mutex<Exports>,
    imports: import::Imports,
}

impl Ipc {
    pub fn new(accounts: &'static Accounts) -> &'static Self {
        let (address, exports, imports) = Default::default();
        Box::leak(Box::new(Self {
            accounts,
            address,
            exports,
            imports,
        }))
    }

    /// Starts the server at the first export. It calls `release` when a freed block's last importer has gone.
    pub fn listen(&'static self, release: impl Fn(Block) + Send + 'static) -> Outcome<Address> {
        self.address
            .get_or_try_init(|| server::start(self, Box::new(release)))
            .copied()
    }

    /// Returns the export's number. `base` is the start of the block's first page.
    pub fn add_export(
        &self,
        context: Context,
        block: Block,
        base: DeviceAddr,
        backing: Backing,
    ) -> u64 {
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
        let exports = &mut *self.exports.lock();
        exports.count += 1;
        exports.by_number.insert(exports.count, export);
        exports.count
    }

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
