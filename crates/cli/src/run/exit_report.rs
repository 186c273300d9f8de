//! Explains a failure, and prints the summary, once the program has ended.

use super::watch::Findings;
use super::{Launch, neighbours};
use crate::devices::Devices;
use crate::{output, words};
use cuota_config::{current_user, printable};
use cuota_ledger::{EventKind, History, Observer, Snapshot};
use cuota_policy::{Bytes, DeviceId};
use std::cell::LazyCell;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

pub struct ExitReport<'a> {
    launch: &'a Launch,
    status: ExitStatus,
    totals: Vec<(DeviceId, History)>,
    findings: Findings,
    /// The driver is loaded only if there is something to report.
    devices: LazyCell<Devices>,
}

impl<'a> ExitReport<'a> {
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

    /// Prints a report if the program died by a signal, or failed after a refusal.
    pub fn explain(&self) {
        let refusals = self.totals.iter().map(|(_, on)| on.refusals).sum();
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
            Some(signal) => format!("was killed by {}", words::signal(signal)),
            None => format!("exited with status {}", self.status.code().unwrap_or(0)),
        };
        let program = printable(&self.launch.command.get_program().to_string_lossy());
        let outcome = match words::count(refusals, "refusal") {
            _ if refusals == 0 => "; cuota had refused it nothing, and never kills a job".into(),
            count => format!(" after {count} of GPU memory"),
        };
        let mut lines = vec![format!("{} {how}{outcome}", words::command(&program))];
        let last_refusal = self.last_refusal();
        lines.extend(last_refusal.map(|message| format!("the last refusal: {message}")));
        lines.extend(wrong_device);
        if self.totals.is_empty() {
            let max = &self.launch.max;
            lines.push(format!("it had used no GPU memory; its limit was {max}"));
        }
        let snapshot = LazyCell::new(|| self.launch.job.snapshot(&self.devices.infos()));
        for (device, history) in &self.totals {
            lines.push(self.peak(&snapshot, *device, history));
            let info = snapshot.devices.iter().find(|known| known.id == *device);
            let others =
                info.map(|info| neighbours::describe(&self.launch.job, &self.devices, *info));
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
            let peak = self.peak(&snapshot, *device, history);
            let refusals = words::count(history.refusals, "refusal");
            let calls = words::count(history.calls_served, "call");
            let driver_calls = words::count(history.driver_calls, "driver call");
            let saved = history.calls_served.saturating_sub(history.driver_calls);
            lines.push(format!("{peak}, {refusals}\n  {calls} to allocate or free took {driver_calls}: {saved} saved"));
            if history.swap_peak > Bytes::ZERO {
                lines.push(format!(
                    "  up to {} more was in swap on the host, which cost speed",
                    history.swap_peak
                ));
            }
            let need = history.need;
            if history.sufficient_limit() < history.peak {
                lines.push(format!(
                    "  it needs {} for tensors, {} for the rest and a margin of {}; the peak includes its framework's cache",
                    need.tensors, need.rest, need.margin()
                ));
            }
        }
        let histories = || self.totals.iter().map(|(_, history)| history);
        let limit = histories()
            .map(|it| (it.sufficient_limit() + it.swap_peak).0)
            .max();
        let limit_mib = limit.unwrap_or(0).div_ceil(Bytes::mib(1).0);
        // A framework that is refused drops its cache and tries again, which says nothing of its need.
        let has_recovered = |it: &History| self.status.success() && it.sufficient_limit() < it.peak;
        let was_short = |history: &History| history.refusals > 0 && !has_recovered(history);
        lines.push(match histories().any(was_short) {
            true => "it was refused memory, so it may need more than its peak".into(),
            false if !self.findings.escaped.is_empty() => {
                "a process of the job ran outside the limit, so it needs more than its peak".into()
            }
            false => format!("this run would fit in --max {limit_mib}MiB"),
        });
        output::say(lines.join("\n"));
    }

    /// Gives `GPU 0: peak 1 GiB of 2 GiB (the job's limit)`
    fn peak(&self, snapshot: &Snapshot, device: DeviceId, history: &History) -> String {
        let limit = self.tightest(snapshot, device);
        let limit = limit.map_or_else(String::new, |(limit, whose)| {
            format!(" of {limit} ({whose})")
        });
        let device = self.devices.label(device);
        format!("{device}: peak {}{limit}", history.peak)
    }

    /// The smallest limit on the job, and whose it is.
    fn tightest(&self, snapshot: &Snapshot, device: DeviceId) -> Option<(Bytes, String)> {
        let at = snapshot.devices.iter().position(|info| info.id == device)?;
        let (info, own) = (&snapshot.devices[at], self.launch.job.group());
        let groups = snapshot.groups.iter().rev();
        let enclosing = groups.filter(|group| group.key.covers(current_user(), own));
        let of_groups = enclosing.filter_map(|group| {
            let limits = [group.devices[at].max, group.total_max];
            let limit = limits.into_iter().flatten().min()?;
            Some(match group.key.path == *own {
                true => (limit, "the job's limit".into()),
                false => (limit, format!("the limit of {}", group.key)),
            })
        });
        let of_process = self.launch.settings.max.for_device(info);
        let of_process = of_process.map(|max| (max, "CUOTA_MAX".into()));
        let of_device = (info.total, "the whole device".into());
        of_groups
            .chain(of_process)
            .chain([of_device])
            .min_by_key(|(limit, _)| *limit)
    }

    /// Reads the refusal from the ledger's events, because the program may have discarded its standard error.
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
