//! Suspending the process, handing memory to a neighbour that is owed it, and coming back.

use super::{AllocRequest, providers, trim};
use crate::accounts::{Device, Failure};
use crate::process::log;
use crate::shim::{OWN_WORK_TIMEOUT, Shim};
use cuota_config::PoolMode;
use cuota_driver::abi::{Outcome, Status};
use cuota_heap::{Blocker, Eviction, Obstacle, Timeout};
use cuota_policy::Bytes;
use cuota_policy::alloc::relocation::Occasion;
use cuota_policy::residence::{self, Move, Residence};
use std::time::{Duration, Instant};

const RETRY_WAKE: Duration = Duration::from_millis(100);

fn residence(shim: &Shim) -> Residence {
    let since = |ms| Duration::from_millis(shim.accounts.now_ms().saturating_sub(ms));
    Residence {
        idle: shim.accounts.idle(),
        settled: shim.suspension.unsettled_ms.lock().map(since),
    }
}

fn mark_unsettled(shim: &Shim) {
    *shim.suspension.unsettled_ms.lock() = Some(shim.accounts.now_ms());
}

fn evict(shim: &Shim, eviction: Eviction, timeout: Timeout) -> Result<(), Obstacle> {
    let _moving = shim.suspension.moving.lock();
    let in_use = || {
        shim.accounts
            .devices()
            .filter(|device| shim.accounts.contexts.any_on(device.ordinal))
    };
    let outcome = if shim.settings.pool != PoolMode::Movable {
        Err(Obstacle::NotMovable)
    } else if in_use().any(Device::is_integrated) {
        Err(Obstacle::UnifiedMemory)
    } else {
        let attempt = || {
            shim.movable()
                .evict(shim.thread(), eviction, timeout, || shim.publish_all())
        };
        let host_pages = &shim.heap.driver.host_pages;
        let (were_failing, mut done) = (host_pages.are_failing(), attempt());
        // Host-backed pages that used to work have just stopped, so plain memory is next.
        if done.obstacle == Some(Obstacle::DriverError) && !were_failing && host_pages.are_failing()
        {
            done = attempt();
        }
        log!(shim.settings, "moved {} to the host", done.moved);
        done.obstacle.map_or(Ok(()), Err)
    };
    mark_unsettled(shim);
    *shim.suspension.obstacle.lock() = outcome
        .err()
        .filter(|obstacle| *obstacle == Obstacle::UnifiedMemory);
    shim.publish_all();
    outcome
}

/// Moves all that can be moved to the host. Guarded memory stays, which is a failure only if nothing moved.
pub fn suspend(shim: &Shim) -> Result<(), Obstacle> {
    providers::ask(shim, providers::Occasion::Asked);
    shim.accounts.devices().for_each(Device::trim_reserves);
    match evict(shim, Eviction::Suspend, OWN_WORK_TIMEOUT) {
        Err(Obstacle::Guarded) if shim.movable().evicted_in_use(None) > Bytes::ZERO => Ok(()),
        outcome => outcome,
    }
}

/// Gives `bytes` back to the owner of a reservation, which is a guarantee. Returns whether that much went.
pub fn yield_room(shim: &Shim, device: &Device, bytes: Bytes) -> bool {
    shrink(shim, device, bytes, || true)
}

/// Gives up `bytes` of a device by the cheapest means. Returns whether that much went.
fn shrink(shim: &Shim, device: &Device, bytes: Bytes, may_evict: impl FnOnce() -> bool) -> bool {
    let goal = device.totals().taken() - bytes;
    providers::ask(shim, providers::Occasion::Asked);
    let began = Instant::now();
    trim::trim_all(shim, OWN_WORK_TIMEOUT);
    let missing = || device.totals().taken() - goal;
    let left = || OWN_WORK_TIMEOUT.remaining_since(began);
    if missing() > Bytes::ZERO {
        shim.movable()
            .relocate(shim.thread(), device.ordinal, Occasion::Asked, left());
    }
    if missing() > Bytes::ZERO && may_evict() {
        let (device, bytes) = (device.ordinal, missing());
        let _partly = evict(shim, Eviction::Part { device, bytes }, left());
    }
    missing() == Bytes::ZERO
}

/// `share` is this process's part of what its group holds beyond a limit that has been lowered.
pub fn meet_lowered_limit(shim: &Shim, device: &Device, share: Bytes) {
    let wanted = share > Bytes::ZERO && shim.settings.pool == PoolMode::Movable;
    let residence = residence(shim);
    let may_evict =
        || residence.yields_to_lowered_limit(shim.movable().can_run_from_host(device.ordinal));
    if wanted && residence.is_rested() && !shrink(shim, device, share, may_evict) {
        mark_unsettled(shim);
    }
}

/// Brings everything back if there is room as things stand. The caller holds `moving`.
fn restore(shim: &'static Shim) -> Result<(), Failure> {
    // Claiming pages only to give them back would meanwhile deny them to the neighbours.
    let is_full = |request: AllocRequest| {
        request
            .device
            .free_on_device()
            .is_some_and(|free| free < request.bytes)
    };
    let outcome = match restore_requests(shim).any(is_full) {
        true => Ok(Some(Obstacle::NoRoom)),
        false => shim
            .movable()
            .restore(shim.thread(), OWN_WORK_TIMEOUT, || shim.publish_all()),
    };
    let outcome = outcome.and_then(|obstacle| match obstacle {
        None => Ok(()),
        Some(Obstacle::NoRoom) => Err(Status::OUT_OF_MEMORY.into()),
        Some(_) => Err(Failure::Driver(Status::NOT_READY)),
    });
    *shim.suspension.obstacle.lock() =
        matches!(outcome, Err(Failure::Short(_))).then_some(Obstacle::NoRoom);
    outcome
}

/// One attempt to bring everything back, making room if need be. Nothing is lost if it fails.
fn restore_with_reclaim(shim: &'static Shim) -> Result<(), Failure> {
    let attempt = || {
        let _moving = shim.suspension.moving.lock();
        restore(shim)?;
        // Before the housekeeper can look, or it would find the process idle and suspend it again.
        shim.accounts.devices().for_each(Device::mark_active);
        Ok(())
    };
    let mut outcome = Ok(());
    // Room may have to be made on each device in turn.
    for request in restore_requests(shim) {
        outcome = request.retry_with_reclaim(attempt);
        if outcome.is_ok() {
            break;
        }
    }
    if outcome.is_ok() && shim.gate.has(Blocker::Suspended) {
        outcome = attempt();
    }
    shim.publish_all();
    outcome
}

/// What each device needs for its evicted pages to return.
fn restore_requests(shim: &'static Shim) -> impl Iterator<Item = AllocRequest> {
    let each = shim.accounts.devices().map(move |device| AllocRequest {
        shim,
        device,
        call: "resuming",
        bytes: shim.movable().evicted_in_use(Some(device.ordinal)),
    });
    each.filter(|request| request.bytes > Bytes::ZERO)
}

fn refuse_restore(shim: &'static Shim, failure: Failure) -> Status {
    let shortfall = |request: &AllocRequest| request.bytes - request.device.room();
    match restore_requests(shim).max_by_key(shortfall) {
        Some(request) => request.refuse(failure),
        None => failure.into(),
    }
}

pub fn resume(shim: &'static Shim) -> Outcome {
    restore_with_reclaim(shim).map_err(|failure| refuse_restore(shim, failure))
}

/// Deals with what keeps work from passing the gate. The caller then tries the gate again.
pub fn clear_blocker(shim: &'static Shim, blocker: Blocker) -> Outcome {
    if blocker == Blocker::FailedRelocation {
        return Ok(shim.movable().repair(shim.thread(), OWN_WORK_TIMEOUT)?);
    }
    let deadline = Instant::now().checked_add(shim.settings.wake_timeout);
    let alone = shim.suspension.waking.lock();
    while shim.gate.blocker() == Some(Blocker::Suspended) {
        let Err(failure) = restore_with_reclaim(shim) else {
            break;
        };
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            if shim
                .movable()
                .run_from_host(shim.thread(), OWN_WORK_TIMEOUT)
            {
                shim.publish_all();
                break;
            }
            // Naming a neighbour's user may need the loader.
            drop(alone);
            return Err(refuse_restore(shim, failure));
        }
        std::thread::sleep(RETRY_WAKE);
    }
    Ok(())
}

/// The housekeeper's part: suspends an idle process, and brings a working one back when there is room.
pub fn maintain(shim: &'static Shim) {
    if shim.settings.pool != PoolMode::Movable {
        return;
    }
    let Some(moving) = shim.suspension.moving.try_lock() else {
        return;
    };
    let residence = residence(shim);
    match (
        shim.gate.blocker(),
        residence.due(shim.settings.suspend_after),
    ) {
        (Some(Blocker::FailedRelocation), _) if residence.is_rested() => {
            _ = shim.movable().repair(shim.thread(), OWN_WORK_TIMEOUT)
        }
        (None, Some(Move::Suspend)) => {
            drop(moving);
            suspend_if_at_rest(shim);
        }
        (None, Some(Move::Return)) => return_if_roomy(shim),
        _ => {}
    }
}

fn suspend_if_at_rest(shim: &Shim) {
    let evictable =
        |device: &Device| shim.heap.report(device.ordinal, false).evictable > Bytes::ZERO;
    // A long kernel is no traffic, but it is work: the program must not be held up for it.
    let at_rest = |device: &Device| {
        shim.heap
            .await_work(shim.thread(), device.ordinal, super::IDLE_TIMEOUT)
    };
    if shim.accounts.devices().any(evictable) && shim.accounts.devices().all(at_rest) {
        let _published = suspend(shim);
    }
}

fn return_if_roomy(shim: &'static Shim) {
    let roomy =
        |request: AllocRequest| residence::is_room_to_return(request.device.room(), request.bytes);
    let is_due =
        shim.movable().evicted_in_use(None) > Bytes::ZERO && restore_requests(shim).all(roomy);
    if is_due && restore(shim).is_err() {
        mark_unsettled(shim);
    }
}
