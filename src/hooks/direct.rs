//! Linear memory that the driver allocates itself: pitched, managed, and whatever the pool cannot serve.
//! It is charged by the granules that it occupies, as the driver packs small blocks into shared ones.

use crate::abi::{Handle, Outcome, Ptr, Status, Word};
use crate::account::{Device, Failure, Holding, Listing, Terms};
use crate::contexts::Context;
use crate::cuda;
use crate::dispatch::Call;
use crate::table::real;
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
    listing: Listing,
    /// Shared by the blocks of one granule.
    holding: Arc<Holding>,
}

/// A block whose free is still queued on a stream.
struct Lingering {
    event: Handle,
    event_context: Handle,
    block: Block,
}

#[derive(Default)]
pub struct DirectBlocks {
    live: Mutex<BTreeMap<DeviceAddr, Block>>,
    /// Blocks on their way out still pin their granule, which a new block may share.
    granules: Mutex<FxHashMap<u64, Weak<Holding>>>,
    lingering: Mutex<Vec<Lingering>>,
}

impl DirectBlocks {
    /// Keeps `holding` charged until the block at `addr` is freed.
    pub fn attach(&self, addr: DeviceAddr, holding: Arc<Holding>) {
        let block = Block {
            size: Bytes::MAX,
            context: 0,
            listing: Listing::Listed,
            holding,
        };
        self.live.lock().insert(addr, block);
    }

    pub fn end_context(&self, context: Handle) {
        self.live.lock().retain(|_, block| block.context != context);
        self.lingering
            .lock()
            .retain(|lingering| lingering.event_context != context);
        self.granules
            .lock()
            .retain(|_, holding| holding.strong_count() > 0);
    }

    pub fn is_lingering(&self, device: &Device) -> bool {
        self.lingering
            .lock()
            .iter()
            .any(|lingering| lingering.block.holding.device.ordinal == device.ordinal)
    }

    /// Refunds the queued frees that have happened.
    pub fn collect(&self, device: &Device) {
        let is_queued = |lingering: &Lingering| {
            let owner = device.shim.contexts.get(lingering.event_context);
            // The event dies with its context, so that must not happen while it is asked.
            let Some(_stable) = owner
                .as_ref()
                .and_then(|owner| owner.device.lifecycle.try_read())
            else {
                return true;
            };
            let queued = real::cuEventQuery(lingering.event) == Status::NOT_READY;
            if !queued {
                let _best_effort = real::cuEventDestroy_v2(lingering.event);
            }
            queued
        };
        if self.is_lingering(device) {
            cuda::relaxed(|| self.lingering.lock().retain(is_queued));
        }
    }

    fn has_hole(&self, context: Handle, listing: Listing, size: Bytes) -> bool {
        let live = self.live.lock();
        let neighbours = live.iter().filter(|(_, block)| {
            (block.context, block.listing) == (context, listing) && block.size <= LARGEST_SHARED
        });
        estimate::fits_between(neighbours.map(|(addr, block)| (*addr, block.size)), size)
    }
}

/// `actual` gives the size once the driver has chosen it.
fn take<W: Word>(
    call: &Call,
    out: Ptr<W>,
    expected: Bytes,
    listing: Listing,
    actual: impl Fn() -> Bytes,
) -> Outcome {
    let context = call
        .shim
        .current()
        .ok()
        .filter(|_| expected > Bytes::ZERO && !out.is_null());
    let Some(context) = context else {
        return call.forward();
    };
    let outcome = call
        .wish(context.device, expected)
        .pursue(|| take_once(call, &context, out, expected, listing, &actual));
    call.traced_alloc(
        outcome,
        out,
        if outcome.is_ok() { actual() } else { expected },
        0,
    )
}

fn take_once<W: Word>(
    call: &Call,
    context: &Context,
    out: Ptr<W>,
    expected: Bytes,
    listing: Listing,
    actual: impl Fn() -> Bytes,
) -> Result<(), Failure> {
    let (blocks, device) = (&call.shim.direct, context.device);
    let claim = match device.claim(expected.round_up(GRANULE), Terms::Usual) {
        Err(_)
            if expected <= LARGEST_SHARED && blocks.has_hole(context.home(), listing, expected) =>
        {
            device.no_claim()
        }
        claim => claim?,
    };
    let changing = device.changing();
    call.forward()?;
    let (addr, size) = (DeviceAddr(out.get().map_or(0, W::into)), actual());
    let mut granules = blocks.granules.lock();
    let shared = (size <= LARGEST_SHARED).then(|| granules.entry(addr.0 / GRANULE.0).or_default());
    let known = shared.as_ref().and_then(|shared| shared.upgrade());
    let known = known.filter(|known| known.is_of(device, listing));
    let unclaimed = known.is_none() && size.round_up(GRANULE) > claim.bytes();
    let holding = known.unwrap_or_else(|| claim.hold(size.round_up(GRANULE), listing));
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
    let context = context.home();
    blocks.live.lock().insert(
        addr,
        Block {
            size,
            context,
            listing,
            holding,
        },
    );
    device.activity.count_unpooled(true);
    Ok(())
}

pub fn alloc<W: Word>(call: &Call, out: Ptr<W>, size: W) -> Outcome {
    take(call, out, size.bytes(), Listing::Listed, || size.bytes())
}

pub fn alloc_pitched<W: Word>(
    call: &Call,
    out: Ptr<W>,
    pitch: Ptr<W>,
    width: W,
    height: W,
) -> Outcome {
    let actual = || {
        pitch
            .get()
            .unwrap_or(width)
            .bytes()
            .scaled(height.into(), 1)
    };
    take(
        call,
        out,
        estimate::pitched(width.bytes(), height.into()),
        Listing::Listed,
        actual,
    )
}

/// Charged in full, since where its pages are cannot be seen.
pub fn alloc_managed(call: &Call, out: Ptr<u64>, size: u64) -> Outcome {
    match call.shim.settings.charge_managed {
        true => take(call, out, Bytes(size), Listing::Unlisted, || Bytes(size)),
        false => call.forward(),
    }
}

/// Passes on the free of a pointer that is not pooled, at once or in the order of `stream`.
pub fn free(call: &Call, addr: u64, stream: Option<Handle>) -> Outcome {
    let (shim, addr) = (call.shim, DeviceAddr(addr));
    // Taken out first: the driver may give the address to another thread before this call returns.
    let Some(block) = shim.direct.live.lock().remove(&addr) else {
        return shim.pools.forgetting(addr, || call.forward());
    };
    let device = block.holding.device;
    let _changing = device.changing();
    if let Err(status) = call.forward() {
        shim.direct.live.lock().insert(addr, block);
        return Err(status);
    }
    device.activity.count_unpooled(false);
    if let Some((event, event_context)) = stream.and_then(|stream| mark(call, stream).ok()) {
        shim.direct.lingering.lock().push(Lingering {
            event,
            event_context,
            block,
        });
        return Ok(());
    }
    let mut granules = shim.direct.granules.lock();
    drop(block);
    let granule = addr.0 / GRANULE.0;
    if granules
        .get(&granule)
        .is_some_and(|holding| holding.strong_count() == 0)
    {
        granules.remove(&granule);
    }
    Ok(())
}

/// An event after the stream's work so far, and the context that it lives in.
fn mark(call: &Call, stream: Handle) -> Outcome<(Handle, Handle)> {
    let context = cuda::stream_context(stream)?;
    let home = call
        .shim
        .contexts
        .get(context)
        .ok_or(Status::INVALID_CONTEXT)?
        .home();
    let event = cuda::within(context, cuda::new_event)?;
    real::cuEventRecord(event, stream)
        .ok()
        .inspect_err(|_| _ = real::cuEventDestroy_v2(event))?;
    Ok((event, home))
}
