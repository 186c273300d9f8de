//! From an exported function to its handler. No panic gets past here.

use crate::abi::{Outcome, Status};
use crate::shim::{GATE, Shim};
use crate::table::{Entry, Function};
use crate::{eviction, interpose, lifecycle, tls};
use cuota_heap::{Pass, Thread};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A call that the program has made.
pub struct Request<'a> {
    pub entry: Entry,
    forward: &'a dyn Fn() -> Status,
}

impl Request<'_> {
    /// Passes the call on unchanged.
    pub fn forward(&self) -> Outcome {
        (self.forward)().ok()
    }
}

/// A request in a process that has initialised CUDA.
pub struct Call<'a> {
    pub entry: Entry,
    pub shim: &'static Shim,
    pub thread: &'a Thread,
    forward: &'a dyn Fn() -> Status,
}

impl<'a> Call<'a> {
    /// Passes the call on unchanged.
    pub fn forward(&self) -> Outcome {
        (self.forward)().ok()
    }

    /// Enters the gate with all of the program's memory in place, waking the process if it is suspended.
    pub fn enter(&self) -> Outcome<Pass<'a>> {
        let nested = self.thread.is_inside();
        loop {
            let inside = GATE.enter(self.thread);
            match GATE.trouble() {
                Some(trouble) if !nested => {
                    drop(inside);
                    eviction::attend(self.shim, self.thread, trouble)?;
                }
                _ => return Ok(inside),
            }
        }
    }
}

pub fn guarded(body: impl FnOnce() -> Outcome) -> Status {
    catch_unwind(AssertUnwindSafe(body)).map_or(Status::UNKNOWN, Status::from)
}

fn is_bystander() -> bool {
    tls::local().forwarding.get() || interpose::is_spare_copy()
}

pub fn early(
    entry: Entry,
    forward: &dyn Fn() -> Status,
    handler: &dyn Fn(&Request) -> Outcome,
) -> Status {
    if is_bystander() {
        return forward();
    }
    guarded(|| handler(&Request { entry, forward }))
}

pub fn hooked(
    entry: Entry,
    forward: &dyn Fn() -> Status,
    handler: &dyn Fn(&Call) -> Outcome,
) -> Status {
    if is_bystander() || lifecycle::forked() {
        return forward();
    }
    guarded(|| match Shim::get_or_start()? {
        Some(shim) => handler(&Call {
            entry,
            shim,
            thread: tls::local().thread(),
            forward,
        }),
        None => forward().ok(),
    })
}

/// The whole cost of a launch, when nothing is going on.
#[inline]
pub fn open_gate(entry: Entry) -> Option<(Function, Pass<'static>)> {
    let (thread, function) = (tls::local().known_thread()?, entry.next_if_known()?);
    Some((function, GATE.try_enter(thread)?))
}

pub fn gated(entry: Entry, forward: &dyn Fn() -> Status) -> Status {
    let local = tls::local();
    // The fast path does not note that it is forwarding, so being inside the gate stands for that.
    if local.known_thread().is_some_and(Thread::is_inside) && !local.forwarding.replace(true) {
        let status = forward();
        local.forwarding.set(false);
        return status;
    }
    hooked(entry, forward, &|call| call.submit())
}
