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
        // The last are marked first, so that none of them starts in the place of an earlier one.
        let unfinished = entries.iter().rev().filter(|it| !it.state.has_ended());
        let faults: Vec<_> = unfinished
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
        let mut lines = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            let title = entry.title();
            match entry.state.has_ended() {
                _ if left.contains(&index) && runs[index].is_alive && runs[index].pid.is_none() => {
                    output::say(format_args!(
                        "{title} runs in another container; cancel it there"
                    ));
                }
                _ if left.contains(&index) => {
                    output::say(format_args!(
                        "{title} still has processes, even after SIGKILL"
                    ));
                }
                true if self.all => {}
                true => lines.push(format!("{title} had already ended")),
                false => lines.push(format!("cancelled {title}")),
            }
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
            let is_out_of_sight = |job: &Run| job.pid.is_none() && !is_waiting(job);
            let runs_on =
                |job: &Run| is_out_of_sight(job) && job.reread().is_some_and(|it| it.is_alive);
            left.extend((0..jobs.len()).filter(|index| runs_on(&jobs[*index])));
            return left;
        }
        std::thread::sleep(POLL);
    }
}
