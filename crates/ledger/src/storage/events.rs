//! Recent refusals and start-up failures, for programs whose standard error nobody sees.
//!
//! One line each, with tabs between: version, milliseconds since 1970, kind, PID, group, command, message.
//! A request that would have been refused also has its size and the limit, in bytes.

use super::dir::read_start;
use super::{StateDir, UserDir};
use crate::error::Result;
use crate::os;
use cuota_config::text::{printable, shortened};
use cuota_config::{GroupPath, Settings, Uid, command};
use cuota_policy::Bytes;
use rustix::fs::OFlags;
use std::time::SystemTime;

const FILE: &str = "events";
const OLD_FILE: &str = "events.old";
const MAX_FILE_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EventKind {
    Refusal,
    StartupFailure,
    /// Observe-only mode let a request through.
    WouldRefuse,
}

impl EventKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Refusal => "refusal",
            Self::StartupFailure => "startup-failure",
            Self::WouldRefuse => "would-refuse",
        }
    }
}

/// One line of the file. Its text is printable.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    pub time: SystemTime,
    pub kind: EventKind,
    pub user: Uid,
    /// In the process's own namespace.
    pub pid: u32,
    pub group: GroupPath,
    pub command: String,
    pub message: String,
    /// The size of a request that would have been refused, and the limit that it did not fit.
    pub sizes: Option<(Bytes, Bytes)>,
}

/// Keeps `message` for `cuota events`, if there is any usable place, however bad the settings are.
pub fn record_startup_failure(message: &str) {
    _ = record_failure_for(&Settings::load_leniently(), message);
}

/// As [`record_startup_failure`], in the state folder of these settings.
pub fn record_failure_for(settings: &Settings, message: &str) -> Result<()> {
    let state = StateDir::find_or_make(settings.state_path(), settings.uid(), None)?;
    let (kind, command) = (EventKind::StartupFailure, command::own_line());
    let dir = state.own_dir()?;
    record(&dir, kind, &settings.group, &command, message, None)
}

pub(crate) fn record(
    dir: &UserDir,
    kind: EventKind,
    group: &GroupPath,
    command: &str,
    message: &str,
    sizes: Option<(Bytes, Bytes)>,
) -> Result<()> {
    let (command, message) = (printable(command), printable(&shortened(message, 2000)));
    let (ms, kind, pid) = (os::now_ms(), kind.name(), std::process::id());
    let sizes = sizes.map_or_else(String::new, |(size, limit)| {
        format!("\t{}\t{}", size.0, limit.0)
    });
    let line = format!("1\t{ms}\t{kind}\t{pid}\t{group}\t{command}\t{message}{sizes}\n");
    let open = dir.open()?;
    let appended = open
        .write_with(FILE, OFlags::APPEND)?
        .append(line.as_bytes(), MAX_FILE_BYTES);
    appended.map_err(|error| dir.error(FILE, error))?;
    // By name, because another process may have started a new file, which must not replace the old one.
    match dir.status_of(FILE) {
        Some(file) if file.len >= MAX_FILE_BYTES => open.rename(FILE, OLD_FILE),
        _ => Ok(()),
    }
}

/// Oldest first. A user's events stay in the order of their lines, even if the clock was set back.
pub(crate) fn read(dirs: &[UserDir]) -> Vec<Event> {
    let mut events = Vec::new();
    for dir in dirs {
        let mut latest = SystemTime::UNIX_EPOCH;
        for file in [OLD_FILE, FILE].iter().filter_map(|name| dir.read(name)) {
            let raw = read_start(&file, 2 * MAX_FILE_BYTES).unwrap_or_default();
            let text = String::from_utf8_lossy(&raw);
            for event in text.lines().filter_map(|line| parse(line, dir.owner)) {
                latest = latest.max(event.time);
                events.push((latest, event));
            }
        }
    }
    events.sort_by_key(|(order, _)| *order);
    events.into_iter().map(|(_, event)| event).collect()
}

fn parse(line: &str, user: Uid) -> Option<Event> {
    let fields: Vec<_> = line.split('\t').collect();
    let ["1", ms, kind, pid, group, command, message, ..] = fields[..] else {
        return None;
    };
    let bytes = |at: usize| Some(Bytes(fields.get(at)?.parse().ok()?));
    Some(Event {
        time: os::time_of(ms.parse().ok()?),
        kind: [
            EventKind::Refusal,
            EventKind::StartupFailure,
            EventKind::WouldRefuse,
        ]
        .into_iter()
        .find(|known| known.name() == kind)?,
        user,
        pid: pid.parse().ok()?,
        group: group.parse().ok()?,
        // Another user's file may hold anything.
        command: printable(command),
        message: printable(message),
        sizes: bytes(7).zip(bytes(8)),
    })
}
