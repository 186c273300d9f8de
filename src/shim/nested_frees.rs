//! Frees of pooled blocks that arrive while their thread is inside the driver: from a profiler's
//! callback, another interposer, or an exit handler after a signal.
//!
//! The driver would free the block's whole page, and the heap might call the driver or `malloc`, either
//! of which this thread may be in the middle of. So the address is noted, and freed by a later call.

use super::Shim;
use crate::process::tls;
use cuota_driver::abi::Status;
use cuota_heap::FreeMode;
use cuota_policy::DeviceAddr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

pub struct NestedFrees {
    /// Zero marks an empty slot. When all are taken, further blocks stay allocated.
    slots: Box<[AtomicU64]>,
    any_pending: AtomicBool,
}

impl NestedFrees {
    pub fn new() -> Self {
        Self {
            slots: (0..4096).map(|_| AtomicU64::new(0)).collect(),
            any_pending: AtomicBool::new(false),
        }
    }
}

impl Shim {
    /// Returns `None` if the address is not pooled, and the free is the driver's business.
    #[cold]
    pub fn defer_nested_free(&self, addr: u64) -> Option<Status> {
        let NestedFrees { slots, any_pending } = &self.nested_frees;
        let (_, block) = self.heap.find(DeviceAddr(addr), false)?;
        let is_live = block.is_some_and(|block| block.start.0 == addr)
            && !slots.iter().any(|slot| slot.load(Relaxed) == addr);
        if !is_live {
            return Some(Status::INVALID_VALUE);
        }
        let _recorded = slots
            .iter()
            .any(|slot| slot.compare_exchange(0, addr, SeqCst, Relaxed).is_ok());
        any_pending.store(true, SeqCst);
        Some(Status::SUCCESS)
    }

    /// Frees the recorded blocks, unless this thread is inside the driver too.
    pub fn complete_nested_frees(&self) {
        let NestedFrees { slots, any_pending } = &self.nested_frees;
        if !any_pending.load(Relaxed) || tls::local().is_in_driver() || self.is_checkpointed() {
            return;
        }
        any_pending.store(false, SeqCst);
        let taken = slots.iter().filter(|slot| slot.load(SeqCst) != 0);
        for addr in taken.map(|slot| slot.swap(0, SeqCst)) {
            self.accounts
                .trace
                .iter()
                .for_each(|trace| _ = trace.free(addr, 0));
            // The program has already been told that the free succeeded.
            let _unreportable = self
                .heap
                .free(self.thread(), 0, DeviceAddr(addr), FreeMode::Async);
        }
    }
}
