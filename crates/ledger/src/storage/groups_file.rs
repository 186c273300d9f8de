//! The files of standing groups: what `cuota group set` stores, and its copies.

use super::dir::read_start;
use super::{OpenDir, StateDir, UserDir, lock};
use crate::error::{LedgerError, Result};
use crate::os::{self, Backoff, File};
use cuota_config::file::{Config, Scope, Severity};
use cuota_config::{GroupLimits, GroupPath, Limit, Settings, current_user};
use cuota_policy::Bytes;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub type Groups = BTreeMap<GroupPath, GroupLimits>;

/// What the command has set.
pub const STORED: &str = "groups.toml";
/// The groups of the user's own configuration, copied to where other users can see their reservations.
pub const CONFIGURED: &str = "configured.toml";
const LOCK: &str = "groups.lock";

const MAX_GROUPS: usize = 1024;

/// Edits the user's stored groups. Nothing is written if `edit` fails.
pub fn change<T>(settings: &Settings, edit: impl FnOnce(&mut Groups) -> Result<T>) -> Result<T> {
    let state = StateDir::find_or_make(settings.state_path(), settings.uid(), None)?;
    let dir = state.own_dir()?.open()?;
    with_lock(&dir, Duration::from_secs(2), || {
        let groups = read(&dir, STORED)?
            .or_else(|| spare(settings))
            .unwrap_or_default();
        let unexpired =
            |(path, limits): (_, GroupLimits)| Some((path, limits.unexpired(os::now_ms)?));
        let mut groups = Groups::from_iter(groups.into_iter().filter_map(unexpired));
        let outcome = edit(&mut groups)?;
        if groups.len() > MAX_GROUPS {
            return Err(LedgerError::new(&format!(
                "a user has at most {MAX_GROUPS} standing groups"
            )));
        }
        write(&dir, STORED, &groups)?;
        state.announce_change()?;
        // The spare copy is only a precaution, and homes can be read-only.
        _ = keep_spare(settings, &groups);
        Ok(outcome)
    })
}

/// Writes the stored groups again if their file has been deleted.
pub fn restore(state: &StateDir, dir: &UserDir, remembered: Option<&Groups>) -> Result<()> {
    let Some(groups) = remembered.filter(|_| dir.status_of(STORED).is_none()) else {
        return Ok(());
    };
    let dir = dir.open()?;
    with_lock(&dir, Duration::ZERO, || match dir.read(STORED)? {
        Some(_) => Ok(()),
        None => write(&dir, STORED, groups),
    })?;
    state.announce_change()
}

pub fn publish_configured(state: &StateDir, dir: &UserDir, groups: &Groups) -> Result<()> {
    if !state.is_shared {
        return Ok(());
    }
    let dir = dir.open()?;
    let published = read(&dir, CONFIGURED).ok().flatten().unwrap_or_default();
    let mut groups = groups.clone();
    for (path, limits) in &mut groups {
        limits.min_set_at_ms = match published.get(path) {
            Some(earlier) if earlier.min == limits.min => earlier.min_set_at_ms,
            _ => limits.has_min().then(os::now_ms),
        };
    }
    if published != groups {
        with_lock(&dir, Duration::ZERO, || write(&dir, CONFIGURED, &groups))?;
        state.announce_change()?;
    }
    Ok(())
}

/// What a user's processes last published of their configuration.
pub fn configured(dir: &UserDir) -> Result<Groups> {
    Ok(read(&dir.open()?, CONFIGURED)?.unwrap_or_default())
}

/// `None` if there is no such file.
fn read(dir: &OpenDir, name: &str) -> Result<Option<Groups>> {
    let parse = |file| parse(&file, &dir.path.join(name));
    dir.read(name)?.map(parse).transpose()
}

/// Uses the configuration file's reader, because people edit this file too.
pub fn parse(file: &File, path: &Path) -> Result<Groups> {
    let raw = read_start(file, Config::MAX_FILE.0 + 1).map(std::io::Cursor::new);
    let config = Config::from_file(raw, path, Scope::User);
    let (groups, problems) = (config.groups, config.problems);
    if let Some(problem) = problems
        .iter()
        .find(|problem| problem.severity == Severity::Error)
    {
        return Err(LedgerError::new(&format!(
            "the standing groups are damaged; mend or delete {problem}"
        )));
    }
    match groups.len() {
        ..=MAX_GROUPS => Ok(groups),
        _ => Err(LedgerError::about(
            path,
            &format!("has more than {MAX_GROUPS} groups"),
        )),
    }
}

/// Readers see the old file or the new one, whole, even after a power cut.
fn write(dir: &OpenDir, name: &str, groups: &Groups) -> Result<()> {
    let (text, most) = (to_toml(groups)?, Config::MAX_FILE);
    if text.len() as u64 > most.0 {
        return Err(LedgerError::new(&format!(
            "standing groups take at most {most}"
        )));
    }
    let draft = format!("{name}.new");
    // Opening it to truncate would empty whatever a user has linked there, before any check.
    dir.file.remove(&draft);
    let file = dir.write(&draft)?;
    let written = file.write_at(text.as_bytes(), 0).and_then(|()| file.sync());
    written.map_err(|error| dir.error(name, error))?;
    dir.rename(&draft, name)
}

#[derive(Serialize)]
struct Entry {
    max: Option<String>,
    min: Option<String>,
    low: Option<String>,
    total_max: Option<String>,
    lend: Option<bool>,
    max_set_at_ms: Option<u64>,
    min_set_at_ms: Option<u64>,
    min_expires_at_ms: Option<u64>,
}

fn to_toml(groups: &Groups) -> Result<String> {
    let text = |limit: &Option<Limit>| limit.as_ref().map(Limit::to_string);
    let total = |sum| {
        if sum == Bytes::MAX {
            Limit::default()
        } else {
            Limit::of(sum)
        }
    };
    let entry = |limits: &GroupLimits| Entry {
        max: text(&limits.max),
        min: text(&limits.min),
        low: text(&limits.low),
        total_max: text(&limits.total_max.map(total)),
        lend: limits.lend,
        max_set_at_ms: limits.max_set_at_ms,
        min_set_at_ms: limits.min_set_at_ms,
        min_expires_at_ms: limits.min_expires_at_ms,
    };
    let entries = groups
        .iter()
        .map(|(path, limits)| (path.to_string(), entry(limits)));
    let tables = toml::to_string(&BTreeMap::from([("groups", BTreeMap::from_iter(entries))]));
    let tables = tables.map_err(|error| LedgerError::new(&error.to_string()))?;
    Ok(format!("# Written by cuota.\nversion = 1\n\n{tables}"))
}

/// A state folder that the user chose has no spare copy. Homes may be shared between machines.
fn spare_place(settings: &Settings) -> Option<(&PathBuf, String)> {
    let dir = settings.places.spare_copies.as_ref();
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .replace('/', "-");
    Some((
        dir.filter(|_| settings.state_dir.is_none())?,
        format!("groups-{host}.toml"),
    ))
}

fn open_own(path: &Path) -> Option<OpenDir> {
    OpenDir::new(File::open_dir(path), path, current_user()).ok()
}

pub fn spare(settings: &Settings) -> Option<Groups> {
    let (path, name) = spare_place(settings)?;
    read(&open_own(path)?, &name).ok()?
}

fn keep_spare(settings: &Settings, groups: &Groups) -> Option<()> {
    let (path, name) = spare_place(settings)?;
    // Under sudo, HOME may be somebody else's, where root must leave nothing.
    let nearest = path
        .ancestors()
        .find_map(|dir| rustix::fs::stat(dir).ok())?;
    (nearest.st_uid == current_user()).then_some(())?;
    std::fs::create_dir_all(path).ok()?;
    write(&open_own(path)?, &name, groups).ok()
}

/// Runs `work` while no other process changes this user's files of groups.
fn with_lock<T>(dir: &OpenDir, timeout: Duration, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (file, deadline, mut backoff) = (dir.write(LOCK)?, os::now() + timeout, Backoff::default());
    while !lock::try_take(&file, 0, None).map_err(|error| dir.error(LOCK, error))? {
        if os::now() >= deadline {
            let fault = "is being changed by a process that may be stopped";
            return Err(LedgerError::about(&dir.path.join(STORED), fault));
        }
        backoff.pause();
    }
    let result = work();
    lock::release_all(&file);
    result
}
