//! Looking at the ledger without being in it.

use crate::call::{Address, Call, Request};
use crate::error::Result;
use crate::member::locked;
use crate::roster::{Lent, Neighbour, Other, Own, Peer, Roster, Sweep, View};
use crate::snapshot::{self, Snapshot};
use crate::state::events::{self, Event};
use crate::state::records::Audience;
use crate::sys::{Backoff, process::Pids};
use crate::users::{ROOT, Uid};
use crate::{DeviceInfo, GroupKey, GroupPath, Settings};
use cuota_policy::Bytes;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// Sees what a process with the same settings would. Only [`Observer::send`] writes anything.
pub struct Observer {
    settings: Settings,
    roster: Mutex<Roster>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// In this process's namespace.
    Pid(u32),
    /// The machine's group with this path if there is one, and otherwise this user's. Root's is
    /// every user's.
    Group(GroupPath),
    Exact(GroupKey),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// It tried, and could not.
    Failed,
    /// It is stopped or busy.
    NoAnswer,
    /// It ended meanwhile.
    Gone,
    /// It is another user's.
    NotAllowed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// As in [`crate::MemberReport`].
    pub id: u64,
    pub pid: Option<u32>,
    pub user: Uid,
    pub command: String,
    pub outcome: Outcome,
    /// Over all devices.
    pub held_before: Bytes,
    pub held_after: Bytes,
}

/// Whether a group limit applies, or may, so that the process must not run without the ledger.
/// It reads the whole state: after joining, ask [`crate::Member::is_limited`] instead.
pub fn needs_ledger(settings: &Settings) -> bool {
    let mut files = [&settings.machine, &settings.user]
        .into_iter()
        .flat_map(|file| &file.groups);
    settings.group_max.is_set()
            || settings.imposed_limits().iter().any(|(_, limit)| limit.is_set())
            || settings.machine.limits_of_user(settings.uid()).has_ceiling()
            || files.any(|(path, limits)| path.contains(&settings.group) && limits.has_ceiling())
            // Whoever names a group expects its limit, and a state that cannot be read may hide one.
            || Observer::open(settings).map_or(!settings.group.is_root(), |observer| observer.fresh().has_ceiling())
}

impl Observer {
    /// A state that does not exist yet is an empty one.
    pub fn open(settings: &Settings) -> Result<Self> {
        let mut roster = Roster::open(settings, settings.state_path(), Own::new(settings))?;
        // Being no member, it only notes which of its limits others declared first.
        let declared = roster.own.card.declared.len();
        roster.adopt();
        roster.own.card.declared.truncate(declared);
        roster.reshape();
        Ok(Self {
            settings: settings.clone(),
            roster: Mutex::new(roster),
        })
    }

    fn fresh(&self) -> MutexGuard<'_, Roster> {
        let mut roster = locked(&self.roster);
        roster.rescan_in(self.settings.state_path());
        roster.refresh(Sweep::Now);
        roster
    }

    fn fresh_for(&self, device: DeviceInfo) -> MutexGuard<'_, Roster> {
        let mut roster = self.fresh();
        if roster.own.seat_of(&device).is_none() && roster.own.add_device(device).is_ok() {
            roster.reshape();
        }
        roster
    }

    pub fn view(&self, device: DeviceInfo, device_free: Option<Bytes>) -> View {
        self.fresh_for(device)
            .view(&device, device_free, Lent::Closed)
    }

    /// The processes on the device inside the smallest group limit that applies (all, if none does).
    pub fn peers(&self, device: DeviceInfo) -> Vec<Peer> {
        self.fresh_for(device).peers(&device)
    }

    pub fn neighbours(&self, device: DeviceInfo) -> Vec<Neighbour> {
        self.fresh().neighbours(&device)
    }

    pub fn snapshot(&self, devices: &[DeviceInfo]) -> Snapshot {
        let mut roster = self.fresh();
        // Its own `CUOTA_GROUP_MAX` limits nobody.
        let declared = std::mem::take(&mut roster.own.card.declared);
        roster.reshape();
        let snapshot = snapshot::take(&mut roster, devices);
        roster.own.card.declared = declared;
        roster.reshape();
        snapshot
    }

    /// Oldest first.
    pub fn events(&self) -> Vec<Event> {
        events::read(&self.fresh().desks)
    }

    /// Asks the CUDA processes of `target`, and waits for all their answers or until the time is up,
    /// when the request is withdrawn. Empty if there is no such process.
    pub fn send(
        &self,
        target: &Target,
        request: Request,
        timeout: Duration,
    ) -> Result<Vec<Answer>> {
        let roster = self.fresh();
        let Some(audience) = audience(&roster, target) else {
            return Ok(Vec::new());
        };
        let mut asked = addressees(&roster, &audience, request);
        let Some(state) = roster.state.clone().filter(|_| !asked.is_empty()) else {
            return Ok(Vec::new());
        };
        let asker = roster.own.card.token;
        drop(roster);

        let mut call = Call::post(&state, &state.own_desk()?, asker, audience, request)?;
        let (start, mut backoff) = (Instant::now(), Backoff::new());
        loop {
            for (address, answer) in asked
                .iter_mut()
                .filter(|(_, answer)| answer.outcome == Outcome::NoAnswer)
            {
                answer.outcome = call
                    .poll(address)
                    .succeeded
                    .map_or(Outcome::NoAnswer, |done| {
                        if done { Outcome::Done } else { Outcome::Failed }
                    });
            }
            let roster = self.fresh();
            for (_, answer) in &mut asked {
                let held = held_by(&roster, answer.id);
                answer.held_after = held.unwrap_or_default();
                if held.is_none() && answer.outcome == Outcome::NoAnswer {
                    answer.outcome = Outcome::Gone;
                }
            }
            drop(roster);
            if start.elapsed() >= timeout
                || asked
                    .iter()
                    .all(|(_, answer)| answer.outcome != Outcome::NoAnswer)
            {
                return Ok(asked.into_iter().map(|(_, answer)| answer).collect());
            }
            backoff.pause();
        }
    }
}

/// `None` if the member is gone.
fn held_by(roster: &Roster, id: u64) -> Option<Bytes> {
    let accounts = roster.others().filter(|other| other.account.token == id);
    accounts
        .map(|other| other.account.held)
        .reduce(|sum, held| sum + held)
}

fn processes(roster: &Roster) -> impl Iterator<Item = Other<'_>> {
    roster
        .others()
        .filter(|other| other.account.seat == 0 && !other.card.is_job)
}

fn audience(roster: &Roster, target: &Target) -> Option<Audience> {
    Some(match target {
        Target::Pid(pid) => {
            let mut pids = Pids::new();
            // A card can claim any PID, so this user's own come first.
            let claimants =
                processes(roster).filter(|other| pids.of(other.card.process) == Some(*pid));
            Audience::Member(
                claimants
                    .min_by_key(|other| other.desk.owner != roster.rules.uid)?
                    .account
                    .token,
            )
        }
        Target::Group(path) => {
            let (everybodys, uid) = (
                GroupKey {
                    owner: None,
                    path: path.clone(),
                },
                roster.rules.uid,
            );
            let is_wide = uid == ROOT || roster.layout.index.contains_key(&everybodys);
            Audience::Group(GroupKey {
                owner: (!is_wide).then_some(uid),
                ..everybodys
            })
        }
        Target::Exact(group) => Audience::Group(group.clone()),
    })
}

fn addressees(roster: &Roster, audience: &Audience, request: Request) -> Vec<(Address, Answer)> {
    let (mut pids, uid) = (Pids::new(), roster.rules.uid);
    let addressee = |other: Other| {
        let (id, user) = (other.account.token, other.desk.owner);
        let held = held_by(roster, id).unwrap_or_default();
        let is_allowed = !request.is_privileged() || [user, ROOT].contains(&uid);
        let outcome = if is_allowed {
            Outcome::NoAnswer
        } else {
            Outcome::NotAllowed
        };
        let (pid, command) = (pids.of(other.card.process), other.card.command.clone());
        (
            Address::of(&other),
            Answer {
                id,
                pid,
                user,
                command,
                outcome,
                held_before: held,
                held_after: held,
            },
        )
    };
    let addressed =
        processes(roster).filter(|other| audience.includes(other.desk.owner, other.card));
    addressed.map(addressee).collect()
}
