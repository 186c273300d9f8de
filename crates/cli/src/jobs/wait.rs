//! `cuota wait`

use crate::devices::Devices;
use crate::error::{Error, Exit, Result};
use crate::history::{self, Entry, History, Row, Selection, State};
use crate::{output, words};
use cuota_config::parse;
use cuota_ledger::{Ending, Observer, Run, Snapshot};
use std::sync::mpsc;
use std::time::Duration;

/// Nothing announces the end of a job whose `cuota run` was killed, so that is polled for.
const POLL: Duration = Duration::from_millis(200);

/// Wait for jobs to end, and exit with their status
///
/// The status is that of the first job given that did not succeed. It is 128 plus the number of a
/// signal, 143 for a cancelled job that has no other, and 137 for one whose end nobody saw.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota wait 7 8
  cuota wait --all sweep && python plot.py")]
pub struct Args {
    /// Ids or names
    #[arg(value_name = "JOB", required_unless_present = "all")]
    jobs: Vec<String>,
    /// Take every job with the name; with no name, all of yours that run or wait
    #[arg(long, short)]
    all: bool,
    /// Of several jobs with the name, take the latest
    #[arg(long, conflicts_with = "all")]
    last: bool,
    /// Give up after this long, and leave the jobs running: 90s, 30min, 2h
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    timeout: Option<Duration>,
}

impl Args {
    pub fn run(self) -> Result {
        let (history, observer, settings) = History::open()?;
        let selection = match (self.all, self.last) {
            (true, _) => Selection::All,
            (_, true) => Selection::Last,
            _ => Selection::Only("give ids, --all for all of them, or --last for the latest"),
        };
        let entries = match self.jobs.is_empty() {
            true => history.own_unfinished(&settings.group),
            false => history.select(&self.jobs, selection)?,
        };
        let has_unfinished = entries.iter().any(|entry| !entry.state.has_ended());
        let timeout = self
            .timeout
            .filter(|_| has_unfinished)
            .unwrap_or(parse::NEVER);
        let runs: Vec<_> = entries.iter().map(|entry| entry.run.clone()).collect();
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let ended = runs.into_iter().map(|run| until_ended(run, &observer));
            _ = sender.send(ended.collect::<Result<Vec<_>>>());
        })?;
        let ended = receiver.recv_timeout(timeout).map_err(|_| {
            let message = format!("not every job has ended after {}", words::duration(timeout));
            Error::with(Exit::TimedOut, message)
        })??;
        let failed: Vec<_> = ended.iter().filter(|it| it.state != State::Done).collect();
        for entry @ Entry { run, state } in &failed {
            let row = Row::new(&run.record, run.user, true, *state, &Devices::default());
            let reason = row.reason.unwrap_or_default();
            output::say(format_args!(
                "{}: {}: {reason}",
                entry.title(),
                state.name()
            ));
        }
        failed
            .first()
            .map_or(Ok(()), |entry| std::process::exit(status(entry)))
    }
}

fn until_ended(mut run: Run, observer: &Observer) -> Result<Entry> {
    let id = history::id_of(run.user, true, run.record.id);
    let gone = || {
        Error::new(format_args!(
            "job {id} has left the history, so its end is unknown"
        ))
    };
    // A job that has just ended may still be writing its last output, and one that ended long ago may
    // have passed its lock on to another.
    if run.reread().is_some() {
        run.wait_for_exit();
    }
    while run.record.ending.is_none() {
        run = run.reread().ok_or_else(gone)?;
        if run.is_alive {
            run.wait_for_exit();
        } else if run.record.ending.is_some() || has_ended(&run, observer) {
            break;
        } else {
            std::thread::sleep(POLL);
        }
    }
    let state = history::state_of(&run, &Snapshot::default());
    Ok(Entry { run, state })
}

fn status(entry: &Entry) -> i32 {
    match entry.run.record.ending {
        Some(Ending::Exited(code @ 1..)) => code.into(),
        Some(Ending::Signalled(signal)) => 128 + i32::from(signal),
        _ if entry.state == State::Cancelled => 128 + libc::SIGTERM,
        _ => 128 + libc::SIGKILL,
    }
}

/// For a job whose `cuota run` has gone. The ledger is read only if the program has gone too.
fn has_ended(run: &Run, observer: &Observer) -> bool {
    run.record.started_ms.is_none()
        || history::program_of(run).is_none()
            && history::state_of(run, &observer.snapshot(&[])).has_ended()
}
