//! The command tree. Each subcommand's arguments and work are in its own module.

use crate::error::{Exit, Result};
use crate::{
    accounting, config, container, control, devices, doctor, events, free, group, history, jobs,
    library, manual, metrics, run, setup, simulator, slurm, status, top,
};
use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser, Subcommand};
use cuota_config::printable;
use cuota_ledger::Request;
use std::ffi::OsString;

const EXAMPLES: &str = "Examples:
  cuota run --max 8GiB -- python train.py                hold a job to a limit
  cuota run --reserve 20GiB --detach -- python train.py  queue for room, and log out
  cuota jobs --all                                       see what became of it
  cuota top                                              see who is using what";

#[derive(Parser)]
#[command(name = "cuota", bin_name = "cuota", version, about, max_term_width = 100, after_help = EXAMPLES, after_long_help = appendix())]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Use simulated GPUs instead of the machine's: copies are real, arithmetic is not
    #[arg(long, global = true)]
    sim: bool,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Jobs(jobs::list::Args),
    Logs(jobs::logs::Args),
    Wait(jobs::wait::Args),
    Cancel(jobs::cancel::Args),
    Rerun(jobs::rerun::Args),
    Report(accounting::Args),
    Status(status::Args),
    Top(top::Args),
    Metrics(metrics::Args),
    Events(events::Args),
    Group(group::Args),
    /// Have processes give their cached memory back
    #[command(after_help = "Examples:\n  cuota trim 4711\n  cuota trim lab/training")]
    Trim(control::Args),
    /// Have processes on the movable pool give fragmented memory back
    #[command(after_help = "Examples:\n  cuota compact 4711\n  cuota compact lab/training")]
    Compact(control::Args),
    /// Move the memory of processes on the movable pool to the host, until they next use the GPU
    #[command(after_help = "Examples:\n  cuota suspend 4711\n  cuota suspend notebooks")]
    Suspend(control::Args),
    /// Bring suspended memory back now, if there is room
    #[command(after_help = "Examples:\n  cuota resume 4711\n  cuota resume notebooks")]
    Resume(control::Args),
    Free(free::Args),
    Doctor(doctor::Args),
    Lib(library::Args),
    Setup(setup::Args),
    Replay(crate::replay::Args),
    DockerArgs(container::DockerArgs),
    ApptainerArgs(container::ApptainerArgs),
    SlurmProlog(slurm::Args),
    Config(config::Args),
    Completions(manual::Completions),
    Man(manual::Man),
    #[command(hide = true)]
    ListCudaDevices(devices::cuda::Args),
    #[command(hide = true)]
    ProbeLimit(doctor::probe::Args),
    #[command(hide = true)]
    KeepLog(history::log::Args),
}

impl Cli {
    /// Exits on a mistake. clap would repeat the mistaken argument with its control characters.
    pub fn from_arguments(arguments: Vec<OsString>) -> Self {
        Self::try_parse_from(arguments).unwrap_or_else(|mut error| {
            let escaped = |(kind, value): (_, &ContextValue)| match value {
                ContextValue::String(text) if printable(text) != *text => {
                    Some((kind, printable(text)))
                }
                _ => None,
            };
            for (kind, text) in error.context().filter_map(escaped).collect::<Vec<_>>() {
                error.insert(kind, ContextValue::String(text));
                // A tip repeats the argument too, among styles of its own.
                error.remove(ContextKind::Suggested);
            }
            error.exit()
        })
    }

    pub fn run(self) -> Result {
        history::invocation::note_own_variables();
        if self.sim {
            simulator::enable().map_err(|error| match self.command {
                Command::Run(_) => run::as_not_started(error),
                _ => error,
            })?;
        }
        self.command.run()
    }
}

impl Command {
    fn run(self) -> Result {
        match self {
            Self::Run(args) => args.run(),
            Self::Jobs(args) => args.run(),
            Self::Logs(args) => args.run(),
            Self::Wait(args) => args.run(),
            Self::Cancel(args) => args.run(),
            Self::Rerun(args) => args.run(),
            Self::Report(args) => args.run(),
            Self::Status(args) => args.run(),
            Self::Top(args) => args.run(),
            Self::Metrics(args) => args.run(),
            Self::Events(args) => args.run(),
            Self::Group(args) => args.run(),
            Self::Trim(args) => args.run(Request::Trim),
            Self::Compact(args) => args.run(Request::Compact),
            Self::Suspend(args) => args.run(Request::Suspend),
            Self::Resume(args) => args.run(Request::Resume),
            Self::Free(args) => args.run(),
            Self::Doctor(args) => args.run(),
            Self::Lib(args) => args.run(),
            Self::Setup(args) => args.run(),
            Self::Replay(args) => args.run(),
            Self::DockerArgs(args) => args.run(),
            Self::ApptainerArgs(args) => args.run(),
            Self::SlurmProlog(args) => args.run(),
            Self::Config(args) => args.run(),
            Self::Completions(args) => args.run(Cli::command()),
            Self::Man(args) => args.run(Cli::command()),
            Self::ListCudaDevices(args) => args.run(),
            Self::ProbeLimit(args) => args.run(),
            Self::KeepLog(args) => args.run(),
        }
    }
}

fn appendix() -> String {
    let codes = Exit::MEANINGS.map(|(exit, meaning)| format!("  {:3}  {meaning}", exit as u8));
    format!(
        "{EXAMPLES}\n\nExit codes (once its program has started, run exits as the program does):\n{}\n\n\
         Environment:\n  CUOTA_LIB  the libcuota.so to preload\n  NO_COLOR   if set, no colour",
        codes.join("\n")
    )
}

#[test]
fn the_command_tree_is_consistent() {
    Cli::command().debug_assert();
}
