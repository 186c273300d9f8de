//! Suspending the whole process with the driver's checkpoint, and restoring it.
//!
//! A checkpointed process is locked: any call to the driver would block until it is restored. So a thread
//! calls the driver only from inside the call gate, and the checkpoint is taken with that gate closed.
//! Whoever enters afterwards finds [`Blocker::Checkpointed`], and restores the process before going on.
//! The library's own calls fail meanwhile, and do not block.

use super::request::RESUMING;
use super::{AllocRequest, trim};
use crate::accounts::{Device, Failure, HeldRoom, Refresh};
use crate::process::{self, log, message, tls};
use crate::shim::{OWN_WORK_TIMEOUT, Shim};
use cuota_driver::abi::{Outcome, Status};
use cuota_driver::checkpoint::{self as driver, State};
use cuota_driver::nvml;
use cuota_driver::table::{self, Hazard};
use cuota_heap::{Blocker, Obstacle, Pass};
use cuota_policy::Bytes;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::{Duration, Instant};

const RETRY_WAKE: Duration = Duration::from_millis(100);
const NVML_TIMEOUT: Duration = Duration::from_secs(10);

/// Keeps a checkpoint from being taken until it is dropped.
pub struct InCall {
    _inside: Pass<'static>,
    was_nested: bool,
}

impl Drop for InCall {
    fn drop(&mut self) {
        tls::local().is_nested.set(self.was_nested);
    }
}

/// Enters the call gate for a call of the program's, and restores the process if it is checkpointed.
pub fn enter(shim: &'static Shim) -> Outcome<InCall> {
    let inside = step_in(shim);
    wake(shim).map(|()| inside)
}

/// Enters the call gate for a question to cuota or to NVML, which is no use of the GPU.
pub fn enter_without_waking(shim: &Shim) -> InCall {
    if !shim.caller().is_inside() {
        shim.checkpoint.questions.fetch_add(1, Relaxed);
    }
    step_in(shim)
}

/// How many calls to the driver the program has begun, apart from launches and copies on their fast path.
pub fn calls_made(shim: &Shim) -> u64 {
    (shim.calls.traffic().div_ceil(2)).wrapping_sub(shim.checkpoint.questions.load(Relaxed))
}

fn step_in(shim: &Shim) -> InCall {
    let (local, caller) = (tls::local(), shim.caller());
    InCall {
        was_nested: local
            .is_nested
            .replace(caller.is_inside() || local.is_in_driver()),
        _inside: shim.calls.enter(caller),
    }
}

/// Lets the process be checkpointed while this thread waits for something. The caller holds no lock, and
/// calls `wake` before it relies on the driver again.
pub fn allow_during<T>(shim: &Shim, wait: impl FnOnce() -> T) -> T {
    match tls::local().is_nested.get() {
        true => wait(),
        false => shim.calls.outside(shim.caller(), wait),
    }
}

/// The devices that the process has memory on, or had before its checkpoint.
fn devices(shim: &Shim) -> impl Iterator<Item = &'static Device> + use<> {
    let accounts = shim.accounts;
    accounts.devices().filter(|device| {
        let totals = device.totals();
        totals.taken() + totals.checkpointed > Bytes::ZERO
            || accounts.contexts.any_on(device.ordinal)
    })
}

/// NVML is asked only once, because its process lists stall other programs.
fn uses_mps(shim: &Shim) -> bool {
    let any = || {
        devices(shim)
            .filter_map(Device::nvml)
            .any(nvml::has_mps_clients)
    };
    devices(shim).next().is_some() && *shim.checkpoint.has_mps.get_or_init(any)
}

/// Why no checkpoint may be tried. A failed one may break the process, so every doubt counts.
pub fn obstacle(shim: &Shim) -> Option<Obstacle> {
    let (accounts, coverage) = (shim.accounts, shim.accounts.coverage);
    let is_usable = shim.settings.checkpoint
        && driver::exists(accounts.driver_version)
        && !shim.checkpoint.is_unusable.load(Relaxed)
        // Only NVML can tell a checkpointed process whether there is room to come back.
        && devices(shim).all(|device| device.nvml().is_some())
        && !uses_mps(shim);
    if devices(shim).any(Device::is_integrated) {
        Some(Obstacle::UnifiedMemory)
    } else if !is_usable {
        Some(Obstacle::NoCheckpoint)
    } else if coverage.has_hazard(Hazard::Shared) {
        Some(Obstacle::Guarded)
    } else if coverage.has_hazard(Hazard::Managed) || shim.heap.driver.host_pages.any_exist() {
        Some(Obstacle::Managed)
    } else if coverage.has_looked_up("libcupti") {
        Some(Obstacle::Profiler)
    } else if !devices(shim).all(Device::could_be_restored) {
        Some(Obstacle::NoRoom)
    } else {
        accounts.obstacle_to_any_move()
    }
}

/// Has the driver move all that the process holds to the host. The caller is inside the call gate.
pub fn suspend(shim: &Shim) -> Result<(), Obstacle> {
    let outcome = match obstacle(shim) {
        _ if shim.is_checkpointed() || devices(shim).next().is_none() => Ok(()),
        Some(obstacle) => Err(obstacle),
        None => {
            trim::trim_all(shim, OWN_WORK_TIMEOUT);
            allow_during(shim, || take(shim))
        }
    };
    *shim.checkpoint.obstacle.lock() = outcome.err();
    shim.publish_all();
    outcome
}

fn take(shim: &Shim) -> Result<(), Obstacle> {
    let deadline = Instant::now() + OWN_WORK_TIMEOUT.limit;
    let not_capturing = || {
        (!shim.gate.capturing())
            .then_some(())
            .ok_or(Obstacle::Capture)
    };
    not_capturing()?;
    let calls = shim
        .calls
        .close(shim.caller(), deadline)
        .ok_or(Obstacle::Busy)?;
    let work = shim
        .gate
        .close(shim.thread(), deadline)
        .ok_or(Obstacle::Busy)?;
    let _changing = shim.checkpoint.changing.lock();
    match shim.gate.blocker() {
        Some(Blocker::Checkpointed) => return Ok(()),
        Some(Blocker::FailedRelocation) => return Err(Obstacle::DriverError),
        Some(Blocker::Suspended) | None => not_capturing()?,
    }
    // What is counted now is what a restore will claim.
    devices(shim).for_each(|device| device.refresh(Refresh::Forced));
    shim.accounts.open_devices.forget();
    obstacle(shim).map_or(Ok(()), Err)?;
    let bytes = devices(shim).map(|device| device.totals().taken()).sum();
    shim.accounts
        .host
        .charge(bytes)
        .map_err(|_| Obstacle::NoRoom)?;
    let timeout = deadline.saturating_duration_since(Instant::now());
    if let Err(status) = driver::lock(timeout.max(OWN_WORK_TIMEOUT.limit / 10)) {
        shim.accounts.host.refund(bytes);
        return Err(match status {
            Status::NOT_READY => Obstacle::Busy,
            Status::NOT_SUPPORTED => give_up(shim),
            _ => Obstacle::DriverError,
        });
    }
    table::set_locked(true);
    calls.set_blocker(Blocker::Checkpointed, true);
    work.set_blocker(Blocker::Checkpointed, true);
    let rooms: Vec<HeldRoom> = devices(shim).map(Device::begin_checkpoint).collect();
    let taken = driver::take();
    let obstacle = match taken {
        Ok(()) if nvml_answers(shim) => {
            log!(shim.settings, "the driver moved {bytes} to the host");
            return Ok(());
        }
        Ok(()) | Err(Status::NOT_SUPPORTED) => give_up(shim),
        Err(Status::OUT_OF_MEMORY) => Obstacle::NoRoom,
        Err(_) => Obstacle::DriverError,
    };
    // If this fails too, the program's next call tries again, and reports the error.
    let _still_locked = bring_back(
        shim,
        rooms,
        taken.map_or(State::Locked, |()| State::Checkpointed),
    );
    Err(obstacle)
}

fn give_up(shim: &Shim) -> Obstacle {
    shim.checkpoint.is_unusable.store(true, Relaxed);
    Obstacle::NoCheckpoint
}

/// NVIDIA does not say whether NVML works in a checkpointed process. If not, the process could never learn
/// that there is room for it again. A thread that gets no answer ends once the process is unlocked.
fn nvml_answers(shim: &Shim) -> bool {
    let (devices, (answer, answered)) = (Vec::from_iter(devices(shim)), mpsc::channel());
    let has_figures = |device: &&Device| device.nvml().and_then(nvml::memory).is_some();
    let asked = process::spawn("cuota-nvml", move || {
        _ = answer.send(devices.iter().all(has_figures))
    });
    asked.is_ok() && answered.recv_timeout(NVML_TIMEOUT) == Ok(true)
}

/// Takes the driver from whatever state it is in to running. `rooms` hold all that the process needs, and
/// `likely` is the state to assume if the driver does not tell. The caller holds `changing`.
fn bring_back(shim: &Shim, rooms: Vec<HeldRoom>, likely: State) -> Outcome {
    let state = driver::state()
        .or_else(|_| driver::state())
        .unwrap_or(likely);
    if state == State::Checkpointed {
        driver::restore().inspect_err(|status| {
            if !shim.checkpoint.has_failed_restore.swap(true, Relaxed) {
                message!(
                    "the driver could not restore this process from its checkpoint (error {})",
                    status.0
                );
            }
        })?;
    }
    let bytes = devices(shim)
        .map(|device| device.totals().checkpointed)
        .sum();
    shim.accounts.host.refund(bytes);
    rooms.into_iter().for_each(HeldRoom::occupy);
    match state {
        State::Running => {}
        State::Locked | State::Checkpointed => driver::unlock().or_else(|_| driver::unlock())?,
        // The program's calls must get the driver's own answers, whatever they are.
        State::Failed => {
            let _best_effort = driver::unlock();
            give_up(shim);
            message!(
                "the driver's checkpoint has failed, and left this process unable to use the GPU"
            );
        }
    }
    // Before the housekeeper can look, or it would find the process idle and suspend it again.
    shim.accounts.devices().for_each(Device::mark_active);
    table::set_locked(false);
    shim.gate.end_checkpoint();
    shim.calls.end_checkpoint();
    Ok(())
}

/// One attempt to restore the process as things stand.
fn restore(shim: &Shim) -> Result<(), Failure> {
    let _changing = shim.checkpoint.changing.lock();
    if !shim.is_checkpointed() {
        return Ok(());
    }
    let away = devices(shim).filter(|device| device.totals().checkpointed > Bytes::ZERO);
    let rooms: Vec<_> = away
        .map(Device::claim_for_restore)
        .collect::<Result<_, _>>()?;
    let likely = if rooms.is_empty() {
        State::Locked
    } else {
        State::Checkpointed
    };
    bring_back(shim, rooms, likely).map_err(Failure::Driver)
}

/// What each device needs for the process to come back.
pub(super) fn requests(shim: &'static Shim) -> impl Iterator<Item = AllocRequest> {
    let each = devices(shim).filter(|device| device.totals().checkpointed > Bytes::ZERO);
    each.map(move |device| AllocRequest {
        shim,
        device,
        call: RESUMING,
        bytes: device.totals().checkpointed + device.unmeasured(),
    })
}

/// One attempt to restore the process, making room if need be. Nothing is lost if there is none.
fn restore_with_reclaim(shim: &'static Shim) -> Result<(), Failure> {
    let mut outcome = Ok(());
    // Room may have to be made on each device in turn.
    for request in requests(shim) {
        outcome = request.retry_with_reclaim(|| restore(shim));
    }
    let outcome = outcome.and_then(|()| restore(shim));
    *shim.checkpoint.obstacle.lock() = outcome.as_ref().err().map(|failure| match failure {
        Failure::Short(_) => Obstacle::NoRoom,
        Failure::Driver(_) => Obstacle::DriverError,
    });
    shim.publish_all();
    outcome
}

fn refuse(shim: &'static Shim, failure: Failure) -> Status {
    let shortfall = |request: &AllocRequest| request.bytes - request.device.room();
    match requests(shim).max_by_key(shortfall) {
        Some(request) => request.refuse(failure),
        None => failure.into(),
    }
}

/// Restores the process if there is room now. The caller is inside the call gate.
pub fn resume(shim: &'static Shim) -> Outcome {
    match shim.is_checkpointed() {
        true => restore_with_reclaim(shim).map_err(|failure| refuse(shim, failure)),
        false => Ok(()),
    }
}

/// Restores the process, waiting for room up to the wake timeout. The caller is inside the call gate.
#[inline]
pub fn wake(shim: &'static Shim) -> Outcome {
    match shim.is_checkpointed() {
        true => wait_and_restore(shim),
        false => Ok(()),
    }
}

#[cold]
#[inline(never)]
fn wait_and_restore(shim: &'static Shim) -> Outcome {
    let deadline = Instant::now().checked_add(shim.settings.wake_timeout);
    // Destructors expect this answer from a driver that has shut down, and nothing is worth bringing back.
    while !process::exiting() {
        let Err(failure) = restore_with_reclaim(shim) else {
            return Ok(());
        };
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(refuse(shim, failure));
        }
        std::thread::sleep(RETRY_WAKE);
    }
    Err(Status::DEINITIALIZED)
}
