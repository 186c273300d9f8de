//! Keeps a membership in repair: through deletion, damage, closed descriptors and changed files.

use super::presence::Presence;
use super::{Core, Member, Seat};
use crate::Places;
use crate::roster::Sweep;
use crate::settings::config::{self, Config, Scope, Severity};
use crate::state::store;
use crate::sys::Stamp;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(250);
/// Configuration files, and other users' folders, are looked at on every so many rounds.
const SLOW_ROUNDS: u32 = 4;
/// A longer gap between rounds means that the process was stopped or starved.
const STALL: Duration = Duration::from_millis(500);
const REJOIN_RETRY: Duration = Duration::from_millis(100);

pub(super) struct Clock {
    last: Instant,
    rounds: u32,
    /// Those of the machine's and the user's file when last read. `None` is not known.
    stamps: [Option<Option<Stamp>>; 2],
}

impl Clock {
    pub fn new() -> Self {
        Self {
            last: Instant::now(),
            rounds: 0,
            stamps: [None; 2],
        }
    }

    /// Does a round if one is due. Returns the time until the next.
    pub fn tick(&mut self, member: &Member) -> Duration {
        let gap = self.last.elapsed();
        if gap < PERIOD {
            return PERIOD - gap;
        }
        (self.last, self.rounds) = (Instant::now(), self.rounds.wrapping_add(1));
        let is_slow_round = self.rounds.is_multiple_of(SLOW_ROUNDS);
        let places = member
            .core()
            .filter(|_| is_slow_round)
            .map(|core| core.settings.places.clone());
        // Read without the lock, because a home folder on a dead file server must not stop charges.
        let files = places.map(|places| self.changed_files(&places));
        if let Some(mut core) = member.core() {
            core.take_files(files.unwrap_or_default());
            core.upkeep(is_slow_round);
            if gap > STALL {
                core.publish_answers();
            }
            member.alarm.follow(&core.presence.state);
        }
        PERIOD
    }

    fn changed_files(&mut self, places: &Places) -> Vec<(Scope, Config)> {
        let mut changed = Vec::new();
        for ((path, scope), known) in config::files(places).into_iter().zip(&mut self.stamps) {
            let stamp = path.metadata().ok().map(|metadata| Stamp::of(&metadata));
            // An editor may be in the middle of saving, and a file that is gone may be back soon.
            if *known != Some(stamp) && stamp.is_some_and(|stamp| stamp.is_settled()) {
                *known = Some(stamp);
                changed.push((scope, Config::read(&path, scope)));
            }
        }
        changed.retain(|(_, config)| {
            config
                .problems
                .iter()
                .all(|problem| problem.severity != Severity::Error)
        });
        changed
    }
}

impl Core {
    fn take_files(&mut self, files: Vec<(Scope, Config)>) {
        for (scope, config) in files {
            let rules = &mut self.roster.rules;
            *(if scope == Scope::Machine {
                &mut rules.machine
            } else {
                &mut rules.user
            }) = config;
            self.roster.reshape();
            self.share_rules();
        }
    }

    fn upkeep(&mut self, is_slow_round: bool) {
        let path = self.settings.state_path().to_owned();
        if !self.presence.is_in(&path) {
            self.rejoin();
        } else if !self.presence.is_faithful(&self.roster.own) && !self.presence.is_outdated() {
            _ = self.presence.publish(&mut self.roster.own);
            _ = self.presence.state.announce_change();
        }
        let (Presence { state, desk, .. }, rules) = (&self.presence, &self.roster.rules);
        _ = store::restore(state, desk, rules.stored(rules.uid));
        if is_slow_round || !self.roster.problems.is_empty() {
            self.roster.rescan_in(&self.presence.state.path);
        }
        self.roster.refresh(Sweep::IfDue);
        if self.roster.adopt() {
            _ = self.amend(|_| Ok(()));
        }
        // Charges that settle at the same moment do not see each other's part in a peak.
        for (seat, device) in self.roster.own.devices.clone().iter().enumerate() {
            self.note_peaks(Seat(seat), device);
        }
    }

    /// Joins again at once if the accounts have been deleted, or their descriptor closed.
    pub(super) fn stay_attached(&mut self) {
        if !self.presence.is_attached() && Instant::now() >= self.next_rejoin {
            self.rejoin();
        }
    }

    /// If it fails, the old files go on serving those who have them open.
    fn rejoin(&mut self) {
        let path = self.settings.state_path().to_owned();
        let mut own = self.roster.own.clone();
        let Ok(presence) = Presence::establish(&path, self.roster.rules.uid, &mut own) else {
            self.next_rejoin = Instant::now() + REJOIN_RETRY;
            return;
        };
        (self.presence, self.roster.own) = (presence, own);
        self.roster.rescan_in(&path);
        self.share_rules();
        for (seat, device) in self
            .roster
            .own
            .devices
            .clone()
            .iter()
            .enumerate()
            .take(self.seats.len())
        {
            // Let go first, so as to carry on from the same tally if it is still there.
            self.seats[seat].scribe = None;
            self.seats[seat].scribe = self.new_scribe(device);
            _ = self.presence.write_beside(seat, &self.seats[seat].report);
        }
    }
}
