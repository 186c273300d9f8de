//! The start and end of contexts, through every ABI, and peer access between them.

mod end;
mod start;

pub use start::estimate_cost;

use crate::abi::{Handle, Outcome, Ptr};
use crate::account::Device;
use crate::contexts::{Origin, primary_handle};
use crate::cuda;
use crate::dispatch::Call;
use crate::table::real;
use end::end;
use start::start;
use std::sync::atomic::Ordering::SeqCst;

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
