//! Calls whose cost is known only afterwards: modules, libraries, arrays and context limits.

use super::Call;
use crate::accounts::{ChargeKind, Context, Failure, Refresh};
use cudarc::driver::sys::CUlimit;
use cuota_driver::abi::{Handle, Outcome, Ptr, Status, ask};
use cuota_driver::{cuda, real};
use cuota_policy::alloc::{GRANULE, LARGEST_SHARED};
use cuota_policy::{Bytes, estimate};
use rustc_hash::FxBuildHasher;
use std::ffi::c_char;
use std::hash::BuildHasher;

const STACK: u32 = CUlimit::CU_LIMIT_STACK_SIZE as u32;
const BUFFERS: [u32; 2] = [
    CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE as u32,
    CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE as u32,
];
/// The driver has its own error for a stack that no thread could have.
const LARGEST_STACK: Bytes = Bytes::kib(512);

/// Charges `expected`, makes the call, measures, and undoes the call if that passed a limit.
/// `set_estimate` is given the estimate to keep for where nothing can be measured, or `None` after `undo`.
fn measured(
    call: &Call,
    context: &Context,
    expected: Option<Bytes>,
    set_estimate: impl Fn(Option<Bytes>),
    undo: impl Fn() -> Status,
) -> Outcome {
    let device = context.device;
    let asked = expected.unwrap_or_default();
    call.alloc_request(device, asked).retry_or_refuse(|| {
        // Code that is loaded lazily costs nothing yet, so only this stops it.
        let loads_code = expected.is_none() && call.entry.name() != "cuCtxSetLimit";
        if loads_code && let Some(shortage) = device.overdraft() {
            return Err(shortage.into());
        }
        // Something small may fit in a granule that the driver has already.
        let claim = match device.claim(asked.round_up(GRANULE), ChargeKind::Normal) {
            Err(_) if asked <= LARGEST_SHARED => device.no_claim(),
            claim => claim?,
        };
        let covered = device.totals().overhead + claim.bytes();
        let (outcome, fall) = device.watch_overhead(|| {
            let _changing = device.changing();
            call.forward()
        });
        outcome?;
        set_estimate(Some(expected.unwrap_or(fall)));
        device.refresh_after(Refresh::Careful, claim);
        let has_grown = device.totals().overhead > covered;
        match has_grown.then(|| device.overdraft()).flatten() {
            Some(shortage) if cuda::relaxed(&undo).succeeded() => {
                set_estimate(None);
                device.refresh(Refresh::Forced);
                Err(Failure::Short(shortage))
            }
            _ => Ok(()),
        }
    })
}

/// Makes an object of the current context, which `destroy` removes again.
pub fn create(
    call: &Call,
    out: Ptr<Handle>,
    expected: Option<Bytes>,
    destroy: unsafe fn(Handle) -> Status,
) -> Outcome {
    let Ok(context) = call.shim.current() else {
        return call.forward();
    };
    let handle = || out.get().unwrap_or_default();
    let set_estimate = |size| {
        let objects = &mut context.estimates.lock().objects;
        match size {
            Some(size @ Bytes(1..)) => objects.insert(handle(), size),
            _ => objects.remove(&handle()),
        };
    };
    // SAFETY: the call has just made the object, and the program never gets to use it.
    let undo = || unsafe { destroy(handle()) };
    measured(call, &context, expected, set_estimate, undo)
}

pub fn load(call: &Call, out: Ptr<Handle>, unload: unsafe fn(Handle) -> Status) -> Outcome {
    create(call, out, None, unload)
}

/// A look-up, at which lazily loaded code may take its memory. That cannot be undone, only counted.
/// Libraries look a kernel up before every launch, so only the first time costs anything.
pub fn may_load(call: &Call, owner: Handle, name: Ptr<c_char>) -> Outcome {
    let look_up = || call.retry_if_full(|| call.forward());
    let Ok(context) = call.shim.current() else {
        return look_up();
    };
    // SAFETY: the driver's contract makes a name a terminated string.
    let key = (owner, FxBuildHasher.hash_one(unsafe { name.text() }));
    if context.loaded.read().contains(&key) {
        return look_up();
    }
    context.device.watch_overhead(look_up).0?;
    context.loaded.write().insert(key);
    context.device.refresh_if_limited();
    Ok(())
}

/// The end of a module or a library.
pub fn unload(call: &Call, handle: Handle) -> Outcome {
    call.accounts.contexts.forget_lookups();
    destroy(call, handle)
}

pub fn destroy(call: &Call, handle: Handle) -> Outcome {
    let shim = call.shim;
    // Taken out first: the driver may give the handle to another thread before this call returns.
    let mut contexts = shim
        .accounts
        .devices()
        .flat_map(|device| shim.accounts.contexts.on(device.ordinal));
    let estimated = contexts.find_map(|context| {
        let size = context.estimates.lock().objects.remove(&handle)?;
        Some((context, size))
    });
    let end = || {
        shim.accounts
            .handles
            .destroy_array(handle, || call.forward())
    };
    let owner = estimated.as_ref().map(|(context, _)| context.clone());
    let Some(context) = owner.or_else(|| shim.current().ok()) else {
        return end();
    };
    let (outcome, _) = context.device.watch_overhead(end);
    match (outcome, estimated) {
        (Ok(()), _) => context.device.refresh(Refresh::Careful),
        (Err(_), Some((_, size))) => _ = context.estimates.lock().objects.insert(handle, size),
        (Err(_), None) => {}
    }
    outcome
}

pub fn set_limit(call: &Call, limit: u32, value: u64) -> Outcome {
    let (Ok(context), Ok(old)) = (
        call.shim.current(),
        ask(|out| real::cuCtxGetLimit(out, limit)),
    ) else {
        return call.forward();
    };
    let is_buffer = BUFFERS.contains(&limit);
    let raise = Bytes(value) - Bytes(old);
    let expected = match limit {
        STACK if Bytes(value) > LARGEST_STACK => None,
        STACK => Some(estimate::stacks(raise, context.device.resident_threads())),
        _ => is_buffer.then_some(raise),
    };
    let earlier = context.estimates.lock().limits.get(&limit).copied();
    let earlier = earlier.unwrap_or_default();
    let set_estimate = |size: Option<Bytes>| {
        let now = match size {
            // The stack is asked about directly, since launches raise it too.
            _ if limit == STACK => Bytes::ZERO,
            Some(_) if is_buffer => earlier + Bytes(value) - Bytes(old),
            size => earlier + size.unwrap_or_default(),
        };
        context.estimates.lock().limits.insert(limit, now);
    };
    measured(call, &context, expected, set_estimate, || {
        real::cuCtxSetLimit(limit, old)
    })
}
