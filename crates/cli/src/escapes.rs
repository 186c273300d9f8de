//! Finds processes that were started under a limit and use the GPU outside it.
//!
//! A preload cannot reach every program, nor see every route to the driver. Such a process is in
//! NVML's list and not in the ledger, and `/proc` tells which job it came from and how it got out.

use crate::devices::Devices;
use crate::occupancy::{Outsider, accounts};
use crate::{executable, procfs, words};
use cuota_config::GroupPath;
use cuota_ledger::{MemberReport, Snapshot};
use cuota_policy::Bytes;
use serde::Serialize;
use std::io::ErrorKind;

/// The library starts a thread of this name when it sees `cuInit`.
const HOUSEKEEPER: &str = "cuota";
/// The last is the file behind the simulator's `libcuda.so.1`.
const DRIVER_FILES: [&str; 3] = ["/libcuda.so", "/dev/nvidia", "/libcusim.so"];
const LIMIT_VARIABLES: [&str; 3] = ["CUOTA_MAX", "CUOTA_GROUP_MAX", "CUOTA_GROUP"];

#[derive(Clone, Debug, Serialize)]
pub struct Escape {
    pub pid: u32,
    /// The group of its job. It is `None` for a process that only has a limit among its variables.
    pub job: Option<String>,
    pub route: Route,
    /// False if NVML could not show that the process uses the driver that it has loaded.
    pub confirmed: bool,
    pub message: String,
}

/// How a process got out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Route {
    Executable,
    Environment,
    LibraryMissing,
    Privileges,
    UnseenCalls,
    OtherGroup,
}

impl Route {
    fn explanation(self) -> &'static str {
        match self {
            Self::Executable => {
                "the preload cannot reach a static, 32-bit, musl or setuid program; use a dynamic 64-bit glibc build"
            }
            Self::Environment => {
                "LD_PRELOAD was cleared or replaced before it started; keep that variable and those that start with CUOTA_"
            }
            Self::LibraryMissing => {
                "it could not load libcuota.so; in a container, mount the library and the state folder at their own paths"
            }
            Self::Privileges => {
                "it runs with other rights, which drops the preload; put `cuota run` after the command that changes them"
            }
            Self::UnseenCalls => {
                "it reaches the driver by a route that a preload cannot see, such as dlmopen, Vulkan or OpenGL"
            }
            Self::OtherGroup => {
                "its CUOTA_GROUP was cleared or changed; keep that variable, or name a group below it"
            }
        }
    }

    /// For a process that is not in the ledger. It is `None` if the process has no driver loaded,
    /// or if the library is at work in it, on another ledger.
    fn of_outsider(pid: u32) -> Option<Self> {
        let mappings = match procfs::mappings(pid) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(Self::Privileges),
            other => Ok(other.ok().filter(|mappings| has_driver(mappings))?),
        };
        let preloads = || procfs::variable(pid, "LD_PRELOAD").unwrap_or_default();
        let program = format!("/proc/{pid}/exe");
        Some(match mappings {
            _ if procfs::has_thread(pid, HOUSEKEEPER) => return None,
            Err(route) => route,
            Ok(mappings) if mappings.contains("/libcuota") => Self::UnseenCalls,
            _ if executable::why_not_preloaded(program.as_ref()).is_some() => Self::Executable,
            _ if preloads().contains("libcuota") => Self::LibraryMissing,
            _ => Self::Environment,
        })
    }
}

fn has_driver(mappings: &str) -> bool {
    DRIVER_FILES.iter().any(|file| mappings.contains(file))
}

/// What ties a process to a job. One with a cleared environment still has its ancestors, and a
/// daemon that has lost those still has its variables.
pub struct Origin {
    ancestors: Vec<u32>,
    group: Option<GroupPath>,
}

impl Origin {
    pub fn of(pid: u32) -> Self {
        Self {
            ancestors: procfs::ancestors(pid).collect(),
            group: procfs::variable(pid, "CUOTA_GROUP").and_then(|path| path.parse().ok()),
        }
    }

    pub fn is_job(&self, job_pid: Option<u32>, job: &GroupPath) -> bool {
        job_pid.is_some_and(|pid| self.ancestors.contains(&pid))
            || self.group.as_ref().is_some_and(|group| job.contains(group))
    }
}

fn member(snapshot: &Snapshot, pid: u32) -> Option<&MemberReport> {
    snapshot
        .members
        .iter()
        .find(|member| member.pid == Some(pid))
}

/// Whether a process of `job` could be outside it. This needs no driver.
pub fn is_suspect(snapshot: &Snapshot, pid: u32, job: &GroupPath) -> bool {
    match member(snapshot, pid) {
        Some(member) => !job.contains(&member.group),
        None => Route::of_outsider(pid).is_some(),
    }
}

pub struct Search<'a> {
    snapshot: &'a Snapshot,
    devices: &'a Devices,
    outsiders: &'a [Outsider],
    /// NVML is missing, or lists a PID of another namespace, as it may in a container.
    has_unknown_users: bool,
}

impl<'a> Search<'a> {
    pub fn new(snapshot: &'a Snapshot, devices: &'a Devices, outsiders: &'a [Outsider]) -> Self {
        let is_local = |pid| match procfs::mappings(pid) {
            Ok(mappings) => has_driver(&mappings),
            Err(error) => error.kind() == ErrorKind::PermissionDenied,
        };
        let is_unknown = |(_, process): &Outsider| !is_local(process.pid);
        let has_unknown_users = devices.blindness().is_some() || outsiders.iter().any(is_unknown);
        Self {
            snapshot,
            devices,
            outsiders,
            has_unknown_users,
        }
    }

    /// The escapes from every job, and from every limit that was set by a variable.
    pub fn all(&self) -> Vec<Escape> {
        let members = accounts(self.snapshot).filter_map(|(member, _)| member.pid);
        let mut pids: Vec<_> = match self.has_unknown_users {
            true => procfs::pids().collect(),
            false => self
                .outsiders
                .iter()
                .map(|(_, process)| process.pid)
                .chain(members)
                .collect(),
        };
        pids.sort_unstable();
        pids.dedup();
        let escape = |pid| {
            let origin = Origin::of(pid);
            let is_its_job = |job: &&MemberReport| job.is_job && origin.is_job(job.pid, &job.group);
            let has_limit = || {
                LIMIT_VARIABLES
                    .iter()
                    .any(|name| procfs::variable(pid, name).is_some())
            };
            let mut jobs = self.snapshot.members.iter().filter(is_its_job).peekable();
            match jobs.peek() {
                Some(_) => jobs.find_map(|job| self.check(pid, Some(&job.group))),
                None => has_limit().then(|| self.check(pid, None))?,
            }
        };
        pids.into_iter().filter_map(escape).collect()
    }

    /// Checks one process that should be under a limit.
    pub fn check(&self, pid: u32, job: Option<&GroupPath>) -> Option<Escape> {
        let listed = self
            .outsiders
            .iter()
            .filter(|(_, process)| process.pid == pid);
        let mut uses: Vec<_> = listed
            .map(|(device, process)| (*device, process.used))
            .collect();
        let (route, place) = match member(self.snapshot, pid) {
            Some(member) if member.is_job || job?.contains(&member.group) => return None,
            Some(member) => {
                let accounts = member
                    .accounts
                    .iter()
                    .filter(|account| account.held > Bytes::ZERO);
                uses.extend(accounts.map(|account| (account.device, Some(account.held))));
                (Route::OtherGroup, format!("in group {}", member.group))
            }
            None if uses.is_empty() && !self.has_unknown_users => return None,
            None => (Route::of_outsider(pid)?, "outside cuota".into()),
        };
        let describe = |(device, used): &(_, Option<Bytes>)| {
            let amount = used.map_or("memory".into(), |used| used.to_string());
            format!("{amount} on {}", self.devices.label(*device))
        };
        let held: Vec<_> = uses.iter().map(describe).collect();
        let action = match route {
            _ if !held.is_empty() => format!("holds {}", held.join(" and ")),
            // Many processes load the driver and never use it, such as a forked data loader.
            Route::UnseenCalls | Route::Privileges | Route::OtherGroup => return None,
            _ => "has loaded the GPU driver".into(),
        };
        let who = words::process(&procfs::command_line(pid)?, Some(pid), procfs::owner(pid));
        let limit = job.map_or("its limit".into(), |job| format!("the limit of {job}"));
        Some(Escape {
            pid,
            job: job.map(ToString::to_string),
            route,
            confirmed: !held.is_empty(),
            message: format!(
                "{who} {action} {place}, so {limit} does not cover it: {}",
                route.explanation()
            ),
        })
    }
}
