//! Standing groups: what `cuota group set` stores.

use super::folder::{Desk, State};
use super::open_folder::Folder;
use crate::error::{LedgerError, Result};
use crate::settings::config::{Config, GroupLimits, Scope, Severity};
use crate::sys::{self, Backoff, lock, process};
use crate::users;
use crate::{GroupPath, Limit, Settings};
use cuota_policy::Bytes;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub type Groups = BTreeMap<GroupPath, GroupLimits>;

/// What the command has set.
pub const STORED: &str = "groups.toml";
/// The groups of the user's own file, copied to where other users can see their reservations.
pub const CONFIGURED: &str = "configured.toml";

const MAX_GROUPS: usize = 1024;

pub fn change<T>(settings: &Settings, edit: impl FnOnce(&mut Groups) -> Result<T>) -> Result<T> {
    let state = State::find_or_make(settings.state_path(), settings.uid())?;
    let folder = state.own_desk()?.open()?;
    let _turn = Turn::take(&folder, Duration::from_secs(2))?;
    let mut groups = match read(&folder, STORED)? {
        Some(groups) => groups,
        None => spare(settings).unwrap_or_default(),
    };
    let outcome = edit(&mut groups)?;
    if groups.len() > MAX_GROUPS {
        return Err(LedgerError::new(format_args!(
            "a user has at most {MAX_GROUPS} standing groups"
        )));
    }
    write(&folder, STORED, &groups)?;
    state.announce_change()?;
    // Only a precaution, and homes can be read-only.
    _ = keep_spare(settings, &groups);
    Ok(outcome)
}

/// Puts back a store that was deleted.
pub fn restore(state: &State, desk: &Desk, remembered: Option<&Groups>) -> Result<()> {
    let Some(groups) = remembered.filter(|_| desk.stamp(STORED).is_none()) else {
        return Ok(());
    };
    let folder = desk.open()?;
    let _turn = Turn::take(&folder, Duration::ZERO)?;
    if folder.read(STORED)?.is_none() {
        write(&folder, STORED, groups)?;
    }
    state.announce_change()
}

pub fn publish_configured(state: &State, desk: &Desk, groups: &Groups) -> Result<()> {
    let folder = desk.open()?;
    if state.is_shared && read(&folder, CONFIGURED).ok().flatten().unwrap_or_default() != *groups {
        let _turn = Turn::take(&folder, Duration::ZERO)?;
        write(&folder, CONFIGURED, groups)?;
        state.announce_change()?;
    }
    Ok(())
}

/// `None` if there is no such file.
fn read(folder: &Folder, name: &str) -> Result<Option<Groups>> {
    folder
        .read(name)?
        .map(|file| parse(file, &folder.path.join(name)))
        .transpose()
}

pub fn parse(file: File, path: &Path) -> Result<Groups> {
    let config = Config::from_file(Ok(file), path, Scope::User);
    match config
        .problems
        .iter()
        .find(|problem| problem.severity == Severity::Error)
    {
        Some(problem) => Err(LedgerError::new(format_args!(
            "the standing groups are damaged; mend or delete {problem}"
        ))),
        None if config.groups.len() > MAX_GROUPS => Err(LedgerError::about(
            path,
            format_args!("has more than {MAX_GROUPS} groups"),
        )),
        None => Ok(config.groups),
    }
}

/// Readers see the old file or the new one, whole, even after a power cut.
fn write(folder: &Folder, name: &str, groups: &Groups) -> Result<()> {
    let text = to_toml(groups);
    if text.len() as u64 > Config::MAX_FILE.0 {
        return Err(LedgerError::new(format_args!(
            "standing groups take at most {}",
            Config::MAX_FILE
        )));
    }
    let draft = format!("{name}.new");
    let file = folder.write_with(&draft, libc::O_TRUNC)?;
    let written = sys::write_at(&file, text.as_bytes(), 0).and_then(|()| file.sync_all());
    written.map_err(|error| folder.error(name, error))?;
    folder.rename(&draft, name)
}

fn to_toml(groups: &Groups) -> String {
    let mut text = String::from("# Written by cuota.\nversion = 1\n");
    for (path, limits) in groups {
        // A path holds no control character, so these are all the escapes it needs.
        text += &format!(
            "\n[groups.\"{}\"]\n",
            path.to_string().replace('\\', r"\\").replace('"', "\\\"")
        );
        let total = limits.total_max.map(|sum| {
            if sum == Bytes::MAX {
                Limit::default()
            } else {
                Limit::of(sum)
            }
        });
        for (key, limit) in [
            ("max", &limits.max),
            ("min", &limits.min),
            ("low", &limits.low),
            ("total_max", &total),
        ] {
            text.extend(limit.iter().map(|limit| format!("{key} = \"{limit}\"\n")));
        }
        text.extend(limits.lend.map(|lend| format!("lend = {lend}\n")));
        text.extend(
            limits
                .max_set_at_ms
                .map(|ms| format!("max_set_at_ms = {ms}\n")),
        );
    }
    text
}

/// A folder chosen by the user holds everything itself. Homes may be shared between machines.
fn spare_place(settings: &Settings) -> Option<(&PathBuf, String)> {
    let folder = settings
        .places
        .spare_copies
        .as_ref()
        .filter(|_| settings.state_dir.is_none())?;
    Some((folder, format!("groups-{}.toml", process::host_name())))
}

pub fn spare(settings: &Settings) -> Option<Groups> {
    let (path, name) = spare_place(settings)?;
    read(&Folder::open(path, users::current_user()).ok()?, &name).ok()?
}

fn keep_spare(settings: &Settings, groups: &Groups) -> Option<()> {
    use std::os::unix::fs::MetadataExt;
    let (path, name) = spare_place(settings)?;
    // Under sudo, HOME may be somebody else's, where root must leave nothing.
    let nearest = path.ancestors().find_map(|folder| folder.metadata().ok())?;
    (nearest.uid() == users::current_user()).then_some(())?;
    std::fs::create_dir_all(path).ok()?;
    write(
        &Folder::open(path, users::current_user()).ok()?,
        &name,
        groups,
    )
    .ok()
}

/// The right to change this user's stored files.
struct Turn(File);

impl Turn {
    const FILE: &str = "groups.lock";

    fn take(folder: &Folder, patience: Duration) -> Result<Self> {
        let file = folder.write(Self::FILE)?;
        let (start, mut backoff) = (Instant::now(), Backoff::new());
        while !lock::try_take(&file, 0, None).map_err(|error| folder.error(Self::FILE, error))? {
            if start.elapsed() >= patience {
                return Err(LedgerError::about(
                    &folder.path.join(STORED),
                    "is being changed by a process that may be stopped",
                ));
            }
            backoff.pause();
        }
        Ok(Self(file))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        lock::release_all(&self.0);
    }
}
