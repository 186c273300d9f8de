//! Suspending the process, handing memory to a neighbour that is owed it, and coming back.

use super::request::RESUMING;
use super::{AllocRequest, checkpoint, providers, swap, trim, turns};
use crate::accounts::{Device, Failure};
use crate::process::log;
use crate::shim::{OWN_WORK_TIMEOUT, Shim};
use cuota_config::PoolMode;
use cuota_driver::abi::{Outcome, Status};
use cuota_driver::cuda;
use cuota_heap::{Blocker, Eviction, Obstacle, Timeout};
use cuota_policy::Bytes;
use cuota_policy::alloc::relocation::Occasion;
use cuota_policy::residence::{self, Move, Residence};
use std::sync::atomic::Ordering::Relaxed;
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

pub(super) fn evict(shim: &Shim, eviction: Eviction, timeout: Timeout) -> Result<(), Obstacle> {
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
            let mut published = Instant::now();
            // Publishing takes about as long as a page does on a fast link, and a turn's waiter has no use for it.
            let progress = || {
                if !matches!(eviction, Eviction::Turn { .. }) || published.elapsed() >= RETRY_WAKE {
                    shim.publish_all();
                    published = Instant::now();
                }
            };
            shim.movable()
                .evict(shim.thread(), eviction, timeout, progress)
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

/// Whether the program holds memory that is in no movable pool, beyond contexts and code.
fn has_immovable_memory(shim: &Shim) -> bool {
    shim.accounts.devices().any(|device| {
        let pooled = match device.has_movable_pool() {
            true => shim.report(device).held,
            false => Bytes::ZERO,
        };
        let totals = device.totals();
        totals.taken() - totals.overhead > pooled
    })
}

/// Moves all that can be moved to the host. The movable pool is the better way where it has all the memory:
/// the process can run on from the host, and a failure loses nothing. The caller is inside the call gate.
pub fn suspend(shim: &Shim) -> Result<(), Obstacle> {
    if shim.is_checkpointed() {
        return Ok(());
    }
    providers::ask(shim, providers::Occasion::Asked);
    shim.accounts.devices().for_each(Device::trim_reserves);
    let is_movable = shim.settings.pool == PoolMode::Movable;
    if !is_movable || has_immovable_memory(shim) {
        let outcome = checkpoint::suspend(shim);
        mark_unsettled(shim);
        if !is_movable || matches!(outcome, Ok(()) | Err(Obstacle::Busy)) {
            return outcome;
        }
    }
    // Guarded memory stays, which is a failure only if nothing moved.
    let everything = match shim.takes_turns() {
        true => Eviction::Turn {
            device: None,
            bytes: Bytes::MAX,
        },
        false => Eviction::Suspend,
    };
    match evict(shim, everything, OWN_WORK_TIMEOUT) {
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

/// What must be on the device again before a suspension can end. The swap may stay on the host.
pub(super) fn to_bring_back(shim: &Shim, device: &Device) -> Bytes {
    let beyond_swap = shim.movable().evicted_in_use(Some(device.ordinal)) - shim.swap(device);
    beyond_swap.max(shim.movable().buffered_in_use(device.ordinal))
}

/// Ends a suspension page by page: for a turn-taker, which moves in while another moves out, and for a process
/// with swap, of which only a part may fit. Returns any obstacle but a shortage.
fn restore_by_pages(shim: &'static Shim) -> Result<Option<Obstacle>, Failure> {
    let (movable, thread) = (shim.movable(), shim.thread());
    let has_no_room = |request: AllocRequest| request.device.room() < request.bytes;
    // Otherwise two that wake together could each get half.
    if !turns::is_collecting(shim) && restore_requests(shim).any(has_no_room) {
        return Ok(Some(Obstacle::NoRoom));
    }
    for device in shim.accounts.devices() {
        if movable.evicted_in_use(Some(device.ordinal)) == Bytes::ZERO {
            continue;
        }
        let obstacle =
            movable.restore_part(thread, device.ordinal, Bytes::MAX, OWN_WORK_TIMEOUT)?;
        if obstacle.is_some() && to_bring_back(shim, device) > Bytes::ZERO {
            return Ok(obstacle);
        }
    }
    // Buffers whose blocks have all been freed would still count as out of reach.
    if !movable.run_from_host(thread, OWN_WORK_TIMEOUT) {
        trim::trim_all(shim, OWN_WORK_TIMEOUT);
        return Ok((!movable.run_from_host(thread, OWN_WORK_TIMEOUT)).then_some(Obstacle::Busy));
    }
    Ok(None)
}

/// Brings everything back if there is room as things stand. The caller holds `moving`.
fn restore(shim: &'static Shim) -> Result<(), Failure> {
    let is_by_pages = shim.takes_turns() || shim.settings.swap_max > Bytes::ZERO;
    // Claiming pages only to give them back would meanwhile deny them to the neighbours.
    let is_full = |request: AllocRequest| {
        request
            .device
            .free_on_device()
            .is_some_and(|free| free < request.bytes)
    };
    let outcome = if is_by_pages {
        restore_by_pages(shim)
    } else if restore_requests(shim).any(is_full) {
        Ok(Some(Obstacle::NoRoom))
    } else {
        shim.movable()
            .restore(shim.thread(), OWN_WORK_TIMEOUT, || shim.publish_all())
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
pub(super) fn restore_requests(shim: &'static Shim) -> impl Iterator<Item = AllocRequest> {
    let each = shim.accounts.devices().map(move |device| AllocRequest {
        shim,
        device,
        call: RESUMING,
        bytes: to_bring_back(shim, device),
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
    checkpoint::resume(shim)?;
    cuda::relaxed(|| restore_with_reclaim(shim).map_err(|failure| refuse_restore(shim, failure)))
}

/// Deals with what keeps work from passing the gate. The caller then tries the gate again.
pub fn clear_blocker(shim: &'static Shim, blocker: Blocker) -> Outcome {
    if blocker == Blocker::Checkpointed {
        return checkpoint::wake(shim);
    }
    if blocker == Blocker::FailedRelocation {
        return Ok(shim.movable().repair(shim.thread(), OWN_WORK_TIMEOUT)?);
    }
    let deadline = Instant::now().checked_add(shim.settings.wake_timeout);
    let alone = checkpoint::allow_during(shim, || shim.suspension.waking.lock());
    checkpoint::wake(shim)?;
    while shim.gate.blocker() == Some(Blocker::Suspended) {
        let Err(failure) = restore_with_reclaim(shim) else {
            break;
        };
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            if run_from_host(shim) {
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

fn run_from_host(shim: &Shim) -> bool {
    if shim.takes_turns() {
        let _moving = shim.suspension.moving.lock();
        let _seen_below = shim.movable().map_buffers(shim.thread(), OWN_WORK_TIMEOUT);
    }
    shim.movable()
        .run_from_host(shim.thread(), OWN_WORK_TIMEOUT)
}

/// The housekeeper's part: suspends an idle process, and brings a working one back when there is room.
pub fn maintain(shim: &'static Shim) {
    if shim.settings.pool != PoolMode::Movable && shim.settings.suspend_after.is_none() {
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

/// Any call would end a checkpoint, so a program that still makes some, as to poll an event, is left alone.
fn can_checkpoint_idly(shim: &Shim) -> bool {
    let since_call = shim
        .accounts
        .now_ms()
        .saturating_sub(shim.checkpoint.last_call_ms.load(Relaxed));
    let is_quiet = shim
        .settings
        .suspend_after
        .is_some_and(|after| Duration::from_millis(since_call) >= after);
    let is_needed = shim.settings.pool != PoolMode::Movable || has_immovable_memory(shim);
    if !is_quiet || !is_needed || shim.calls.is_in_use() {
        return false;
    }
    let obstacle = checkpoint::obstacle(shim);
    *shim.checkpoint.obstacle.lock() = obstacle;
    obstacle.is_none()
}

fn suspend_if_at_rest(shim: &Shim) {
    let evictable =
        |device: &Device| shim.heap.report(device.ordinal, false).evictable > Bytes::ZERO;
    // A long kernel is no traffic, but it is work: the program must not be held up for it.
    let at_rest = |device: &Device| {
        shim.heap
            .await_work(shim.thread(), device.ordinal, super::IDLE_TIMEOUT)
    };
    let can_gain = shim.accounts.devices().any(evictable) || can_checkpoint_idly(shim);
    if can_gain && shim.accounts.devices().all(at_rest) {
        let _published = suspend(shim);
    }
}

fn return_if_roomy(shim: &'static Shim) {
    if shim.settings.swap_max > Bytes::ZERO {
        if shim
            .accounts
            .devices()
            .filter(|device| !swap::bring_back(shim, device))
            .count()
            > 0
        {
            mark_unsettled(shim);
        }
        return;
    }
    let roomy =
        |request: AllocRequest| residence::is_room_to_return(request.device.room(), request.bytes);
    let is_due =
        shim.movable().evicted_in_use(None) > Bytes::ZERO && restore_requests(shim).all(roomy);
    if is_due && restore(shim).is_err() {
        mark_unsettled(shim);
    }
}
