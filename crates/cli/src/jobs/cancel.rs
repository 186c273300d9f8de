//! `cuota cancel`

use super::processes::{self, Search, send};
use crate::error::{Error, Result};
use crate::history::{Entry, History, Selection};
use crate::output;
use crate::procfs::Process;
use cuota_config::users::ROOT;
use cuota_config::{current_user, parse};
use cuota_ledger::{Run, Snapshot};
use rustix::process::Signal;
use std::collections::HashSet;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(50);
/// How long a process may take to go after `SIGKILL`, and its `cuota run` after that.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

/// Take jobs out of the queue, or end all of their processes
///
/// The processes get SIGTERM, and SIGKILL if they have not ended in time. The command returns once
/// they have gone.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota cancel 7 8
  cuota cancel --all sweep")]
pub struct Args {
    /// Ids or names; root may give another user's as @ana/7
    #[arg(value_name = "JOB", required_unless_present = "all")]
    jobs: Vec<String>,
    /// Take every job with the name; with no name, all of yours that run or wait
    #[arg(long, short)]
    all: bool,
    /// The time between SIGTERM and SIGKILL
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse::duration)]
    grace: Duration,
}

impl Args {
    pub fn run(self) -> Result {
        let (history, observer, settings) = History::open()?;
        let selection = match self.all {
            true => Selection::All,
            false => Selection::Unfinished("give ids, or --all for all of them"),
        };
        let entries = match self.jobs.is_empty() {
            true => history.own_unfinished(&settings.group),
            false => history.select(&self.jobs, selection)?,
        };
        let is_foreign = |entry: &&&Entry| ![entry.run.user, ROOT].contains(&current_user());
        if let Some(entry) = entries.iter().find(is_foreign) {
            return Err(Error::new(format_args!(
                "only its own user or root may cancel {}",
                entry.title()
            )));
        }
        // Jobs that an ended one has submitted are below its group, and must not be taken for its processes.
        let (ended, entries): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|it| it.state.has_ended());
        // The last are marked first, so that none of them starts in the place of an earlier one.
        let faults: Vec<_> = entries
            .iter()
            .rev()
            .filter_map(|it| it.run.mark_cancelled().err())
            .collect();
        if let Some(fault) = faults.first() {
            output::warn(format_args!(
                "the history will not show the cancellation: {fault}"
            ));
        }
        let fresh = |entry: &&Entry| entry.run.reread().unwrap_or_else(|| entry.run.clone());
        let runs: Vec<_> = entries.iter().map(fresh).collect();
        let left = end(&runs, &observer.snapshot(&[]), self.grace);
        let ended = ended.iter().filter(|_| !self.all);
        let mut lines = Vec::from_iter(ended.map(|it| format!("{} had already ended", it.title())));
        for (index, (entry, run)) in entries.iter().zip(&runs).enumerate() {
            let fault = if !left.contains(&index) {
                lines.push(format!("cancelled {}", entry.title()));
                continue;
            } else if run.is_alive && run.pid.is_none() {
                "runs in another container; cancel it there"
            } else if run.is_alive && processes::supervisor(run).is_none() {
                "does not run as the user whose job it is; end its cuota run with kill"
            } else {
                "still has processes, even after SIGKILL"
            };
            output::say(format_args!("{} {fault}", entry.title()));
        }
        lines.iter().try_for_each(output::line)?;
        left.is_empty().then_some(()).ok_or_else(Error::silent)
    }
}

/// Ends the jobs, which have been marked. Returns the indices of those that still have a process.
fn end(jobs: &[Run], snapshot: &Snapshot, grace: Duration) -> HashSet<usize> {
    let (mut search, start) = (Search::new(jobs, snapshot), Instant::now());
    let supervisors: Vec<_> = jobs.iter().map(processes::supervisor).collect();
    let is_waiting = |job: &Run| job.record.started_ms.is_none();
    for (job, supervisor) in jobs.iter().zip(&supervisors).rev() {
        if let Some(supervisor) = *supervisor {
            if is_waiting(job) {
                send(supervisor, Signal::TERM);
            }
            send(supervisor, Signal::CONT);
        }
    }
    let mut warned = HashSet::<u32>::new();
    loop {
        let is_late = start.elapsed() >= grace;
        // Supervisors are looked at first, because one that lives may yet start its program.
        let lives = |index: &usize| supervisors[*index].is_some_and(Process::exists);
        let mut left: HashSet<_> = (0..jobs.len()).filter(lives).collect();
        let overdue = left
            .iter()
            .filter(|index| is_late && is_waiting(&jobs[**index]));
        for supervisor in overdue.filter_map(|index| supervisors[*index]) {
            send(supervisor, Signal::KILL);
        }
        let (found, earlier) = (search.look(), warned.clone());
        for found in &found {
            left.insert(found.job);
            if is_late {
                send(found.process, Signal::KILL);
            } else if warned.insert(found.process.pid) && !earlier.contains(&found.parent) {
                // What a process starts after its SIGTERM is part of its tidying up, and is left to finish.
                send(found.process, Signal::TERM);
                send(found.process, Signal::CONT);
            }
        }
        if left.is_empty() || start.elapsed() >= grace.saturating_add(KILL_TIMEOUT) {
            let runs_on = |index: &usize| {
                let is_out_of_reach = supervisors[*index].is_none() && !is_waiting(&jobs[*index]);
                is_out_of_reach && jobs[*index].reread().is_some_and(|it| it.is_alive)
            };
            left.extend((0..jobs.len()).filter(runs_on));
            return left;
        }
        std::thread::sleep(POLL);
    }
}
