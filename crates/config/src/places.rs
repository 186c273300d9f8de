//! Where files are looked for.

use crate::users;
use std::path::{Path, PathBuf};

/// Only code can move the machine's places: no variable does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Places {
    pub machine_file: PathBuf,
    pub user_file: Option<PathBuf>,
    /// Used if it has been set up.
    pub machine_state: PathBuf,
    pub private_state: PathBuf,
    /// Holds a copy of the user's standing groups, in case the state is swept away.
    pub spare_copies: Option<PathBuf>,
}

impl Places {
    /// The places of this process's user.
    pub fn find() -> Self {
        let uid = users::current_user();
        let variable = |name| {
            let value =
                std::env::var_os(name).filter(|_| crate::settings::environment_is_trusted());
            std::path::absolute(value?).ok()
        };
        let home = variable("HOME").or_else(|| users::home(uid));
        let in_home = |folder| Some(home.as_ref()?.join(folder));
        let config = variable("XDG_CONFIG_HOME").or_else(|| in_home(".config"));
        let state = variable("XDG_STATE_HOME").or_else(|| in_home(".local/state"));
        Self {
            user_file: variable("CUOTA_CONFIG").or(config.map(|dir| dir.join("cuota/config.toml"))),
            spare_copies: state.map(|dir| dir.join("cuota")),
            ..Self::under(Path::new("/"))
        }
    }

    /// The places of a machine whose root directory is `root`, for a user with no home.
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
}
