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
use parking_lot::Mutex;
use std::time::{Duration, Instant};

const PATIENCE: Patience = Patience::of(OWN_PATIENCE);
const RETRY_WAKE: Duration = Duration::from_millis(100);
/// Memory stays away at least this long, and a failed attempt to move any is not repeated sooner.
const REST_MS: u64 = 3000;
/// Without host-backed pages an evicted process cannot run, so only one this idle is evicted.
const IDLE_ENOUGH_MS: u64 = 5000;

#[derive(Clone, Copy, Default)]
struct History {
    /// When memory last left the device, or an unasked move last failed.
    unsettled_ms: Option<u64>,
    /// What stopped the last suspension.
    obstacle: Option<Obstacle>,
}

#[derive(Default)]
pub struct Sleep {
    /// Held by the one thread that is waking the process.
    waking: Mutex<()>,
    history: Mutex<History>,
}

impl Sleep {
    pub fn obstacle(&self) -> Option<Obstacle> {
        self.history.lock().obstacle
    }

    fn is_rested(&self, now_ms: u64) -> bool {
        self.history
            .lock()
            .unsettled_ms
            .is_none_or(|since| now_ms >= since + REST_MS)
    }
}

fn idle_ms(shim: &Shim) -> u64 {
    let last_active = shim
        .devices()
        .map(|device| device.activity.counts().last_active_ms)
        .max();
    shim.now_ms()
        .saturating_sub(last_active.unwrap_or_default())
}

fn publish(shim: &Shim) {
    shim.devices().for_each(|device| _ = usage::publish(device));
}

fn evict(shim: &Shim, thread: &Thread, eviction: Eviction) -> Result<(), Obstacle> {
    let in_use = || {
        shim.devices()
            .filter(|device| shim.contexts.any_on(device.ordinal))
    };
    let outcome = if shim.settings.pool != PoolMode::Movable {
        Err(Obstacle::NotMovable)
    } else if in_use().any(Device::is_integrated) {
        Err(Obstacle::UnifiedMemory)
    } else {
        let done = shim
            .heap
            .evict(thread, eviction, PATIENCE, || publish(shim));
        log!(shim.settings, "moved {} to the host", done.moved);
        done.obstacle.map_or(Ok(()), Err)
    };
    *shim.sleep.history.lock() = History {
        unsettled_ms: Some(shim.now_ms()),
        obstacle: outcome.err(),
    };
    publish(shim);
    outcome
}

/// Moves all that can be moved to the host. Guarded memory stays, which is no failure.
pub fn suspend(shim: &Shim, thread: &Thread) -> Result<(), Obstacle> {
    shim.devices().for_each(Device::trim_reserves);
    match evict(shim, thread, Eviction::Suspend) {
        Err(Obstacle::Guarded) => Ok(()),
        outcome => outcome,
    }
}

/// Gives up `bytes` of a device by the cheapest means. Returns whether that much went.
pub fn yield_room(device: &Device, thread: &Thread, bytes: Bytes) -> bool {
    let shim = device.shim;
    let goal = device.totals().taken() - bytes;
    housekeeper::trim_all(shim, thread, PATIENCE);
    let missing = || device.totals().taken() - goal;
    if missing() > Bytes::ZERO {
        shim.heap
            .relocate(thread, device.ordinal, Occasion::Asked, PATIENCE);
    }
    let may_evict = shim.heap.runs_from_host(device.ordinal) || idle_ms(shim) >= IDLE_ENOUGH_MS;
    if missing() > Bytes::ZERO && may_evict {
        let (device, bytes) = (device.ordinal, missing());
        let _partly = evict(shim, thread, Eviction::Part { device, bytes });
    }
    missing() == Bytes::ZERO
}

/// `share` is this process's part of what its group holds beyond a limit that has been lowered.
pub fn meet_lowered_limit(device: &Device, thread: &Thread, share: Bytes) {
    let shim = device.shim;
    let wanted = share > Bytes::ZERO && shim.settings.pool == PoolMode::Movable;
    if wanted && shim.sleep.is_rested(shim.now_ms()) && !yield_room(device, thread, share) {
        shim.sleep.history.lock().unsettled_ms = Some(shim.now_ms());
    }
}

/// One attempt to bring everything back. Nothing is lost if it fails.
fn come_back(shim: &'static Shim, thread: &Thread) -> Result<(), Failure> {
    let restore = || match shim.heap.restore(thread, PATIENCE, || publish(shim))? {
        None => Ok(()),
        Some(Obstacle::NoRoom) => Err(Status::OUT_OF_MEMORY.into()),
        Some(_) => Err(Failure::Driver(Status::NOT_READY)),
    };
    let mut outcome = Ok(());
    // Room may have to be made on each device in turn.
    for wish in wishes(shim, thread) {
        outcome = wish.strive(restore);
        if outcome.is_ok() {
            break;
        }
    }
    outcome = outcome.and_then(|()| {
        if GATE.has(Trouble::Asleep) {
            restore()
        } else {
            Ok(())
        }
    });
    if outcome.is_ok() {
        shim.sleep.history.lock().obstacle = None;
        shim.devices()
            .for_each(|device| device.activity.counts().last_active_ms = shim.now_ms());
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
    match wishes(shim, thread).next() {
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
    let _alone = shim.sleep.waking.lock();
    while GATE.trouble() == Some(Trouble::Asleep) {
        let Err(failure) = come_back(shim, thread) else {
            break;
        };
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return match shim.heap.run_from_host(thread, PATIENCE) {
                true => Ok(()),
                false => Err(explain(shim, thread, failure)),
            };
        }
        std::thread::sleep(RETRY_WAKE);
    }
    Ok(())
}

/// The housekeeper's part: suspends an idle process, and brings a working one back when there is room.
pub fn tend(shim: &'static Shim, thread: &Thread) {
    if shim.settings.pool != PoolMode::Movable || !shim.sleep.is_rested(shim.now_ms()) {
        return;
    }
    let idle = Duration::from_millis(idle_ms(shim));
    match GATE.trouble() {
        Some(Trouble::Stranded) => _ = shim.heap.mend(thread, PATIENCE),
        Some(Trouble::Asleep) => {}
        None if shim
            .settings
            .suspend_after
            .is_some_and(|after| idle >= after) =>
        {
            let evictable =
                |device: &Device| shim.heap.report(device.ordinal, false).evictable > Bytes::ZERO;
            // A long kernel is no traffic, but it is work: the program must not be held up for it.
            let at_rest = |device: &Device| {
                shim.heap
                    .await_work(thread, device.ordinal, Patience::of(Duration::ZERO))
            };
            if shim.devices().any(evictable) && shim.devices().all(at_rest) {
                let _published = suspend(shim, thread);
            }
        }
        None if idle.as_millis() < REST_MS.into() && shim.heap.away(None) > Bytes::ZERO => {
            // An eighth to spare, so that the next small request of a neighbour does not evict it again.
            let roomy = |wish: Wish| wish.device.room() >= wish.bytes + wish.bytes.scaled(1, 8);
            if wishes(shim, thread).all(roomy)
                && !matches!(
                    shim.heap.restore(thread, PATIENCE, || publish(shim)),
                    Ok(None)
                )
            {
                shim.sleep.history.lock().unsettled_ms = Some(shim.now_ms());
            }
        }
        None => {}
    }
}
