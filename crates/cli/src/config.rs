//! `cuota config`

use crate::error::{Error, Result};
use crate::output::{self, BAD, DOUBTFUL, GOOD};
use cuota_config::Places;
use cuota_config::file::{self, Config, Scope, Severity};
use std::path::{Path, PathBuf};

/// Check the configuration files
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Report each mistake with its line
    #[command(after_help = "Examples:
  cuota config check                       the machine's file and yours
  cuota config check --machine draft.toml  before it is installed")]
    Check {
        /// A file to check instead of those in use
        file: Option<PathBuf>,
        /// Read FILE as the machine's, which may limit users
        #[arg(long, requires = "file")]
        machine: bool,
    },
}

impl Args {
    pub fn run(self) -> Result {
        let Action::Check { file, machine } = self.action;
        let places = Places::find();
        let files = match file {
            Some(file) => {
                let real = file.canonicalize().map_err(Error::at(&file))?;
                let is_machines = machine || real == places.machine_file;
                let scope = is_machines.then_some(Scope::Machine);
                vec![(file, scope.unwrap_or(Scope::User))]
            }
            None => file::files(&places),
        };
        let mut is_sound = true;
        for (path, scope) in files {
            is_sound &= check(&path, scope)?;
        }
        is_sound.then_some(()).ok_or_else(Error::silent)
    }
}

/// Prints the file's problems, and returns whether it is free of mistakes.
fn check(path: &Path, scope: Scope) -> Result<bool> {
    let problems = Config::read(path, scope).problems;
    for problem in &problems {
        let (style, label) = match problem.severity {
            Severity::Error => (BAD, "error"),
            Severity::Ignored => (BAD, "ignored"),
            Severity::Advice => (DOUBTFUL, "note"),
        };
        output::line(format_args!("{problem} [{style}{label}{style:#}]"))?;
    }
    let is_sound = problems
        .iter()
        .all(|problem| problem.severity == Severity::Advice);
    match (is_sound, path.exists()) {
        (true, true) => output::line(format_args!("{}: {GOOD}ok{GOOD:#}", output::path(path)))?,
        (true, false) => output::line(format_args!("{}: absent", output::path(path)))?,
        (false, _) => {}
    }
    Ok(is_sound)
}
