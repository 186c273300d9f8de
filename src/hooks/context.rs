//! The start and end of contexts, through every ABI, and peer access between them.

use crate::abi::{Handle, Outcome, Ptr};
use crate::account::{Device, Failure, Look, Shortage, Terms};
use crate::contexts::{Context, Origin, primary_handle};
use crate::dispatch::Call;
use crate::shim::GATE;
use crate::table::real;
use crate::{backend, cuda, say};
use cuota_heap::Patience;
use cuota_ledger::Cause;
use cuota_policy::alloc::Trim;
use cuota_policy::{Bytes, estimate};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// Movable pages outlive their context. If others are too busy for them to go now, the housekeeper sees to it.
const SWEEP_PATIENCE: Patience = Patience::of(Duration::from_millis(100));

fn expected_cost(device: &Device) -> Bytes {
    let known = device
        .shim
        .contexts
        .on(device.ordinal)
        .into_iter()
        .map(|context| context.estimates.lock().context)
        .max();
    let modelled = || {
        device
            .shim
            .settings
            .context_size
            .unwrap_or_else(|| estimate::context(device.resident_threads()))
    };
    known.unwrap_or_else(modelled)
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
    let cost = device.shim.settings.context_size.unwrap_or_else(modelled);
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
fn start(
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
        device.absorb(Look::Certain, claim);
        let cost = device.totals().overhead - overhead;
        if device.is_measured() {
            context.estimates.lock().context = cost;
        }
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

/// Drops all that the shim had for a context that the driver has destroyed.
fn forget(context: &Arc<Context>) {
    let shim = context.device.shim;
    if !shim.contexts.remove(context) {
        return;
    }
    if let Some(pool) = context.pool {
        let served = shim.heap.close(pool);
        context.device.activity.counts().ended.merge(&served);
    }
    shim.notes.end_context(context.handle);
    shim.direct.end_context(context.handle);
    shim.captures.end_context(context.handle);
    shim.sharing.end_context(context.handle);
}

/// Makes a driver call that may destroy `context`. `None` stands for the primary one, which ends only if
/// it is reset or inactive afterwards.
fn end(
    call: &Call,
    device: &'static Device,
    context: Option<Arc<Context>>,
    destroy: impl FnOnce() -> Outcome,
) -> Outcome {
    let shim = call.shim;
    let inside = GATE.enter(call.thread);
    let alone = device.lifecycle.write();
    let Some(context) = context.or_else(|| shim.contexts.primary(device.ordinal)) else {
        return destroy();
    };
    let set_dying = |dying| {
        context
            .pool
            .inspect(|pool| shim.heap.set_dying(&inside, call.thread, *pool, dying))
    };
    set_dying(true);
    let was_reset = call.entry.name() == "cuDevicePrimaryCtxReset";
    let is_release = context.origin == Origin::Primary && !was_reset;
    let others_remain = is_release
        && context
            .attached
            .fetch_update(SeqCst, SeqCst, |more| more.checked_sub(1))
            .is_ok();
    if !others_remain {
        backend::outwait(&context);
    }
    let changing = device.changing();
    let outcome = destroy();
    let is_gone = || !is_release || !primary_survives(&context);
    if outcome.is_err() || !is_gone() {
        set_dying(false);
        return outcome;
    }
    forget(&context);
    drop((changing, alone, inside));
    if shim.heap.has_litter(device.ordinal) {
        shim.heap.trim(
            call.thread,
            device.ordinal,
            Trim::keeping(Bytes::MAX),
            SWEEP_PATIENCE,
        );
    }
    device.refresh(Look::Certain);
    Ok(())
}

/// Guessing wrong either way would hand out dead memory or lose live memory, so a failure is asked again.
fn primary_survives(context: &Context) -> bool {
    let mut answers = (0..3).map(|_| cuda::primary_is_active(context.device.ordinal));
    answers
        .find_map(Result::ok)
        .unwrap_or_else(|| cuda::within(context.handle, cuda::memory).is_ok())
}

/// Runs `handler` for a device that exists. The driver has its own answer for one that does not.
fn on_device(
    call: &Call,
    ordinal: i32,
    handler: impl FnOnce(&'static Device) -> Outcome,
) -> Outcome {
    call.device(ordinal)?
        .map_or_else(|| call.forward(), handler)
}

pub fn create(call: &Call, out: Ptr<Handle>, device: i32) -> Outcome {
    let make = || call.forward().map(|()| out.get().unwrap_or_default());
    on_device(call, device, |device| {
        start(call, device, Origin::Created, make, |handle| {
            real::cuCtxDestroy_v2(handle).ok()
        })
    })
}

pub fn destroy(call: &Call, handle: Handle) -> Outcome {
    match call
        .shim
        .contexts
        .get(handle)
        .filter(|context| context.home() == handle)
    {
        Some(context) => end(call, context.device, Some(context), || call.forward()),
        None => call.forward(),
    }
}

pub fn attach(call: &Call, out: Ptr<Handle>) -> Outcome {
    call.forward()?;
    if let Some(context) = out.get().and_then(|handle| call.shim.contexts.get(handle)) {
        context.attached.fetch_add(1, SeqCst);
    }
    Ok(())
}

/// The last detach destroys the context.
pub fn detach(call: &Call, handle: Handle) -> Outcome {
    match call
        .shim
        .contexts
        .get(handle)
        .filter(|context| context.attached.load(SeqCst) > 0)
    {
        Some(context) => call
            .forward()
            .map(|()| _ = context.attached.fetch_sub(1, SeqCst)),
        None => destroy(call, handle),
    }
}

/// Makes a call that retains the primary context, and so creates it if it is not active.
fn retaining(
    call: &Call,
    device: &'static Device,
    make: impl Fn() -> Outcome<Handle>,
    undo: impl Fn(Handle) -> Outcome,
) -> Outcome {
    let stable = device.lifecycle.read();
    if let Some(primary) = call.shim.contexts.primary(device.ordinal) {
        return call
            .forward()
            .map(|()| _ = primary.attached.fetch_add(1, SeqCst));
    }
    drop(stable);
    start(call, device, Origin::Primary, make, undo)
}

pub fn retain(call: &Call, out: Ptr<Handle>, ordinal: i32) -> Outcome {
    let make = || call.forward().map(|()| out.get().unwrap_or_default());
    on_device(call, ordinal, |device| {
        retaining(call, device, make, |_| {
            real::cuDevicePrimaryCtxRelease_v2(ordinal).ok()
        })
    })
}

/// A release or a reset of the primary context.
pub fn release(call: &Call, device: i32) -> Outcome {
    on_device(call, device, |device| {
        end(call, device, None, || call.forward())
    })
}

/// A green context retains the primary one for as long as it lives.
pub fn create_green(call: &Call, out: Ptr<Handle>, ordinal: i32) -> Outcome {
    let green = || out.get().unwrap_or_default();
    on_device(call, ordinal, |device| {
        let make = || {
            call.forward()
                .and_then(|()| Ok(primary_handle(device)?.unwrap_or_default()))
        };
        retaining(call, device, make, |_| {
            real::cuGreenCtxDestroy(green()).ok()
        })?;
        call.shim
            .contexts
            .green
            .lock()
            .insert(green(), (ordinal, 0));
        Ok(())
    })
}

pub fn destroy_green(call: &Call, green: Handle) -> Outcome {
    let contexts = &call.shim.contexts;
    let Some((device, alias)) = contexts.green.lock().remove(&green) else {
        return call.forward();
    };
    contexts.get(alias).map(|alias| contexts.remove(&alias));
    release(call, device)
}

pub fn from_green(call: &Call, out: Ptr<Handle>, green: Handle) -> Outcome {
    call.forward()?;
    let contexts = &call.shim.contexts;
    if let (Some((device, alias)), Some(handle)) =
        (contexts.green.lock().get_mut(&green), out.get())
        && let Some(primary) = contexts.primary(*device as u32)
    {
        *alias = handle;
        contexts.insert(handle, primary.device, Origin::Green(primary.handle));
    }
    Ok(())
}

/// The current context gains or loses access to the memory of `owner`.
pub fn set_peer(call: &Call, owner: Handle, allowed: bool) -> Outcome {
    let shim = call.shim;
    let inside = call.enter()?;
    call.forward()?;
    let pool = |handle| shim.contexts.get(shim.contexts.get(handle)?.home())?.pool;
    let (Some(pool), Some(peer)) = (pool(owner), pool(cuda::current_context()?)) else {
        return Ok(());
    };
    let mirrored = shim.heap.set_peer(&inside, pool, peer, allowed);
    if mirrored.is_err() && allowed {
        // Half-granted access would fault later; an error now can be handled.
        let _undone = (
            shim.heap.set_peer(&inside, pool, peer, false),
            real::cuCtxDisablePeerAccess(owner),
        );
    }
    Ok(mirrored?)
}
