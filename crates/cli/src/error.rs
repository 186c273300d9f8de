//! How a command fails, and the exit code that says so.

use crate::output;
use cuota_ledger::{LedgerError, SettingsError};
use std::fmt::Display;
use std::io;
use std::path::Path;
use std::process::ExitCode;

pub type Result<T = ()> = std::result::Result<T, Error>;

/// Scripts depend on these numbers. From 124 up they are those of `timeout` and `env`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failure = 1,
    Usage = 2,
    NeverFits = 69,
    NotYet = 75,
    TimedOut = 124,
    NotStarted = 125,
    NotExecutable = 126,
    NotFound = 127,
}

impl Exit {
    pub const MEANINGS: [(Self, &str); 9] = [
        (Self::Success, "success"),
        (
            Self::Failure,
            "the command failed, or its check found a fault",
        ),
        (Self::Usage, "a mistake in the arguments"),
        (
            Self::NeverFits,
            "run: the job can never fit on this machine",
        ),
        (Self::NotYet, "run: the job does not fit yet"),
        (Self::TimedOut, "run: no room came before the timeout"),
        (Self::NotStarted, "run: cuota could not prepare the job"),
        (Self::NotExecutable, "run: the program cannot be executed"),
        (Self::NotFound, "run: the program was not found"),
    ];
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

#[derive(Debug)]
pub struct Error {
    pub exit: Exit,
    /// Without the command's name in front. Empty if all has been said already.
    pub message: String,
}

impl Error {
    pub fn new(message: impl Display) -> Self {
        Self::with(Exit::Failure, message)
    }

    pub fn with(exit: Exit, message: impl Display) -> Self {
        let message = message.to_string();
        Self { exit, message }
    }

    /// For a command whose output already says what is wrong.
    pub fn silent() -> Self {
        Self::new("")
    }

    /// For `map_err` on work with a file.
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::new(format_args!("{}: {error}", output::path(path)))
    }

    pub fn report(self) -> Exit {
        if !self.message.is_empty() {
            output::say(self.message);
        }
        self.exit
    }
}

/// A reader that stops early, such as `head`, has got what it wanted.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::with(Exit::Success, ""),
            _ => Self::new(error),
        }
    }
}

impl From<SettingsError> for Error {
    fn from(error: SettingsError) -> Self {
        Self::new(error)
    }
}

impl From<LedgerError> for Error {
    fn from(error: LedgerError) -> Self {
        Self::new(error)
    }
}
