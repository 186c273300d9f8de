//! `cuota status`. Its columns are listed in `report/columns.rs`.

use crate::error::Result;
use crate::output;
use crate::report::{Source, columns};
use crate::table::Table;

/// Show devices, groups, processes and the queue
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota status
  cuota status --json | jq '.processes[] | {pid, held_bytes}'")]
pub struct Args {
    /// Print JSON, with sizes in bytes
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result {
        let report = Source::open()?.report();
        report.problems.iter().for_each(output::warn);
        if self.json {
            return output::json(&report);
        }
        Table::of(columns::DEVICES, &report.devices).print()?;
        for (heading, table) in columns::sections(&report) {
            output::line(format_args!("\n{heading}"))?;
            table.print()?;
        }
        Ok(())
    }
}
