//! From an exported function to its handler. No panic gets past here.

use super::interpose;
use super::state::{self, GATE};
use crate::hooks::{Call, EarlyCall};
use crate::process;
use crate::process::boundary::Arrival;
use crate::process::{boundary, tls};
use cuota_driver::abi::{Outcome, Status};
use cuota_driver::dl::Function;
use cuota_driver::table::Entry;
use cuota_heap::{Pass, poll_until};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

/// Calls that would give the driver back a pooled block, or something that the library still uses.
const RELEASES: [&str; 9] = [
    "cuMemFree",
    "cuMemFreeAsync",
    "cuMemPoolDestroy",
    "cuIpcCloseMemHandle",
    "cuCtxDestroy",
    "cuCtxDetach",
    "cuGreenCtxDestroy",
    "cuDevicePrimaryCtxRelease",
    "cuDevicePrimaryCtxReset",
];
/// How long a call from a signal handler waits for the gate, which its own thread may have closed.
const INTERRUPTING_TIMEOUT: Duration = Duration::from_secs(1);

pub fn guarded(body: impl FnOnce() -> Outcome) -> Status {
    catch_unwind(AssertUnwindSafe(body)).map_or(Status::UNKNOWN, Status::from)
}

pub fn early(
    entry: Entry,
    forward: &dyn Fn() -> Status,
    handler: &dyn Fn(&EarlyCall) -> Outcome,
) -> Status {
    boundary::enter(|arrival| {
        let is_handled = match arrival {
            Arrival::FromProgram => true,
            Arrival::FromDriver => false,
            // A look-up takes no lock, and must never hand out the driver's own function.
            Arrival::Interrupting => entry.name() == "cuGetProcAddress",
        };
        match is_handled && !interpose::is_spare_copy() {
            true => guarded(|| {
                handler(&EarlyCall {
                    entry,
                    forward,
                    shim: state::shim(),
                    load_settings: state::settings,
                })
            }),
            false => forward(),
        }
    })
}

pub fn hooked(
    entry: Entry,
    forward: &dyn Fn() -> Status,
    handler: &dyn Fn(&Call) -> Outcome,
) -> Status {
    boundary::enter(|arrival| match arrival {
        _ if interpose::is_spare_copy() || process::forked() => forward(),
        Arrival::FromDriver => forward(),
        Arrival::Interrupting => interrupting(entry, forward),
        Arrival::FromProgram => guarded(|| {
            let Some(shim) = state::shim_or_start()? else {
                return forward().ok();
            };
            shim.complete_nested_frees();
            let call = Call {
                entry,
                shim,
                accounts: shim.accounts,
                thread: shim.thread(),
                forward,
            };
            let outcome = handler(&call);
            if outcome == Err(Status::OUT_OF_MEMORY) {
                call.trace_out_of_memory();
            }
            outcome
        }),
    })
}

/// Serves a call without a lock or an allocation. What the program releases is left for the end of the
/// process to release. Any other call goes to the driver, once no memory is being moved.
#[cold]
fn interrupting(entry: Entry, forward: &dyn Fn() -> Status) -> Status {
    if RELEASES.contains(&entry.name()) {
        return Status::SUCCESS;
    }
    let Some(thread) = tls::local().known_thread() else {
        return forward();
    };
    let mut inside = None;
    let entered = poll_until(Instant::now() + INTERRUPTING_TIMEOUT, || {
        inside = GATE.try_enter(thread);
        inside.is_some() || (thread.is_inside() && !GATE.is_closed()) || GATE.blocker().is_some()
    });
    match entered && GATE.blocker().is_none() {
        true => forward(),
        false => Status::NOT_READY,
    }
}

/// Tries the fast path of an allocation or a free. The allocation reaches no cancellation point, so it
/// does not pay for that guard.
#[inline(always)]
pub fn fast(entry: Entry, attempt: impl FnOnce() -> Option<Status>) -> Option<Status> {
    let attempt = |arrival| (arrival != Arrival::Interrupting).then(attempt)?;
    match entry {
        Entry::cuMemAlloc_v2 => boundary::marked(attempt),
        _ => boundary::enter(attempt),
    }
}

/// The whole cost of a launch, when nothing is going on. It needs no guard: it holds no lock, and a
/// thread that is cancelled in the driver leaves the gate when it ends.
#[inline]
pub fn open_gate(entry: Entry) -> Option<(Function, Pass<'static>)> {
    let (thread, function) = (tls::local().known_thread()?, entry.next_if_known()?);
    Some((function, GATE.try_enter(thread)?))
}

pub fn gated(entry: Entry, forward: &dyn Fn() -> Status) -> Status {
    let local = tls::local();
    if boundary::arrival() == Arrival::FromProgram && local.is_in_driver() {
        local.forwarding.set(true);
        let status = boundary::without_cancellation(forward);
        local.forwarding.set(false);
        return status;
    }
    hooked(entry, forward, &|call| call.submit())
}
