//! Frees of pooled blocks that arrive while their thread is inside the driver: from a profiler's
//! callback, another interposer, or an exit handler after a signal.
//!
//! The driver would free the block's whole page, and the heap might call the driver or `malloc`, either
//! of which this thread may be in the middle of. So the address is noted, and freed by a later call.

use crate::abi::Status;
use crate::shim::Shim;
use crate::tls;
use cuota_heap::Timing;
use cuota_policy::DeviceAddr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

/// Zero marks an empty slot. When all are taken, further blocks stay allocated.
static PENDING: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; _];
static ANY_PENDING: AtomicBool = AtomicBool::new(false);

/// `None` if the address is not pooled, and the free is the driver's business.
#[cold]
pub fn defer(addr: u64) -> Option<Status> {
    let (_, block) = Shim::get()?.heap.find(DeviceAddr(addr), false)?;
    let is_live = block.is_some_and(|block| block.start.0 == addr)
        && !PENDING.iter().any(|slot| slot.load(Relaxed) == addr);
    if !is_live {
        return Some(Status::INVALID_VALUE);
    }
    let _noted = PENDING
        .iter()
        .any(|slot| slot.compare_exchange(0, addr, SeqCst, Relaxed).is_ok());
    ANY_PENDING.store(true, SeqCst);
    Some(Status::SUCCESS)
}

/// Frees what has been noted, unless this thread is inside the driver too.
#[inline]
pub fn complete(shim: &Shim) {
    if ANY_PENDING.load(Relaxed) && !tls::local().is_in_driver() {
        free_pending(shim);
    }
}

#[cold]
fn free_pending(shim: &Shim) {
    ANY_PENDING.store(false, SeqCst);
    let taken = PENDING.iter().filter(|slot| slot.load(SeqCst) != 0);
    for addr in taken.map(|slot| slot.swap(0, SeqCst)) {
        shim.trace.iter().for_each(|trace| _ = trace.free(addr, 0));
        let thread = tls::local().thread();
        // The program was told long ago that the free succeeded.
        let _unreportable = shim.heap.free(thread, 0, DeviceAddr(addr), Timing::Later);
    }
}
