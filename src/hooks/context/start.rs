//! A new context is charged by an estimate, made, and then measured.

use super::end::end;
use crate::accounts::{ChargeKind, Context, Device, Failure, Origin, Refresh, Shortage};
use crate::hooks::Call;
use crate::process::message;
use crate::shim::Shim;
use cuota_driver::abi::{CuContext, Outcome};
use cuota_driver::cuda;
use cuota_ledger::Cause;
use cuota_policy::Bytes;
use std::sync::Arc;

/// Whether a context may be made although `shortage` has no room for it. A program must be able to
/// start, and see that nothing is free, under a limit that is smaller than a context.
fn is_exempt(device: &Device, shortage: &Shortage, own: Bytes) -> bool {
    match shortage {
        Shortage::Limit { .. } => device.totals().taken() <= own,
        Shortage::Group(refusal) => {
            refusal.cause == Cause::Device
                || (refusal.cause != Cause::Reserved && refusal.used <= own)
        }
        Shortage::Floor { .. } => true,
        Shortage::Device | Shortage::Host { .. } => false,
    }
}

/// Runs `make` and records the context. `None` if it is the primary one, and another thread was first.
fn make_and_record(
    shim: &Shim,
    device: &'static Device,
    origin: Origin,
    make: impl Fn() -> Outcome<CuContext>,
) -> Outcome<Option<Arc<Context>>> {
    let _alone = (origin == Origin::Primary).then(|| device.lifecycle.write());
    let _changing = device.changing();
    let handle = make()?;
    match shim.accounts.contexts.get(handle.raw()) {
        Some(known) if origin == Origin::Primary && known.origin == origin => return Ok(None),
        // The driver reuses handles, so a context known by this one is gone.
        Some(stale) => shim.forget_context(&stale),
        None => {}
    }
    Ok(Some(shim.add_context(handle, device, origin)))
}

/// Charges a context before `make` creates it, and measures it afterwards. `undo` destroys it again.
pub(super) fn start(
    call: &Call,
    device: &'static Device,
    origin: Origin,
    make: impl Fn() -> Outcome<CuContext>,
    undo: impl Fn(CuContext) -> Outcome,
) -> Outcome {
    // This says at the start if the swap that was asked for cannot be had.
    call.shim.swap(device);
    if call.shim.takes_turns() {
        // The others must know of this from before the process holds anything here.
        call.shim.update_turns(|_| ());
    }
    let expected = device.expected_context_cost();
    call.alloc_request(device, expected).retry_or_refuse(|| {
        let claim = match device.claim(expected, ChargeKind::Context) {
            Err(shortage) if is_exempt(device, &shortage, Bytes::ZERO) => device.no_claim(),
            claim => claim?,
        };
        let (usage, overhead) = (device.usage_by_pid(), device.totals().overhead);
        let Some(context) = make_and_record(call.shim, device, origin, &make)? else {
            return Ok(());
        };
        let _unidentified = cuda::within(context.handle, || {
            device.identify(usage);
            Ok(())
        });
        context.estimate_cost();
        // Before measuring, so that of two processes with one entry in NVML's list, the later sees the earlier.
        call.shim.publish(device);
        device.refresh_after(Refresh::Forced, claim);
        let cost = device.totals().overhead - overhead;
        if device.note_context_cost(cost) {
            context.estimates.lock().context = cost;
        }
        // So that the process shows with its pool and limit before the housekeeper's first look.
        device.mark_active();
        call.shim.publish(device);
        match device.overdraft() {
            Some(Shortage::Floor { .. }) | None => Ok(()),
            Some(shortage) if is_exempt(device, &shortage, cost) => {
                let limit = device.bounds(None).total();
                let setting = if matches!(shortage, Shortage::Limit { .. }) { "CUOTA_MAX" } else { "the group's limit" };
                message!(
                    "a context alone takes {cost} on device {}, and {setting} is {limit}: every allocation will be refused",
                    device.ordinal
                );
                Ok(())
            }
            Some(shortage) => match end(call, device, Some(context.clone()), || undo(context.handle)) {
                Ok(()) => Err(Failure::Short(shortage)),
                Err(_) => Ok(()),
            },
        }
    })
}
