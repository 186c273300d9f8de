//! A process's settings, and the order in which their sources apply.

mod imposed;
mod monitors;

use crate::file::{Config, Scope, Severity};
use crate::hami::Hami;
use crate::parse::BadValue;
use crate::places::{Places, environment};
use crate::table::{OTHER_VARIABLES, PoolMode, SETTINGS, Values};
use crate::text::{printable, quoted, suggestion};
use crate::users::{self, ROOT, Uid};
use crate::{Limit, command};
use cuota_policy::{Bytes, DeviceId};
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The settings' [`Values`], to which it dereferences, and the sources that they came from.
#[derive(Clone, Debug)]
pub struct Settings {
    values: Values,
    /// Each warning is one printable line, without a prefix.
    pub warnings: Vec<String>,
    pub places: Places,
    pub machine: Config,
    pub user: Config,
    /// The machine's file limits the group at this depth of the process's path.
    machine_group_max: (usize, Limit),
    hami: Hami,
}

impl Deref for Settings {
    type Target = Values;

    fn deref(&self) -> &Values {
        &self.values
    }
}

impl DerefMut for Settings {
    fn deref_mut(&mut self) -> &mut Values {
        &mut self.values
    }
}

/// One printable line that names the variable or the file's line, the value, and a right example.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(String);

impl Settings {
    /// Reads this process's settings afresh.
    pub fn load() -> Result<Self, SettingsError> {
        Self::resolve(Places::find(), &variables(), &command::own_names())
    }

    /// Reads the settings that `command` would have if this process started it.
    pub fn load_for(command: &[String]) -> Result<Self, SettingsError> {
        Self::resolve(Places::find(), &variables(), &command::names(command))
    }

    /// Skips bad values, so that the state folder can be found even when [`Settings::load`] fails.
    pub fn load_leniently() -> Self {
        Self::load_with_errors().0
    }

    /// Skips bad values, and returns a printable line for each.
    pub fn load_with_errors() -> (Self, Vec<String>) {
        Self::merge(Places::find(), &variables(), &command::own_names())
    }

    /// `names` select the `[commands.NAME]` tables that apply. A later one outranks an earlier one.
    pub fn resolve(
        places: Places,
        variables: &[(String, String)],
        names: &[String],
    ) -> Result<Self, SettingsError> {
        let (settings, errors) = Self::merge(places, variables, names);
        let first = errors.into_iter().next().map(SettingsError);
        first.map_or(Ok(settings), Err)
    }

    /// Returns the user to whom this process is charged.
    pub fn uid(&self) -> Uid {
        let real = users::current_user();
        self.acts_for.filter(|_| real == ROOT).unwrap_or(real)
    }

    /// The settings with which root works on the files of `user`, without any of its own.
    pub fn acting_for(mut self, user: Uid) -> Self {
        (self.acts_for, self.user) = (Some(user), Config::default());
        (self.places.user_file, self.places.spare_copies) = (None, None);
        self.act_for_user();
        self
    }

    /// The name to show for the process's container. Kubernetes makes a pod's name its host name.
    pub fn container_name(&self) -> String {
        match self.container.is_empty() && self.hami.depth > 0 {
            true => rustix::system::uname().nodename().to_string_lossy().into(),
            false => self.container.clone(),
        }
    }

    /// Returns the state folder that these settings name, whether or not it exists yet.
    pub fn state_path(&self) -> &Path {
        self.places.state(self.state_dir.as_deref())
    }

    /// Whether a HAMi limit needs the container's list of devices, and the environment lacks it.
    pub fn wants_device_list(&self) -> bool {
        self.hami.wants_device_list()
    }

    /// `devices` must be in the order of NVML's indices.
    pub fn set_device_list(&mut self, devices: &[DeviceId]) {
        if self.wants_device_list() && !devices.is_empty() {
            self.hami.devices = Some(devices.to_vec());
        }
    }

    /// Applies each source in turn, from the weakest to the strongest.
    fn merge(
        places: Places,
        variables: &[(String, String)],
        names: &[String],
    ) -> (Self, Vec<String>) {
        let user = places.user_file.as_ref();
        let mut settings = Self {
            values: Values::default(),
            warnings: Vec::new(),
            machine: Config::read(&places.machine_file, Scope::Machine),
            user: user.map_or_else(Config::default, |file| Config::read(file, Scope::User)),
            places,
            machine_group_max: Default::default(),
            hami: Hami::default(),
        };
        let (machine, user, mut errors) = (&settings.machine, &settings.user, Vec::new());
        for problem in machine.problems.iter().chain(&user.problems) {
            match problem.severity {
                Severity::Error => errors.push(problem.to_string()),
                Severity::Ignored => settings.warnings.push(problem.to_string()),
                Severity::Advice => {}
            }
        }
        machine.apply(&mut settings.values, names);
        let imposed = settings.values.clone();
        user.apply(&mut settings.values, names);
        for (name, value) in variables {
            let value = unquoted(value);
            if let Err(BadValue { reason, example }) = settings.apply_variable(name, value) {
                let value = quoted(value);
                errors.push(format!(
                    "{name}={value}: {reason}; for example {name}={example}"
                ));
            }
        }
        settings.choose_pool(variables, names);
        settings.act_for_user();
        errors.extend(settings.impose(&imposed, names).err());
        (settings, errors)
    }

    /// Turns and swap need the movable pool, so they make it the default.
    fn choose_pool(&mut self, variables: &[(String, String)], names: &[String]) {
        const POOL: &str = "CUOTA_POOL";
        let is_set = |(name, value): &(String, String)| name == POOL && !unquoted(value).is_empty();
        let is_chosen = variables.iter().any(is_set)
            || self.machine.sets(POOL, names)
            || self.user.sets(POOL, names);
        if !is_chosen && (self.turns || self.swap_max > Bytes::ZERO) {
            self.pool = PoolMode::Movable;
        }
    }

    fn apply_variable(&mut self, name: &str, value: &str) -> Result<(), BadValue> {
        if value.is_empty() || OTHER_VARIABLES.contains(&name) {
            return Ok(());
        }
        if let Some(setting) = SETTINGS.iter().find(|setting| setting.variable == name) {
            return (setting.apply)(self, value);
        }
        let upper = name.to_uppercase();
        if upper.starts_with("CUOTA_") || upper.starts_with("AIS_MINMEM") {
            let known = SETTINGS.iter().map(|setting| setting.variable);
            let (hint, name) = (
                suggestion(name, known.chain(OTHER_VARIABLES)),
                printable(name),
            );
            let warning = format!("{name} is not a setting and has no effect{hint}");
            self.warnings.push(warning);
        }
        self.hami.apply_variable(name, value, &mut self.warnings)
    }

    /// Gives root the default state folder of the user that `CUOTA_USER` names. In a rootless container
    /// root already is that user, so their private folder appears to be root's and the variable is dropped.
    fn act_for_user(&mut self) {
        if self.uid() != users::current_user() {
            let name = format!("cuota-{}", self.uid());
            self.places.private_state.set_file_name(name);
            if let Some(Ok(folder)) = self.state_dir.as_deref().map(Path::symlink_metadata)
                && (folder.uid(), folder.mode() & 0o077) == (ROOT, 0)
            {
                self.acts_for = None;
            }
        }
    }
}

fn variables() -> Vec<(String, String)> {
    let text = |os: std::ffi::OsString| os.to_string_lossy().into_owned();
    let pairs = environment().map(|(name, value)| (text(name), text(value)));
    pairs.collect()
}

/// Removes the quotes that service files and `docker --env-file` pass on as part of a value.
fn unquoted(value: &str) -> &str {
    let value = value.trim();
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or(inside('\'')).unwrap_or(value).trim()
}
