//! Whether a job that wants a reservation may start, and where.
//!
//! Nobody knows how long a job will run, so the rule against starving uses no clock. While jobs that
//! came before a waiter are in its way, later ones may pass it. Once only later ones are in its way
//! it is *due*, and what it needs is kept for it. So it waits for those before it, and then at most
//! for those that were running at that moment.

#[cfg(test)]
mod tests;

use crate::{Bytes, DeviceId};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// The devices with the most room.
    #[default]
    Spread,
    /// The fullest that will do, which keeps others whole for large jobs.
    Pack,
}

/// The device itself, or a group's limit on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bound {
    /// The same for all applicants that compete under it.
    pub id: usize,
    pub room: Bytes,
    /// Reserved under it by jobs that came after the applicant.
    pub passed: Bytes,
}

/// A device that would suit an applicant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub device: DeviceId,
    pub need: Bytes,
    pub bounds: Vec<Bound>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Applicant {
    /// How many of the candidates it needs at once.
    pub count: usize,
    /// Of equals, the first is chosen.
    pub candidates: Vec<Candidate>,
    /// Its user and [lane](crate::queue), in which it cannot start before those ahead of it.
    pub lane: Option<(u32, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Start(Vec<DeviceId>),
    /// Running programs are in the way.
    NoRoom,
    /// There is room, but it is kept for the applicant at this place in the queue.
    Behind(usize),
}

/// Whether `count` devices would do on an empty machine, given each one's need and capacity.
pub fn ever_fits(count: usize, devices: impl IntoIterator<Item = (Bytes, Bytes)>) -> bool {
    let suitable = |(need, capacity): &(Bytes, Bytes)| need <= capacity;
    devices.into_iter().filter(suitable).count() >= count
}

/// `ahead` is the queue in front of `applicant`, first come first.
pub fn decide(applicant: &Applicant, ahead: &[Applicant], placement: Placement) -> Verdict {
    let mut kept = Kept::default();
    let Some(mut chosen) = kept.choose(applicant, placement) else {
        return Verdict::NoRoom;
    };
    let mut held_up = BTreeSet::new();
    for (place, waiter) in ahead.iter().enumerate() {
        if waiter.lane.is_some_and(|lane| held_up.contains(&lane)) {
            continue;
        }
        if !kept.keep_for(waiter) {
            held_up.extend(waiter.lane);
        }
        match kept.choose(applicant, placement) {
            Some(still_open) => chosen = still_open,
            None => return Verdict::Behind(place),
        }
    }
    Verdict::Start(chosen.iter().map(|candidate| candidate.device).collect())
}

/// Room that is kept for jobs further up the queue, by device and bound.
#[derive(Default)]
struct Kept(BTreeMap<(DeviceId, usize), Bytes>);

impl Kept {
    fn on(&self, device: DeviceId, bound: &Bound) -> Bytes {
        self.0.get(&(device, bound.id)).copied().unwrap_or_default()
    }

    fn rooms(&self, candidate: &Candidate) -> impl Iterator<Item = Bytes> {
        let left = |bound: &Bound| bound.room - self.on(candidate.device, bound);
        candidate.bounds.iter().map(left)
    }

    fn choose<'a>(&self, applicant: &'a Applicant, how: Placement) -> Option<Vec<&'a Candidate>> {
        let fits = |one: &&Candidate| self.rooms(one).all(|room| one.need <= room);
        let mut open: Vec<_> = applicant.candidates.iter().filter(fits).collect();
        // The widest bound is the device itself, which matters more than a group's room on it.
        let emptiness = |one: &Candidate| (self.rooms(one).max(), self.rooms(one).min());
        match how {
            Placement::Spread => open.sort_by_key(|one| Reverse(emptiness(one))),
            Placement::Pack => open.sort_by_key(|one| emptiness(one)),
        }
        open.truncate(applicant.count);
        (open.len() == applicant.count).then_some(open)
    }

    /// All the devices on which only later jobs are in the way, since any of them may clear first.
    fn due<'a>(&self, waiter: &'a Applicant) -> Option<Vec<&'a Candidate>> {
        let is_due = |one: &&Candidate| {
            let cleared = |bound: &Bound| bound.room + bound.passed - self.on(one.device, bound);
            one.bounds.iter().all(|bound| one.need <= cleared(bound))
        };
        let due: Vec<_> = waiter.candidates.iter().filter(is_due).collect();
        (due.len() >= waiter.count).then_some(due)
    }

    /// Returns whether the waiter can start now.
    fn keep_for(&mut self, waiter: &Applicant) -> bool {
        let starting = self.choose(waiter, Placement::Spread);
        let can_start = starting.is_some();
        for candidate in starting.or_else(|| self.due(waiter)).unwrap_or_default() {
            for bound in &candidate.bounds {
                *self.0.entry((candidate.device, bound.id)).or_default() += candidate.need;
            }
        }
        can_start
    }
}
