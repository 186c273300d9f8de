//! Names the other users of a device, for messages.

use crate::devices::Devices;
use crate::{occupancy, procfs, words};
use cuota_config::DeviceInfo;
use cuota_ledger::Job;

/// Neighbours past this many are only counted.
const MAX_NAMED: usize = 8;

/// Returns a line for each, with the processes under cuota first.
pub fn describe(job: &Job, devices: &Devices, device: DeviceInfo) -> Vec<String> {
    let mut members = job.neighbours(device);
    for member in &mut members {
        member.command = words::command(&member.command).into();
    }
    let mut lines: Vec<_> = members.iter().map(ToString::to_string).collect();
    let outsiders = occupancy::outsiders(&job.snapshot(&[device]), devices);
    for (_, other) in outsiders.into_iter().filter(|(id, _)| *id == device.id) {
        let command = procfs::command_line(other.pid).unwrap_or_else(|| "a program".into());
        let amount = other.used.map_or("memory".into(), |used| used.to_string());
        let who = words::process(&command, Some(other.pid), procfs::owner(other.pid));
        lines.push(format!("{who} holds {amount} outside cuota"));
    }
    if lines.len() > MAX_NAMED + 1 {
        let rest = lines.split_off(MAX_NAMED);
        lines.push(format!("and {} more; see `cuota status`", rest.len()));
    }
    lines
}
