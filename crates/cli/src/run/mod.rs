//! `cuota run`: start a program under a limit, and stay beside it until it ends.

mod admit;
mod args;
mod exit_report;
mod headroom;
mod launchers;
mod neighbours;
mod program;
mod request;
mod signals;
mod watch;
mod witness;

pub use args::Args;

use crate::devices::{self, Device, Devices};
use crate::error::{Error, Exit, Result};
use crate::{executable, library, output};
use cuota_config::{DeviceInfo, GroupPath, Limit, Settings, printable};
use cuota_ledger::Job;
use program::Program;
use std::io::ErrorKind;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;
use watch::{Assignment, Findings, Watch};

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
        signals::exit_on_termination();
        let mut launch = self.prepare().map_err(as_not_started)?;
        let (status, findings) = launch.supervise()?;
        let report = exit_report::ExitReport::new(&launch, status, findings);
        report.explain();
        if self.summary {
            report.summarise();
        }
        drop(launch);
        signals::exit_like(status)
    }

    fn prepare(&self) -> Result<Launch> {
        let words = self.command.iter().map(|word| word.to_string_lossy());
        let words: Vec<_> = words.map(String::from).collect();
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

        let job = Job::open(&settings, Limit::default())?;
        if self.lend {
            job.lend()?;
        }
        let find_devices = || signals::with_stop_blocked(Devices::find);
        let mut assignment = Assignment::default();
        let max = match self.max.clone() {
            _ if self.places() => {
                let max;
                (max, assignment) = self.place(&job, &find_devices()?, &mut command)?;
                max
            }
            Some(max) if max.uses_ordinals() => bind_as_seen(max, &find_devices()?.visible()?)?,
            max => max.unwrap_or_default(),
        };
        job.limit(max.clone())?;
        command.env("CUOTA_GROUP", job.group().as_str());
        if max.is_set() {
            // The limit must also hold for a process that first uses CUDA after this one has gone.
            command.env("CUOTA_GROUP_MAX", max.to_string());
        }
        command.envs(self.pool.map(|pool| ("CUOTA_POOL", pool.name())));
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
        job: &Job,
        devices: &Devices,
        command: &mut Command,
    ) -> Result<(Limit, Assignment)> {
        let request = self.request(devices)?;
        let shares = admit::admit(job, devices, &request)?;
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
        Ok((max, assignment))
    }
}

impl Launch {
    fn supervise(&mut self) -> Result<(ExitStatus, Findings)> {
        let watch = Watch::new(&self.job, &self.assignment);
        let program =
            Program::start(&mut self.command).map_err(|error| cannot_run(&self.command, error))?;
        let (job, has_ended) = (&self.job, AtomicBool::new(false));
        std::thread::scope(|threads| {
            // This thread restores the job's entry if the ledger is deleted. The job can run without it.
            _ = std::thread::Builder::new().spawn_scoped(threads, || {
                while !has_ended.load(Ordering::Acquire) {
                    job.wait(Duration::from_secs(3600));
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
    let is_job = |name: &str| match name.split('-').collect::<Vec<_>>()[..] {
        ["job", pid, tag] => pid.parse::<u32>().is_ok() && tag.len() == 6,
        _ => false,
    };
    let names: Vec<_> = group.names().collect();
    let innermost = names.into_iter().rposition(is_job);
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
