//! The `cuota` command. It never links the hooks, and always reads physical figures.
//!
//! Imports point from top to bottom:
//! 1. `cli` parses the arguments, and calls the module that is named after the subcommand.
//! 2. `report` gathers what `status`, `top` and `metrics` show, from `escapes` and `occupancy`.
//!    `history` does the same for `jobs`, `cuota report` (which is in `accounting`) and their kin.
//! 3. `devices`, `simulator`, `library`, `settings`, `executable` and `procfs` read the machine.
//! 4. `words`, `table`, `output` and `error` make text.

mod accounting;
mod cli;
mod config;
mod container;
mod control;
mod devices;
mod doctor;
mod error;
mod escapes;
mod events;
mod executable;
mod free;
mod group;
mod history;
mod jobs;
mod library;
mod manual;
mod metrics;
mod occupancy;
mod output;
mod procfs;
mod replay;
mod report;
mod run;
mod settings;
mod setup;
mod simulator;
mod slurm;
mod status;
mod table;
mod top;
mod words;

use std::process::ExitCode;

fn main() -> ExitCode {
    cuota_policy::on_underflow(output::say);
    let Err(error) = cli::Cli::from_arguments(slurm::arguments()).run() else {
        return ExitCode::SUCCESS;
    };
    if !error.message.is_empty() {
        output::say(error.message);
    }
    ExitCode::from(error.exit as u8)
}
