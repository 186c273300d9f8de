//! One run as it is shown. This is the JSON of `cuota jobs` and `--summary-json`, so fields may be
//! added but never renamed.

use crate::devices::Devices;
use crate::report::{Gpu, WouldRefuse};
use crate::words;
use cuota_config::{Uid, user_name};
use cuota_ledger::{Ending, RunDevice, RunRecord};
use cuota_policy::Bytes;
use jiff::Timestamp;
use serde::Serialize;
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Waiting,
    Running,
    Done,
    Failed,
    Cancelled,
    Killed,
    Lost,
}

impl State {
    /// The state of a run that has gone, judged by its ending alone.
    pub fn after(ending: Option<Ending>) -> Self {
        match ending {
            Some(Ending::Exited(0)) => Self::Done,
            Some(Ending::Exited(_)) => Self::Failed,
            Some(Ending::Signalled(_)) | None => Self::Killed,
        }
    }

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Waiting | Self::Running)
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// What the commands take: `7`, or `@ana/7` for another user's. A process has `p7`.
    pub id: String,
    /// `job`, or `process` for one that was only preloaded.
    pub kind: &'static str,
    pub name: Option<String>,
    pub user: String,
    pub group: String,
    pub command: String,
    pub state: State,
    /// Why it waits, or how it ended.
    pub reason: Option<String>,
    pub exit_code: Option<u8>,
    pub signal: Option<u8>,
    /// That of its `cuota run`, or of the process, while that lives.
    pub pid: Option<u32>,
    pub detached: bool,
    pub priority: i32,
    /// The first waiter has place 1.
    pub place: Option<usize>,
    /// What a job that has not started asks for: this many devices, and at least this much on each.
    pub needs_gpus: Option<u32>,
    pub needs_bytes: Option<Bytes>,
    pub submitted: Timestamp,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub gib_hours: f64,
    pub refusals: u64,
    pub devices: Vec<RowDevice>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RowDevice {
    #[serde(flatten)]
    pub at: Gpu,
    pub reserved_bytes: Bytes,
    pub limit_bytes: Option<Bytes>,
    /// What it holds now. It is `None` unless the run is running.
    pub held_bytes: Option<Bytes>,
    pub peak_bytes: Bytes,
    pub needed_bytes: Bytes,
    pub gib_hours: f64,
    pub refusals: u64,
    pub would_refuse: WouldRefuse,
}

/// Looking a user up may ask a server, and a history has thousands of rows.
fn name_of(user: Uid) -> String {
    thread_local!(static NAMES: RefCell<HashMap<Uid, String>> = RefCell::default());
    NAMES.with_borrow_mut(|names| names.entry(user).or_insert_with(|| user_name(user)).clone())
}

pub fn id_of(user: Uid, is_job: bool, number: u64) -> String {
    let id = format!("{}{number}", if is_job { "" } else { "p" });
    match user == super::own_user() {
        true => id,
        false => format!("@{}/{id}", name_of(user)),
    }
}

pub(super) fn time(ms: u64) -> Timestamp {
    Timestamp::from_millisecond(ms as i64).unwrap_or_default()
}

fn reason(record: &RunRecord, is_job: bool, state: State) -> Option<String> {
    let obstacle = Some(record.obstacle.clone()).filter(|text| !text.is_empty());
    let has_started = record.started_ms.is_some();
    let text = match (state, record.ending) {
        (State::Waiting, _) => return obstacle,
        (State::Running | State::Done, _) => return None,
        (State::Failed, _) if obstacle.is_some() => return obstacle,
        (State::Lost, _) => "the machine was restarted",
        _ if !has_started => "it never started",
        (_, Some(Ending::Exited(code))) => &format!("exit status {code}"),
        (_, Some(Ending::Signalled(signal))) => &words::signal(signal.into()),
        (_, None) if is_job => "its cuota run was killed, so the program's status is unknown",
        (_, None) => "it was killed, or ended without calling exit",
    };
    Some(text.into())
}

impl Row {
    pub fn new(
        record: &RunRecord,
        user: Uid,
        is_job: bool,
        state: State,
        devices: &Devices,
    ) -> Self {
        let device = |device: &RunDevice| RowDevice {
            at: Gpu {
                gpu: devices.get(device.id).map(|known| known.index),
                uuid: device.id.to_string(),
            },
            reserved_bytes: device.reserved,
            limit_bytes: device.limit,
            held_bytes: None,
            peak_bytes: device.peak,
            needed_bytes: device.needed,
            gib_hours: device.mib_ms as f64 / 1024.0 / 3.6e6,
            refusals: device.refusals,
            would_refuse: device.would_refuse.into(),
        };
        let devices: Vec<_> = record.devices.iter().map(device).collect();
        let request = record.request.as_ref();
        let (exit_code, signal) = match record.ending {
            Some(Ending::Exited(code)) => (Some(code), None),
            Some(Ending::Signalled(signal)) => (None, Some(signal)),
            None => (None, None),
        };
        Self {
            id: id_of(user, is_job, record.id),
            kind: if is_job { "job" } else { "process" },
            name: Some(record.name.clone()).filter(|name| !name.is_empty()),
            user: name_of(user),
            group: record.group.to_string(),
            command: record.command.clone(),
            state,
            reason: reason(record, is_job, state),
            exit_code,
            signal,
            pid: None,
            detached: record.is_detached,
            priority: record.priority,
            place: None,
            needs_gpus: request.map(|request| request.count),
            needs_bytes: request.and_then(|it| it.candidates.iter().map(|(_, need)| *need).min()),
            submitted: time(record.submitted_ms),
            started: record.started_ms.map(time),
            ended: state.has_ended().then(|| time(record.updated_ms)),
            gib_hours: devices
                .iter()
                .fold(0.0, |sum, device| sum + device.gib_hours),
            refusals: devices
                .iter()
                .fold(0, |sum, it| it.refusals.saturating_add(sum)),
            devices,
        }
    }

    pub(super) fn end_no_sooner_than(&mut self, ms: u64) {
        self.ended = self.ended.max(Some(time(ms)));
    }

    /// `held` is by UUID.
    pub(super) fn set_held(&mut self, held: &BTreeMap<String, Bytes>) {
        for device in &mut self.devices {
            device.held_bytes = Some(held.get(&device.at.uuid).copied().unwrap_or_default());
        }
    }

    /// The largest of a figure over the run's devices.
    pub fn most(&self, figure: fn(&RowDevice) -> Option<Bytes>) -> Option<Bytes> {
        self.devices.iter().filter_map(figure).max()
    }

    /// How long it has run, or else has waited.
    pub fn time(&self) -> std::time::Duration {
        let end = self.ended.unwrap_or_else(Timestamp::now);
        let time = end.duration_since(self.started.unwrap_or(self.submitted));
        time.try_into().unwrap_or_default()
    }
}
