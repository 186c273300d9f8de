//! The start and end of contexts, through every ABI, and peer access between them.

mod end;
mod start;

use super::Call;
use crate::accounts::{Device, Origin};
use cuota_driver::abi::{CuContext, Handle, Outcome, Ptr};
use cuota_driver::{cuda, real};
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

pub fn create(call: &Call, out: Ptr<CuContext>, device: i32) -> Outcome {
    let make = || call.forward().map(|()| out.get().unwrap_or_default());
    // SAFETY: the program never gets to use a context whose creation is undone.
    let undo = |context: CuContext| unsafe { real::cuCtxDestroy_v2(context.raw()) }.ok();
    on_device(call, device, |device| {
        start(call, device, Origin::Created, make, undo)
    })
}

pub fn destroy(call: &Call, handle: Handle) -> Outcome {
    let context = call.accounts.contexts.get(handle);
    match context.filter(|context| context.home() == handle) {
        Some(context) => end(call, context.device, Some(context), || call.forward()),
        None => call.forward(),
    }
}

pub fn attach(call: &Call, out: Ptr<Handle>) -> Outcome {
    call.forward()?;
    if let Some(context) = out
        .get()
        .and_then(|handle| call.accounts.contexts.get(handle))
    {
        context.attached.fetch_add(1, SeqCst);
    }
    Ok(())
}

/// The last detach destroys the context.
pub fn detach(call: &Call, handle: Handle) -> Outcome {
    let context = call.accounts.contexts.get(handle);
    match context.filter(|context| context.attached.load(SeqCst) > 0) {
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
    make: impl Fn() -> Outcome<CuContext>,
    undo: impl Fn(CuContext) -> Outcome,
) -> Outcome {
    let stable = device.lifecycle.read();
    if let Some(primary) = call.accounts.contexts.primary(device.ordinal) {
        return call
            .forward()
            .map(|()| _ = primary.attached.fetch_add(1, SeqCst));
    }
    drop(stable);
    start(call, device, Origin::Primary, make, undo)
}

pub fn retain(call: &Call, out: Ptr<CuContext>, ordinal: i32) -> Outcome {
    let make = || call.forward().map(|()| out.get().unwrap_or_default());
    // SAFETY: this gives back the reference that the call has just taken.
    let undo = |_| unsafe { real::cuDevicePrimaryCtxRelease_v2(ordinal) }.ok();
    on_device(call, ordinal, |device| retaining(call, device, make, undo))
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
                .and_then(|()| Ok(device.primary_handle()?.unwrap_or_default()))
        };
        // SAFETY: the program never gets to use a context whose creation is undone.
        let undo = |_| unsafe { real::cuGreenCtxDestroy(green()) }.ok();
        retaining(call, device, make, undo)?;
        let contexts = &call.accounts.contexts;
        contexts.green.lock().insert(green(), (ordinal, 0));
        Ok(())
    })
}

pub fn destroy_green(call: &Call, green: Handle) -> Outcome {
    let contexts = &call.accounts.contexts;
    let Some((device, alias)) = contexts.green.lock().remove(&green) else {
        return call.forward();
    };
    contexts.get(alias).map(|alias| contexts.remove(&alias));
    release(call, device)
}

pub fn from_green(call: &Call, out: Ptr<CuContext>, green: Handle) -> Outcome {
    call.forward()?;
    let contexts = &call.accounts.contexts;
    if let (Some((device, alias)), Some(handle)) =
        (contexts.green.lock().get_mut(&green), out.get())
        && let Some(primary) = contexts.primary(*device as u32)
    {
        *alias = handle.raw();
        call.shim
            .add_context(handle, primary.device, Origin::Green(primary.home()));
    }
    Ok(())
}

/// The current context gains or loses access to the memory of `owner`.
pub fn set_peer(call: &Call, owner: CuContext, allowed: bool) -> Outcome {
    let shim = call.shim;
    let inside = call.enter()?;
    call.forward()?;
    let contexts = &call.accounts.contexts;
    let pool = |context| contexts.get(contexts.home_of(context))?.pool;
    let (Some(pool), Some(peer)) = (pool(owner), pool(cuda::current_context()?)) else {
        return Ok(());
    };
    let mirrored = shim.heap.set_peer(&inside, pool, peer, allowed);
    if mirrored.is_err() && allowed {
        // Half-granted access would fault later; an error now can be handled.
        let _undone = shim.heap.set_peer(&inside, pool, peer, false);
        let _undone = real::cuCtxDisablePeerAccess(owner);
    }
    Ok(mirrored?)
}
