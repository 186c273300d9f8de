//! Who is shown the physical device by NVML, whatever limits their user has.

use super::Settings;
use crate::command;
use crate::places::Places;
use crate::table::Values;
use crate::users::{self, ROOT, Uid};

/// The numbers that distributions and systemd give to services, and that of `nobody`.
fn is_service_account(uid: Uid) -> bool {
    matches!(uid, 1..1000 | 61_184..=65_519 | 65_534)
}

impl Settings {
    /// Whether NVML shows the physical device to `user`'s process while it has not started CUDA.
    ///
    /// That is so for root and for services, unless a limit or a group was meant for this very
    /// process, as in a job or a container.
    pub fn watches_the_machine(&self, user: Uid) -> bool {
        let has_entry = self.machine.users.contains_key(&Some(user));
        let is_operator = user == ROOT || is_service_account(user) && !has_entry;
        self.nvml_real
            .unwrap_or_else(|| is_operator && !self.is_singled_out())
    }

    /// Whether the process has a limit or a group other than the machine's defaults.
    #[inline(never)]
    pub fn is_singled_out(&self) -> bool {
        let mut usual = Values::default();
        self.machine.apply(&mut usual, &[]);
        (&self.max, self.floor, &self.group, &self.group_max)
            != (&usual.max, usual.floor, &usual.group, &usual.group_max)
            || self.acts_for.is_some()
    }

    /// The settings of another process, if its user's file is in the usual place.
    pub fn of_process(user: Uid, variables: &[(String, String)], arguments: &[String]) -> Self {
        let places = Places {
            user_file: users::home(user).map(|home| home.join(".config/cuota/config.toml")),
            ..Places::find()
        };
        Self::merge(places, variables, &command::names(arguments)).0
    }
}
