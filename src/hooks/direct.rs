//! Linear memory that the driver allocates itself: pitched, managed, and whatever the pool cannot serve.

use super::Call;
use crate::accounts::NvmlScope;
use cuota_driver::abi::{CuStream, Outcome, Ptr, Word};
use cuota_policy::{Bytes, DeviceAddr, estimate};

/// `actual` gives the size once the driver has chosen it.
fn take<W: Word>(
    call: &Call,
    out: Ptr<W>,
    expected: Bytes,
    scope: NvmlScope,
    actual: impl Fn() -> Bytes,
) -> Outcome {
    let is_valid = expected > Bytes::ZERO && !out.is_null();
    let (Ok(context), true) = (call.shim.current(), is_valid) else {
        return call.forward();
    };
    let allocate = || {
        call.forward()
            .map(|()| (DeviceAddr(out.get().map_or(0, W::into)), actual()))
    };
    let attempt = || {
        call.accounts
            .direct
            .alloc(&context, expected, scope, allocate)
    };
    let outcome = call
        .alloc_request(context.device, expected)
        .retry_or_refuse(attempt);
    call.traced_alloc(outcome, out, outcome.map_or(expected, |()| actual()), 0)
}

pub fn alloc<W: Word>(call: &Call, out: Ptr<W>, size: W) -> Outcome {
    take(call, out, size.bytes(), NvmlScope::Included, || {
        size.bytes()
    })
}

pub fn alloc_pitched<W: Word>(
    call: &Call,
    out: Ptr<W>,
    pitch: Ptr<W>,
    width: W,
    height: W,
) -> Outcome {
    let expected = estimate::pitched(width.bytes(), height.into());
    let actual = || {
        let pitch = pitch.get().unwrap_or(width);
        pitch.bytes().scaled(height.into(), 1)
    };
    take(call, out, expected, NvmlScope::Included, actual)
}

/// Charged in full, since where its pages are cannot be seen.
pub fn alloc_managed(call: &Call, out: Ptr<u64>, size: u64) -> Outcome {
    match call.shim.settings.charge_managed {
        true => take(call, out, Bytes(size), NvmlScope::Excluded, || Bytes(size)),
        false => call.forward(),
    }
}

/// Passes on the free of a pointer that is not pooled, at once or in the order of `stream`.
pub fn free(call: &Call, addr: u64, stream: Option<CuStream>) -> Outcome {
    let (accounts, addr, forward) = (call.accounts, DeviceAddr(addr), || call.forward());
    let freed = accounts.direct.free(addr, stream, forward);
    freed.unwrap_or_else(|| accounts.pools.free(addr, forward))
}
