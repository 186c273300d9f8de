//! `cuota rerun`

use crate::error::{Error, Result};
use crate::history::invocation::Invocation;
use crate::history::{Entry, History, Selection, files};
use crate::output;
use cuota_config::Settings;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Submit ended jobs again, with the same command, flags, folder and environment
///
/// Each becomes a new detached job, whose id is printed.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota rerun 7
  cuota rerun $(cuota jobs --ids --state failed,lost)")]
pub struct Args {
    /// Ids or names
    #[arg(value_name = "JOB", required = true)]
    jobs: Vec<String>,
    /// Of several jobs with the name, take the latest
    #[arg(long)]
    last: bool,
}

impl Args {
    pub fn run(self) -> Result {
        let (history, _, settings) = History::open()?;
        let selection = Selection::one(self.last);
        let entries = history.select(&self.jobs, selection)?;
        // Nothing is submitted until all are known to be possible.
        let commands = entries.iter().map(|entry| command(entry, &settings));
        let (commands, mut all_submitted) = (commands.collect::<Result<Vec<_>>>()?, true);
        for (entry, mut command) in entries.iter().zip(commands) {
            if !command.status()?.success() {
                output::say(format_args!("{} was not submitted again", entry.title()));
                all_submitted = false;
            }
        }
        all_submitted.then_some(()).ok_or_else(Error::silent)
    }
}

fn command(entry: &Entry, settings: &Settings) -> Result<Command> {
    entry.check_own()?;
    let refuse = |why: String| Error::new(format_args!("cannot rerun {}: {why}", entry.title()));
    if !entry.state.has_ended() {
        return Err(refuse(format!(
            "it is still {}; cancel it first",
            entry.state.name()
        )));
    }
    let folder = files::folder(settings, &entry.run.record.group)?;
    let mut saved = Invocation::load(&folder).map_err(|error| refuse(error.message))?;
    if !saved.folder.is_dir() {
        return Err(refuse(format!(
            "its folder {} is gone",
            output::path(&saved.folder)
        )));
    }
    if !entry.run.record.is_detached {
        let subcommand = saved.arguments.iter().position(|word| word == "run");
        saved
            .arguments
            .insert(subcommand.map_or(0, |at| at + 1), "--detach".into());
    }
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg0("cuota")
        .args(saved.arguments)
        .current_dir(saved.folder);
    command.env_clear().envs(saved.variables);
    Ok(command)
}
