//! The shim's waits for a context. `cuCtxSynchronize` has no timeout, so where a deadline is needed and
//! the driver has no fences, a thread makes the call and is left to finish if it is late.

use crate::abi::Outcome;
use crate::contexts::Context;
use crate::table::real;
use crate::{cuda, lifecycle};
use cuota_heap::poll_until;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// The gate stays closed for at least this long after the thread has started, so that it is inside
/// the driver before any capture can begin.
const HEAD_START: Duration = Duration::from_millis(20);
const START_PATIENCE: Duration = Duration::from_secs(5);
const DESTROY_PATIENCE: Duration = Duration::from_secs(60);

pub fn wait(context: &Context) -> Outcome {
    context.waits.fetch_add(1, SeqCst);
    let outcome = cuda::within(context.handle, || real::cuCtxSynchronize().ok());
    context.waits.fetch_sub(1, SeqCst);
    outcome
}

pub fn wait_until(context: Arc<Context>, deadline: Instant) -> bool {
    // A wait that began earlier says nothing about work submitted since.
    if !poll_until(deadline, || !context.being_awaited.load(Acquire))
        || context.being_awaited.swap(true, SeqCst)
    {
        return false;
    }
    // With no buffer, the thread learns whether anyone still listens before it calls the driver.
    let (starting, started) = mpsc::sync_channel(0);
    let (finishing, finished) = mpsc::channel();
    let awaited = context.clone();
    let spawned = lifecycle::spawn("cuota-wait", move || {
        let announced_wait = || {
            starting.send(()).ok()?;
            wait(&awaited).ok()
        };
        let idle = lifecycle::in_background(announced_wait).flatten().is_some();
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

/// Lets the waits that the program knows nothing of end before it destroys their context.
pub fn outwait(context: &Context) {
    poll_until(Instant::now() + DESTROY_PATIENCE, || {
        context.waits.load(SeqCst) == 0 && !context.being_awaited.load(Acquire)
    });
}
