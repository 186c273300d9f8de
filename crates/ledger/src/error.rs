//! Why the shared state cannot be used.

use crate::text::printable;
use std::fmt;
use std::io;
use std::path::Path;

/// One printable line with the path, the cause and, where there is one, the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LedgerError(String);

pub(crate) type Result<T> = std::result::Result<T, LedgerError>;

impl LedgerError {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(printable(&message.to_string()))
    }

    /// `what` goes on from the path: "is damaged".
    pub(crate) fn about(path: &Path, what: impl fmt::Display) -> Self {
        Self::new(format_args!("{} {what}", path.display()))
    }

    pub(crate) fn io(path: &Path, error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ELOOP) => {
                Self::about(path, "is a link, and cuota follows none in its state")
            }
            Some(libc::ENOTDIR) => Self::about(path, "is a link or a file, not a folder"),
            _ => Self::about(path, format_args!("cannot be used: {error}")),
        }
    }
}

impl fmt::Display for LedgerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for LedgerError {}
