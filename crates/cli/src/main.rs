//! The `cuota` command. It never links the hooks, and always reads physical figures.

mod cli;
mod config;
mod devices;
mod docker_args;
mod doctor;
mod error;
mod escapes;
mod events;
mod executable;
mod group;
mod library;
mod manual;
mod metrics;
mod occupancy;
mod output;
mod procfs;
mod replay;
mod report;
mod request;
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
    cuota_policy::on_underflow(|underflow| output::say(underflow));
    match cli::Cli::from_arguments(slurm::arguments()).run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error.report().into(),
    }
}
