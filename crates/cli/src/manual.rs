//! `cuota completions` and `cuota man`, both made from the command tree.

use crate::error::{Error, Result};
use clap::Command;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(cuota completions bash)
  cuota completions fish > ~/.config/fish/completions/cuota.fish")]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, mut command: Command) -> Result {
        // The generator panics on a failed write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "cuota", &mut script);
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
    pub fn run(self, command: Command) -> Result {
        let mut command = command.disable_help_subcommand(true);
        command.build();
        match self.dir {
            Some(dir) => std::fs::create_dir_all(&dir)
                .and_then(|()| write_pages(&command, &dir))
                .map_err(Error::at(&dir)),
            None => Ok(io::stdout().write_all(page(&command)?.1.as_bytes())?),
        }
    }
}

fn write_pages(command: &Command, dir: &Path) -> io::Result<()> {
    let (name, text) = page(command)?;
    std::fs::write(dir.join(name), text)?;
    let mut shown = command.get_subcommands().filter(|sub| !sub.is_hide_set());
    shown.try_for_each(|sub| write_pages(sub, dir))
}

/// Returns the page's file name and its text.
fn page(command: &Command) -> io::Result<(String, String)> {
    let (man, mut roff) = (clap_mangen::Man::new(command.clone()), Vec::new());
    man.render(&mut roff)?;
    // Examples must not be filled and justified as prose is.
    let text = String::from_utf8_lossy(&roff).replace(".SH EXTRA\n", ".SH NOTES\n.nf\n");
    Ok((man.get_filename(), text))
}
