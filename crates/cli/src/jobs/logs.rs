//! `cuota logs`

use crate::error::{Error, Result};
use crate::history::{History, Selection, files, log};
use crate::output;
use cuota_policy::Bytes;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

const FOLLOW_PERIOD: Duration = Duration::from_millis(100);

/// Print the output of a detached job
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota logs 7
  cuota logs --follow sweep-lr3")]
pub struct Args {
    /// The job's id or name
    job: String,
    /// Go on printing until the job has ended
    #[arg(long, short)]
    follow: bool,
    /// Of several jobs with the name, take the latest
    #[arg(long)]
    last: bool,
}

impl Args {
    pub fn run(self) -> Result {
        let (history, _, settings) = History::open()?;
        let selection = Selection::one(self.last);
        let entry = history.select(&[self.job], selection)?[0];
        entry.check_own()?;
        let (run, title) = (&entry.run, entry.title());
        if !run.record.is_detached {
            let why = "was not detached, so its output went to whoever started it";
            return Err(Error::new(format_args!("{title} {why}")));
        }
        let folder = files::folder(&settings, &run.record.group)?;
        if log::parts(&folder).is_empty() {
            return Err(Error::new(format_args!(
                "the output of {title} is not there: it could not be written, or made way for newer jobs' within {}",
                Bytes(files::KEPT_OUTPUT)
            )));
        }
        let mut part = None;
        loop {
            let is_alive = || run.reread().is_some_and(|run| run.is_alive);
            let goes_on = self.follow && (is_alive() || log::is_being_written(&folder));
            print_new(&folder, &mut part)?;
            if !goes_on {
                return Ok(());
            }
            std::thread::sleep(FOLLOW_PERIOD);
        }
    }
}

/// Prints the rest of the open part, which is given with its number, and all later ones.
fn print_new(folder: &Path, open: &mut Option<(u64, File)>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    // The list comes first, because a part is complete once there is a later one.
    let numbers = log::parts(folder);
    if let Some((_, file)) = open {
        io::copy(file, &mut out)?;
    }
    for number in numbers {
        let next = open.as_ref().map_or(0, |(number, _)| number + 1);
        if number >= next
            && let Ok(mut file) = File::open(log::part(folder, number))
        {
            if number > next {
                out.flush()?;
                output::say(
                    "a part of the output is left out here; only its start and its end are kept",
                );
            }
            io::copy(&mut file, &mut out)?;
            *open = Some((number, file));
        }
    }
    out.flush()
}
