//! The driver's stream-ordered pools, which are charged for what they reserve.

use super::Call;
use crate::accounts::{Failure, Refresh, Source};
use cuota_driver::abi::{CuPool, CuStream, Location, Outcome, PINNED, PoolProperties, Ptr, ask};
use cuota_driver::{cuda, real};
use cuota_policy::{Bytes, DeviceAddr};

pub fn create(call: &Call, out: Ptr<CuPool>, properties: Ptr<PoolProperties>) -> Outcome {
    call.forward()?;
    if let (Some(pool), Some(properties)) = (out.get(), properties.get()) {
        call.accounts
            .register_pool(pool, properties.location, properties.kind, true);
    }
    Ok(())
}

/// The program is being handed a default or current pool.
pub fn get_default(
    call: &Call,
    out: Ptr<CuPool>,
    location: Option<Location>,
    kind: u32,
) -> Outcome {
    call.forward()?;
    if let (Some(pool), Some(location)) = (out.get(), location) {
        call.accounts.register_pool(pool, location, kind, false);
    }
    Ok(())
}

pub fn destroy(call: &Call, pool: CuPool) -> Outcome {
    call.accounts.pools.destroy(pool, || call.forward())
}

pub fn trim(call: &Call) -> Outcome {
    call.forward()?;
    call.accounts
        .devices()
        .for_each(|device| device.refresh(Refresh::Cheap));
    Ok(())
}

/// The pool that `stream` allocates from by default.
fn current_pool(call: &Call, stream: CuStream) -> Option<CuPool> {
    let context = cuda::stream_context(stream).ok()?;
    let ordinal = match call.accounts.contexts.get(context.raw()) {
        Some(known) => known.device.ordinal,
        None => cuda::within(context, || Ok(call.shim.current()?.device.ordinal)).ok()?,
    };
    let pool = ask(|out| real::cuDeviceGetMemPool(out, ordinal as i32)).ok()?;
    call.accounts
        .register_pool(pool, Location::of_device(ordinal), PINNED, false);
    Some(pool)
}

pub fn alloc(
    call: &Call,
    out: Ptr<u64>,
    size: u64,
    pool: Option<CuPool>,
    stream: CuStream,
) -> Outcome {
    let size = Bytes(size);
    let stream = call.stream(stream);
    // In a capture this only adds a node, and the graph is charged when it is launched.
    if size == Bytes::ZERO
        || out.is_null()
        || (call.shim.gate.capturing() && cuda::is_capturing(stream) != Ok(false))
    {
        return call.forward();
    }
    let pool = pool
        .or_else(|| current_pool(call, stream))
        .unwrap_or_default();
    let Some((device, destructible)) = call.accounts.pools.get(pool) else {
        return call.forward();
    };
    let outcome = call.alloc_request(device, size).retry_or_refuse(|| {
        let source = Source::Pool(pool);
        let (reserved, spare) = device.reserved_and_spare(source);
        let claim = device.claim_growth(spare, size)?;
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
        call.accounts.pools.add_block(DeviceAddr(addr), pool);
    }
    call.traced_alloc(outcome, out, size, stream.raw())
}
