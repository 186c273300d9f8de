//! Reading the ledger, and sending requests, without being a member.

use crate::error::{LedgerError, Result};
use crate::format::{Audience, COMMAND, MemberId, Request};
use crate::os::{self, Backoff, locked, process::Pids};
use crate::replica::{Neighbour, OtherAccount, OwnRecords, Peer, Replica, Sweep, View};
use crate::request::{Address, OpenRequest};
use crate::runs::{self, Run};
use crate::snapshot::{self, History, Snapshot};
use crate::storage::events::{self, Event};
use cuota_config::users::{ROOT, Uid};
use cuota_config::{DeviceInfo, GroupKey, GroupPath, Settings};
use cuota_policy::{Bytes, DeviceId};
use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

/// Sees what a process with the same settings would. Only [`Observer::send`] writes anything.
pub struct Observer {
    settings: Settings,
    replica: Mutex<Replica>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// In this process's namespace.
    Pid(u32),
    /// The machine's group with this path if there is one, and otherwise this user's. Root's is
    /// every user's.
    Group(GroupPath),
    Exact(GroupKey),
    /// By its id, as in [`crate::MemberReport`].
    Member(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The process could not do it, or did not try.
    Failed,
    /// The process is stopped or busy.
    NoAnswer,
    /// The process ended meanwhile.
    Gone,
    /// The process is another user's.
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
    let mut configured = settings.machine.groups.iter().chain(&settings.user.groups);
    settings.group_max.is_set()
        || settings.imposed_limits().iter().any(|(_, it)| it.is_set())
        || settings.machine.limits_of_user(settings.uid()).has_ceiling()
        || configured.any(|(path, limits)| path.contains(&settings.group) && limits.has_ceiling())
        // Whoever names a group expects its limit, and a state that cannot be read may hide one.
        || Observer::open(settings).map_or(!settings.group.is_root(), |it| it.fresh().has_ceiling())
}

impl Observer {
    /// A state that does not exist yet is an empty one.
    pub fn open(settings: &Settings) -> Result<Self> {
        let mut replica = Replica::open(settings, OwnRecords::new(settings))?;
        // An observer copies no limit. It only learns which of its own a member declared earlier.
        let declared = replica.own.member.declared.len();
        replica.adopt_limits();
        replica.own.member.declared.truncate(declared);
        replica.rebuild_layout();
        let (settings, replica) = (settings.clone(), Mutex::new(replica));
        Ok(Self { settings, replica })
    }

    fn fresh(&self) -> MutexGuard<'_, Replica> {
        let mut replica = locked(&self.replica);
        replica.rescan_in(self.settings.state_path());
        replica.refresh(Sweep::Now);
        replica
    }

    fn fresh_for(&self, device: DeviceInfo) -> MutexGuard<'_, Replica> {
        let mut replica = self.fresh();
        if replica.own.index_of(&device).is_none() && replica.own.add_device(device).is_ok() {
            replica.rebuild_layout();
        }
        replica
    }

    pub fn view(&self, device: DeviceInfo, device_free: Option<Bytes>) -> View {
        self.fresh_for(device).view(&device, device_free, false)
    }

    /// The processes on the device inside the smallest group limit that applies (all, if none does).
    pub fn peers(&self, device: DeviceInfo) -> Vec<Peer> {
        self.fresh_for(device).peers(&device)
    }

    pub fn neighbours(&self, device: DeviceInfo) -> Vec<Neighbour> {
        self.fresh().neighbours(&device)
    }

    /// Its queue holds every waiter.
    pub fn snapshot(&self, devices: &[DeviceInfo]) -> Snapshot {
        let mut replica = self.fresh();
        // The observer's own `CUOTA_GROUP_MAX` limits nobody.
        let declared = std::mem::take(&mut replica.own.member.declared);
        replica.rebuild_layout();
        let snapshot = snapshot::take_with_backlog(&mut replica, devices, usize::MAX);
        replica.own.member.declared = declared;
        replica.rebuild_layout();
        snapshot
    }

    /// The history in the order of submission, and what could not be read of it.
    pub fn runs(&self) -> (Vec<Run>, Vec<LedgerError>) {
        runs::read(&self.fresh().user_dirs)
    }

    /// What the processes of each of these users' groups, running or exited, did on each device.
    pub fn totals_of(
        &self,
        groups: &HashSet<(Uid, GroupPath)>,
    ) -> BTreeMap<(Uid, GroupPath), BTreeMap<DeviceId, History>> {
        snapshot::totals_of(&self.fresh(), groups)
    }

    /// Oldest first.
    pub fn events(&self) -> Vec<Event> {
        events::read(&self.fresh().user_dirs)
    }

    /// Asks the CUDA processes of `target`, and waits for all their replies or until the time is up,
    /// when the request is withdrawn. Empty if there is no such process.
    pub fn send(
        &self,
        target: &Target,
        request: Request,
        timeout: Duration,
    ) -> Result<Vec<Answer>> {
        let replica = self.fresh();
        let (Some(audience), Some(state)) = (audience(&replica, target), replica.state.clone())
        else {
            return Ok(Vec::new());
        };
        let (addresses, mut answers) = recipients(&replica, &audience, request);
        drop(replica);
        if answers.is_empty() {
            return Ok(answers);
        }
        let mut request = OpenRequest::post(&state, &state.own_dir()?, COMMAND, audience, request)?;
        let (start, mut backoff) = (os::now(), Backoff::default());
        let is_awaited = |answer: &Answer| answer.outcome == Outcome::NoAnswer;
        loop {
            for (answer, address) in answers
                .iter_mut()
                .zip(&addresses)
                .filter(|it| is_awaited(it.0))
            {
                answer.outcome = match request.poll(address).0 {
                    Some(true) => Outcome::Done,
                    Some(false) => Outcome::Failed,
                    None => Outcome::NoAnswer,
                };
            }
            let replica = self.fresh();
            for answer in &mut answers {
                let held = held_by(&replica, answer.id);
                answer.held_after = held.unwrap_or_default();
                if held.is_none() && is_awaited(answer) {
                    answer.outcome = Outcome::Gone;
                }
            }
            drop(replica);
            if os::now() - start >= timeout || !answers.iter().any(is_awaited) {
                return Ok(answers);
            }
            backoff.pause();
        }
    }
}

/// Over all devices. `None` if the member has exited.
fn held_by(replica: &Replica, id: MemberId) -> Option<Bytes> {
    let accounts = replica.others().filter(|other| other.member.id == id);
    accounts
        .map(|other| other.account.held)
        .reduce(|sum, held| sum + held)
}

/// The first account of each CUDA process.
fn processes(replica: &Replica) -> impl Iterator<Item = OtherAccount<'_>> {
    replica
        .others()
        .filter(|it| it.account.device_index == 0 && !it.member.is_job)
}

fn audience(replica: &Replica, target: &Target) -> Option<Audience> {
    Some(match target {
        Target::Pid(pid) => {
            let pids = Pids::default();
            let named = processes(replica).filter(|it| pids.of(it.member.process) == Some(*pid));
            // Another user's record can give any PID, so this user's own come first.
            Audience::Member(
                named
                    .min_by_key(|it| it.dir.owner != replica.uid)?
                    .member
                    .id,
            )
        }
        Target::Group(path) => {
            let (owner, path) = (None, path.clone());
            let mut group = GroupKey { owner, path };
            if replica.uid != ROOT && !replica.layout.index.contains_key(&group) {
                group.owner = Some(replica.uid);
            }
            Audience::Group(group)
        }
        Target::Exact(group) => Audience::Group(group.clone()),
        Target::Member(id) => Audience::Member(*id),
    })
}

fn recipients(
    replica: &Replica,
    audience: &Audience,
    request: Request,
) -> (Vec<Address>, Vec<Answer>) {
    let pids = Pids::default();
    let recipient = |other: OtherAccount| {
        let (id, user) = (other.member.id, other.dir.owner);
        let held = held_by(replica, id).unwrap_or_default();
        let answer = Answer {
            id,
            pid: pids.of(other.member.process),
            user,
            command: other.member.command.clone(),
            outcome: match !request.is_privileged() || [user, ROOT].contains(&replica.uid) {
                true => Outcome::NoAnswer,
                false => Outcome::NotAllowed,
            },
            held_before: held,
            held_after: held,
        };
        (Address::of(&other), answer)
    };
    let addressed = processes(replica).filter(|it| audience.includes(it.dir.owner, it.member));
    addressed.map(recipient).unzip()
}
