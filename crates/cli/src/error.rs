//! How a command fails, and the exit code that says so.

use cuota_config::{SettingsError, printable};
use cuota_ledger::LedgerError;
use std::fmt::Display;
use std::io;
use std::path::Path;

pub type Result<T = ()> = std::result::Result<T, Error>;

/// Scripts depend on these numbers. From 124 up they are those of `timeout` and `env`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failure = 1,
    Usage = 2,
    NeverFits = 69,
    Refused = 70,
    NotYet = 75,
    TimedOut = 124,
    NotStarted = 125,
    NotExecutable = 126,
    NotFound = 127,
}

impl Exit {
    #[rustfmt::skip]
    pub const MEANINGS: [(Self, &str); 10] = [
        (Self::Success, "success"),
        (Self::Failure, "the command failed, or its check found a fault"),
        (Self::Usage, "a mistake in the arguments"),
        (Self::NeverFits, "run: the job can never fit on this machine"),
        (Self::Refused, "run --fail-on-refusal: the program succeeded, but was refused memory"),
        (Self::NotYet, "run: the job does not fit yet"),
        (Self::TimedOut, "run, wait: the timeout passed"),
        (Self::NotStarted, "run: cuota could not prepare the job"),
        (Self::NotExecutable, "run: the program cannot be executed"),
        (Self::NotFound, "run: the program was not found"),
    ];
}

#[derive(Debug)]
pub struct Error {
    pub exit: Exit,
    /// `main` puts the command's name in front. The message is empty if there is nothing more to say.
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

    /// The error of a command whose output already says what is wrong.
    pub fn silent() -> Self {
        Self::new("")
    }

    /// Returns a function for `map_err` that names the file in the message.
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        let path = printable(&path.to_string_lossy());
        move |error| Self::new(format_args!("{path}: {error}"))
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
