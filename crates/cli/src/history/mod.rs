//! What is known of jobs, and of processes that were only preloaded, whether they run or have ended.

pub mod columns;
pub mod files;
pub mod invocation;
pub mod log;
mod row;
mod selection;

pub use row::{Row, State, id_of};
pub use selection::Selection;

use crate::devices::Devices;
use crate::error::Result;
use crate::procfs::Process;
use crate::{output, settings};
use cuota_config::{GroupPath, Settings, Uid, user_name};
use cuota_ledger::{KEPT_RUNS, MemberReport, Observer, Run, RunRecord, Snapshot};
use cuota_policy::{Bytes, DeviceId};
use jiff::Timestamp;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

pub struct Entry {
    pub run: Run,
    pub state: State,
}

pub struct History {
    /// In the order of submission.
    pub entries: Vec<Entry>,
    pub problems: Vec<String>,
    snapshot: Snapshot,
}

/// Whose jobs this process's are. Root in a container acts for the user that `CUOTA_USER` names.
pub fn own_user() -> Uid {
    static USER: LazyLock<Uid> = LazyLock::new(|| Settings::load_leniently().uid());
    *USER
}

/// Whether one level of a group's path is that of a job.
pub fn is_job(name: &str) -> bool {
    match name.split('-').collect::<Vec<_>>()[..] {
        ["job", pid, tag] => pid.parse::<u32>().is_ok() && tag.len() == 6,
        _ => false,
    }
}

/// Copies into a job's record what its processes have done.
pub fn add_totals(
    record: &mut RunRecord,
    totals: impl IntoIterator<Item = (DeviceId, cuota_ledger::History)>,
) {
    // A total that is lower than the record's is one that the ledger has partly forgotten.
    for (id, totals) in totals {
        let device = record.device(id);
        if totals.peak >= device.peak {
            (device.peak, device.needed) = (totals.peak, totals.sufficient_limit());
        }
        device.mib_ms = device.mib_ms.max(totals.mib_ms);
        device.refusals = device.refusals.max(totals.refusals);
        if totals.would_refuse.requests >= device.would_refuse.requests {
            device.would_refuse = totals.would_refuse;
        }
    }
}

/// The job's program, if that still runs.
pub fn program_of(run: &Run) -> Option<Process> {
    let (pid, start) = run.record.program.filter(|_| !run.is_of_earlier_boot)?;
    Some(Process { pid, start }).filter(|program| program.exists())
}

/// A job whose `cuota run` was killed goes on for as long as its program or a CUDA process of it does.
pub fn state_of(run: &Run, snapshot: &Snapshot) -> State {
    let mut members = snapshot.members.iter().filter(|it| it.user == run.user);
    let has_member =
        |member: &MemberReport| !member.is_job && run.record.group.contains(&member.group);
    let is_orphaned = run.is_job && run.record.ending.is_none() && run.record.started_ms.is_some();
    let goes_on =
        run.is_alive || is_orphaned && (program_of(run).is_some() || members.any(has_member));
    match State::after(run.record.ending) {
        _ if goes_on && run.record.started_ms.is_none() => State::Waiting,
        _ if goes_on => State::Running,
        _ if run.cancelled_ms.is_some() => State::Cancelled,
        _ if run.record.ending.is_none() && run.is_of_earlier_boot => State::Lost,
        state => state,
    }
}

impl History {
    /// Reads it for a command, and prints a warning for each problem.
    pub fn open() -> Result<(Self, Observer, Settings)> {
        let settings = settings::load_and_warn();
        let observer = Observer::open(&settings)?;
        let history = Self::read(&observer);
        history.problems.iter().for_each(output::warn);
        Ok((history, observer, settings))
    }

    pub fn read(observer: &Observer) -> Self {
        let ((mut runs, problems), snapshot) = (observer.runs(), observer.snapshot(&[]));
        // A record without an ending may be a minute behind the job's processes.
        let is_behind = |run: &Run| run.is_job && run.record.ending.is_none();
        let key = |run: &Run| (run.user, run.record.group.clone());
        let groups: HashSet<_> = runs.iter().filter(|run| is_behind(run)).map(key).collect();
        let mut totals = observer.totals_of(&groups);
        for run in runs.iter_mut().filter(|run| is_behind(run)) {
            let totals = totals.remove(&key(run)).unwrap_or_default();
            add_totals(&mut run.record, totals);
        }
        let entry = |run| Entry {
            state: state_of(&run, &snapshot),
            run,
        };
        Self {
            entries: runs.into_iter().map(entry).collect(),
            problems: problems.iter().map(ToString::to_string).collect(),
            snapshot,
        }
    }

    /// A row for each entry that `is_shown` picks.
    pub fn rows(&self, devices: &Devices, is_shown: impl Fn(&Entry) -> bool) -> Vec<Row> {
        let places = self.places();
        let row = |Entry { run, state }: &Entry| {
            let mut row = Row::new(&run.record, run.user, run.is_job, *state, devices);
            row.pid = run.pid;
            if let Some(at_ms) = run.cancelled_ms.filter(|_| *state == State::Cancelled) {
                row.end_no_sooner_than(at_ms);
            }
            if let Some((place, before)) = places.get(&(run.user, &run.record.group)) {
                row.place = Some(*place).filter(|_| *state == State::Waiting);
                let behind = before.as_ref().filter(|_| *state == State::Waiting);
                row.reason = behind.map(|id| format!("behind job {id}")).or(row.reason);
            }
            if *state == State::Running {
                row.set_held(&self.held(run));
            }
            row
        };
        let shown = self.entries.iter().filter(|entry| is_shown(entry));
        shown.map(row).collect()
    }

    /// The users whose oldest runs have made way for new ones, each with the time from which all are kept.
    pub fn full_since(&self) -> BTreeMap<String, Timestamp> {
        let mut tables = HashMap::<_, (u32, u64)>::new();
        for Entry { run, .. } in &self.entries {
            let (count, from) = tables
                .entry((run.user, run.is_job))
                .or_insert((0, u64::MAX));
            (*count, *from) = (*count + 1, run.record.updated_ms.min(*from));
        }
        let mut full = BTreeMap::new();
        for ((user, _), (_, from)) in tables.into_iter().filter(|(_, it)| it.0 >= KEPT_RUNS) {
            let latest = full.entry(user_name(user)).or_default();
            *latest = row::time(from).max(*latest);
        }
        full
    }

    /// Each waiter's place in the queue and, if it sleeps, the id of the job before it in its lane.
    fn places(&self) -> HashMap<(Uid, &GroupPath), (usize, Option<String>)> {
        let waiting = self.entries.iter().filter(|it| it.state == State::Waiting);
        let waiting = waiting.map(|Entry { run, .. }| ((run.user, &run.record.group), run));
        let (waiting, mut last_in_lane) = (HashMap::<_, _>::from_iter(waiting), HashMap::new());
        let mut places = HashMap::new();
        for (place, waiter) in (1..).zip(&self.snapshot.queue) {
            let key = (waiter.job.user, &waiter.job.group);
            let id = waiting
                .get(&key)
                .map(|run| id_of(run.user, true, run.record.id));
            let before = last_in_lane.insert(waiter.lane, id).flatten();
            places.insert(key, (place, before.filter(|_| waiter.is_asleep)));
        }
        places
    }

    fn held(&self, run: &Run) -> BTreeMap<String, Bytes> {
        let mut held = BTreeMap::new();
        for (member, account) in crate::occupancy::accounts(&self.snapshot) {
            let is_own = match run.is_job {
                true => run.record.group.contains(&member.group),
                false => member.pid.is_some() && member.pid == run.pid,
            };
            if is_own && member.user == run.user {
                *held.entry(account.device.to_string()).or_default() += account.held;
            }
        }
        held
    }
}
