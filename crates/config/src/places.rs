//! Where the configuration files and the state are.

use crate::users;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// No variable moves the machine's paths, or a user could escape its limits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Places {
    pub machine_file: PathBuf,
    pub user_file: Option<PathBuf>,
    pub machine_state: PathBuf,
    pub private_state: PathBuf,
    /// This folder holds a backup of the user's standing groups, in case the state is deleted.
    pub spare_copies: Option<PathBuf>,
}

impl Places {
    /// Returns the paths for this process's user.
    pub fn find() -> Self {
        let variable = |wanted: &str| {
            let (_, value) = environment().find(|(name, _)| name == wanted)?;
            std::path::absolute(value).ok()
        };
        let home = variable("HOME").or_else(|| users::home(users::current_user()));
        let in_home = |folder| Some(home.as_ref()?.join(folder));
        let config = variable("XDG_CONFIG_HOME").or_else(|| in_home(".config"));
        let state = variable("XDG_STATE_HOME").or_else(|| in_home(".local/state"));
        Self {
            user_file: variable("CUOTA_CONFIG").or(config.map(|dir| dir.join("cuota/config.toml"))),
            spare_copies: state.map(|dir| dir.join("cuota")),
            ..Self::under(Path::new("/"))
        }
    }

    /// Returns the paths on a machine whose root directory is `root`, for a user with no home.
    pub fn under(root: &Path) -> Self {
        Self {
            machine_file: root.join("etc/cuota/config.toml"),
            user_file: None,
            machine_state: root.join("var/lib/cuota"),
            // Logging out empties /run/user and /dev/shm, and homes are often shared between machines.
            private_state: root.join(format!("var/tmp/cuota-{}", users::current_user())),
            spare_copies: None,
        }
    }

    /// Returns the `chosen` state folder, or the machine's if it has been set up, or else the user's.
    pub(crate) fn state<'a>(&'a self, chosen: Option<&'a Path>) -> &'a Path {
        chosen.unwrap_or_else(|| match self.machine_state.symlink_metadata() {
            Ok(folder) if folder.mode() & 0o022 != 0 => &self.machine_state,
            _ => &self.private_state,
        })
    }
}

/// Yields no variables in a setuid program, whose environment comes from someone with fewer rights.
pub(crate) fn environment() -> impl Iterator<Item = (OsString, OsString)> {
    // SAFETY: the call only reads the auxiliary vector.
    let is_trusted = unsafe { libc::getauxval(libc::AT_SECURE) == 0 };
    std::env::vars_os().filter(move |_| is_trusted)
}
