//! The process's global state, and how it is created. Lower layers are handed references to it.

use crate::accounts::Accounts;
use crate::backend::Backend;
use crate::hooks::EarlyCall;
use crate::process;
use crate::process::tls::Gates;
use crate::process::{Coverage, boundary, message};
use crate::reclaim::housekeeper;
use crate::shim::Shim;
use cuota_config::Settings;
use cuota_driver::abi::{Outcome, Status, ask};
use cuota_driver::{Library, nvml, real, table};
use cuota_heap::{Gate, Heap};
use cuota_ledger::{Member, record_startup_failure};
use once_cell::race::OnceBox;
use once_cell::sync::OnceCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

pub static GATES: Gates = Gates {
    work: Gate::new(),
    calls: Gate::new(),
};
pub static COVERAGE: Coverage = Coverage::complete();
static SHIM: OnceCell<&Shim> = OnceCell::new();
/// The heap, while allocations and frees may go straight to it.
static FAST_PATH: AtomicPtr<Heap<Backend>> = AtomicPtr::new(std::ptr::null_mut());

#[inline]
pub fn fast_path() -> Option<&'static Heap<Backend>> {
    // SAFETY: the pointer is null or points into `SHIM`.
    unsafe { FAST_PATH.load(Acquire).as_ref() }
}

pub fn close_fast_path() {
    FAST_PATH.store(std::ptr::null_mut(), Release);
}

/// The settings, or `None` after saying what is wrong with them. No lock is taken, since a `fork` may
/// come at any moment before the driver is initialised.
pub fn settings() -> Option<&'static Settings> {
    static SETTINGS: OnceBox<Settings> = OnceBox::new();
    static WARNED: AtomicBool = AtomicBool::new(false);
    match SETTINGS.get_or_try_init(|| Settings::load().map(Box::new)) {
        Ok(settings) => {
            if !WARNED.swap(true, Relaxed) {
                settings
                    .warnings
                    .iter()
                    .for_each(|warning| message!("{warning}"));
            }
            Some(settings)
        }
        Err(error) => {
            fail(&error.to_string());
            None
        }
    }
}

/// Programs retry, so the reason is given once.
fn fail(reason: &str) {
    static REPORTED: AtomicBool = AtomicBool::new(false);
    if !REPORTED.swap(true, Relaxed) {
        message!("{reason}");
        record_startup_failure(reason);
    }
}

/// `cuInit`. With bad settings the driver is left uninitialised: a typo must not mean "unlimited".
pub fn initialise(call: &EarlyCall) -> Outcome {
    if process::forked() {
        return call.forward();
    }
    settings().ok_or(Status::INVALID_VALUE)?;
    call.forward()?;
    shim_or_start()
        .map(drop)
        .map_err(|_| Status::OPERATING_SYSTEM)
}

pub fn shim() -> Option<&'static Shim> {
    SHIM.get().copied().filter(|_| !process::forked())
}

/// `None` while the driver is not initialised. It may have been by a route that has no hook.
pub fn shim_or_start() -> Outcome<Option<&'static Shim>> {
    SHIM.get().map_or_else(start, |shim| Ok(Some(*shim)))
}

/// The caller's stack may be small. So this and the steps below are kept out of line, and pass
/// large values in boxes: no frame holds the locals of two of them.
#[cold]
#[inline(never)]
fn start() -> Outcome<Option<&'static Shim>> {
    let Ok(device_count) = ask(real::cuDeviceGetCount) else {
        return Ok(None);
    };
    table::look_up_all(Library::Cuda);
    process::register_handlers(in_child);
    cuota_policy::on_underflow(|underflow| message!("{underflow}"));
    let mut settings = Box::new(settings().ok_or(Status::NOT_INITIALIZED)?.clone());
    if settings.wants_device_list() && nvml::start() {
        settings.set_device_list(&nvml::all_devices());
    }
    let mut first = false;
    let shim = *SHIM.get_or_try_init(|| {
        let member = join_ledger(&settings)?;
        first = true;
        let accounts = Accounts::new(Box::leak(settings), member, &COVERAGE, device_count);
        Outcome::Ok(Shim::new(accounts, &GATES))
    })?;
    if first {
        boundary::guard_fork_handlers();
        housekeeper::start(shim);
        shim.report_at_exit();
        super::python::start(shim);
        if shim.accounts.trace.is_none() && shim.accounts.pools_memory() {
            FAST_PATH.store(std::ptr::from_ref(&shim.heap).cast_mut(), Release);
        }
    }
    Ok(Some(shim))
}

#[inline(never)]
fn join_ledger(settings: &Settings) -> Outcome<Option<&'static Member>> {
    match Member::join(settings) {
        Ok(member) => Ok(Some(Box::leak(Box::new(member)))),
        Err(error) if cuota_ledger::needs_ledger(settings) => {
            fail(&format!("the group's limit cannot be enforced: {error}"));
            Err(Status::NOT_INITIALIZED)
        }
        Err(error) => {
            message!("going on with this process's own limits only: {error}");
            Ok(None)
        }
    }
}

extern "C" fn in_child() {
    GATES.work.disable_fast_path();
    GATES.calls.disable_fast_path();
    close_fast_path();
}
