//! Watches a running job for what the library cannot prevent: a process outside the limit, use of
//! the wrong GPU, and a reservation that another program has taken.
//!
//! NVML is loaded only for a job with a reservation or a suspect process. Its list of processes,
//! which is costly, is asked for only when memory outside cuota has grown.

use crate::devices::{Device, Devices};
use crate::escapes::{self, Origin, Search};
use crate::occupancy::{self, IDLE_USE, Occupancy};
use crate::{output, procfs};
use cuota_ledger::{Job, Snapshot};
use cuota_policy::{Bytes, DeviceId};
use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// Checks start this far apart, so that short jobs are seen, and slow down as the job goes on.
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
const LONGEST_PERIOD: Duration = Duration::from_secs(5);
/// The process list is asked for at most once in this many periods.
const PERIODS_PER_LIST: u32 = 4;
/// The driver frees an ended process's memory a moment after the ledger does.
const SETTLING_TIME: Duration = Duration::from_secs(1);

/// The devices that cuota chose for a job. There are none if the job keeps those that it inherited.
#[derive(Default)]
pub struct Assignment {
    pub devices: Vec<Device>,
    pub is_reserved: bool,
}

impl Assignment {
    /// Says so if any of `used` is not the job's.
    pub fn warning(
        &self,
        mut used: impl Iterator<Item = DeviceId>,
        devices: &LazyCell<Devices>,
    ) -> Option<String> {
        let is_given = |id: &DeviceId| self.devices.iter().any(|device| device.id == *id);
        let other = used.find(|id| !self.devices.is_empty() && !is_given(id))?;
        let given: Vec<_> = self.devices.iter().map(ToString::to_string).collect();
        let verb = if self.is_reserved {
            "the job's reservation is on"
        } else {
            "the job was given"
        };
        Some(format!(
            "{verb} {}, but it used {}; remove the program's own setting of CUDA_VISIBLE_DEVICES, or choose with --device",
            given.join(" and "),
            devices.label(other)
        ))
    }
}

/// What has been reported already.
#[derive(Default)]
pub struct Findings {
    pub escaped: Vec<u32>,
    pub used_other_device: bool,
    lost_reservation: bool,
}

pub struct Watch<'a> {
    job: &'a Job,
    assignment: &'a Assignment,
    /// Every process seen so far, and whether it came from this job.
    processes: BTreeMap<u32, bool>,
    /// The least that has been held outside cuota since the process list was last asked for.
    outside: Bytes,
    periods_until_list: u32,
    short_since: Option<Instant>,
    findings: Findings,
}

impl<'a> Watch<'a> {
    /// Call this before the program starts, so that no older process is ever examined.
    pub fn new(job: &'a Job, assignment: &'a Assignment) -> Self {
        Self {
            job,
            assignment,
            processes: procfs::pids().map(|pid| (pid, false)).collect(),
            outside: Bytes::ZERO,
            periods_until_list: 0,
            short_since: None,
            findings: Findings::default(),
        }
    }

    /// Goes on until the sender of `until` is dropped.
    pub fn run(mut self, until: Receiver<()>) -> Findings {
        let devices = LazyCell::<Devices>::new(|| Devices::find().unwrap_or_default());
        let start = Instant::now();
        let period = || (start.elapsed() / 4).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        while until.recv_timeout(period()) == Err(RecvTimeoutError::Timeout) {
            self.periods_until_list = self.periods_until_list.saturating_sub(1);
            let (pids, snapshot) = (self.unreported_pids(), self.job.snapshot(&[]));
            self.check_devices(&snapshot, &devices);
            let is_suspect = |pid: &u32| escapes::is_suspect(&snapshot, *pid, self.job.group());
            let has_suspect = pids.iter().any(is_suspect);
            if has_suspect || self.assignment.is_reserved {
                let occupancy = Occupancy::read(&devices, |infos| self.job.snapshot(infos));
                self.check_reservation(&occupancy, &devices);
                self.check_processes(if has_suspect { &pids } else { &[] }, &occupancy, &devices);
            }
        }
        self.findings
    }

    fn unreported_pids(&mut self) -> Vec<u32> {
        let is_own = |pid| Origin::of(pid).is_job(Some(std::process::id()), self.job.group());
        let classify = |pid| {
            (
                pid,
                self.processes
                    .get(&pid)
                    .copied()
                    .unwrap_or_else(|| is_own(pid)),
            )
        };
        self.processes = procfs::pids().map(classify).collect();
        let own = self.processes.iter().filter(|(_, is_own)| **is_own);
        own.map(|(pid, _)| *pid)
            .filter(|pid| !self.findings.escaped.contains(pid))
            .collect()
    }

    fn check_devices(&mut self, snapshot: &Snapshot, devices: &LazyCell<Devices>) {
        let used = occupancy::accounts(snapshot)
            .filter(|(member, account)| {
                self.job.group().contains(&member.group) && account.held > Bytes::ZERO
            })
            .map(|(_, account)| account.device);
        if !self.findings.used_other_device
            && let Some(warning) = self.assignment.warning(used, devices)
        {
            output::warn(warning);
            self.findings.used_other_device = true;
        }
    }

    fn check_reservation(&mut self, occupancy: &Occupancy, devices: &Devices) {
        let mut groups = occupancy.snapshot.groups.iter();
        let own = groups.find(|group| group.key.path == *self.job.group());
        let warning = own
            .iter()
            .flat_map(|group| group.devices.iter().zip(&occupancy.devices))
            .filter(|(own, _)| own.current < own.min)
            .find_map(|(_, device)| device.warning(devices));
        let Some(warning) = warning.filter(|_| !self.findings.lost_reservation) else {
            self.short_since = None;
            return;
        };
        if self.short_since.get_or_insert_with(Instant::now).elapsed() >= SETTLING_TIME {
            output::warn(warning);
            self.findings.lost_reservation = true;
        }
    }

    fn check_processes(&mut self, pids: &[u32], occupancy: &Occupancy, devices: &Devices) {
        let outside = occupancy
            .devices
            .iter()
            .filter_map(|device| device.outside)
            .sum();
        self.outside = self.outside.min(outside);
        let mut outsiders = Vec::new();
        if !pids.is_empty() && self.periods_until_list == 0 && outside > self.outside + IDLE_USE {
            outsiders = occupancy::outsiders(&occupancy.snapshot, devices);
            (self.outside, self.periods_until_list) = (outside, PERIODS_PER_LIST);
        }
        let search = Search::new(&occupancy.snapshot, devices, &outsiders);
        for escape in pids
            .iter()
            .filter_map(|pid| search.check(*pid, Some(self.job.group())))
        {
            output::warn(escape.message);
            self.findings.escaped.push(escape.pid);
        }
    }
}
