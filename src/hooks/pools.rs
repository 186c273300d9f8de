//! The driver's stream-ordered pools, which are charged for what they reserve.

use crate::abi::{Handle, Location, Outcome, PINNED, PoolProperties, Ptr};
use crate::account::{Claim, Device, Failure, Listing, Look, Shortage, Source, Terms};
use crate::cuda;
use crate::dispatch::Call;
use crate::shim::GATE;
use crate::table::real;
use cuota_policy::{Bytes, DeviceAddr, estimate};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
struct Known {
    device: &'static Device,
    destructible: bool,
}

#[derive(Default)]
pub struct Pools {
    /// Pools of device memory. Those of the host's are not here.
    known: RwLock<FxHashMap<Handle, Known>>,
    /// The pool of each block that could outlive it.
    blocks: Mutex<FxHashMap<DeviceAddr, Handle>>,
}

impl Pools {
    /// Runs the free of a block that may be from one of these pools.
    pub fn forgetting(&self, addr: DeviceAddr, free: impl FnOnce() -> Outcome) -> Outcome {
        let pool = self.blocks.lock().remove(&addr);
        free().inspect_err(|_| self.blocks.lock().extend(pool.map(|pool| (addr, pool))))
    }

    fn get(&self, pool: Handle) -> Option<Known> {
        self.known.read().get(&pool).copied()
    }
}

fn register(
    call: &Call,
    pool: Handle,
    location: Location,
    kind: u32,
    destructible: bool,
) -> Option<()> {
    let shim = call.shim;
    let (listing, ordinal) = match kind {
        _ if shim.pools.get(pool).is_some() => return None,
        PINNED => (Listing::Listed, location.device()?),
        _ if !shim.settings.charge_managed => return None,
        // A pool of managed memory need not name a device.
        _ => (
            Listing::Unlisted,
            location
                .device()
                .or_else(|| cuda::ask(real::cuCtxGetDevice).ok())?,
        ),
    };
    let device = shim.device(ordinal).ok()?;
    device.watch(Source::Pool(pool), listing);
    shim.pools.known.write().insert(
        pool,
        Known {
            device,
            destructible,
        },
    );
    Some(())
}

pub fn create(call: &Call, out: Ptr<Handle>, properties: Ptr<PoolProperties>) -> Outcome {
    call.forward()?;
    if let (Some(pool), Some(properties)) = (out.get(), properties.get()) {
        register(call, pool, properties.location, properties.kind, true);
    }
    Ok(())
}

/// The program is being handed a default or current pool.
pub fn learn(call: &Call, out: Ptr<Handle>, location: Option<Location>, kind: u32) -> Outcome {
    call.forward()?;
    if let (Some(pool), Some(location)) = (out.get(), location) {
        register(call, pool, location, kind, false);
    }
    Ok(())
}

/// A destroyed pool cannot be asked any more, so all that it had stays charged until its last block is freed.
pub fn destroy(call: &Call, pool: Handle) -> Outcome {
    let shim = call.shim;
    let Some(Known {
        device,
        destructible: true,
    }) = shim.pools.get(pool)
    else {
        return call.forward();
    };
    device.trim_where(|source| source == Source::Pool(pool));
    let _changing = device.changing();
    let holding = device.unwatch(Source::Pool(pool), || {
        let mut known = shim.pools.known.write();
        call.forward().map(|()| _ = known.remove(&pool))
    })?;
    let mut blocks = shim.pools.blocks.lock();
    for (addr, _) in blocks.extract_if(|_, owner| *owner == pool) {
        holding
            .iter()
            .for_each(|holding| shim.direct.attach(addr, holding.clone()));
    }
    Ok(())
}

pub fn trim(call: &Call) -> Outcome {
    call.forward()?;
    call.shim
        .devices()
        .for_each(|device| device.refresh(Look::Cheap));
    Ok(())
}

/// Claims what a reserve may add to serve `size`: the worst case where there is room for that, and
/// otherwise the least. One with enough to spare is not expected to grow.
pub fn claim_growth(device: &'static Device, spare: Bytes, size: Bytes) -> Result<Claim, Shortage> {
    let (worst, least) = estimate::pool_growth(size, spare);
    if least == Bytes::ZERO {
        return device
            .standing_overdraft()
            .map_or(Ok(device.no_claim()), Err);
    }
    device
        .claim(worst, Terms::Usual)
        .or_else(|shortage| match least < worst {
            true => device.claim(least, Terms::Usual),
            false => Err(shortage),
        })
}

/// The pool that `stream` allocates from by default.
fn current_pool(call: &Call, stream: Handle) -> Option<Handle> {
    let context = cuda::stream_context(stream).ok()?;
    let ordinal = match call.shim.contexts.get(context) {
        Some(known) => known.device.ordinal,
        None => cuda::within(context, || Ok(call.shim.current()?.device.ordinal)).ok()?,
    };
    let pool = cuda::ask(|out| real::cuDeviceGetMemPool(out, ordinal as i32)).ok()?;
    register(call, pool, Location::of_device(ordinal), PINNED, false);
    Some(pool)
}

pub fn alloc(
    call: &Call,
    out: Ptr<u64>,
    size: u64,
    pool: Option<Handle>,
    stream: Handle,
) -> Outcome {
    let (shim, size) = (call.shim, Bytes(size));
    let stream = cuda::explicit_stream(stream, call.entry.is_per_thread());
    // In a capture this only adds a node, and the graph is charged when it is launched.
    if size == Bytes::ZERO
        || out.is_null()
        || (GATE.capturing() && cuda::is_capturing(stream) != Ok(false))
    {
        return call.forward();
    }
    let pool = pool
        .or_else(|| current_pool(call, stream))
        .unwrap_or_default();
    let Some(Known {
        device,
        destructible,
    }) = shim.pools.get(pool)
    else {
        return call.forward();
    };
    let outcome = call.wish(device, size).pursue(|| {
        let source = Source::Pool(pool);
        let (reserved, spare) = device.reserved_and_spare(source);
        let claim = claim_growth(device, spare, size)?;
        let covered = reserved + claim.bytes();
        let changing = device.changing();
        let allocated = call.forward();
        let reserved = device.settle_reserve(source, claim);
        drop(changing);
        allocated?;
        // What was spare may have been waiting for another stream.
        match (reserved > covered).then(|| device.overdraft()).flatten() {
            Some(shortage)
                if real::cuMemFreeAsync(out.get().unwrap_or_default(), stream).succeeded() =>
            {
                Err(Failure::Short(shortage))
            }
            _ => Ok(()),
        }
    });
    if let (Ok(()), Some(addr), true) = (outcome, out.get(), destructible) {
        shim.pools.blocks.lock().insert(DeviceAddr(addr), pool);
    }
    call.traced_alloc(outcome, out, size, stream)
}
