//! Waiting for a turn, and giving way to another's. `cuota_policy::turns` decides who does which.
//!
//! A waiter holds no lock, and never the housekeeper: its process must be able to give way meanwhile.

use super::{AllocRequest, checkpoint, providers, suspension, trim};
use crate::accounts::{Device, Failure};
use crate::process::{self, log, message};
use crate::shim::turns::{Slice, Waiting};
use crate::shim::{OWN_WORK_TIMEOUT, Shim};
use cuota_driver::abi::Outcome;
use cuota_heap::{Blocker, Eviction, Obstacle};
use cuota_ledger::{AccountId, AskedToGiveWay, Member};
use cuota_policy::Bytes;
use cuota_policy::alloc::GRANULE;
use cuota_policy::turns::{self, Other, Step, Ticket};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

const BEAT: Duration = Duration::from_millis(50);
/// How often a waiter looks: while room is being made for it, and otherwise.
const QUICK_LOOK: Duration = Duration::from_millis(1);
const SLOW_LOOK: Duration = Duration::from_millis(10);
/// What is asked for where the accounts show room and the driver has none.
const BLIND_STEP: Bytes = Bytes::mib(32);
/// The accounts and the device's free memory are not read at one instant, so one look proves no lack.
const DOUBT: Duration = Duration::from_millis(300);
/// How long holders that are running may keep failing to give way, as in a long kernel or a capture.
const LONGEST_FAILURE: Duration = Duration::from_secs(300);
const LONGEST_REST: Duration = Duration::from_secs(1);

/// Starts the thread that tells the others whether this process is alive and whether it is idle. It makes no
/// driver call, so a long move does not silence it.
pub fn start(shim: &'static Shim) {
    let beat = move || {
        while !process::exiting() {
            shim.update_turns(|_| ());
            std::thread::sleep(BEAT);
        }
    };
    if shim.takes_turns()
        && let Err(error) = process::spawn("cuota-turns", beat)
    {
        message!("other turn-takers will take this process to be stopped: {error}");
    }
}

/// One thread's wait. Dropping it leaves the queue.
struct Waiter {
    request: AllocRequest,
    member: &'static Member,
    account: AccountId,
    ticket: Ticket,
    asked: Option<AskedToGiveWay>,
    /// When the moving began that is about to win the turn.
    switch_began: Option<Instant>,
    /// Since when nobody who was asked has made any room.
    failing_since: Option<Instant>,
    hopeless_since: Option<Instant>,
    /// For each that has failed to give way: when, and for how long it is left alone.
    resting: FxHashMap<u64, (Instant, Duration)>,
    has_asked_for_caches: bool,
    has_won: bool,
}

impl AllocRequest {
    /// Waits until `attempt` finds room. `None` if taking turns cannot make that.
    pub(super) fn wait_for_turn<T>(
        self,
        mut attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Option<Result<T, Failure>> {
        let (shim, is_checkpointed) = (self.shim, self.shim.is_checkpointed());
        let mut waiter = Waiter::join(self)?;
        loop {
            let request = waiter.request.neediest();
            waiter.turn_to(request)?;
            let (needs, free) = (request.missing(), request.device.free_on_device());
            let room = request.device.bounds(free).free(Bytes::ZERO);
            let others = waiter.look(needs, free);
            let is_stream = self.is_return() && !is_checkpointed && is_collecting(shim);
            let may_take = turns::may_take_room(waiter.ticket, &others);
            if may_take && (room >= needs || is_stream && room >= GRANULE) {
                let began = Instant::now();
                match attempt() {
                    Err(Failure::Short(shortage)) if shortage.is_shared() => {}
                    outcome => {
                        waiter.switch_began.get_or_insert(began);
                        waiter.has_won = outcome.is_ok();
                        return Some(outcome);
                    }
                }
                if request.missing() < needs {
                    continue;
                }
            }
            let nap = match (may_take, needs - room) {
                (false, _) => SLOW_LOOK,
                (true, Bytes::ZERO) => waiter.make_room(BLIND_STEP, &others, true)?,
                (true, missing) => waiter.make_room(missing, &others, false)?,
            };
            if is_checkpointed {
                std::thread::sleep(nap);
                continue;
            }
            checkpoint::allow_during(shim, || std::thread::sleep(nap));
            if let Err(status) = self.wake_in_place() {
                return Some(Err(Failure::Driver(status)));
            }
        }
    }

    /// The process may have given way while it waited. It comes back without leaving the queue, or two that
    /// are growing could each lose their place between coming back and allocating, for ever.
    fn wake_in_place(self) -> Outcome {
        let shim = self.shim;
        checkpoint::wake(shim)?;
        match shim.gate.has(Blocker::Suspended) && !self.is_return() && !shim.thread().is_inside() {
            true => suspension::clear_blocker(shim, Blocker::Suspended),
            false => Ok(()),
        }
    }
}

/// Whether others have been asked to make room for this process, which may then take it page by page.
pub fn is_collecting(shim: &Shim) -> bool {
    shim.turns
        .lock()
        .waiting
        .as_ref()
        .is_some_and(|waiting| waiting.is_collecting)
}

impl Waiter {
    fn join(request: AllocRequest) -> Option<Self> {
        let (member, account) = request.device.ledger?;
        let ticket = request.shim.update_turns(|turns| {
            let kept = turns.running_slice().map(|slice| slice.ticket);
            let ticket = kept.unwrap_or_else(|| member.new_ticket(turns.has_just_woken()));
            let (since, is_collecting) = (Instant::now(), false);
            let waiting = turns.waiting.get_or_insert(Waiting {
                threads: 0,
                ticket,
                since,
                is_collecting,
            });
            waiting.threads += 1;
            waiting.ticket
        });
        Some(Self {
            request,
            member,
            account,
            ticket,
            asked: None,
            switch_began: None,
            failing_since: None,
            hopeless_since: None,
            resting: FxHashMap::default(),
            has_asked_for_caches: false,
            has_won: false,
        })
    }

    /// Goes on waiting on the request's device, and keeps its place on any earlier one.
    fn turn_to(&mut self, request: AllocRequest) -> Option<()> {
        (self.request, self.account) = (request, request.device.ledger?.1);
        Some(())
    }

    /// Notes what is needed, for the next beat to publish, and reads the other turn-takers.
    fn look(&self, needs: Bytes, free: Option<Bytes>) -> Vec<Other> {
        let (device, mut others) = (
            self.request.device.ordinal,
            self.member.turn_takers(self.account, free),
        );
        let mut turns = self.request.shim.turns.lock();
        turns.needs.insert(device, needs.max(Bytes(1)));
        turns.find_silent(device, &mut others);
        for other in &mut others {
            let rest = self.resting.get(&other.member);
            other.is_resting = rest.is_some_and(|(since, length)| since.elapsed() < *length);
        }
        others
    }

    /// One step towards `missing` more room. Returns how long to sleep, or `None` to give up.
    fn make_room(&mut self, missing: Bytes, others: &[Other], is_guess: bool) -> Option<Duration> {
        if self
            .failing_since
            .is_some_and(|since| since.elapsed() > LONGEST_FAILURE)
        {
            return None;
        }
        if self.asked.is_some() {
            self.follow_request(others);
            return Some(QUICK_LOOK);
        }
        if self.takes_caches(missing) {
            return Some(Duration::ZERO);
        }
        // A guess may be too large, and any room at all may do.
        let most: Bytes = others.iter().map(|other| other.yieldable).sum();
        let missing = if is_guess {
            missing.min(most).max(GRANULE)
        } else {
            missing
        };
        let patience = match turns::next_step(self.ticket, missing, others) {
            Step::Ask { member, bytes } => {
                self.ask(member, bytes);
                None
            }
            Step::Wait => None,
            Step::AwaitSilent => Some(self.request.shim.settings.wake_timeout),
            Step::GiveUp if others.is_empty() => return None,
            Step::GiveUp => Some(DOUBT),
        };
        self.hopeless_since = patience.map(|_| self.hopeless_since.unwrap_or_else(Instant::now));
        match self.hopeless_since.zip(patience) {
            Some((since, patience)) if since.elapsed() >= patience => None,
            _ if self.asked.is_some() => Some(Duration::ZERO),
            _ => Some(SLOW_LOOK),
        }
    }

    /// Those that fit together once their caches are gone must not take turns.
    fn takes_caches(&mut self, missing: Bytes) -> bool {
        let device = self.request.device;
        let cache = || {
            device
                .group_view(device.free_on_device())
                .map(|view| view.neighbours_cache)
        };
        !std::mem::replace(&mut self.has_asked_for_caches, true)
            && cache() >= Some(missing)
            && self.member.ask_neighbours(
                self.account,
                None,
                missing,
                Instant::now() + LONGEST_REST,
            )
    }

    fn ask(&mut self, other: u64, bytes: Bytes) {
        // This is published first, or the one that gives way would come straight back into the room.
        self.request.shim.update_turns(|turns| {
            turns
                .waiting
                .iter_mut()
                .for_each(|waiting| waiting.is_collecting = true);
        });
        self.switch_began.get_or_insert_with(Instant::now);
        self.failing_since.get_or_insert_with(Instant::now);
        self.asked = self
            .member
            .ask_to_give_way(self.account, other, bytes, self.ticket);
    }

    /// Ends the open request once it has been answered, or cannot be.
    fn follow_request(&mut self, others: &[Other]) {
        let Some(asked) = &mut self.asked else { return };
        let member = asked.member();
        let is_running = others.iter().any(|it| it.member == member && !it.is_silent);
        match asked.poll() {
            None if is_running => return,
            Some(true) => self.failing_since = None,
            None | Some(false) => {
                let earlier = self.resting.get(&member).map(|(_, length)| *length);
                let length = earlier.map_or(SLOW_LOOK, |earlier| LONGEST_REST.min(earlier * 2));
                self.resting.insert(member, (Instant::now(), length));
                self.switch_began = None;
            }
        }
        self.asked = None;
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let shim = self.request.shim;
        let switch = self
            .switch_began
            .map(|began| began.elapsed())
            .unwrap_or_default();
        let length = shim
            .settings
            .turn_slice
            .unwrap_or(turns::slice_after(switch));
        shim.update_turns(|turns| {
            if self.has_won {
                let (began, ticket) = (Instant::now(), self.ticket);
                match turns.running_slice().is_some() {
                    // Growing makes the next switch longer, so it may lengthen the slice. It never renews it.
                    true => turns
                        .slice
                        .iter_mut()
                        .for_each(|it| it.length = it.length.max(length)),
                    false => {
                        turns.slice = Some(Slice {
                            began,
                            length,
                            switch,
                            ticket,
                        })
                    }
                }
            }
            turns.keep_active();
            turns
                .waiting
                .iter_mut()
                .for_each(|waiting| waiting.threads -= 1);
            if turns
                .waiting
                .take_if(|waiting| waiting.threads == 0)
                .is_some()
            {
                turns.needs.clear();
            }
        });
    }
}

/// Serves another turn-taker's request. Returns whether any room was made.
pub fn give_way(shim: &Shim, device: &Device, bytes: Bytes, asker: Ticket) -> bool {
    let is_due = || shim.update_turns(|turns| turns.on(device.ordinal).gives_way_to(asker));
    if !shim.takes_turns() || shim.is_checkpointed() || !is_due() {
        return false;
    }
    let before = device.totals().taken();
    let missing = || device.totals().taken() - (before - bytes);
    providers::ask(shim, providers::Occasion::Needed);
    trim::trim_all(shim, OWN_WORK_TIMEOUT);
    if missing() > Bytes::ZERO {
        // The slice ends first, or the program's next call would queue with the ticket that won it.
        let slice = shim.update_turns(|turns| turns.slice.take());
        if let Err(obstacle) = move_out(shim, device, missing()) {
            log!(shim.settings, "could not give way: {obstacle:?}");
            if !shim.is_suspended() {
                shim.update_turns(|turns| turns.slice = turns.slice.take().or(slice));
            }
        }
    }
    assess(shim);
    device.totals().taken() < before
}

/// Pages are the quicker way, and only as many move as are needed. A checkpoint takes everything.
fn move_out(shim: &Shim, device: &Device, bytes: Bytes) -> Result<(), Obstacle> {
    let report = shim.report(device);
    if report.evictable + report.sparse < bytes || shim.accounts.obstacle().is_some() {
        let outcome = checkpoint::suspend(shim);
        if matches!(outcome, Ok(()) | Err(Obstacle::Busy | Obstacle::Capture)) {
            return outcome;
        }
    }
    let device = Some(device.ordinal);
    suspension::evict(shim, Eviction::Turn { device, bytes }, OWN_WORK_TIMEOUT)
}

/// Works out what the process could not give up on each device.
pub fn assess(shim: &Shim) {
    let (host_room, kept) = (shim.accounts.host.room(), shim.heap.driver.buffers.kept());
    let in_all: Bytes = shim
        .accounts
        .devices()
        .map(|device| device.totals().taken())
        .sum();
    let is_all_movable = in_all <= host_room && checkpoint::obstacle(shim).is_none();
    let immovable = |device: &Device| {
        let (taken, report) = (device.totals().taken(), shim.report(device));
        let paged = match shim.accounts.obstacle() {
            None => report.evictable.min(host_room + kept) + report.sparse,
            Some(_) => Bytes::ZERO,
        };
        (device.ordinal, taken - report.cached - paged)
    };
    let each = shim
        .accounts
        .devices()
        .filter(|_| !is_all_movable)
        .map(immovable)
        .collect();
    shim.update_turns(|turns| turns.immovable = each);
}

/// The housekeeper's part.
pub fn maintain(shim: &Shim) {
    if !shim.takes_turns() {
        return;
    }
    let buffers = &shim.heap.driver.buffers;
    if let (Some(unused), Some(device)) = (buffers.due_to_drop(), shim.accounts.devices().next()) {
        let drop_kept = || _ = buffers.drop_kept(unused);
        shim.heap.when_idle(
            shim.thread(),
            device.ordinal,
            super::IDLE_TIMEOUT,
            drop_kept,
        );
    }
    assess(shim);
}
