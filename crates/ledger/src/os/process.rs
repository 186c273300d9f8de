//! PIDs, which are only for display: they mean nothing outside their namespace.

use serde::{Deserialize, Serialize};
use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

/// A process as it knows itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pid: u32,
    namespace: u64,
}

fn namespace_of(process: &str) -> Option<u64> {
    Some(fs::metadata(format!("/proc/{process}/ns/pid")).ok()?.ino())
}

impl ProcessId {
    pub fn own() -> Self {
        let (pid, namespace) = (std::process::id(), namespace_of("self").unwrap_or(0));
        Self { pid, namespace }
    }
}

/// A number that differs after every restart of the machine, or zero if it cannot be read.
pub fn boot_id() -> u64 {
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    u128::from_str_radix(&text.trim().replace('-', ""), 16).unwrap_or(0) as u64
}

/// Translates other processes' PIDs into this process's namespace.
#[derive(Default)]
pub struct Pids {
    own: OnceCell<ProcessId>,
    /// Processes in namespaces below this one.
    nested: OnceCell<HashMap<ProcessId, u32>>,
}

impl Pids {
    pub fn of(&self, process: ProcessId) -> Option<u32> {
        let own = *self.own.get_or_init(ProcessId::own);
        if process.namespace == own.namespace {
            return Some(process.pid);
        }
        let nested = self.nested.get_or_init(|| nested(own).unwrap_or_default());
        nested.get(&process).copied()
    }
}

fn nested(own: ProcessId) -> Option<HashMap<ProcessId, u32>> {
    let describe = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let outer = name.parse().ok()?;
        let namespace = namespace_of(&name).filter(|namespace| *namespace != own.namespace)?;
        let status = fs::read_to_string(format!("/proc/{name}/status")).ok()?;
        let pids = status.split_once("\nNSpid:")?.1.lines().next()?;
        let pid = pids.split_whitespace().last()?.parse().ok()?;
        Some((ProcessId { pid, namespace }, outer))
    };
    // A `/proc` left over from an outer namespace lists PIDs that mean nothing here.
    let is_ours = fs::read_link("/proc/self").ok()?.to_str()? == own.pid.to_string();
    let entries = fs::read_dir("/proc").ok().filter(|_| is_ours)?;
    Some(entries.flatten().filter_map(describe).collect())
}
