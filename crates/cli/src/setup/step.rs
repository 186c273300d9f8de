//! One change to the machine.

use super::{LIBRARY, mode, under};
use crate::error::{Error, Result};
use crate::library::list::MACHINE_LIST;
use crate::library::store;
use crate::output;
use cuota_config::Places;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

pub enum Step<'a> {
    Share,
    Unshare,
    Observe(bool),
    Install(&'a [u8]),
    Remove,
    /// These two hold the new text of the list of preloads.
    List(Vec<u8>),
    Unlist(Vec<u8>),
}

impl Step<'_> {
    pub fn describe(&self, root: &Path) -> String {
        let places = Places::under(root);
        let [state, file, library, list] = [
            places.machine_state,
            places.machine_file,
            under(root, LIBRARY),
            under(root, MACHINE_LIST),
        ]
        .map(|path| output::path(&path));
        match self {
            Self::Share => format!("share the ledger in {state}, with settings in {file}"),
            Self::Unshare => format!("close {state} to users, keeping what is in it and {file}"),
            Self::Observe(true) => format!("turn on observe_only in {file}"),
            Self::Observe(false) => format!("turn off observe_only in {file}"),
            Self::Install(_) => format!("copy the library to {library}"),
            Self::Remove => format!("remove {library}"),
            Self::List(_) => format!("add the library to {list}"),
            Self::Unlist(_) => format!("take the library out of {list}"),
        }
    }

    /// Makes the change under this process's root directory.
    pub fn apply(&self) -> Result {
        let (root, library, list) = (Path::new("/"), Path::new(LIBRARY), Path::new(MACHINE_LIST));
        let folder = library.parent().unwrap_or(root);
        let places = Places::under(root);
        match self {
            Self::Share => Ok(cuota_ledger::set_up_machine(root).map(drop)?),
            Self::Unshare => {
                fs::set_permissions(&places.machine_state, Permissions::from_mode(0o700))
                    .map_err(Error::at(&places.machine_state))
            }
            Self::Observe(on) => {
                let file = &places.machine_file;
                rewrite(file, mode::edited(file, *on)?.as_bytes()).map_err(Error::at(file))
            }
            Self::Install(bytes) => fs::create_dir_all(folder)
                .and_then(|()| install(library, bytes))
                .map_err(Error::at(library)),
            Self::Remove => {
                fs::remove_file(library).map_err(Error::at(library))?;
                // The folder stays if somebody has put other files in it.
                _ = fs::remove_dir(folder);
                Ok(())
            }
            Self::Unlist(text) if text.is_empty() && !list.is_symlink() => {
                fs::remove_file(list).map_err(Error::at(list))
            }
            Self::List(text) | Self::Unlist(text) => rewrite(list, text).map_err(Error::at(list)),
        }
    }
}

/// Replaces the file that `path` leads to, and keeps its mode.
fn rewrite(path: &Path, text: &[u8]) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let draft = store::draft_for(&path, text)?;
    if let Ok(old) = path.metadata() {
        fs::set_permissions(&draft, old.permissions())?;
    }
    Ok(draft.persist(path)?)
}

/// A library that is cut short, or needs a newer glibc, would stop every program from starting,
/// `sudo` and the shell included. So one program tries it first.
fn install(path: &Path, library: &[u8]) -> io::Result<()> {
    let draft = store::draft_for(path, library)?;
    let trial = Command::new("/bin/sh")
        .args(["-c", ":"])
        .env_clear()
        .env("LD_PRELOAD", &draft)
        .env("LD_BIND_NOW", "1")
        // All three streams are pipes, because an image may have no /dev/null.
        .stdin(std::process::Stdio::piped())
        .output();
    match trial {
        Ok(trial) if trial.status.success() && trial.stderr.is_empty() => {}
        Ok(trial) => {
            return Err(io::Error::other(format!(
                "not installed, because programs here cannot load it ({})\n{}",
                trial.status,
                String::from_utf8_lossy(&trial.stderr)
            )));
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            output::warn("there is no /bin/sh with which to try the library");
        }
        Err(error) => return Err(error),
    }
    Ok(draft.persist(path)?)
}
