//! What `/proc` says about other processes.

use cuota_config::Uid;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;

fn read(pid: u32, file: &str) -> io::Result<String> {
    let raw = fs::read(format!("/proc/{pid}/{file}"))?;
    Ok(String::from_utf8_lossy(&raw).into_owned())
}

fn numbers_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub fn pids() -> impl Iterator<Item = u32> {
    numbers_in("/proc")
}

pub fn command_line(pid: u32) -> Option<String> {
    let arguments = read(pid, "cmdline").ok()?;
    Some(arguments.trim_end_matches('\0').replace('\0', " "))
}

pub fn arguments(pid: u32) -> Option<Vec<String>> {
    let arguments = read(pid, "cmdline").ok()?;
    Some(arguments.split_terminator('\0').map(Into::into).collect())
}

/// The variables with which the process started.
pub fn variables(pid: u32) -> Option<Vec<(String, String)>> {
    let all = read(pid, "environ").ok()?;
    let pairs = all.split('\0').filter_map(|entry| entry.split_once('='));
    Some(
        pairs
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
    )
}

pub fn owner(pid: u32) -> Option<Uid> {
    Some(fs::metadata(format!("/proc/{pid}")).ok()?.uid())
}

/// The value that a variable had when the process started.
pub fn variable(pid: u32, name: &str) -> Option<String> {
    Some(variables(pid)?.into_iter().find(|it| it.0 == name)?.1)
}

/// The list of the process's mappings, which names every library that it has loaded.
pub fn mappings(pid: u32) -> io::Result<String> {
    read(pid, "maps")
}

pub fn has_thread(pid: u32, name: &str) -> bool {
    let name_of = |thread| read(pid, &format!("task/{thread}/comm")).ok();
    let mut names = numbers_in(&format!("/proc/{pid}/task")).filter_map(name_of);
    names.any(|found| found.trim_end() == name)
}

/// The value of one line of the process's `status` file.
pub fn status_field(pid: u32, name: &str) -> Option<String> {
    let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into());
    read(pid, "status").ok()?.lines().find_map(value)
}

pub fn is_stopped(pid: u32) -> bool {
    status_field(pid, "State").is_some_and(|state| state.starts_with('T'))
}

/// The process's parent comes first.
pub fn ancestors(pid: u32) -> impl Iterator<Item = u32> {
    let parent = |pid: &u32| status_field(*pid, "PPid")?.parse().ok();
    // A PID that is reused during the walk could close a loop.
    std::iter::successors(parent(&pid), parent).take(256)
}

/// A process that has not ended. Unlike a PID, this never comes to mean another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Process {
    pub pid: u32,
    /// When it started, in the kernel's ticks since boot.
    pub start: u64,
}

impl Process {
    /// Also returns the PID of its parent.
    pub fn with_parent(pid: u32) -> Option<(Self, u32)> {
        let stat = read(pid, "stat").ok()?;
        // The list starts at the third field, after the name.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        // A process whose first thread has ended also shows as a zombie, but has more threads.
        let has_ended = matches!(fields[0], "Z" | "X") && matches!(*fields.get(17)?, "0" | "1");
        let (parent, start) = (fields.get(1)?.parse().ok()?, fields.get(19)?.parse().ok()?);
        (!has_ended).then_some((Self { pid, start }, parent))
    }

    pub fn of(pid: u32) -> Option<Self> {
        Some(Self::with_parent(pid)?.0)
    }

    pub fn exists(self) -> bool {
        Self::of(self.pid) == Some(self)
    }
}

/// Whether the user is the process's real or effective one.
pub fn runs_as(pid: u32, user: Uid) -> bool {
    let ids = status_field(pid, "Uid").unwrap_or_default();
    let mut ids = ids.split_whitespace().take(2);
    ids.any(|id| id.parse() == Ok(user))
}

/// The numbers of this process's open descriptors.
pub fn own_descriptors() -> Vec<u32> {
    numbers_in("/proc/self/fd").collect()
}
