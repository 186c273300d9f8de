//! Writes to standard output and standard error. `println!` is never used, because it panics on a closed pipe.

use crate::error::Result;
use anstyle::{AnsiColor, Style};
use cuota_config::text::{is_active, printable};
use serde::Serialize;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// Prints one line. Styles are dropped unless standard output is a terminal and `NO_COLOR` is unset.
pub fn line(text: impl Display) -> Result {
    Ok(writeln!(anstream::stdout().lock(), "{text}")?)
}

pub fn json(value: &impl Serialize) -> Result {
    line(json_text(value)?)
}

pub fn json_text(value: &impl Serialize) -> Result<String> {
    Ok(escaped(
        &serde_json::to_string_pretty(value).map_err(io::Error::from)?,
    ))
}

pub fn json_on_one_line(value: &serde_json::Value) -> Result {
    line(escaped(&value.to_string()))
}

/// JSON allows some characters that a terminal acts on, such as U+009B. They are escaped here.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character == '\n' || !is_active(character) {
            escaped.push(character);
        } else {
            let units = character.encode_utf16(&mut [0; 2]).to_vec();
            escaped.extend(units.iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    escaped
}

/// Prints a message on standard error, with any control characters in its lines spelt out.
pub fn say(message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(printable).collect();
    // One write keeps the message whole among a job's own output.
    _ = io::stderr().write_all(format!("cuota: {}\n", lines.join("\n  ")).as_bytes());
}

pub fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}

pub fn path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
