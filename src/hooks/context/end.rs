//! A context's end takes its pool and its memory with it.

use crate::abi::Outcome;
use crate::account::{Device, Look};
use crate::contexts::{Context, Origin};
use crate::dispatch::Call;
use crate::shim::GATE;
use crate::{backend, cuda};
use cuota_heap::Patience;
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// Movable pages outlive their context. If others are too busy for them to go now, the housekeeper sees to it.
const SWEEP_PATIENCE: Patience = Patience::of(Duration::from_millis(100));

/// Drops all that the shim had for a context that the driver has destroyed.
pub(super) fn forget(context: &Arc<Context>) {
    let shim = context.device.shim;
    if !shim.contexts.remove(context) {
        return;
    }
    if let Some(pool) = context.pool {
        let served = shim.heap.close(pool);
        context.device.activity.counts().ended.merge(&served);
    }
    shim.trace_context_end(context.handle);
    shim.notes.end_context(context.handle);
    shim.direct.end_context(context.handle);
    shim.captures.end_context(context.handle);
    shim.sharing.end_context(context.handle);
}

/// Makes a driver call that may destroy `context`. `None` stands for the primary one, which ends only if
/// it is reset or inactive afterwards.
pub(super) fn end(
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
