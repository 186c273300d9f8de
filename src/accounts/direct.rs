//! Linear memory that the driver allocates itself. It is charged by the granules that it occupies,
//! because the driver packs small blocks into shared ones.

use super::{Accounts, ChargeKind, Context, Device, Failure, Holding, NvmlScope};
use cuota_driver::abi::{CuEvent, CuStream, Handle, Outcome, Status};
use cuota_driver::{cuda, real};
use cuota_policy::alloc::{GRANULE, LARGEST_SHARED};
use cuota_policy::{Bytes, DeviceAddr, estimate};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

struct Block {
    size: Bytes,
    /// Zero for a block that outlives every context.
    context: Handle,
    scope: NvmlScope,
    /// Shared by the blocks of one granule.
    holding: Arc<Holding>,
}

/// A block whose free is still queued on a stream.
struct QueuedFree {
    event: CuEvent,
    event_context: Handle,
    block: Block,
}

#[derive(Default)]
pub struct DirectBlocks {
    live: Mutex<BTreeMap<DeviceAddr, Block>>,
    /// Blocks on their way out still pin their granule, which a new block may share.
    granules: Mutex<FxHashMap<u64, Weak<Holding>>>,
    queued_frees: Mutex<Vec<QueuedFree>>,
}

impl DirectBlocks {
    /// Keeps `holding` charged until the block at `addr` is freed.
    pub fn attach(&self, addr: DeviceAddr, holding: Arc<Holding>) {
        let block = Block {
            size: Bytes::MAX,
            context: 0,
            scope: NvmlScope::Included,
            holding,
        };
        self.live.lock().insert(addr, block);
    }

    pub fn end_context(&self, context: Handle) {
        self.live.lock().retain(|_, block| block.context != context);
        self.queued_frees
            .lock()
            .retain(|free| free.event_context != context);
        self.granules
            .lock()
            .retain(|_, holding| holding.strong_count() > 0);
    }

    pub fn has_queued_frees(&self, device: &Device) -> bool {
        let all = self.queued_frees.lock();
        all.iter()
            .any(|free| free.block.holding.device.ordinal == device.ordinal)
    }

    /// Refunds the queued frees that have happened.
    pub fn collect(&self, device: &Device) {
        let is_queued = |free: &QueuedFree| {
            let owner = device.accounts.contexts.get(free.event_context);
            // The event dies with its context, so that must not happen while it is asked.
            let Some(_stable) = owner.and_then(|owner| owner.device.lifecycle.try_read()) else {
                return true;
            };
            let queued = real::cuEventQuery(free.event) == Status::NOT_READY;
            if !queued {
                // SAFETY: the entry that has the event is dropped next.
                let _best_effort = unsafe { real::cuEventDestroy_v2(free.event) };
            }
            queued
        };
        if self.has_queued_frees(device) {
            cuda::relaxed(|| self.queued_frees.lock().retain(is_queued));
        }
    }

    fn has_hole(&self, context: Handle, scope: NvmlScope, size: Bytes) -> bool {
        let live = self.live.lock();
        let neighbours = live.iter().filter(|(_, block)| {
            (block.context, block.scope) == (context, scope) && block.size <= LARGEST_SHARED
        });
        estimate::fits_between(neighbours.map(|(addr, block)| (*addr, block.size)), size)
    }

    /// Charges a block that `allocate` takes from the driver. That returns its address and actual size.
    pub fn alloc(
        &self,
        context: &Context,
        expected: Bytes,
        scope: NvmlScope,
        allocate: impl FnOnce() -> Outcome<(DeviceAddr, Bytes)>,
    ) -> Result<(), Failure> {
        let (device, context) = (context.device, context.home());
        let claim = match device.claim(expected.round_up(GRANULE), ChargeKind::Normal) {
            Err(_) if expected <= LARGEST_SHARED && self.has_hole(context, scope, expected) => {
                device.no_claim()
            }
            claim => claim?,
        };
        let changing = device.changing();
        let (addr, size) = allocate()?;
        let mut granules = self.granules.lock();
        let shared =
            (size <= LARGEST_SHARED).then(|| granules.entry(addr.0 / GRANULE.0).or_default());
        let known = shared.as_ref().and_then(|shared| shared.upgrade());
        let known = known.filter(|known| known.is_of(device, scope));
        let unclaimed = known.is_none() && size.round_up(GRANULE) > claim.bytes();
        let holding = known.unwrap_or_else(|| claim.hold(size.round_up(GRANULE), scope));
        if let Some(shared) = shared {
            *shared = Arc::downgrade(&holding);
        }
        drop((granules, changing));
        if let Some(shortage) = unclaimed.then(|| device.overdraft()).flatten() {
            let _changing = device.changing();
            if cuda::relaxed(|| real::cuMemFree_v2(addr.0)).succeeded() {
                drop(holding);
                return Err(shortage.into());
            }
        }
        let block = Block {
            size,
            context,
            scope,
            holding,
        };
        self.live.lock().insert(addr, block);
        device.activity.count_unpooled(true);
        Ok(())
    }

    /// Runs `free` and refunds the block, at once or in the order of `stream`. Returns `None` for an unknown address.
    pub fn free(
        &self,
        addr: DeviceAddr,
        stream: Option<CuStream>,
        free: impl FnOnce() -> Outcome,
    ) -> Option<Outcome> {
        // The block is removed first: the driver may give its address to another thread before `free` returns.
        let block = self.live.lock().remove(&addr)?;
        let device = block.holding.device;
        let _changing = device.changing();
        if let Err(status) = free() {
            self.live.lock().insert(addr, block);
            return Some(Err(status));
        }
        device.activity.count_unpooled(false);
        if let Some(Ok((event, event_context))) =
            stream.map(|stream| record_event(device.accounts, stream))
        {
            self.queued_frees.lock().push(QueuedFree {
                event,
                event_context,
                block,
            });
            return Some(Ok(()));
        }
        let mut granules = self.granules.lock();
        drop(block);
        let granule = addr.0 / GRANULE.0;
        if granules
            .get(&granule)
            .is_some_and(|holding| holding.strong_count() == 0)
        {
            granules.remove(&granule);
        }
        Some(Ok(()))
    }
}

/// An event after the stream's work so far, and the context that it lives in.
fn record_event(accounts: &Accounts, stream: CuStream) -> Outcome<(CuEvent, Handle)> {
    let context = cuda::stream_context(stream)?;
    let known = accounts.contexts.get(context.raw());
    let home = known.ok_or(Status::INVALID_CONTEXT)?.home();
    let event = cuda::within(context, cuda::new_event)?;
    // SAFETY: nothing else has the event.
    let destroy = |_: &Status| _ = unsafe { real::cuEventDestroy_v2(event) };
    real::cuEventRecord(event, stream)
        .ok()
        .inspect_err(destroy)?;
    Ok((event, home))
}
