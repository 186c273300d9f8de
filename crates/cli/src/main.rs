//! The `cuota` command. It never links the hooks, and always reads physical figures.

mod cli;
mod config;
mod devices;
mod docker_args;
mod doctor;
mod error;
mod events;
mod group;
mod library;
mod manual;
mod metrics;
mod output;
mod procfs;
mod replay;
mod report;
mod request;
mod run;
mod setup;
mod simulator;
mod slurm;
mod status;
mod table;
mod top;
mod words;

use clap::Parser;
use std::process::ExitCode;

fn main() -> ExitCode {
    match cli::Cli::parse_from(slurm::arguments()).run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error.report().into(),
    }
}
