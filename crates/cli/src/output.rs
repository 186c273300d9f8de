//! The two streams. `println!` is never used, because it panics on a closed pipe.

use crate::error::Result;
use anstyle::{AnsiColor, Style};
use cuota_ledger::printable;
use serde::Serialize;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// One line of standard output. Styles are dropped unless it is a terminal and `NO_COLOR` is unset.
pub fn line(text: impl Display) -> Result {
    Ok(writeln!(anstream::stdout().lock(), "{text}")?)
}

pub fn json(value: &impl Serialize) -> Result {
    line(serde_json::to_string_pretty(value).map_err(io::Error::from)?)
}

/// A message on standard error, each of whose lines is made printable.
pub fn say(message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(printable).collect();
    // In one write, so that it stays whole among a job's own output.
    _ = io::stderr().write_all(format!("cuota: {}\n", lines.join("\n  ")).as_bytes());
}

pub fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}

pub fn path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
