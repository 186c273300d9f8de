//! Recent refusals and start-up failures, for programs whose standard error nobody sees.
//!
//! One line each, with tabs between: version, milliseconds since 1970, kind, PID, group, command, message.

use super::folder::{Desk, State};
use crate::error::Result;
use crate::settings::command;
use crate::text::{printable, shortened};
use crate::{GroupPath, Settings, Uid, sys};
use std::io::{Read, Write};
use std::time::SystemTime;

const FILES: [&str; 2] = ["events.old", "events"];
const MAX_FILE_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Refusal,
    StartupFailure,
}

impl EventKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Refusal => "refusal",
            Self::StartupFailure => "startup-failure",
        }
    }
}

/// Its text is printable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub time: SystemTime,
    pub kind: EventKind,
    pub user: Uid,
    /// As the process knew itself.
    pub pid: u32,
    pub group: GroupPath,
    pub command: String,
    pub message: String,
}

/// Keeps `message` for `cuota events`, if there is any usable place, however bad the settings are.
pub fn record_startup_failure(message: &str) {
    _ = record_failure_for(&Settings::load_leniently(), message);
}

/// As [`record_startup_failure`], in the state folder of these settings.
pub fn record_failure_for(settings: &Settings, message: &str) -> Result<()> {
    let desk = State::find_or_make(settings.state_path(), settings.uid())?.own_desk()?;
    record(
        &desk,
        EventKind::StartupFailure,
        &settings.group,
        &command::own_line(),
        message,
    )
}

pub(crate) fn record(
    desk: &Desk,
    kind: EventKind,
    group: &GroupPath,
    command: &str,
    message: &str,
) -> Result<()> {
    let [old, name] = FILES;
    let (command, message) = (printable(command), printable(&shortened(message, 2000)));
    let line = format!(
        "1\t{}\t{}\t{}\t{group}\t{command}\t{message}\n",
        sys::now_ms(),
        kind.name(),
        std::process::id()
    );
    let folder = desk.open()?;
    let mut file = folder.write_with(name, libc::O_APPEND)?;
    let before = file.metadata().map_or(0, |metadata| metadata.len());
    // Others may append in between, so the check leaves a margin.
    let appended = sys::check_file_size(before + MAX_FILE_BYTES)
        .and_then(|()| file.write_all(line.as_bytes()));
    appended.map_err(|error| folder.error(name, error))?;
    // Somebody else may have started a new file already, which must not replace the old one.
    let is_full = |file: std::fs::Metadata| file.len() >= MAX_FILE_BYTES;
    if desk.path.join(name).symlink_metadata().is_ok_and(is_full) {
        folder.rename(name, old)?;
    }
    Ok(())
}

/// Oldest first.
pub(crate) fn read(desks: &[Desk]) -> Vec<Event> {
    let mut events = Vec::new();
    for desk in desks {
        let Ok(folder) = desk.open() else { continue };
        // A user's events stay in the order of their lines, even if the wall clock was set back.
        let mut latest = SystemTime::UNIX_EPOCH;
        for file in FILES.iter().filter_map(|name| folder.read(name).ok()?) {
            let mut raw = Vec::new();
            _ = file.take(2 * MAX_FILE_BYTES).read_to_end(&mut raw);
            events.extend(
                String::from_utf8_lossy(&raw)
                    .lines()
                    .filter_map(|line| parse(line, desk.owner))
                    .map(|event| {
                        latest = latest.max(event.time);
                        (latest, event)
                    }),
            );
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
    Some(Event {
        time: sys::time_of(ms.parse().ok()?),
        kind: [EventKind::Refusal, EventKind::StartupFailure]
            .into_iter()
            .find(|known| known.name() == kind)?,
        user,
        pid: pid.parse().ok()?,
        group: group.parse().ok()?,
        // Another user's file may hold anything.
        command: printable(command),
        message: printable(message),
    })
}
