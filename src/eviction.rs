//! Suspending the process, handing memory to a neighbour that is owed it, and coming back.

use crate::abi::{Outcome, Status};
use crate::account::{Device, Failure};
use crate::reclaim::{OWN_PATIENCE, Wish};
use crate::say::log;
use crate::shim::{GATE, Shim};
use crate::{housekeeper, usage};
use cuota_heap::{Eviction, Obstacle, Patience, Thread, Trouble};
use cuota_ledger::PoolMode;
use cuota_policy::Bytes;
use cuota_policy::alloc::relocation::Occasion;
use cuota_policy::residence::{self, Move, Residence};
use parking_lot::Mutex;
use std::time::{Duration, Instant};

const PATIENCE: Patience = Patience::of(OWN_PATIENCE);
const RETRY_WAKE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default)]
struct History {
    /// When memory last left the device, or an unasked move last failed.
    unsettled_ms: Option<u64>,
    /// What the heap cannot know: that eviction was declined, or that there was no room to return to.
    obstacle: Option<Obstacle>,
}

#[derive(Default)]
pub struct Sleep {
    /// Held by the one thread that is waking the process.
    waking: Mutex<()>,
    /// Held while memory leaves or returns, so that the housekeeper, on seeing half of a suspension,
    /// does not undo it.
    moving: Mutex<()>,
    history: Mutex<History>,
}

impl Sleep {
    pub fn obstacle(&self) -> Option<Obstacle> {
        self.history.lock().obstacle
    }
}

fn residence(shim: &Shim) -> Residence {
    let since = |ms| Duration::from_millis(shim.now_ms().saturating_sub(ms));
    let last_active = shim
        .devices()
        .map(|device| device.activity.counts().last_active_ms)
        .max();
    Residence {
        idle: since(last_active.unwrap_or_default()),
        settled: shim.sleep.history.lock().unsettled_ms.map(since),
    }
}

fn publish(shim: &Shim) {
    shim.devices().for_each(|device| _ = usage::publish(device));
}

fn evict(
    shim: &Shim,
    thread: &Thread,
    eviction: Eviction,
    patience: Patience,
) -> Result<(), Obstacle> {
    let _moving = shim.sleep.moving.lock();
    let in_use = || {
        shim.devices()
            .filter(|device| shim.contexts.any_on(device.ordinal))
    };
    let outcome = if shim.settings.pool != PoolMode::Movable {
        Err(Obstacle::NotMovable)
    } else if in_use().any(Device::is_integrated) {
        Err(Obstacle::UnifiedMemory)
    } else {
        let attempt = || {
            shim.heap
                .evict(thread, eviction, patience, || publish(shim))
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
    *shim.sleep.history.lock() = History {
        unsettled_ms: Some(shim.now_ms()),
        obstacle: outcome
            .err()
            .filter(|obstacle| *obstacle == Obstacle::UnifiedMemory),
    };
    publish(shim);
    outcome
}

/// Moves all that can be moved to the host. Guarded memory stays, which is a failure only if nothing moved.
pub fn suspend(shim: &Shim, thread: &Thread) -> Result<(), Obstacle> {
    shim.devices().for_each(Device::trim_reserves);
    match evict(shim, thread, Eviction::Suspend, PATIENCE) {
        Err(Obstacle::Guarded) if shim.heap.away(None) > Bytes::ZERO => Ok(()),
        outcome => outcome,
    }
}

/// Gives `bytes` back to the owner of a reservation, which is a guarantee. Returns whether that much went.
pub fn yield_room(device: &Device, thread: &Thread, bytes: Bytes) -> bool {
    shrink(device, thread, bytes, || true)
}

/// Gives up `bytes` of a device by the cheapest means. Returns whether that much went.
fn shrink(
    device: &Device,
    thread: &Thread,
    bytes: Bytes,
    may_evict: impl FnOnce() -> bool,
) -> bool {
    let shim = device.shim;
    let goal = device.totals().taken() - bytes;
    let began = Instant::now();
    housekeeper::trim_all(shim, thread, PATIENCE);
    let missing = || device.totals().taken() - goal;
    if missing() > Bytes::ZERO {
        shim.heap.relocate(
            thread,
            device.ordinal,
            Occasion::Asked,
            PATIENCE.left_since(began),
        );
    }
    if missing() > Bytes::ZERO && may_evict() {
        let (device, bytes) = (device.ordinal, missing());
        let _partly = evict(
            shim,
            thread,
            Eviction::Part { device, bytes },
            PATIENCE.left_since(began),
        );
    }
    missing() == Bytes::ZERO
}

/// `share` is this process's part of what its group holds beyond a limit that has been lowered.
pub fn meet_lowered_limit(device: &Device, thread: &Thread, share: Bytes) {
    let shim = device.shim;
    let wanted = share > Bytes::ZERO && shim.settings.pool == PoolMode::Movable;
    let residence = residence(shim);
    let may_evict = || residence.yields_to_lowered_limit(shim.heap.runs_from_host(device.ordinal));
    if wanted && residence.is_rested() && !shrink(device, thread, share, may_evict) {
        shim.sleep.history.lock().unsettled_ms = Some(shim.now_ms());
    }
}

/// Brings everything back if there is room as things stand. The caller holds `moving`.
fn restore(shim: &'static Shim, thread: &Thread) -> Result<(), Failure> {
    // Claiming pages only to give them back would meanwhile deny them to the neighbours.
    let is_full = |wish: Wish| {
        wish.device
            .free_on_device()
            .is_some_and(|free| free < wish.bytes)
    };
    let outcome = match wishes(shim, thread).any(is_full) {
        true => Ok(Some(Obstacle::NoRoom)),
        false => shim.heap.restore(thread, PATIENCE, || publish(shim)),
    };
    let outcome = outcome.and_then(|obstacle| match obstacle {
        None => Ok(()),
        Some(Obstacle::NoRoom) => Err(Status::OUT_OF_MEMORY.into()),
        Some(_) => Err(Failure::Driver(Status::NOT_READY)),
    });
    shim.sleep.history.lock().obstacle =
        matches!(outcome, Err(Failure::Short(_))).then_some(Obstacle::NoRoom);
    outcome
}

/// One attempt to bring everything back, making room if need be. Nothing is lost if it fails.
fn come_back(shim: &'static Shim, thread: &Thread) -> Result<(), Failure> {
    let attempt = || {
        let _moving = shim.sleep.moving.lock();
        restore(shim, thread)?;
        // Before the housekeeper can look, or it would find the process idle and suspend it again.
        shim.devices()
            .for_each(|device| device.activity.counts().last_active_ms = shim.now_ms());
        Ok(())
    };
    let mut outcome = Ok(());
    // Room may have to be made on each device in turn.
    for wish in wishes(shim, thread) {
        outcome = wish.strive(attempt);
        if outcome.is_ok() {
            break;
        }
    }
    if outcome.is_ok() && GATE.has(Trouble::Asleep) {
        outcome = attempt();
    }
    publish(shim);
    outcome
}

fn wishes<'a>(shim: &'static Shim, thread: &'a Thread) -> impl Iterator<Item = Wish<'a>> {
    let each = shim.devices().map(move |device| Wish {
        thread,
        device,
        call: "resuming",
        bytes: shim.heap.away(Some(device.ordinal)),
    });
    each.filter(|wish| wish.bytes > Bytes::ZERO)
}

fn explain(shim: &'static Shim, thread: &Thread, failure: Failure) -> Status {
    let shortfall = |wish: &Wish| wish.bytes - wish.device.room();
    match wishes(shim, thread).max_by_key(shortfall) {
        Some(wish) => wish.give_up(failure),
        None => failure.into(),
    }
}

pub fn resume(shim: &'static Shim, thread: &Thread) -> Outcome {
    come_back(shim, thread).map_err(|failure| explain(shim, thread, failure))
}

/// Deals with what keeps work from passing the gate. The caller then tries the gate again.
pub fn attend(shim: &'static Shim, thread: &Thread, trouble: Trouble) -> Outcome {
    if trouble == Trouble::Stranded {
        return Ok(shim.heap.mend(thread, PATIENCE)?);
    }
    let deadline = Instant::now().checked_add(shim.settings.wake_timeout);
    let alone = shim.sleep.waking.lock();
    while GATE.trouble() == Some(Trouble::Asleep) {
        let Err(failure) = come_back(shim, thread) else {
            break;
        };
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            if shim.heap.run_from_host(thread, PATIENCE) {
                publish(shim);
                break;
            }
            // Naming a neighbour's user may need the loader.
            drop(alone);
            return Err(explain(shim, thread, failure));
        }
        std::thread::sleep(RETRY_WAKE);
    }
    Ok(())
}

/// The housekeeper's part: suspends an idle process, and brings a working one back when there is room.
pub fn tend(shim: &'static Shim, thread: &Thread) {
    if shim.settings.pool != PoolMode::Movable {
        return;
    }
    let Some(moving) = shim.sleep.moving.try_lock() else {
        return;
    };
    let residence = residence(shim);
    match (GATE.trouble(), residence.due(shim.settings.suspend_after)) {
        (Some(Trouble::Stranded), _) if residence.is_rested() => {
            _ = shim.heap.mend(thread, PATIENCE)
        }
        (None, Some(Move::Suspend)) => {
            drop(moving);
            suspend_if_at_rest(shim, thread);
        }
        (None, Some(Move::Return)) => return_if_roomy(shim, thread),
        _ => {}
    }
}

fn suspend_if_at_rest(shim: &Shim, thread: &Thread) {
    let evictable =
        |device: &Device| shim.heap.report(device.ordinal, false).evictable > Bytes::ZERO;
    // A long kernel is no traffic, but it is work: the program must not be held up for it.
    let at_rest = |device: &Device| {
        shim.heap.await_work(
            thread,
            device.ordinal,
            Patience::of(housekeeper::IDLE_PATIENCE),
        )
    };
    if shim.devices().any(evictable) && shim.devices().all(at_rest) {
        let _published = suspend(shim, thread);
    }
}

fn return_if_roomy(shim: &'static Shim, thread: &Thread) {
    let roomy = |wish: Wish| residence::is_room_to_return(wish.device.room(), wish.bytes);
    let is_due = shim.heap.away(None) > Bytes::ZERO && wishes(shim, thread).all(roomy);
    if is_due && restore(shim, thread).is_err() {
        shim.sleep.history.lock().unsettled_ms = Some(shim.now_ms());
    }
}
