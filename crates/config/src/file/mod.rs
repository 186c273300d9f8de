//! What a configuration file holds. The ledger's `groups.toml` has the same format.

mod reader;

use crate::table::{Setting, Values};
use crate::{GroupPath, Limit, Places, Uid, printable};
use cuota_policy::Bytes;
use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Whose file it is. Only the machine's file may limit users.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Machine,
    User,
}

/// The limits of a standing group or a user. A field that is `None` is not set here.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupLimits {
    pub max: Option<Limit>,
    pub min: Option<Limit>,
    pub low: Option<Limit>,
    /// This limit covers all devices together. `Bytes::MAX` is no limit.
    pub total_max: Option<Bytes>,
    /// Other groups may use the idle part of `min` for memory that can be evicted.
    pub lend: Option<bool>,
    /// The ledger records here when the command last set `max`, in milliseconds since 1970.
    pub max_set_at_ms: Option<u64>,
    /// When `min` was first set, which is its place among other users' reservations.
    pub min_set_at_ms: Option<u64>,
    /// When `min` ends. `u64::MAX` takes an earlier expiry back.
    pub min_expires_at_ms: Option<u64>,
}

impl GroupLimits {
    /// Fills the fields that are not set from `earlier`.
    pub fn over(self, earlier: &Self) -> Self {
        Self {
            max: self.max.or_else(|| earlier.max.clone()),
            min: self.min.or_else(|| earlier.min.clone()),
            low: self.low.or_else(|| earlier.low.clone()),
            total_max: self.total_max.or(earlier.total_max),
            lend: self.lend.or(earlier.lend),
            max_set_at_ms: self.max_set_at_ms.or(earlier.max_set_at_ms),
            min_set_at_ms: self.min_set_at_ms.or(earlier.min_set_at_ms),
            min_expires_at_ms: self.min_expires_at_ms.or(earlier.min_expires_at_ms),
        }
    }

    /// The limits without a reservation that has expired. `None` if there was nothing else to them.
    pub fn unexpired(&self, now_ms: impl FnOnce() -> u64) -> Option<Self> {
        if self.min_expires_at_ms.is_none_or(|end| now_ms() < end) {
            return Some(self.clone());
        }
        let rest = Self {
            min: None,
            lend: None,
            min_set_at_ms: None,
            min_expires_at_ms: None,
            ..self.clone()
        };
        (rest != Self::default()).then_some(rest)
    }

    pub fn has_min(&self) -> bool {
        self.min.as_ref().is_some_and(Limit::is_set)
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
    /// Programs print a warning and ignore the entry.
    Ignored,
    /// The entry is valid, but may not be what was meant. Only `cuota config check` mentions it.
    Advice,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub file: PathBuf,
    /// Lines are counted from 1.
    pub line: Option<usize>,
    pub severity: Severity,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map_or(String::new(), |line| format!(":{line}"));
        let (file, message) = (self.file.display(), &self.message);
        f.write_str(&printable(&format!("{file}{line}: {message}")))
    }
}

/// A setting, and a value that its parser has accepted.
type Assignment = (&'static Setting, String);

/// A file's valid entries, and its problems in the order of their lines.
#[derive(Clone, Debug, Default)]
pub struct Config {
    defaults: Vec<Assignment>,
    commands: BTreeMap<String, Vec<Assignment>>,
    pub groups: BTreeMap<GroupPath, GroupLimits>,
    /// The key `None` stands for every user.
    pub users: BTreeMap<Option<Uid>, GroupLimits>,
    pub problems: Vec<Problem>,
}

impl Config {
    pub const MAX_FILE: Bytes = Bytes::mib(1);

    /// A missing file counts as an empty one.
    pub fn read(path: &Path, scope: Scope) -> Self {
        // Under `sudo -u`, HOME is often a folder that this user may not enter.
        let is_absent =
            |error: io::Error| scope == Scope::User || error.kind() == io::ErrorKind::NotFound;
        if path.metadata().is_err_and(is_absent) {
            return Self::default();
        }
        // A named pipe must not hold up the program.
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NONBLOCK);
        Self::from_file(options.open(path), path, scope)
    }

    pub fn from_file(file: io::Result<impl Read>, path: &Path, scope: Scope) -> Self {
        reader::read(file, path, scope)
    }

    fn assignments<'a>(&'a self, names: &'a [String]) -> impl Iterator<Item = &'a Assignment> {
        let by_command = names.iter().filter_map(|name| self.commands.get(name));
        self.defaults.iter().chain(by_command.flatten())
    }

    pub(crate) fn apply(&self, values: &mut Values, names: &[String]) {
        for (setting, value) in self.assignments(names) {
            // The reader has already checked this value.
            _ = (setting.apply)(values, value);
        }
    }

    pub(crate) fn sets(&self, variable: &str, names: &[String]) -> bool {
        self.assignments(names).any(|it| it.0.variable == variable)
    }

    pub(crate) fn limits_groups(&self) -> bool {
        let mut all = self.groups.values().chain(self.users.values());
        all.any(|limits| *limits != GroupLimits::default())
    }

    /// Returns the user's own entry, filled in from `[users.default]`.
    pub fn limits_of_user(&self, uid: Uid) -> GroupLimits {
        let entry = |key| self.users.get(&key).cloned().unwrap_or_default();
        entry(Some(uid)).over(&entry(None))
    }
}

/// Lists the machine's file and the user's, whether or not they exist.
pub fn files(places: &Places) -> Vec<(PathBuf, Scope)> {
    let mut files = vec![(places.machine_file.clone(), Scope::Machine)];
    files.extend(places.user_file.clone().zip(Some(Scope::User)));
    files
}
