//! A new context is charged by an estimate, made, and then measured.

use super::end::{end, forget};
use crate::abi::{Handle, Outcome};
use crate::account::{Device, Failure, Look, Shortage, Terms};
use crate::contexts::{Context, Origin};
use crate::dispatch::Call;
use crate::{cuda, say};
use cuota_ledger::Cause;
use cuota_policy::{Bytes, estimate};
use std::sync::Arc;

fn expected_cost(device: &Device) -> Bytes {
    let known = device
        .shim
        .contexts
        .on(device.ordinal)
        .into_iter()
        .map(|context| context.estimates.lock().context)
        .max();
    known
        .or_else(|| known_cost(device))
        .unwrap_or_else(|| estimate::context(device.resident_threads()))
}

/// What a context has been measured to take on the device, or the user says that it takes.
fn known_cost(device: &Device) -> Option<Bytes> {
    let by_others = || {
        let (member, seat) = device.seat?;
        let sizes = member.others_usage(seat).into_iter();
        let sizes = sizes.map(|(_, usage)| usage.context_size);
        sizes.filter(|size| *size > Bytes::ZERO).min()
    };
    device
        .context_size()
        .or(device.shim.settings.context_size)
        .or_else(by_others)
}

/// Sets the estimate for a new context. All that is in use on the device bounds it, whoever uses that.
pub fn estimate_cost(context: &Context) {
    let device = context.device;
    let modelled = || {
        let cost = estimate::context(device.resident_threads());
        let memory = cuda::within(context.handle, cuda::memory);
        memory.map_or(cost, |(free, total)| {
            cost.min(total - free - device.totals().taken())
        })
    };
    let cost = known_cost(device).unwrap_or_else(modelled);
    context.estimates.lock().context = cost;
}

/// Whether a context may be made although `shortage` has no room for it. A program must be able to
/// start, and see that nothing is free, under a limit that is smaller than a context.
fn is_excused(device: &Device, shortage: &Shortage, own: Bytes) -> bool {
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
    device: &'static Device,
    origin: Origin,
    make: impl Fn() -> Outcome<Handle>,
) -> Outcome<Option<Arc<Context>>> {
    let contexts = &device.shim.contexts;
    let _alone = (origin == Origin::Primary).then(|| device.lifecycle.write());
    let _changing = device.changing();
    let handle = make()?;
    match contexts.get(handle) {
        Some(known) if origin == Origin::Primary && known.origin == origin => return Ok(None),
        // The driver reuses handles, so a context known by this one is gone.
        Some(stale) => forget(&stale),
        None => {}
    }
    Ok(Some(contexts.insert(handle, device, origin)))
}

/// Charges a context before `make` creates it, and measures it afterwards. `undo` destroys it again.
pub(super) fn start(
    call: &Call,
    device: &'static Device,
    origin: Origin,
    make: impl Fn() -> Outcome<Handle>,
    undo: impl Fn(Handle) -> Outcome,
) -> Outcome {
    let expected = expected_cost(device);
    call.wish(device, expected).pursue(|| {
        let claim = match device.claim(expected, Terms::Context) {
            Err(shortage) if is_excused(device, &shortage, Bytes::ZERO) => device.no_claim(),
            claim => claim?,
        };
        let (census, overhead) = (device.census(), device.totals().overhead);
        let Some(context) = make_and_record(device, origin, &make)? else {
            return Ok(());
        };
        let _unidentified = cuda::within(context.handle, || {
            device.identify(census);
            Ok(())
        });
        estimate_cost(&context);
        // Before measuring, so that of two processes with one entry in NVML's list, the later sees the earlier.
        crate::usage::publish(device);
        device.absorb(Look::Certain, claim);
        let cost = device.totals().overhead - overhead;
        if device.note_context_cost(cost) {
            context.estimates.lock().context = cost;
        }
        // So that the process shows with its pool and limit before the housekeeper's first look.
        device.activity.counts().last_active_ms = device.shim.now_ms();
        crate::usage::publish(device);
        match device.overdraft() {
            Some(Shortage::Floor { .. }) | None => Ok(()),
            Some(shortage) if is_excused(device, &shortage, cost) => {
                let limit = device.bounds(None).total();
                let setting = if matches!(shortage, Shortage::Limit { .. }) { "CUOTA_MAX" } else { "the group's limit" };
                say::line(format_args!(
                    "a context alone takes {cost} on device {}, and {setting} is {limit}: every allocation will be refused",
                    device.ordinal
                ));
                Ok(())
            }
            Some(shortage) => match end(call, device, Some(context.clone()), || undo(context.handle)) {
                Ok(()) => Err(Failure::Short(shortage)),
                Err(_) => Ok(()),
            },
        }
    })
}
