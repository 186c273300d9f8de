//! When a process moves its memory to the host and back of its own accord, without thrashing.

use crate::Bytes;
use std::time::Duration;

/// Memory stays on the host at least this long, and a failed attempt to move any is not repeated sooner.
const REST: Duration = Duration::from_secs(3);
/// Without host-backed pages an evicted process cannot run, so a lowered limit evicts only one this idle.
const IDLE_ENOUGH: Duration = Duration::from_secs(5);

/// A process's recent past.
#[derive(Clone, Copy, Debug)]
pub struct Residence {
    /// Since it last submitted work or allocated.
    pub idle: Duration,
    /// Since memory last left the device, or an unasked move last failed.
    pub settled: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Suspend,
    Return,
}

impl Residence {
    pub fn is_rested(self) -> bool {
        self.settled.is_none_or(|settled| settled >= REST)
    }

    /// What is due for a process that is awake. Memory that nobody is using stays on the host.
    pub fn due(self, suspend_after: Option<Duration>) -> Option<Move> {
        if !self.is_rested() {
            None
        } else if suspend_after.is_some_and(|after| self.idle >= after) {
            Some(Move::Suspend)
        } else {
            (self.idle < REST).then_some(Move::Return)
        }
    }

    pub fn yields_to_lowered_limit(self, runs_from_host: bool) -> bool {
        runs_from_host || self.idle >= IDLE_ENOUGH
    }
}

/// Requires an eighth to spare, so that a neighbour's next small request does not evict the memory again.
pub fn is_room_to_return(room: Bytes, away: Bytes) -> bool {
    room >= away + away.scaled(1, 8)
}

/// How much of its swap a process brings back: all if it can, or else a part that is worth a pause.
pub fn part_to_return(room: Bytes, away: Bytes) -> Bytes {
    match room - room.scaled(1, 8) {
        _ if is_room_to_return(room, away) => away,
        part if part >= Bytes::mib(16) => part,
        _ => Bytes::ZERO,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Option<Duration> = Some(Duration::from_secs(60));

    fn process(idle_s: u64, settled_s: Option<u64>) -> Residence {
        Residence {
            idle: Duration::from_secs(idle_s),
            settled: settled_s.map(Duration::from_secs),
        }
    }

    #[test]
    fn nothing_moves_for_three_seconds_after_a_move() {
        assert_eq!(process(0, Some(2)).due(None), None);
        assert_eq!(process(60, Some(2)).due(MINUTE), None);
        assert_eq!(process(0, Some(3)).due(None), Some(Move::Return));
    }

    #[test]
    fn an_idle_process_is_not_brought_back() {
        assert_eq!(process(3, Some(10)).due(None), None);
    }

    #[test]
    fn only_the_setting_suspends_an_idle_process() {
        assert_eq!(process(60, None).due(MINUTE), Some(Move::Suspend));
        assert_eq!(process(59, None).due(MINUTE), None);
        assert_eq!(process(86_400, None).due(None), None);
    }

    #[test]
    fn a_lowered_limit_does_not_stop_a_busy_process() {
        assert!(!process(4, None).yields_to_lowered_limit(false));
        assert!(process(5, None).yields_to_lowered_limit(false));
        assert!(process(0, None).yields_to_lowered_limit(true));
    }

    #[test]
    fn swap_returns_in_part_where_all_of_it_does_not_fit() {
        let part = |room| part_to_return(Bytes::mib(room), Bytes::mib(800));
        assert_eq!([900, 80, 18].map(part), [800, 70, 0].map(Bytes::mib));
    }

    #[test]
    fn memory_returns_only_with_an_eighth_to_spare() {
        assert!(is_room_to_return(Bytes::mib(900), Bytes::mib(800)));
        assert!(!is_room_to_return(Bytes::mib(899), Bytes::mib(800)));
    }
}
