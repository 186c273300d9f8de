//! `cuota setup`

use crate::error::Result;
use crate::output;
use std::path::PathBuf;

/// Give all the machine's users one ledger (needs root)
///
/// They then see each other's jobs and share one queue, and the machine's configuration file can
/// limit them. Running it again is harmless.
#[derive(clap::Args)]
#[command(after_help = "Example:
  sudo cuota setup --state-only")]
pub struct Args {
    /// Make only the shared state folder and a configuration file of comments
    #[arg(long, required = true)]
    state_only: bool,
    /// Set up the machine whose root directory is here, such as an image
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

impl Args {
    pub fn run(self) -> Result {
        let places = cuota_ledger::set_up_machine(&self.root)?;
        output::line(format_args!(
            "shared state:  {}",
            output::path(&places.machine_state)
        ))?;
        output::line(format_args!(
            "configuration: {}",
            output::path(&places.machine_file)
        ))
    }
}
