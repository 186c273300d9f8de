//! `cuota run`: start a program under a limit, and stay beside it until it ends.

mod admit;
mod args;
mod ending;
mod preflight;
mod program;
mod request;
mod rooms;
mod signals;
mod witness;

pub use args::Args;

use crate::devices::{self, Device, Devices};
use crate::error::{Error, Exit, Result};
use crate::{library, output};
use cuota_ledger::{DeviceInfo, GroupPath, Job, Limit, Settings, printable};
use program::Program;
use std::io::ErrorKind;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// A job that has its room and has not started.
struct Launch {
    job: Job,
    settings: Settings,
    command: Command,
    /// The job's own limit.
    max: Limit,
}

impl Args {
    pub fn run(self) -> Result {
        signals::end_when_asked();
        let mut launch = self.prepare().map_err(as_not_started)?;
        let status = launch.supervise()?;
        let ending = ending::Ending::new(&launch, status);
        ending.explain();
        if self.summary {
            ending.summarise();
        }
        drop(launch);
        signals::end_like(status)
    }

    fn prepare(&self) -> Result<Launch> {
        let words: Vec<_> = self
            .command
            .iter()
            .map(|word| word.to_string_lossy().into_owned())
            .collect();
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        // Before any wait, so that a typing mistake does not cost a place in the queue.
        let program =
            preflight::locate(&self.command[0]).map_err(|error| cannot_run(&command, error))?;
        preflight::doubts(&program, &words)
            .into_iter()
            .for_each(output::warn);
        library::preload(&library::find()?, &mut command)?;

        let settings = self.settings(&words)?;
        let job = Job::open(&settings, Limit::default())?;
        if self.lend {
            job.lend()?;
        }
        let max = match self.max.clone() {
            max if self.places() => self.place(&job, max, &mut command)?,
            Some(max) if max.uses_ordinals() => as_seen(max, &Devices::find()?.visible()?)?,
            max => max.unwrap_or_default(),
        };
        job.limit(max.clone())?;
        command.env("CUOTA_GROUP", job.group().as_str());
        if max.is_set() {
            // The limit must also hold for a process that first uses CUDA after this one has gone.
            command.env("CUOTA_GROUP_MAX", max.to_string());
        }
        command.envs(self.pool.map(|pool| ("CUOTA_POOL", pool.name())));
        // The program may change directory before it reads a relative one.
        if let (Some(_), Some(folder)) = (std::env::var_os("CUOTA_STATE_DIR"), &settings.state_dir)
        {
            command.env("CUOTA_STATE_DIR", folder);
        }
        Ok(Launch {
            job,
            settings,
            command,
            max,
        })
    }

    /// Those that the program will have.
    fn settings(&self, words: &[String]) -> Result<Settings> {
        if let Some(group) = &self.group {
            // A job started by a job, or in a container with a limit, stays inside that limit.
            let now = Settings::load_leniently();
            let outer = match now.group_max.is_set() {
                true => now.group,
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
    fn place(&self, job: &Job, max: Option<Limit>, command: &mut Command) -> Result<Limit> {
        let devices = Devices::find()?;
        let request = self.request(&devices)?;
        let shares = admit::admit(job, &devices, &request)?;
        let chosen: Vec<_> = shares.iter().map(|(device, _)| *device).collect();
        devices::show_only(&chosen, command);
        match max {
            Some(max) => as_seen(max, &chosen),
            None if !request.reserves() => Ok(Limit::default()),
            None if shares.iter().all(|(_, need)| *need == shares[0].1) => {
                Ok(Limit::of(shares[0].1))
            }
            None => Ok(Limit::per_device(
                shares.iter().map(|(device, need)| (device.id, *need)),
            )),
        }
    }
}

impl Launch {
    fn supervise(&mut self) -> Result<ExitStatus> {
        let program =
            Program::start(&mut self.command).map_err(|error| cannot_run(&self.command, error))?;
        let (job, has_ended) = (&self.job, AtomicBool::new(false));
        std::thread::scope(|threads| {
            // Without this thread the job only loses its repairs, which is no reason to leave it.
            _ = std::thread::Builder::new().spawn_scoped(threads, || {
                while !has_ended.load(Ordering::Acquire) {
                    job.wait(Duration::from_secs(3600));
                }
            });
            let status = program.wait();
            has_ended.store(true, Ordering::Release);
            job.wake();
            Ok(status?)
        })
    }
}

/// The numbers in `--max` are those by which the program knows its devices.
fn as_seen(max: Limit, seen: &[&Device]) -> Result<Limit> {
    let numbered = |(ordinal, device): (u32, &&Device)| DeviceInfo {
        ordinal: Some(ordinal),
        ..device.info()
    };
    devices::bind(
        max,
        "--max",
        &(0..).zip(seen).map(numbered).collect::<Vec<_>>(),
    )
}

/// The innermost job that `group` is in, or the root.
fn enclosing_job(group: &GroupPath) -> GroupPath {
    let is_job = |name: &str| match name.split('-').collect::<Vec<_>>()[..] {
        ["job", pid, tag] => pid.parse::<u32>().is_ok() && tag.len() == 6,
        _ => false,
    };
    let names: Vec<_> = group.names().collect();
    group.ancestor(
        names
            .into_iter()
            .rposition(is_job)
            .map_or(0, |place| place + 1),
    )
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

/// So that cuota's own failure is not taken for the program's.
pub fn as_not_started(error: Error) -> Error {
    match error.exit {
        Exit::Failure => Error {
            exit: Exit::NotStarted,
            ..error
        },
        _ => error,
    }
}
