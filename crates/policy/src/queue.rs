//! The order of waiting jobs, and which of them look for room.
//!
//! A *lane* is a set of one user's waiters that start strictly in order. Only the first of each looks
//! for room. The others sleep, so the cost of waiting grows with the lanes and not with the jobs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Once a user has this many lanes, a job that would open another joins `OVERFLOW_LANE`.
pub const MAX_LANES: usize = 8;
pub const OVERFLOW_LANE: u64 = 0;
/// Marks the lane of a job inside another. It never joins the overflow, where a job before it might be
/// waiting for the outer job's memory.
pub const NESTED: u64 = 1 << 40;

/// A waiter's claim to go before another of the same user's. The least goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i32>,
    arrival_us: u64,
}

impl Rank {
    pub fn new(priority: i32, arrival_us: u64) -> Self {
        Self {
            priority: Reverse(priority),
            arrival_us,
        }
    }
}

/// The lane that a job joins, given the one that suits it and those in which its user has waiters.
pub fn lane_for(wanted: u64, in_use: &BTreeSet<u64>) -> u64 {
    // A new lane beside the overflow could pass equal jobs that came earlier.
    let may_open = in_use.len() < MAX_LANES && !in_use.contains(&OVERFLOW_LANE);
    match may_open || wanted & NESTED != 0 || in_use.contains(&wanted) {
        true => wanted,
        false => OVERFLOW_LANE,
    }
}

/// Puts waiters in the order in which they are served, given each one's user and rank.
///
/// A job with a higher priority does not move up past other users' jobs. Instead its own user's other
/// jobs fall back behind it.
pub fn sort<T>(waiters: Vec<T>, key: impl Fn(&T) -> (u32, Rank)) -> Vec<T> {
    let mut by_rank = waiters;
    by_rank.sort_by_key(&key);
    let mut latest = BTreeMap::<u32, u64>::new();
    let dated = |waiter: T| {
        let (user, rank) = key(&waiter);
        let latest = latest.entry(user).or_default();
        *latest = rank.arrival_us.max(*latest);
        (*latest, waiter)
    };
    let mut dated: Vec<_> = by_rank.into_iter().map(dated).collect();
    dated.sort_by_key(|(arrival_us, _)| *arrival_us);
    dated.into_iter().map(|(_, waiter)| waiter).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each job is its user and priority, in the order of arrival. Returns their numbers as served.
    fn served(jobs: &[(u32, i32)]) -> Vec<usize> {
        let key = |at: &usize| (jobs[*at].0, Rank::new(jobs[*at].1, *at as u64));
        sort((0..jobs.len()).collect(), key)
    }

    #[test]
    fn a_priority_reorders_its_users_jobs_and_passes_nobody_elses() {
        assert_eq!(served(&[(1, 0), (2, 0), (1, 0)]), [0, 1, 2]);
        assert_eq!(served(&[(1, 0), (1, 0), (1, 5)]), [2, 0, 1]);
        assert_eq!(served(&[(1, 0), (2, 0), (1, 5), (2, 0)]), [1, 2, 0, 3]);
    }

    #[test]
    fn no_priorities_put_a_job_before_an_earlier_one_of_a_user_who_set_none() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let job = |_| match random.u32(0..3) {
                0 => (0, 0),
                user => (user, random.i32(-2..=2)),
            };
            let jobs: Vec<_> = (0..12).map(job).collect();
            let order = served(&jobs);
            for (place, &first) in order.iter().enumerate() {
                for &then in &order[place + 1..] {
                    let ((user, priority), (other, its_priority)) = (jobs[first], jobs[then]);
                    assert!(other != 0 || first < then, "seed {seed}");
                    let is_ranked = (Reverse(priority), first) < (Reverse(its_priority), then);
                    assert!(user != other || is_ranked, "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn lanes_are_bounded_and_none_opens_beside_the_overflow() {
        let full = BTreeSet::from_iter(1..=MAX_LANES as u64);
        assert_eq!(lane_for(99, &BTreeSet::from([1])), 99);
        assert_eq!(lane_for(99 | NESTED, &full), 99 | NESTED);
        assert_eq!(
            [3, 99].map(|lane| lane_for(lane, &full)),
            [3, OVERFLOW_LANE]
        );
        assert_eq!(
            lane_for(99, &BTreeSet::from([OVERFLOW_LANE])),
            OVERFLOW_LANE
        );
    }
}
