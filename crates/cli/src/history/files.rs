//! The folder that holds a job's output and environment, which are for its user alone.
//!
//! By default it is not in the state folder, because that is mounted into containers.

use super::log;
use crate::error::{Error, Result};
use crate::output;
use cuota_config::{GroupPath, Settings, current_user};
use cuota_ledger::Observer;
use rustix::fs::FileType;
use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

/// The output of a user's ended jobs is kept up to this much in all. The oldest goes first.
pub const KEPT_OUTPUT: u64 = 1 << 30;

fn root(settings: &Settings) -> PathBuf {
    // A container that acts for a user is given the machine's state folder, which other users' have too.
    match settings
        .state_dir
        .as_ref()
        .filter(|_| settings.uid() == current_user())
    {
        Some(chosen) => chosen.join(format!("jobs-{}", current_user())),
        None => format!("/var/tmp/cuota-jobs-{}", current_user()).into(),
    }
}

fn checked_root(settings: &Settings) -> Result<PathBuf> {
    let root = root(settings);
    match DirBuilder::new().mode(0o700).create(&root) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(Error::at(&root)(error))?,
        _ => {}
    }
    let found = rustix::fs::lstat(&root).map_err(|errno| Error::at(&root)(errno.into()))?;
    let is_private = found.st_uid == current_user() && found.st_mode & 0o077 == 0;
    match FileType::from_raw_mode(found.st_mode).is_dir() && is_private {
        true => Ok(root),
        false => Err(Error::new(format_args!(
            "{} is not a folder that only you can open; have it removed",
            output::path(&root)
        ))),
    }
}

fn name_of(job: &GroupPath) -> &str {
    job.names().last().unwrap_or("job")
}

/// The folder of the job with this group. It may not exist.
pub fn folder(settings: &Settings, job: &GroupPath) -> Result<PathBuf> {
    Ok(checked_root(settings)?.join(name_of(job)))
}

pub fn make_folder(settings: &Settings, job: &GroupPath) -> Result<PathBuf> {
    let folder = folder(settings, job)?;
    let made = DirBuilder::new().mode(0o700).create(&folder);
    made.map_err(Error::at(&folder))?;
    Ok(folder)
}

/// Removes the folders of jobs that have left the history, and the output that is past the bound.
pub fn prune(settings: &Settings) -> Result {
    let root = checked_root(settings)?;
    // A job makes its folder after its record, so each of these is in the history if it ever will be.
    let names = fs::read_dir(&root)?.flatten();
    let mut unknown: BTreeSet<_> = names
        .filter_map(|it| it.file_name().into_string().ok())
        .collect();
    let (runs, problems) = Observer::open(settings)?.runs();
    let mut kept = 0;
    for run in runs
        .iter()
        .rev()
        .filter(|run| run.is_job && run.user == settings.uid())
    {
        let name = name_of(&run.record.group);
        if unknown.remove(name) && run.record.is_detached && !run.is_alive {
            let folder = root.join(name);
            kept += log::size(&folder);
            if kept > KEPT_OUTPUT && !log::is_being_written(&folder) {
                log::remove(&folder);
            }
        }
    }
    // A history that could not be read shows nothing about which jobs have left it.
    for name in unknown
        .iter()
        .filter(|it| problems.is_empty() && super::is_job(it))
    {
        let folder = root.join(name);
        if !log::is_being_written(&folder) {
            _ = fs::remove_dir_all(folder);
        }
    }
    Ok(())
}
