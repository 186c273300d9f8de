//! The command tree. Each subcommand's arguments and work are in its own module.

use crate::error::Result;
use crate::{config, manual};
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "cuota", version, about, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    Config(config::Args),
    Completions(manual::Completions),
    Man(manual::Man),
}

impl Command {
    pub fn run(self) -> Result {
        match self {
            Self::Config(args) => args.run(),
            Self::Completions(args) => args.run(),
            Self::Man(args) => args.run(),
        }
    }
}
