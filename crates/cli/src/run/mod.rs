//! `cuota run`: start a program under a limit, and stay beside it until it ends.

mod admit;
mod args;
mod auto;
mod detach;
mod exit_report;
mod headroom;
mod lane;
mod launchers;
mod neighbours;
mod program;
mod record;
mod request;
mod signals;
mod waiting;
mod watch;
mod witness;

pub use args::Args;

use crate::devices::{self, Device, Devices};
use crate::error::{Error, Exit, Result};
use crate::occupancy::IDLE_USE;
use crate::{executable, history, library, output, words};
use cuota_config::{DeviceInfo, GroupPath, Limit, PoolMode, Settings, printable};
use cuota_ledger::{Ending, Job};
use cuota_policy::Bytes;
use program::Program;
use record::Record;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use watch::{Assignment, Findings, Watch};

/// A running job's record is brought up to date at a sixteenth of its age, within these bounds.
const SHORTEST_UPDATE_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_UPDATE_PERIOD: Duration = Duration::from_secs(60);

/// A job that has its room and has not started.
struct Launch {
    job: Job,
    settings: Settings,
    command: Command,
    /// The job's own limit.
    max: Limit,
    assignment: Assignment,
}

impl Args {
    pub fn run(self) -> Result {
        let submitter = self.detach.then(detach::leave_caller).transpose();
        signals::exit_on_termination();
        let record = submitter.and_then(|submitter| Record::new(&self, submitter));
        let mut record = record.map_err(as_not_started)?;
        let outcome = self.carry_out(&mut record).map_err(|error| {
            output::say(&error.message);
            record.fail(&error);
            Error::with(error.exit, "")
        });
        record.close();
        signals::exit_like(outcome?)
    }

    fn carry_out(&self, record: &mut Record) -> Result<ExitStatus> {
        let mut launch = self.prepare(record).map_err(as_not_started)?;
        record.start(&launch.job).map_err(as_not_started)?;
        let (status, findings) = launch.supervise(record)?;
        record.update(&launch.job);
        let is_refused = self.fail_on_refusal && status.success() && record.refusals() > 0;
        let own_status = match is_refused {
            true => ExitStatus::from_raw((Exit::Refused as i32) << 8),
            false => status,
        };
        // This comes before the report, which may wait for a driver that has hung.
        record.end(match own_status.signal() {
            Some(signal) => Ending::Signalled(signal as u8),
            None => Ending::Exited(own_status.code().unwrap_or_default() as u8),
        });
        let report = exit_report::ExitReport::new(&launch, status, findings);
        report.explain();
        if self.summary {
            report.summarise();
        }
        if is_refused {
            let refusals = words::count(record.refusals(), "refusal");
            output::say(format_args!(
                "the program succeeded after {refusals} of GPU memory, which --fail-on-refusal counts as a failure; see `cuota events`"
            ));
        }
        waiting::close(launch.job);
        Ok(own_status)
    }

    fn prepare(&self, record: &mut Record) -> Result<Launch> {
        let words = self.words();
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        // This comes before any wait, so that a typing mistake does not cost a place in the queue.
        executable::locate(&self.command[0]).map_err(|error| cannot_run(&command, error))?;
        let library = library::find()?;
        library::preload(&library, &mut command)?;
        let settings = self.settings(&words)?;
        let paths = launchers::Paths {
            library: &library,
            state: settings.state_path(),
        };
        launchers::warning(&words, &paths)
            .into_iter()
            .for_each(output::warn);

        let mut job = Job::open(&settings, Limit::default())?;
        let find_devices = || signals::with_stop_blocked(Devices::find);
        let mut assignment = Assignment::default();
        let max = match self.max.clone() {
            _ if self.places() => {
                let max;
                (job, max, assignment) =
                    self.place(job, &settings, record, &find_devices()?, &mut command)?;
                max
            }
            Some(max) if max.uses_ordinals() => bind_as_seen(max, &find_devices()?.visible()?)?,
            max => max.unwrap_or_default(),
        };
        job.limit(max.clone())?;
        if !self.places() {
            record.open(&settings, job.group(), None, None)?;
        }
        command.env("CUOTA_GROUP", job.group().as_str());
        if max.is_set() {
            // The limit must also hold for a process that first uses CUDA after this one has gone.
            command.env("CUOTA_GROUP_MAX", max.to_string());
        }
        command.envs(self.pool.map(|pool| ("CUOTA_POOL", pool.name())));
        command.envs(self.turns.then_some(("CUOTA_TURNS", "1")));
        command.envs(self.swap.map(|swap| ("CUOTA_SWAP_MAX", swap.0.to_string())));
        if self.pool.is_none() && self.swap > Some(Bytes::ZERO) {
            command.env("CUOTA_POOL", PoolMode::Movable.name());
        }
        // The program may change directory before it reads a relative state folder.
        if let (Some(_), Some(folder)) = (std::env::var_os("CUOTA_STATE_DIR"), &settings.state_dir)
        {
            command.env("CUOTA_STATE_DIR", folder);
        }
        Ok(Launch {
            job,
            settings,
            command,
            max,
            assignment,
        })
    }

    /// Loads the settings that the program will have.
    fn settings(&self, words: &[String]) -> Result<Settings> {
        if let Some(group) = &self.group {
            // A job started by a job, or in a container with a limit, stays inside that limit.
            let now = Settings::load_leniently();
            let outer = match now.group_max.is_set() {
                true => now.group.clone(),
                false => enclosing_job(&now.group),
            };
            let group = outer
                .join(group.as_str())
                .map_err(|bad| Error::new(format_args!("--group: {bad}")))?;
            // SAFETY: there is no other thread yet.
            unsafe { std::env::set_var("CUOTA_GROUP", group.as_str()) };
        }
        Ok(Settings::load_for(words)?)
    }

    /// Chooses devices and reserves on them. Returns the job's limit.
    fn place(
        &self,
        job: Job,
        settings: &Settings,
        record: &mut Record,
        devices: &Devices,
        command: &mut Command,
    ) -> Result<(Job, Limit, Assignment)> {
        let most_on = |device: &&Device| {
            let max = self
                .max
                .as_ref()
                .and_then(|max| max.for_device(&device.info()));
            // A reservation of the very last byte would wait for ever beside an X server.
            let most = job.capacity(device.info()).min(device.total - IDLE_USE);
            most.min(max.unwrap_or(most))
        };
        let request = self.request(devices, |candidates| {
            let most = candidates.iter().map(most_on).max().unwrap_or_default();
            auto::amount(settings, record.facts(), most)
        })?;
        let (job, shares) = waiting::admit(job, settings, record, devices, &request)?;
        record.set_shares(&shares);
        let chosen: Vec<_> = shares.iter().map(|(device, _)| *device).collect();
        devices::show_only(&chosen, command);
        let largest = shares.iter().map(|(_, need)| *need).max();
        let smaller = shares.iter().filter(|(_, need)| Some(*need) < largest);
        let max = match self.max.clone() {
            Some(max) => bind_as_seen(max, &chosen)?,
            None if !request.reserves() => Limit::default(),
            // The program stays limited if it picks a device that it was not given.
            None => Limit::per_device(smaller.map(|(device, need)| (device.id, *need)))
                .otherwise(largest),
        };
        let assignment = Assignment {
            devices: chosen.into_iter().cloned().collect(),
            is_reserved: request.reserves(),
        };
        Ok((job, max, assignment))
    }
}

impl Launch {
    fn supervise(&mut self, record: &mut Record) -> Result<(ExitStatus, Findings)> {
        let watch = Watch::new(&self.job, &self.assignment);
        let program =
            Program::start(&mut self.command).map_err(|error| cannot_run(&self.command, error))?;
        record.set_program(program.pid());
        let (job, has_ended, start) = (&self.job, AtomicBool::new(false), Instant::now());
        job.waker_of_queue()();
        std::thread::scope(|threads| {
            // This thread updates the job's record, and restores its entry if the ledger is deleted.
            // The job can run without it.
            _ = std::thread::Builder::new().spawn_scoped(threads, || {
                loop {
                    job.wait(
                        (start.elapsed() / 16).clamp(SHORTEST_UPDATE_PERIOD, LONGEST_UPDATE_PERIOD),
                    );
                    if has_ended.load(Ordering::Acquire) {
                        break;
                    }
                    record.update(job);
                }
            });
            let (running, until) = mpsc::channel();
            let watching = std::thread::Builder::new().spawn_scoped(threads, || watch.run(until));
            let status = program.wait();
            drop(running);
            has_ended.store(true, Ordering::Release);
            job.wake();
            let findings = watching.ok().and_then(|thread| thread.join().ok());
            Ok((status?, findings.unwrap_or_default()))
        })
    }
}

/// The numbers in `--max` are those by which the program knows its devices.
fn bind_as_seen(max: Limit, seen: &[&Device]) -> Result<Limit> {
    let numbered = |(ordinal, device): (u32, &&Device)| DeviceInfo {
        ordinal: Some(ordinal),
        ..device.info()
    };
    let known: Vec<_> = (0..).zip(seen).map(numbered).collect();
    devices::bind(max, "--max", &known)
}

/// The innermost job that `group` is in, or the root.
fn enclosing_job(group: &GroupPath) -> GroupPath {
    let names: Vec<_> = group.names().collect();
    let innermost = names.into_iter().rposition(history::is_job);
    group.ancestor(innermost.map_or(0, |place| place + 1))
}

fn cannot_run(command: &Command, error: std::io::Error) -> Error {
    let program = printable(&command.get_program().to_string_lossy());
    match error.kind() {
        ErrorKind::NotFound => {
            Error::with(Exit::NotFound, format_args!("{program}: command not found"))
        }
        _ => Error::with(Exit::NotExecutable, format_args!("{program}: {error}")),
    }
}

/// Gives cuota's own failure a code that is not taken for the program's.
pub fn as_not_started(error: Error) -> Error {
    match error.exit {
        Exit::Failure => Error::with(Exit::NotStarted, error.message),
        _ => error,
    }
}
