//! Keeps a membership in repair: through deletion, damage, closed descriptors and edited files.

use super::registration::Registration;
use super::{AccountId, Inner, Member};
use crate::os::{self, Status};
use crate::replica::Sweep;
use crate::storage::{StateDir, groups_file};
use cuota_config::Places;
use cuota_config::file::{self, Config, Scope, Severity};
use rustix::fs::AtFlags;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(250);
/// Configuration files, and other users' folders, are checked once in this many rounds.
const SLOW_ROUNDS: u32 = 4;
/// A longer gap between rounds means that the process was stopped or starved.
const STALL: Duration = Duration::from_millis(500);
const REJOIN_RETRY: Duration = Duration::from_millis(100);

pub(super) struct Schedule {
    last: Instant,
    rounds: u32,
    /// The status of the machine's and the user's configuration when each was last read.
    files: [Option<Status>; 2],
}

impl Schedule {
    pub fn new() -> Self {
        Self {
            last: os::now(),
            rounds: 0,
            files: [None; 2],
        }
    }

    /// Does a round if one is due. Returns the time until the next.
    pub fn run(&mut self, member: &Member) -> Duration {
        let (now, gap) = (os::now(), os::now() - self.last);
        if gap < PERIOD {
            return PERIOD - gap;
        }
        (self.last, self.rounds) = (now, self.rounds.wrapping_add(1));
        let is_slow_round = self.rounds.is_multiple_of(SLOW_ROUNDS);
        // To a confined process, the same paths lead to other files or to none.
        let rereads = |inner: &Inner| is_slow_round && !inner.registration.state.has_view_changed();
        let places = member
            .lock()
            .filter(|it| rereads(it))
            .map(|it| it.settings.places.clone());
        // Read without the lock, because a home folder on a dead file server must not stop charges.
        let changed = places.map(|places| self.changed_files(&places));
        if let Some(mut inner) = member.lock() {
            for (scope, config) in changed.into_iter().flatten() {
                inner.set_config(scope, config);
            }
            inner.maintain(is_slow_round);
            if gap > STALL {
                // Members that gave up on this one will wait for it again.
                inner.publish_replies();
            }
            member.waker.follow(&inner.registration.state);
        }
        PERIOD
    }

    fn changed_files(&mut self, places: &Places) -> Vec<(Scope, Config)> {
        let mut changed = Vec::new();
        for ((path, scope), known) in file::files(places).into_iter().zip(&mut self.files) {
            // An editor may be in the middle of saving, and a file that is gone may be back soon.
            let status = os::status(&path, AtFlags::empty())
                .ok()
                .filter(Status::is_settled);
            if status.is_some() && std::mem::replace(known, status) != status {
                changed.push((scope, Config::read(&path, scope)));
            }
        }
        changed.retain(|(_, config)| {
            config
                .problems
                .iter()
                .all(|it| it.severity != Severity::Error)
        });
        changed
    }
}

impl Inner {
    fn set_config(&mut self, scope: Scope, config: Config) {
        match scope {
            Scope::Machine => self.replica.standing.machine = config,
            Scope::User => self.replica.standing.user = config,
        }
        self.replica.rebuild_layout();
        self.publish_standing_groups();
    }

    fn maintain(&mut self, is_slow_round: bool) {
        match self.registration.is_current(self.settings.state_path()) {
            true => _ = self.registration.repair(&mut self.replica.own),
            false => self.rejoin(),
        }
        let (Registration { state, dir, .. }, replica) = (&self.registration, &mut self.replica);
        _ = groups_file::restore(state, dir, replica.standing.stored(replica.uid));
        if is_slow_round || !replica.problems.is_empty() {
            replica.rescan_in(&state.path);
        }
        replica.refresh(Sweep::IfDue);
        if replica.adopt_limits() {
            _ = self.amend(|_| Ok(()));
        }
        // Charges that settle at the same moment do not see each other's part in a peak.
        for (index, device) in self.replica.own.devices.clone().iter().enumerate() {
            self.raise_peaks(AccountId(index), device);
        }
        self.checkpoint_if_due();
    }

    /// Joins again at once if the accounts have been deleted, or their descriptor closed.
    pub(super) fn stay_attached(&mut self) {
        if !self.registration.is_attached() && os::now() >= self.next_rejoin {
            self.rejoin();
        }
    }

    /// If this fails, the old files go on serving the members that have them open.
    fn rejoin(&mut self) {
        let (path, known) = (self.settings.state_path(), Some(&self.registration.state));
        let (state, mut own) = (
            StateDir::find_or_make(path, self.replica.uid, known),
            self.replica.own.clone(),
        );
        let Ok(registration) = state.and_then(|state| Registration::new(state, &mut own)) else {
            self.next_rejoin = os::now() + REJOIN_RETRY;
            return;
        };
        self.replica.rescan_in(&registration.state.path);
        self.replica.state = Some(registration.state.clone());
        (self.registration, self.replica.own) = (registration, own);
        self.publish_standing_groups();
        for index in 0..self.figures.len() {
            // Unlock the history record first, so as to continue it if it is still there.
            self.figures[index].history = None;
            self.figures[index].history = self.open_history(&self.replica.own.devices[index]);
            self.registration
                .write_usage(index, self.figures[index].published);
        }
    }
}
