//! What is said once the program has ended.

use super::Launch;
use super::watch::Findings;
use crate::devices::Devices;
use crate::{occupancy, output, procfs, words};
use cuota_ledger::{
    DeviceInfo, EventKind, History, Job, Observer, Snapshot, current_user, printable,
};
use cuota_policy::{Bytes, DeviceId};
use std::cell::LazyCell;
use std::ffi::CStr;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// Past this many, neighbours are only counted.
const NAMED: usize = 8;

pub struct Ending<'a> {
    launch: &'a Launch,
    status: ExitStatus,
    totals: Vec<(DeviceId, History)>,
    findings: Findings,
    /// A job that ends well loads no driver.
    devices: LazyCell<Devices>,
}

impl<'a> Ending<'a> {
    pub(super) fn new(launch: &'a Launch, status: ExitStatus, findings: Findings) -> Self {
        let devices = LazyCell::<Devices>::new(|| Devices::find().unwrap_or_default());
        Self {
            launch,
            status,
            findings,
            totals: launch.job.totals(),
            devices,
        }
    }

    /// Speaks if the program died by a signal, or failed after a refusal.
    pub fn explain(&self) {
        let refusals = self
            .totals
            .iter()
            .map(|(_, history)| history.refusals)
            .sum();
        let used = self
            .totals
            .iter()
            .filter(|(_, history)| history.peak > Bytes::ZERO);
        let wrong_device = self
            .launch
            .assignment
            .warning(used.map(|(device, _)| *device), &self.devices);
        let how = match self.status.signal() {
            // As shells see it, these two are ordinary ways to stop a program.
            Some(libc::SIGINT | libc::SIGPIPE) | None if refusals == 0 || self.status.success() => {
                let unsaid = wrong_device.filter(|_| !self.findings.used_other_device);
                return unsaid.into_iter().for_each(output::warn);
            }
            Some(signal) => format!("was killed by signal {signal} ({})", signal_name(signal)),
            None => format!(
                "exited with status {}",
                self.status.code().unwrap_or_default()
            ),
        };
        let program = printable(&self.launch.command.get_program().to_string_lossy());
        let mut lines = vec![match refusals {
            0 => format!(
                "{} {how}; cuota had refused it nothing, and kills no job",
                words::command(&program)
            ),
            _ => format!(
                "{} {how} after {} of GPU memory",
                words::command(&program),
                words::count(refusals, "refusal")
            ),
        }];
        lines.extend(
            self.last_refusal()
                .map(|message| format!("the last: {message}")),
        );
        lines.extend(wrong_device);
        if self.totals.is_empty() {
            lines.push(format!(
                "it had used no GPU memory; its limit was {}",
                self.launch.max
            ));
        }
        let snapshot = LazyCell::new(|| self.launch.job.snapshot(&self.devices.infos()));
        for (device, history) in &self.totals {
            lines.push(self.peak(&snapshot, *device, history));
            let info = snapshot.devices.iter().find(|known| known.id == *device);
            let others = info.map(|info| neighbours(&self.launch.job, &self.devices, *info));
            match others.unwrap_or_default() {
                others if others.is_empty() => lines.push("  nobody else is on it".into()),
                others => lines.extend(others.iter().map(|other| format!("  {other}"))),
            }
        }
        output::say(lines.join("\n"));
    }

    pub fn summarise(&self) {
        if self.totals.is_empty() {
            return output::say("summary: the job used no GPU memory that cuota could see");
        }
        let snapshot = self.launch.job.snapshot(&self.devices.infos());
        let mut lines = vec!["summary".to_owned()];
        for (device, history) in &self.totals {
            let History {
                refusals,
                calls_served,
                driver_calls,
                ..
            } = *history;
            lines.push(format!(
                "{}, {}",
                self.peak(&snapshot, *device, history),
                words::count(refusals, "refusal")
            ));
            lines.push(format!(
                "  {} to allocate or free took {}: {} saved",
                words::count(calls_served, "call"),
                words::count(driver_calls, "driver call"),
                calls_served.saturating_sub(driver_calls)
            ));
        }
        let histories = || self.totals.iter().map(|(_, history)| history);
        let peak = histories()
            .map(|history| history.peak)
            .max()
            .unwrap_or_default();
        lines.push(match histories().any(|history| history.refusals > 0) {
            true => "it was refused memory, so it may need more than its peak".into(),
            false if !self.findings.escaped.is_empty() => {
                "a process of the job ran outside the limit, so it needs more than its peak".into()
            }
            false => format!(
                "this run would fit in --max {}MiB",
                peak.0.div_ceil(Bytes::mib(1).0)
            ),
        });
        output::say(lines.join("\n"));
    }

    /// `GPU 0: peak 1 GiB of 2 GiB (the job's limit)`
    fn peak(&self, snapshot: &Snapshot, device: DeviceId, history: &History) -> String {
        let limit = self.tightest(snapshot, device);
        let limit = limit.map_or_else(String::new, |(limit, whose)| {
            format!(" of {limit} ({whose})")
        });
        format!(
            "{}: peak {}{limit}",
            self.devices.label(device),
            history.peak
        )
    }

    /// The smallest limit on the job, and whose it is.
    fn tightest(&self, snapshot: &Snapshot, device: DeviceId) -> Option<(Bytes, String)> {
        let at = snapshot
            .devices
            .iter()
            .position(|known| known.id == device)?;
        let (info, own) = (&snapshot.devices[at], self.launch.job.group());
        let groups = snapshot
            .groups
            .iter()
            .rev()
            .filter(|group| group.key.covers(current_user(), own));
        let of_groups = groups.filter_map(|group| {
            let limit = group.devices[at]
                .max
                .into_iter()
                .chain(group.total_max)
                .min()?;
            Some(match group.key.path == *own {
                true => (limit, "the job's limit".into()),
                false => (limit, format!("the limit of {}", group.key)),
            })
        });
        let of_process = self
            .launch
            .settings
            .max
            .for_device(info)
            .map(|max| (max, "CUOTA_MAX".into()));
        let of_device = (info.total, "the whole device".into());
        of_groups
            .chain(of_process)
            .chain([of_device])
            .min_by_key(|(limit, _)| *limit)
    }

    /// The program may have thrown its standard error away.
    fn last_refusal(&self) -> Option<String> {
        let events = Observer::open(&self.launch.settings).ok()?.events();
        let mut own = events
            .into_iter()
            .filter(|event| self.launch.job.group().contains(&event.group));
        let message = own.rfind(|event| event.kind == EventKind::Refusal)?.message;
        // Its list of neighbours would repeat the one that follows it here.
        Some(message.split("; also on the device").next()?.into())
    }
}

/// Everybody else on the device, members first, a line each.
pub fn neighbours(job: &Job, devices: &Devices, device: DeviceInfo) -> Vec<String> {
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
    if lines.len() > NAMED + 1 {
        let rest = lines.split_off(NAMED);
        lines.push(format!("and {} more; see `cuota status`", rest.len()));
    }
    lines
}

fn signal_name(signal: i32) -> String {
    // SAFETY: glibc returns a C string for any number, and it is copied at once.
    unsafe { CStr::from_ptr(libc::strsignal(signal)) }
        .to_string_lossy()
        .into_owned()
}
