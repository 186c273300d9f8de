//! From an exported function to its handler. No panic gets past here.

use super::interpose;
use super::state::{self, COVERAGE, GATES};
use crate::hooks::{Call, EarlyCall};
use crate::process;
use crate::process::boundary::Arrival;
use crate::process::{boundary, tls};
use crate::reclaim::checkpoint;
use cuota_driver::Library;
use cuota_driver::abi::{Outcome, Ptr, Status};
use cuota_driver::dl::Function;
use cuota_driver::table::Entry;
use cuota_heap::{Gate, Pass, Thread, poll_until};
use std::ffi::{c_char, c_void};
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
                let shim = state::shim();
                let _inside = match shim.filter(|_| arrival == Arrival::FromProgram) {
                    Some(shim) if entry.library() == Library::Cuda => {
                        Some(checkpoint::enter(shim)?)
                    }
                    // A monitor's question is no reason to wake the process.
                    Some(shim) => Some(checkpoint::enter_without_waking(shim)),
                    None => None,
                };
                handler(&EarlyCall {
                    entry,
                    forward,
                    shim,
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
            let _inside = checkpoint::enter(shim)?;
            COVERAGE.note_hazard(entry.row().hazard);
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
    let local = tls::local();
    let through_work_gate = || interrupting_at(&GATES.work, local.known_thread(), forward);
    interrupting_at(&GATES.calls, local.known_caller(), &through_work_gate)
}

fn interrupting_at(gate: &Gate, thread: Option<&Thread>, forward: &dyn Fn() -> Status) -> Status {
    let Some(thread) = thread else {
        return forward();
    };
    let mut inside = None;
    let entered = poll_until(Instant::now() + INTERRUPTING_TIMEOUT, || {
        inside = gate.enter_if_open(thread);
        inside.is_some() || (thread.is_inside() && !gate.is_closed()) || gate.blocker().is_some()
    });
    match entered && gate.blocker().is_none() {
        true => forward(),
        false => Status::NOT_READY,
    }
}

/// Lets a thread's first call take the fast path too, on which it can be cancelled while it blocks.
#[inline]
pub fn know_caller() {
    // This cannot unwind, so its caller needs no landing pad, at which a cancellation would abort.
    #[cold]
    #[inline(never)]
    extern "C" fn register() {
        boundary::enter(|arrival| {
            if let (Arrival::FromProgram, Some(shim)) = (arrival, state::shim()) {
                shim.caller();
            }
        });
    }
    if tls::local().known_caller().is_none() {
        register();
    }
}

/// The whole cost of a call that is passed on, when nothing is going on. Like `open_gate`, it needs no guard.
#[inline]
pub fn open_call_gate(entry: Entry) -> Option<(Function, Pass<'static>)> {
    let (caller, function) = (tls::local().known_caller()?, entry.next_if_known()?);
    let is_plain = entry.row().hazard.is_none();
    Some((
        function,
        is_plain.then(|| GATES.calls.enter_if_open(caller))??,
    ))
}

pub fn passed(entry: Entry, call: &dyn Fn(Function) -> Status) -> Status {
    let local = tls::local();
    // Another interposer may have been given this very hook as the function to go on to.
    let is_nested = local.known_caller().is_some_and(Thread::is_inside);
    let forward = || entry.invoke_next(is_nested, call);
    COVERAGE.note_hazard(entry.row().hazard);
    boundary::enter(|arrival| match (arrival, state::shim()) {
        (Arrival::Interrupting, Some(_)) => {
            interrupting_at(&GATES.calls, local.known_caller(), &forward)
        }
        (Arrival::FromProgram, Some(shim)) => guarded(|| {
            let _inside = checkpoint::enter(shim).inspect_err(|_| describe_anyway(entry, call))?;
            forward().ok()
        }),
        _ => forward(),
    })
}

/// A program that could not be woken asks next what its error means, and few check that answer's status.
#[cold]
fn describe_anyway(entry: Entry, call: &dyn Fn(Function) -> Status) {
    extern "C" fn describe(_error: usize, out: Ptr<*const c_char>) -> Status {
        out.set(c"the process is suspended, and could not be brought back".as_ptr());
        Status::SUCCESS
    }
    let stand_in = Function::new(describe as *mut c_void);
    if let (Entry::cuGetErrorName | Entry::cuGetErrorString, Some(stand_in)) = (entry, stand_in) {
        let _always_succeeds = call(stand_in);
    }
}

/// Tries the fast path of an allocation or a free. The allocation reaches no cancellation point, so it
/// does not pay for that guard.
#[inline(always)]
pub fn fast(entry: Entry, attempt: impl FnOnce() -> Option<Status>) -> Option<Status> {
    let attempt = |arrival| match arrival {
        Arrival::Interrupting => None,
        _ if tls::local().is_in_driver() => attempt(),
        _ => {
            let _inside = GATES.calls.enter_if_open(tls::local().known_caller()?)?;
            attempt()
        }
    };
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
    Some((function, GATES.work.try_enter(thread)?))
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
