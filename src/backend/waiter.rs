//! The shim's waits for a context. `cuCtxSynchronize` has no timeout, so where a deadline is needed and
//! the driver has no fences, a thread makes the call and is left to finish if it is late.

use crate::accounts::Context;
use crate::process;
use cuota_driver::abi::Outcome;
use cuota_driver::{cuda, real};
use cuota_heap::poll_until;
use parking_lot::Mutex;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

/// Starting a thread and hearing from it takes longer than the shortest deadlines.
const LEAST_TIMEOUT: Duration = Duration::from_millis(20);
/// A thread that began this long ago is deep in the driver, past its check for captures.
const HEAD_START: Duration = Duration::from_secs(2);
const START_TIMEOUT: Duration = Duration::from_secs(5);
const DESTROY_TIMEOUT: Duration = Duration::from_secs(60);

/// When each of the threads that are still waiting began.
static UNDER_WAY: Mutex<Vec<(ThreadId, Instant)>> = Mutex::new(Vec::new());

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
    let spawned = process::spawn("cuota-wait", move || {
        let me = std::thread::current().id();
        UNDER_WAY.lock().push((me, Instant::now()));
        let announced_wait = || {
            starting.send(()).ok()?;
            wait(&awaited).ok()
        };
        let idle = process::in_background(announced_wait).flatten().is_some();
        UNDER_WAY.lock().retain(|(thread, _)| *thread != me);
        awaited.being_awaited.store(false, Release);
        let _maybe_too_late = finishing.send(idle);
    });
    if spawned.is_err() {
        context.being_awaited.store(false, Release);
    }
    let left = || {
        deadline
            .saturating_duration_since(Instant::now())
            .max(LEAST_TIMEOUT)
    };
    started.recv_timeout(START_TIMEOUT).is_ok() && finished.recv_timeout(left()) == Ok(true)
}

/// A thread that was left to finish may not have reached the driver yet, and would ruin the capture.
/// Call it once the capture is counted, so that no other can start.
pub fn join_waiters_before_capture() {
    poll_until(Instant::now() + HEAD_START, || {
        UNDER_WAY
            .lock()
            .iter()
            .all(|(_, began)| began.elapsed() >= HEAD_START)
    });
}

/// Lets the waits that the program knows nothing of end before it destroys their context.
pub fn join_waiters(context: &Context) {
    poll_until(Instant::now() + DESTROY_TIMEOUT, || {
        context.waits.load(SeqCst) == 0 && !context.being_awaited.load(Acquire)
    });
}
