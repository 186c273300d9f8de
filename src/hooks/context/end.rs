//! A context's end takes its pool and its memory with it.

use crate::accounts::{Context, Device, Origin, Refresh};
use crate::backend;
use crate::hooks::Call;
use cuota_driver::abi::Outcome;
use cuota_driver::cuda;
use cuota_heap::Timeout;
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// Movable pages outlive their context. If others are too busy for them to go now, the housekeeper sees to it.
const SWEEP_TIMEOUT: Timeout = Timeout::of(Duration::from_millis(100));

/// Makes a driver call that may destroy `context`. `None` stands for the primary one, which ends only if
/// it is reset or inactive afterwards.
pub(super) fn end(
    call: &Call,
    device: &'static Device,
    context: Option<Arc<Context>>,
    destroy: impl FnOnce() -> Outcome,
) -> Outcome {
    let shim = call.shim;
    let inside = call.shim.gate.enter(call.thread);
    let alone = device.lifecycle.write();
    let Some(context) = context.or_else(|| shim.accounts.contexts.primary(device.ordinal)) else {
        return destroy();
    };
    let set_destroying = |destroying| {
        context.pool.inspect(|pool| {
            shim.heap
                .set_destroying(&inside, call.thread, *pool, destroying)
        })
    };
    set_destroying(true);
    let was_reset = call.entry.name() == "cuDevicePrimaryCtxReset";
    let is_release = context.origin == Origin::Primary && !was_reset;
    let others_remain = is_release
        && context
            .attached
            .fetch_update(SeqCst, SeqCst, |more| more.checked_sub(1))
            .is_ok();
    if !others_remain {
        backend::join_waiters(&context);
    }
    let changing = device.changing();
    let outcome = destroy();
    let is_gone = || !is_release || !primary_survives(&context);
    if outcome.is_err() || !is_gone() {
        set_destroying(false);
        return outcome;
    }
    shim.forget_context(&context);
    drop((changing, alone, inside));
    if shim.heap.has_pending_releases(device.ordinal) {
        let only_pending = Trim::keeping(Bytes::MAX);
        shim.heap
            .trim(call.thread, device.ordinal, only_pending, SWEEP_TIMEOUT);
    }
    device.refresh(Refresh::Forced);
    Ok(())
}

/// Guessing wrong either way would hand out dead memory or lose live memory, so a failure is asked again.
fn primary_survives(context: &Context) -> bool {
    let mut answers = (0..3).map(|_| cuda::primary_is_active(context.device.ordinal));
    answers
        .find_map(Result::ok)
        .unwrap_or_else(|| cuda::within(context.handle, cuda::memory).is_ok())
}
