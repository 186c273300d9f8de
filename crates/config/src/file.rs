//! What a configuration file holds.

use super::table::Setting;
use super::{Limit, Places, Settings, reader};
use crate::text::printable;
use crate::{GroupPath, Uid};
use cuota_policy::Bytes;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Whose file it is. Only the machine's may limit users.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Machine,
    User,
}

/// What is set on a standing group or a user. `None` leaves a field as it was.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupLimits {
    pub max: Option<Limit>,
    pub min: Option<Limit>,
    pub low: Option<Limit>,
    /// Over all devices together. `Bytes::MAX` is no limit.
    pub total_max: Option<Bytes>,
    /// Others may use its idle `min` for memory that can be evicted.
    pub lend: Option<bool>,
    /// When the command last set `max`, in milliseconds since 1970. The ledger fills it in.
    pub max_set_at_ms: Option<u64>,
}

impl GroupLimits {
    /// These limits, with the fields of `earlier` that they leave out.
    pub fn over(self, earlier: &Self) -> Self {
        Self {
            max: self.max.or_else(|| earlier.max.clone()),
            min: self.min.or_else(|| earlier.min.clone()),
            low: self.low.or_else(|| earlier.low.clone()),
            total_max: self.total_max.or(earlier.total_max),
            lend: self.lend.or(earlier.lend),
            max_set_at_ms: self.max_set_at_ms.or(earlier.max_set_at_ms),
        }
    }

    pub fn has_ceiling(&self) -> bool {
        self.max.as_ref().is_some_and(Limit::is_set)
            || self.total_max.is_some_and(|sum| sum < Bytes::MAX)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// CUDA programs refuse to start.
    Error,
    /// A mistake that programs warn of and go on without.
    Ignored,
    /// Valid, but perhaps not what was meant. Only the check mentions it.
    Advice,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub file: PathBuf,
    /// From 1.
    pub line: Option<usize>,
    pub severity: Severity,
    pub message: String,
}

/// `file:line: message`, printable.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self
            .line
            .map_or_else(String::new, |line| format!(":{line}"));
        f.write_str(&printable(&format!(
            "{}{line}: {}",
            self.file.display(),
            self.message
        )))
    }
}

/// A setting and a value that is known to suit it.
#[derive(Clone)]
pub(crate) struct Assignment(pub &'static Setting, pub String);

impl fmt::Debug for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.0.variable, self.1)
    }
}

/// Everything in a file that could be understood, and what could not.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub(crate) defaults: Vec<Assignment>,
    pub(crate) commands: BTreeMap<String, Vec<Assignment>>,
    pub groups: BTreeMap<GroupPath, GroupLimits>,
    /// `None` stands for every user.
    pub users: BTreeMap<Option<Uid>, GroupLimits>,
    /// In the order of their lines.
    pub problems: Vec<Problem>,
}

impl Config {
    pub const MAX_FILE: Bytes = Bytes::mib(1);

    /// A file that is not there is an empty one.
    pub fn read(path: &Path, scope: Scope) -> Self {
        // Under `sudo -u`, HOME is often a folder that this user may not enter.
        let is_absent =
            |error: io::Error| scope == Scope::User || error.kind() == io::ErrorKind::NotFound;
        if path.metadata().is_err_and(is_absent) {
            return Self::default();
        }
        // A named pipe must not hold up the program.
        let file = std::fs::File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path);
        Self::from_file(file, path, scope)
    }

    pub fn from_file(file: io::Result<impl Read>, path: &Path, scope: Scope) -> Self {
        let mut raw = Vec::new();
        let message = match file
            .and_then(|file| file.take(Self::MAX_FILE.0 + 1).read_to_end(&mut raw))
        {
            Ok(len) if len as u64 > Self::MAX_FILE.0 => format!("larger than {}", Self::MAX_FILE),
            Ok(_) => return reader::read(&encoding_rs::UTF_8.decode(&raw).0, path, scope),
            Err(error) => format!("cannot be read: {error}"),
        };
        let problem = Problem {
            file: path.to_owned(),
            line: None,
            severity: Severity::Error,
            message,
        };
        Self {
            problems: vec![problem],
            ..Self::default()
        }
    }

    fn assignments<'a>(&'a self, names: &'a [String]) -> impl Iterator<Item = &'a Assignment> {
        let by_command = names.iter().filter_map(|name| self.commands.get(name));
        self.defaults.iter().chain(by_command.flatten())
    }

    pub(crate) fn apply(&self, settings: &mut Settings, names: &[String]) {
        for Assignment(setting, value) in self.assignments(names) {
            // The reader has already tried this value.
            _ = (setting.apply)(settings, value);
        }
    }

    pub(crate) fn sets(&self, variable: &str, names: &[String]) -> bool {
        self.assignments(names)
            .any(|Assignment(setting, _)| setting.variable == variable)
    }

    pub(crate) fn limits_groups(&self) -> bool {
        let mut all = self.groups.values().chain(self.users.values());
        all.any(|limits| *limits != GroupLimits::default())
    }

    /// The user's own entry, filled in from the one for every user.
    pub fn limits_of_user(&self, uid: Uid) -> GroupLimits {
        let entry = |key| self.users.get(&key).cloned().unwrap_or_default();
        entry(Some(uid)).over(&entry(None))
    }
}

/// The machine's file and the user's, whether or not they exist.
pub fn files(places: &Places) -> Vec<(PathBuf, Scope)> {
    let user = places.user_file.clone().map(|file| (file, Scope::User));
    [(places.machine_file.clone(), Scope::Machine)]
        .into_iter()
        .chain(user)
        .collect()
}
