//! Taking turns on a device: who is first in the queue, who gives way, and for how long a turn lasts.
//!
//! Only the first in the queue asks anyone to give way. A place in the queue is a time, and a holder is
//! protected only for its slice, so every waiter comes first in the end and then gets its room.

use crate::Bytes;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A process that has not used the GPU for this long is idle, unless it takes longer than that to move.
pub const IDLE: Duration = Duration::from_millis(200);
/// A turn-taker that has shown no life for this long is passed over.
pub const SILENCE: Duration = Duration::from_secs(2);
/// A slice is this many times as long as the switch that began it.
const SLICE_PER_SWITCH: u32 = 20;
const SHORTEST_SLICE: Duration = Duration::from_secs(1);
const LONGEST_SLICE: Duration = Duration::from_secs(120);

/// A place in the queue. The lowest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket {
    time_ms: u64,
    /// Breaks ties.
    member: u64,
    was_idle: bool,
}

/// What a process publishes about its turns on one device. It is a stored format: all zeroes mean that it
/// takes none. Times are lengths, so that no two processes need the same clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    /// Rises several times a second while the process runs.
    pub beat: u64,
    pub idle: Duration,
    /// The length of its slice, or zero if it has none; and how much of that has passed.
    pub slice: Duration,
    pub used: Duration,
    /// How long the switch took that began the slice.
    pub switch: Duration,
    /// What it could not give up.
    pub immovable: Bytes,
    /// Set while it waits, on any device.
    pub ticket: Option<Ticket>,
    pub waited: Duration,
    /// What it waits for on this device.
    pub needs: Bytes,
    /// It has asked others to give way, so the room that appears is its own.
    pub is_collecting: bool,
}

/// Another turn-taker on the device.
#[derive(Clone, Copy, Debug)]
pub struct Other {
    pub member: u64,
    pub turn: Turn,
    /// What its leaving would add to the asker's room.
    pub yieldable: Bytes,
    pub is_silent: bool,
    /// It has just failed to give way.
    pub is_resting: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Somebody else is first, or the holders' slices are not over.
    Wait,
    Ask {
        member: u64,
        bytes: Bytes,
    },
    /// There is enough only with those that have fallen silent.
    AwaitSilent,
    /// Turns cannot make the room.
    GiveUp,
}

impl Ticket {
    /// One that has been idle goes ahead of those that have waited for less than the longest slice.
    pub fn new(now: Duration, member: u64, was_idle: bool) -> Self {
        let time = now.saturating_sub(LONGEST_SLICE * u32::from(was_idle));
        Self {
            time_ms: time.as_millis() as u64,
            member,
            was_idle,
        }
    }
}

impl Turn {
    pub fn takes_turns(&self) -> bool {
        self.beat > 0
    }

    pub fn is_idle(&self) -> bool {
        self.idle >= self.switch.clamp(IDLE, LONGEST_SLICE / SLICE_PER_SWITCH)
    }

    /// For one that has been idle, a busy holder gives up three quarters of its slice.
    pub fn gives_way_to(&self, asker: Ticket) -> bool {
        let protected = self.slice / if asker.was_idle { 4 } else { 1 };
        self.ticket.is_none_or(|own| asker < own) && (self.is_idle() || self.used >= protected)
    }
}

pub fn slice_after(switch: Duration) -> Duration {
    (switch.saturating_mul(SLICE_PER_SWITCH)).clamp(SHORTEST_SLICE, LONGEST_SLICE)
}

fn ahead_of(own: Ticket, others: &[Other]) -> impl Iterator<Item = &Other> {
    let is_waiting = |other: &&Other| !other.is_silent && other.turn.needs > Bytes::ZERO;
    let waiting = others.iter().filter(is_waiting);
    waiting.filter(move |other| other.turn.ticket.is_some_and(|ticket| ticket < own))
}

/// Whether the room that is there belongs to nobody else. Those that fit need not wait for their place.
pub fn may_take_room(own: Ticket, others: &[Other]) -> bool {
    ahead_of(own, others).all(|other| !other.turn.is_collecting)
}

/// What a waiter does about `missing` bytes. Nobody is moved until enough can be had.
pub fn next_step(own: Ticket, missing: Bytes, others: &[Other]) -> Step {
    let sum = |counts: &dyn Fn(&Other) -> bool| -> Bytes {
        others
            .iter()
            .filter(|it| counts(it))
            .map(|it| it.yieldable)
            .sum()
    };
    let is_ready = |it: &Other| !it.is_silent && !it.is_resting && it.turn.gives_way_to(own);
    if sum(&|_| true) < missing {
        return Step::GiveUp;
    }
    if sum(&|it| !it.is_silent) < missing {
        return Step::AwaitSilent;
    }
    if ahead_of(own, others).next().is_some() || sum(&is_ready) < missing {
        return Step::Wait;
    }
    let ready = others
        .iter()
        .filter(|it| is_ready(it) && it.yieldable > Bytes::ZERO);
    let longest_idle = ready.max_by_key(|it| (it.turn.idle, it.member));
    longest_idle.map_or(Step::Wait, |it| Step::Ask {
        member: it.member,
        bytes: it.yieldable.min(missing),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    fn ticket(at_s: u64, was_idle: bool) -> Ticket {
        Ticket::new(Duration::from_secs(1000 + at_s), 0, was_idle)
    }

    /// It holds 100 bytes, and has a slice of eight seconds.
    fn holder(member: u64, idle_ms: u64, used_ms: u64) -> Other {
        let turn = Turn {
            beat: 1,
            idle: ms(idle_ms),
            slice: ms(8000),
            switch: ms(400),
            used: ms(used_ms),
            ..Turn::default()
        };
        Other {
            member,
            turn,
            yieldable: Bytes(100),
            is_silent: false,
            is_resting: false,
        }
    }

    fn waiter(member: u64, ticket: Ticket) -> Other {
        let turn = Turn {
            beat: 1,
            ticket: Some(ticket),
            needs: Bytes(1),
            ..Turn::default()
        };
        Other {
            turn,
            yieldable: Bytes::ZERO,
            ..holder(member, 0, 0)
        }
    }

    fn ask(member: u64, bytes: u64) -> Step {
        Step::Ask {
            member,
            bytes: Bytes(bytes),
        }
    }

    #[test]
    fn the_longest_idle_gives_up_only_what_is_missing() {
        let others = [holder(1, 500, 0), holder(2, 900, 0), holder(3, 0, 9000)];
        assert_eq!(next_step(ticket(0, false), Bytes(30), &others), ask(2, 30));
        assert_eq!(
            next_step(ticket(0, false), Bytes(250), &others),
            ask(2, 100)
        );
    }

    #[test]
    fn a_busy_holder_keeps_its_slice_or_a_quarter_against_one_that_was_idle() {
        let step =
            |was_idle, used_ms| next_step(ticket(0, was_idle), Bytes(1), &[holder(1, 0, used_ms)]);
        assert_eq!(
            [step(false, 7999), step(false, 8000)],
            [Step::Wait, ask(1, 1)]
        );
        assert_eq!(
            [step(true, 1999), step(true, 2000)],
            [Step::Wait, ask(1, 1)]
        );
    }

    #[test]
    fn a_gap_shorter_than_a_switch_is_not_idleness() {
        assert!(!holder(1, 399, 0).turn.is_idle() && holder(1, 400, 0).turn.is_idle());
    }

    #[test]
    fn nobody_is_moved_until_enough_can_be_had() {
        let others = [holder(1, 900, 0), holder(2, 0, 0)];
        assert_eq!(next_step(ticket(0, false), Bytes(101), &others), Step::Wait);
        assert_eq!(
            next_step(ticket(0, false), Bytes(201), &others),
            Step::GiveUp
        );
    }

    #[test]
    fn one_that_was_idle_goes_ahead_but_not_for_ever() {
        assert!(ticket(119, true) < ticket(0, false) && ticket(0, false) < ticket(121, true));
    }

    #[test]
    fn only_the_first_asks_and_the_room_is_its_own_once_it_has() {
        let mut others = [holder(1, 900, 0), waiter(2, ticket(0, false))];
        assert_eq!(next_step(ticket(1, false), Bytes(1), &others), Step::Wait);
        assert!(may_take_room(ticket(1, false), &others));
        others[1].turn.is_collecting = true;
        assert!(!may_take_room(ticket(1, false), &others));
        assert!(!others[1].turn.gives_way_to(ticket(1, false)));
    }

    #[test]
    fn a_silent_waiter_is_passed_over_and_a_silent_holder_is_not_asked() {
        let mut others = [holder(1, 900, 0), waiter(2, ticket(0, false))];
        (others[1].is_silent, others[1].turn.is_collecting) = (true, true);
        assert!(may_take_room(ticket(1, false), &others));
        assert_eq!(next_step(ticket(1, false), Bytes(1), &others), ask(1, 1));
        others[0].is_silent = true;
        assert_eq!(
            next_step(ticket(1, false), Bytes(1), &others),
            Step::AwaitSilent
        );
    }

    #[test]
    fn a_switch_is_a_twentieth_of_a_slice_within_bounds() {
        assert_eq!(
            [1, 500, 60_000].map(|it| slice_after(ms(it))),
            [1000, 10_000, 120_000].map(ms)
        );
    }
}
