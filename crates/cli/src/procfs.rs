//! What the system says of another process.

use cuota_ledger::Uid;
use std::os::unix::fs::MetadataExt;

fn read(pid: u32, file: &str) -> Option<String> {
    let raw = std::fs::read(format!("/proc/{pid}/{file}")).ok()?;
    Some(String::from_utf8_lossy(&raw).into_owned())
}

pub fn command_line(pid: u32) -> Option<String> {
    Some(
        read(pid, "cmdline")?
            .trim_end_matches('\0')
            .replace('\0', " "),
    )
}

pub fn owner(pid: u32) -> Option<Uid> {
    Some(std::fs::metadata(format!("/proc/{pid}")).ok()?.uid())
}

/// The value of one line of its `status`.
pub fn status_field(pid: u32, name: &str) -> Option<String> {
    let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into());
    read(pid, "status")?.lines().find_map(value)
}

pub fn is_stopped(pid: u32) -> bool {
    // The state follows the name, which is in brackets and may hold anything.
    let state = |stat: String| Some(stat.rsplit_once(") ")?.1.starts_with('T'));
    read(pid, "stat").and_then(state).unwrap_or(false)
}
