//! The struct that owns a CUDA process's accounts and heap, and the operations that need both.

mod contexts;
mod nested_frees;
pub mod providers;
mod swap;
pub mod turns;
pub mod usage;

use crate::accounts::{Accounts, BlockInfo};
use crate::backend::Backend;
use crate::ipc::Ipc;
use crate::process::tls::{self, Gates};
use cuota_config::{PoolMode, Settings};
use cuota_driver::abi::Handle;
use cuota_heap::{Blocker, Gate, Heap, MovablePools, Obstacle, Options, Thread, Timeout};
use cuota_policy::DeviceAddr;
use cuota_policy::alloc::Block;
use parking_lot::Mutex;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

/// How long one request waits, in all, for this process's own GPU work to end so that memory can be freed.
pub const OWN_WORK_TIMEOUT: Timeout = Timeout::of(Duration::from_secs(2));

pub struct Shim {
    pub settings: &'static Settings,
    pub accounts: &'static Accounts,
    pub ipc: &'static Ipc,
    pub gate: &'static Gate,
    /// A thread is inside this one while it may call the driver, so that a checkpoint locks nobody in.
    pub calls: &'static Gate,
    gates: &'static Gates,
    pub heap: Heap<Backend>,
    pub suspension: Suspension,
    pub providers: providers::Providers,
    pub checkpoint: Checkpoint,
    pub turns: Mutex<turns::Turns>,
    /// Set where `SYNC_MEMOPS` was asked for and the driver cannot provide it.
    pub sync_memops: AtomicBool,
    nested_frees: nested_frees::NestedFrees,
}

/// The state of `reclaim::suspension`.
#[derive(Default)]
pub struct Suspension {
    /// Held by the one thread that is waking the process.
    pub waking: Mutex<()>,
    /// Held while memory leaves or returns, so that the housekeeper does not undo half of a suspension.
    pub moving: Mutex<()>,
    /// When memory last left the device, or a move that nobody asked for last failed.
    pub unsettled_ms: Mutex<Option<u64>>,
    /// An obstacle that the heap cannot know: eviction was declined, or there was no room to return to.
    pub obstacle: Mutex<Option<Obstacle>>,
}

/// The state of `reclaim::checkpoint`.
#[derive(Default)]
pub struct Checkpoint {
    /// Held while the driver takes a checkpoint or restores one.
    pub changing: Mutex<()>,
    /// Why the last one that was asked for could not be taken.
    pub obstacle: Mutex<Option<Obstacle>>,
    /// Set once the driver has shown that its checkpoint is of no use here.
    pub is_unusable: AtomicBool,
    /// Set once a failed restore has been reported.
    pub has_failed_restore: AtomicBool,
    /// Entries through the call gate that were not for the driver.
    pub questions: AtomicU64,
    pub has_mps: OnceLock<bool>,
    /// When the program was last seen to call the driver at all.
    pub last_call_ms: AtomicU64,
}

impl Shim {
    #[inline(never)]
    pub fn new(accounts: &'static Accounts, gates: &'static Gates) -> &'static Self {
        let (gate, calls) = (&gates.work, &gates.calls);
        let (settings, ipc) = (accounts.settings, Ipc::new(accounts));
        let options = Options {
            movable: settings.pool == PoolMode::Movable,
            deferred: settings.free == cuota_config::FreeMode::Deferred,
            poison: settings.poison,
        };
        Box::leak(Box::new(Self {
            settings,
            accounts,
            ipc,
            gate,
            calls,
            gates,
            heap: Heap::new(Backend::new(accounts, ipc, gate), gate, options),
            suspension: Suspension::default(),
            providers: providers::Providers::default(),
            checkpoint: Checkpoint::default(),
            turns: Mutex::default(),
            sync_memops: AtomicBool::new(false),
            nested_frees: nested_frees::NestedFrees::new(),
        }))
    }

    /// The calling thread's flags at the gate.
    pub fn thread(&self) -> &'static Thread {
        tls::local().thread(self.gates)
    }

    /// The calling thread's flags at the call gate.
    pub fn caller(&self) -> &'static Thread {
        tls::local().caller(self.gates)
    }

    /// From now on, what the calling thread does is no activity of the program's.
    pub fn mark_as_background(&self) {
        self.thread().mark_as_background();
        self.caller().mark_as_background();
    }

    /// Whether the program's memory is out of its reach until the process is woken.
    pub fn is_suspended(&self) -> bool {
        self.gate.has(Blocker::Suspended) || self.is_checkpointed()
    }

    /// It cannot become true while the calling thread is inside the call gate.
    pub fn is_checkpointed(&self) -> bool {
        self.calls.has(Blocker::Checkpointed)
    }

    pub fn movable(&self) -> MovablePools<'_, Backend> {
        MovablePools::of(&self.heap)
    }

    pub fn is_in_movable_pool(&self, addr: DeviceAddr) -> bool {
        self.heap.movable_pool_at(addr).is_some()
    }

    /// Reads or changes what is recorded about a live pooled block, and marks the block.
    pub fn with_block_info<T>(
        &self,
        context: Handle,
        block: Block,
        change: impl FnOnce(&mut BlockInfo) -> T,
    ) -> T {
        let mark =
            || matches!(self.heap.find(block.start, true), Some((_, Some(block))) if block.marked);
        self.accounts
            .block_info
            .with(context, block.start, mark, change)
    }

    /// Unmaps the imports that have been closed, where the device can be shown idle.
    pub fn unmap_closed_imports(&self, timeout: Timeout) {
        for device in self.accounts.devices() {
            if self.ipc.has_closed_imports(device.ordinal) {
                let unmap = || self.ipc.unmap_closed_imports(device.ordinal);
                self.heap
                    .when_idle(self.thread(), device.ordinal, timeout, unmap);
            }
        }
    }
}
