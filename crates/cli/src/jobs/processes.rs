//! Finds the processes of jobs that are being cancelled.
//!
//! A process is a job's if it is its program, has the job's group in the ledger or in `CUOTA_GROUP`, or
//! descends from such a process or from the job's `cuota run`. It must also be the job's user's.

use crate::history::{self, log};
use crate::procfs::{self, Process};
use cuota_config::GroupPath;
use cuota_ledger::{Run, Snapshot};
use rustix::process::{Pid, Signal, kill_process};
use std::collections::HashMap;

#[derive(Clone, Copy)]
pub struct Found {
    pub process: Process,
    pub parent: u32,
    /// An index into the jobs.
    pub job: usize,
}

pub struct Search<'a> {
    jobs: &'a [Run],
    /// Each job's `cuota run`, which is left to record the ending.
    supervisors: HashMap<Process, usize>,
    /// Every process seen so far, with its job. One stays a job's when its parent ends.
    known: HashMap<Process, Option<usize>>,
}

impl<'a> Search<'a> {
    pub fn new(jobs: &'a [Run], snapshot: &Snapshot) -> Self {
        let (mut supervisors, mut known) = (HashMap::new(), HashMap::new());
        for (index, job) in jobs.iter().enumerate() {
            supervisors.extend(supervisor(job).map(|process| (process, index)));
            let members = snapshot.members.iter().filter(|member| {
                !member.is_job
                    && member.user == job.user
                    && job.record.group.contains(&member.group)
            });
            let members = members.filter_map(|member| Process::of(member.pid?));
            let own = members.chain(history::program_of(job));
            let own = own.filter(|process| procfs::runs_as(process.pid, job.user));
            known.extend(own.map(|process| (process, Some(index))));
        }
        Self {
            jobs,
            supervisors,
            known,
        }
    }

    /// The jobs' processes that have not ended, parents before their children.
    pub fn look(&mut self) -> Vec<Found> {
        let mut all: Vec<_> = procfs::pids().filter_map(Process::with_parent).collect();
        all.sort_by_key(|(process, _)| (process.start, process.pid));
        let (mut found, mut job_of_pid) = (Vec::new(), HashMap::new());
        for (process, parent) in all {
            if let Some(job) = self.supervisors.get(&process) {
                job_of_pid.insert(process.pid, *job);
                continue;
            }
            let inherited = job_of_pid.get(&parent).copied();
            let job = match self.known.get(&process) {
                Some(job) if job.is_some() || inherited.is_none() => *job,
                _ => self.classify(process.pid, inherited),
            };
            self.known.insert(process, job);
            job_of_pid.extend(job.map(|job| (process.pid, job)));
            if let Some(job) = job.filter(|_| !is_spared(process.pid)) {
                found.push(Found {
                    process,
                    parent,
                    job,
                });
            }
        }
        found
    }

    fn classify(&self, pid: u32, parents_job: Option<usize>) -> Option<usize> {
        let job = parents_job.or_else(|| {
            let group: GroupPath = procfs::variable(pid, "CUOTA_GROUP")?.parse().ok()?;
            self.jobs
                .iter()
                .position(|job| job.record.group.contains(&group))
        });
        job.filter(|job| procfs::runs_as(pid, self.jobs[*job].user))
    }
}

/// A keeper of output ends by itself, once it has written the last of that.
fn is_spared(pid: u32) -> bool {
    let is_keeper = |line: String| line.starts_with(&format!("cuota {} ", log::KEEPER));
    pid == std::process::id() || procfs::command_line(pid).is_some_and(is_keeper)
}

/// The job's `cuota run`, if that lives and can be seen from here.
pub fn supervisor(job: &Run) -> Option<Process> {
    let process = Process::of(job.pid?).filter(|it| procfs::runs_as(it.pid, job.user))?;
    // Its lock shows that the PID had not passed to another process by then.
    job.reread()?.is_alive.then_some(process)
}

pub fn send(process: Process, signal: Signal) {
    if let Some(pid) = Pid::from_raw(process.pid as i32).filter(|_| process.exists()) {
        _ = kill_process(pid, signal);
    }
}
