//! A process's settings, and the order in which their sources apply.

use crate::file::{Config, Scope, Severity};
use crate::parse::BadValue;
use crate::table::{OTHER_VARIABLES, SETTINGS};
use crate::text::{printable, quoted, suggestion};
use crate::users::{self, ROOT, Uid};
use crate::{GroupPath, Limit, Places, command, hami, parse};
use cuota_policy::{Bytes, floor::Floor};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PoolMode {
    #[default]
    Native,
    Movable,
    Off,
}

impl PoolMode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Movable => "movable",
            Self::Off => "off",
        }
    }
}

impl FromStr for PoolMode {
    type Err = BadValue;

    fn from_str(typed: &str) -> Result<Self, BadValue> {
        parse::choice(
            typed,
            &[Self::Native, Self::Movable, Self::Off].map(|mode| (mode.name(), mode)),
        )
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FreeMode {
    #[default]
    Sync,
    Deferred,
}

impl FromStr for FreeMode {
    type Err = BadValue;

    fn from_str(typed: &str) -> Result<Self, BadValue> {
        parse::choice(typed, &[("sync", Self::Sync), ("deferred", Self::Deferred)])
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub max: Limit,
    pub floor: Floor,
    pub group: GroupPath,
    pub group_max: Limit,
    pub pool: PoolMode,
    pub free: FreeMode,
    /// Absolute. `None` is the machine's folder if there is one, or else the user's.
    pub state_dir: Option<PathBuf>,
    pub log: bool,
    pub trace: Option<PathBuf>,
    pub poison: bool,
    pub idle_trim: Duration,
    pub nvml_real: bool,
    pub charge_managed: bool,
    /// Refusals are not printed.
    pub quiet: bool,
    /// What to charge for a context where it cannot be measured.
    pub context_size: Option<Bytes>,
    /// The most host memory for evicted and staged pages.
    pub host_max: Option<Bytes>,
    /// Evicted pages may be host-backed, so that the process can run from them.
    pub host_pages: bool,
    pub suspend_after: Option<Duration>,
    /// How long a suspended process waits for room.
    pub wake_timeout: Duration,
    /// Loaded but not used, so that they need not stop relocation.
    pub unused_libraries: Vec<String>,
    /// Count, and refuse nothing.
    pub observe_only: bool,
    /// The user that root keeps this process's account for, as in a container.
    pub acts_for: Option<Uid>,
    /// Printable lines, without a prefix.
    pub warnings: Vec<String>,
    pub places: Places,
    /// The `group_max` of the machine's file, with the depth of the group that it names.
    pub(crate) machine_group_max: (usize, Limit),
    pub(crate) hami: hami::Hami,
    pub machine: Config,
    pub user: Config,
}

/// One printable line that names the variable or the file's line, the value, and a right example.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingsError(pub(crate) String);

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for SettingsError {}

/// A setuid program's environment comes from someone with fewer rights.
pub(crate) fn environment_is_trusted() -> bool {
    // SAFETY: only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) == 0 }
}

fn environment() -> Vec<(String, String)> {
    let text = |os: std::ffi::OsString| os.to_string_lossy().into_owned();
    let variables = std::env::vars_os().filter(|_| environment_is_trusted());
    variables
        .map(|(name, value)| (text(name), text(value)))
        .collect()
}

/// Service files and `docker --env-file` pass quotes on as part of the value.
fn unquoted(value: &str) -> &str {
    let value = value.trim();
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or(inside('\'')).unwrap_or(value).trim()
}

impl Settings {
    /// This process's settings. Keeps nothing between calls.
    pub fn load() -> Result<Self, SettingsError> {
        Self::resolve(Places::find(), &environment(), &command::own_names())
    }

    /// The settings that this command line would have if this process started it.
    pub fn load_for(command: &[String]) -> Result<Self, SettingsError> {
        Self::resolve(Places::find(), &environment(), &command::names(command))
    }

    /// Enough to find the state folder when [`Settings::load`] fails: bad values are skipped.
    pub fn load_leniently() -> Self {
        Self::load_with_errors().0
    }

    /// As [`Settings::load_leniently`], with a printable line for each value that was skipped.
    pub fn load_with_errors() -> (Self, Vec<String>) {
        Self::gather(Places::find(), &environment(), &command::own_names())
    }

    /// `command_names` are the names that the program goes by, from the most general.
    pub fn resolve(
        places: Places,
        variables: &[(String, String)],
        command_names: &[String],
    ) -> Result<Self, SettingsError> {
        let (settings, errors) = Self::gather(places, variables, command_names);
        errors
            .into_iter()
            .next()
            .map_or(Ok(settings), |line| Err(SettingsError(line)))
    }

    /// Whose account this process has.
    pub fn uid(&self) -> Uid {
        let real = users::current_user();
        self.acts_for.filter(|_| real == ROOT).unwrap_or(real)
    }

    /// The state folder that these settings name, whether or not it exists yet.
    pub fn state_path(&self) -> &Path {
        let machine = &self.places.machine_state;
        let is_set_up = || {
            machine
                .symlink_metadata()
                .is_ok_and(|folder| folder.mode() & 0o022 != 0)
        };
        match &self.state_dir {
            Some(chosen) => chosen,
            None if is_set_up() => machine,
            None => &self.places.private_state,
        }
    }

    /// Root that acts for a user has that user's default state. In a rootless container, though, root
    /// is that user under another number, as the owner of the private state shows.
    fn settle_user(&mut self) {
        if self.uid() != users::current_user() {
            self.places
                .private_state
                .set_file_name(format!("cuota-{}", self.uid()));
            let state = self
                .state_dir
                .as_ref()
                .and_then(|folder| folder.symlink_metadata().ok());
            if state.is_some_and(|state| state.uid() == ROOT && state.mode() & 0o077 == 0) {
                self.acts_for = None;
            }
        }
    }

    pub(crate) fn defaults(places: Places) -> Self {
        Self {
            max: Limit::default(),
            floor: Floor::default(),
            group: GroupPath::default(),
            group_max: Limit::default(),
            pool: PoolMode::default(),
            free: FreeMode::default(),
            state_dir: None,
            log: false,
            trace: None,
            poison: false,
            idle_trim: Duration::from_secs(1),
            nvml_real: false,
            charge_managed: true,
            quiet: false,
            context_size: None,
            host_max: None,
            host_pages: true,
            suspend_after: None,
            wake_timeout: Duration::from_secs(10),
            unused_libraries: Vec::new(),
            observe_only: false,
            acts_for: None,
            warnings: Vec::new(),
            places,
            machine_group_max: Default::default(),
            hami: Default::default(),
            machine: Config::default(),
            user: Config::default(),
        }
    }

    fn gather(
        places: Places,
        variables: &[(String, String)],
        names: &[String],
    ) -> (Self, Vec<String>) {
        let machine = Config::read(&places.machine_file, Scope::Machine);
        let user = places.user_file.as_ref();
        let user = user.map_or_else(Config::default, |file| Config::read(file, Scope::User));
        let mut settings = Self::defaults(places);
        let mut errors = Vec::new();
        for problem in machine.problems.iter().chain(&user.problems) {
            match problem.severity {
                Severity::Error => errors.push(problem.to_string()),
                Severity::Ignored => settings.warnings.push(problem.to_string()),
                Severity::Advice => {}
            }
        }
        machine.apply(&mut settings, names);
        let mut bounds = settings.clone();
        user.apply(&mut settings, names);
        for (name, value) in variables {
            errors.extend(settings.apply_variable(name, unquoted(value)).err());
        }
        settings.settle_user();
        bounds.places = settings.places.clone();
        errors.extend(settings.hold_to(&bounds, &machine, names).err());
        (
            Self {
                machine,
                user,
                ..settings
            },
            errors,
        )
    }

    fn apply_variable(&mut self, name: &str, value: &str) -> Result<(), String> {
        if value.is_empty() {
            return Ok(());
        }
        let explain = |BadValue { reason, example }| {
            format!(
                "{name}={}: {reason}; for example {name}={example}",
                quoted(value)
            )
        };
        if let Some(setting) = SETTINGS.iter().find(|setting| setting.variable == name) {
            return (setting.apply)(self, value).map_err(explain);
        }
        self.hami
            .note(name, value, &mut self.warnings)
            .map_err(explain)?;
        let upper = name.to_uppercase();
        let looks_ours = ["CUOTA_", "AIS_MINMEM"]
            .iter()
            .any(|start| upper.starts_with(start));
        if looks_ours && !OTHER_VARIABLES.contains(&name) {
            let known = SETTINGS
                .iter()
                .map(|setting| setting.variable)
                .chain(OTHER_VARIABLES);
            let hint = suggestion(name, known.map(String::from));
            self.warnings.push(format!(
                "{} is not a setting and has no effect{hint}",
                printable(name)
            ));
        }
        Ok(())
    }
}
