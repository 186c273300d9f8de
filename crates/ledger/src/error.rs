//! Why the shared state cannot be used.

use cuota_config::printable;
use cuota_config::users::{ROOT, current_user};
use std::path::Path;
use std::{fmt, io};

/// One printable line with the path, the cause and, where there is one, the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LedgerError(String);

pub(crate) type Result<T> = std::result::Result<T, LedgerError>;

impl LedgerError {
    pub(crate) fn new(message: &str) -> Self {
        Self(printable(message))
    }

    /// `what` continues a sentence that starts with the path: "is damaged".
    pub(crate) fn about(path: &Path, what: &str) -> Self {
        Self::new(&format!("{} {what}", path.display()))
    }

    pub(crate) fn io(path: &Path, error: io::Error) -> Self {
        let what = match error.raw_os_error() {
            Some(libc::ELOOP) => "is a link, and cuota follows none in its state",
            Some(libc::ENOTDIR) => "is a link or a file, not a folder",
            Some(libc::EACCES) if current_user() == ROOT => &format!(
                "cannot be used: {error}; a container without capabilities needs --user, with the owner of these files"
            ),
            _ => &format!("cannot be used: {error}"),
        };
        Self::about(path, what)
    }
}

impl fmt::Display for LedgerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for LedgerError {}
