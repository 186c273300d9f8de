//! `cuota completions` and `cuota man`, both made from the command tree.

use crate::cli::Cli;
use crate::error::{Error, Result};
use clap::CommandFactory;
use std::io::{self, Write};
use std::path::PathBuf;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(cuota completions bash)
  cuota completions fish > ~/.config/fish/completions/cuota.fish")]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result {
        // The generator panics on a failed write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "cuota", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

/// Print the man page
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota man | man -l -
  cuota man --dir ~/.local/share/man/man1")]
pub struct Man {
    /// Write it, and a page for each subcommand, into this folder
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl Man {
    pub fn run(self) -> Result {
        let command = Cli::command().disable_help_subcommand(true);
        match self.dir {
            Some(dir) => std::fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(command, &dir))
                .map_err(Error::at(&dir)),
            None => Ok(clap_mangen::Man::new(command).render(&mut io::stdout())?),
        }
    }
}
