//! This process's turns, as it publishes them. `reclaim::turns` waits for them and gives them up.

use super::Shim;
use crate::accounts::Device;
use cuota_policy::Bytes;
use cuota_policy::turns::{self, Other, Ticket, Turn};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// A process counts as having been idle for this long after it starts to work again.
const JUST_WOKEN: Duration = Duration::from_secs(1);

pub struct Slice {
    pub began: Instant,
    pub length: Duration,
    pub switch: Duration,
    /// The place that won it. A process that grows during its slice keeps that.
    pub ticket: Ticket,
}

/// Its threads share one place in the queue.
pub struct Waiting {
    pub threads: usize,
    pub ticket: Ticket,
    pub since: Instant,
    pub is_collecting: bool,
}

/// By device.
pub type Amounts = FxHashMap<u32, Bytes>;

pub struct Turns {
    pub slice: Option<Slice>,
    pub waiting: Option<Waiting>,
    pub needs: Amounts,
    pub immovable: Amounts,
    beat: u64,
    traffic: u64,
    last_active: Instant,
    /// When it last began to work after being idle.
    woken: Option<Instant>,
    /// Each other turn-taker's last beat, and when that was first seen.
    heard: FxHashMap<(u32, u64), (u64, Instant)>,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            slice: None,
            waiting: None,
            needs: Amounts::default(),
            immovable: Amounts::default(),
            beat: 0,
            traffic: 0,
            last_active: Instant::now(),
            woken: None,
            heard: FxHashMap::default(),
        }
    }
}

impl Turns {
    pub fn mark_active(&mut self) {
        if self.last_active.elapsed() >= turns::IDLE {
            self.woken = Some(Instant::now());
        }
        self.last_active = Instant::now();
    }

    /// Waiting is no idleness, and no waking either.
    pub fn keep_active(&mut self) {
        (self.last_active, self.woken) = (Instant::now(), None);
    }

    pub fn has_just_woken(&self) -> bool {
        self.woken.is_some_and(|woken| woken.elapsed() < JUST_WOKEN)
    }

    pub fn running_slice(&self) -> Option<&Slice> {
        self.slice
            .as_ref()
            .filter(|slice| slice.began.elapsed() < slice.length)
    }

    pub fn on(&self, device: u32) -> Turn {
        let (slice, waiting) = (self.slice.as_ref(), self.waiting.as_ref());
        let of_device = |amounts: &Amounts| amounts.get(&device).copied().unwrap_or_default();
        Turn {
            beat: self.beat,
            idle: self.last_active.elapsed(),
            slice: slice.map(|it| it.length).unwrap_or_default(),
            used: slice.map(|it| it.began.elapsed()).unwrap_or_default(),
            switch: slice.map(|it| it.switch).unwrap_or_default(),
            immovable: of_device(&self.immovable),
            ticket: waiting.map(|it| it.ticket),
            waited: waiting.map(|it| it.since.elapsed()).unwrap_or_default(),
            needs: of_device(&self.needs),
            is_collecting: waiting.is_some_and(|it| it.is_collecting),
        }
    }

    /// Marks those of `others` whose beat has stood still for too long.
    pub fn find_silent(&mut self, device: u32, others: &mut [Other]) {
        let is_present = |member| others.iter().any(|other| other.member == member);
        self.heard
            .retain(|(on, member), _| *on != device || is_present(*member));
        for other in others {
            let fresh = (other.turn.beat, Instant::now());
            let heard = self.heard.entry((device, other.member)).or_insert(fresh);
            if heard.0 != other.turn.beat {
                *heard = fresh;
            }
            other.is_silent = heard.1.elapsed() >= turns::SILENCE;
        }
    }
}

impl Shim {
    pub fn takes_turns(&self) -> bool {
        self.settings.turns && self.accounts.member.is_some()
    }

    /// Looks at what the program has been doing, applies `change`, and publishes the result. This makes no
    /// driver call. The lock is held while the ledger is written, so that no older state follows a newer one.
    pub fn update_turns<T>(&self, change: impl FnOnce(&mut Turns) -> T) -> T {
        let turns = &mut *self.turns.lock();
        let traffic = self.gate.traffic();
        let has_worked = std::mem::replace(&mut turns.traffic, traffic) != traffic;
        // Threads that a checkpoint has stopped at the gate cannot be seen.
        let may_be_stopped = self.calls.is_closed() && turns.last_active.elapsed() < turns::IDLE;
        if has_worked || may_be_stopped || turns.waiting.is_some() || self.calls.is_in_use() {
            turns.mark_active();
        }
        let result = change(turns);
        turns.beat += 1;
        let publish = |device: &Device| {
            let (member, account) = device.ledger?;
            member.publish_turn(account, turns.on(device.ordinal));
            Some(())
        };
        self.accounts
            .devices()
            .for_each(|device| _ = publish(device));
        result
    }
}
