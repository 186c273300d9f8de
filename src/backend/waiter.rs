//! A wait with a deadline, on drivers without `cuCtxRecordEvent`. `cuCtxSynchronize` has no timeout,
//! so a thread makes the call, and is left to finish if it is late.

use crate::contexts::Context;
use crate::table::real;
use crate::{cuda, lifecycle};
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// The gate stays closed for at least this long after the thread has started, so that it is inside
/// the driver before any capture can begin.
const HEAD_START: Duration = Duration::from_millis(20);
const START_PATIENCE: Duration = Duration::from_secs(5);

pub fn wait_until(context: Arc<Context>, deadline: Instant) -> bool {
    // A wait that began earlier says nothing about work submitted since.
    if !await_end(&context, deadline) || context.being_awaited.swap(true, SeqCst) {
        return false;
    }
    // With no buffer, the thread learns whether anyone still listens before it calls the driver.
    let (starting, started) = mpsc::sync_channel(0);
    let (finishing, finished) = mpsc::channel();
    let awaited = context.clone();
    let spawned = lifecycle::spawn("cuota-wait", move || {
        let wait = || {
            starting.send(()).ok()?;
            cuda::within(awaited.handle, || real::cuCtxSynchronize().ok()).ok()
        };
        let idle = lifecycle::in_background(wait).flatten().is_some();
        awaited.being_awaited.store(false, Release);
        let _maybe_too_late = finishing.send(idle);
    });
    if spawned.is_err() {
        context.being_awaited.store(false, Release);
    }
    let left = || {
        deadline
            .saturating_duration_since(Instant::now())
            .max(HEAD_START)
    };
    started.recv_timeout(START_PATIENCE).is_ok() && finished.recv_timeout(left()) == Ok(true)
}

/// Lets a late wait end before its context is destroyed.
pub fn outwait(context: &Context) {
    await_end(context, Instant::now() + START_PATIENCE);
}

fn await_end(context: &Context, deadline: Instant) -> bool {
    while context.being_awaited.load(Acquire) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    !context.being_awaited.load(Acquire)
}
