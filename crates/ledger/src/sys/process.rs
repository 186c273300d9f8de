//! PIDs, which are only for showing: they mean nothing outside their namespace.

use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;

/// A process as it knows itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    namespace: u64,
}

fn namespace_of(process: &str) -> Option<u64> {
    std::fs::metadata(format!("/proc/{process}/ns/pid"))
        .ok()
        .map(|link| link.ino())
}

impl ProcessId {
    pub fn own() -> Self {
        Self {
            pid: std::process::id(),
            namespace: namespace_of("self").unwrap_or(0),
        }
    }
}

/// Gives other processes' PIDs as this one sees them.
pub struct Pids {
    own: ProcessId,
    /// Processes in namespaces below this one, listed at first need.
    nested: Option<HashMap<ProcessId, u32>>,
}

impl Pids {
    pub fn new() -> Self {
        Self {
            own: ProcessId::own(),
            nested: None,
        }
    }

    pub fn of(&mut self, process: ProcessId) -> Option<u32> {
        if process.namespace == self.own.namespace {
            return Some(process.pid);
        }
        let own = self.own;
        self.nested
            .get_or_insert_with(|| nested(own))
            .get(&process)
            .copied()
    }
}

fn nested(own: ProcessId) -> HashMap<ProcessId, u32> {
    let describe = |name: &str| {
        let outer = name.parse().ok()?;
        let namespace = namespace_of(name).filter(|namespace| *namespace != own.namespace)?;
        let status = std::fs::read_to_string(format!("/proc/{name}/status")).ok()?;
        let pids = status
            .lines()
            .find_map(|line| line.strip_prefix("NSpid:"))?;
        let pid = pids.split_whitespace().last()?.parse().ok()?;
        Some((ProcessId { pid, namespace }, outer))
    };
    // A `/proc` left over from an outer namespace lists PIDs that mean nothing here.
    let is_ours = std::fs::read_link("/proc/self")
        .is_ok_and(|pid| pid.as_os_str() == own.pid.to_string().as_str());
    let entries = std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter(|_| is_ours);
    entries
        .filter_map(|entry| describe(entry.file_name().to_str()?))
        .collect()
}

pub fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    name.trim().replace('/', "-")
}
