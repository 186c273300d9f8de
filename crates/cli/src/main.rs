//! The `cuota` command. It never links the hooks, and always reads physical figures.

mod cli;
mod config;
mod error;
mod library;
mod manual;
mod output;

use clap::Parser;
use std::process::ExitCode;

fn main() -> ExitCode {
    match cli::Cli::parse().command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error.report().into(),
    }
}
