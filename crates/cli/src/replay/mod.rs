//! `cuota replay`: an allocation log, run through the library's own heap over a modelled driver.

mod allocator;
mod device_log;
mod log;
mod page;
mod plain;
mod run;
mod snapshot;
mod summary;
mod syntax;

use crate::error::{Error, Result};
use crate::output;
use cuota_config::parse;
use cuota_policy::Bytes;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use log::Log;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use summary::Summary;

/// Find the smallest limit for a recorded job, and what each pool would hold and save
#[derive(clap::Args)]
#[command(after_help = "Examples:
  CUOTA_TRACE=job.csv cuota run -- python train.py
  cuota replay job.csv
  cuota replay --max 6GiB --html job.html job.csv.gz")]
pub struct Args {
    /// A log from CUOTA_TRACE or RMM, a PyTorch memory snapshot, or lines of `a ID BYTES` and `f ID`, gzipped or not; `-` is standard input
    log: PathBuf,
    /// Replay under this limit, and count the refusals
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    max: Option<Bytes>,
    /// Also write a self-contained page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result {
        if let Some(Ok(page)) = self.html.as_ref().map(fs::canonicalize)
            && fs::canonicalize(&self.log).is_ok_and(|log| log == page)
        {
            let message = "--html would overwrite the log; name another file";
            return Err(Error::new(message));
        }
        let name = output::path(&self.log);
        let log = read(&self.log)
            .map_err(|error| Error::new(format_args!("{name}: {}", error.message)))?;
        for warning in &log.warnings {
            output::warn(format_args!("{name}: {warning}"));
        }
        let summary = Summary::of(&log, self.max, &progress_bar(Some(1)))?;
        if let Some(path) = &self.html {
            fs::write(path, page::render(&name, &summary, &log)).map_err(Error::at(path))?;
        }
        match self.json {
            true => output::json(&summary),
            false => summary.print(),
        }
    }
}

fn read(path: &Path) -> Result<Log> {
    if path == Path::new("-") {
        return Log::read(progress_bar(None).wrap_read(io::stdin().lock()));
    }
    let file = File::open(path)?;
    Log::read(progress_bar(Some(file.metadata()?.len())).wrap_read(file))
}

/// The bar is drawn only on a terminal.
fn progress_bar(len: Option<u64>) -> ProgressBar {
    let (bar, template) = match len {
        Some(len @ 1..) => (ProgressBar::new(len), "{msg:32} {wide_bar} {percent:>3}%"),
        _ => (ProgressBar::no_length(), "{msg} {bytes}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        .with_message("reading")
        .with_finish(ProgressFinish::AndClear)
}
