//! Opens the files of a folder, trusting only what its owner made.

use crate::error::{LedgerError, Result};
use crate::os::{self, File, Status};
use cuota_config::{Uid, current_user};
use rustix::fs::{OFlags, RenameFlags};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// The program's umask must neither hide the accounts from other users nor open them up.
pub fn ensure_mode(file: &File, status: Status, mode: u32) -> io::Result<()> {
    match status.mode & 0o7777 == mode {
        true => Ok(()),
        false => file.set_mode(mode),
    }
}

/// An open folder whose owner has been checked. Do not keep one: the program may close it.
pub struct OpenDir {
    pub(super) file: File,
    pub(super) status: Status,
    pub path: PathBuf,
}

impl OpenDir {
    /// `opened` is the result of opening `path`.
    pub fn new(opened: io::Result<File>, path: &Path, owner: Uid) -> Result<Self> {
        let opened = opened.and_then(|file| Ok((file.status()?, file)));
        let (status, file) = opened.map_err(|error| LedgerError::io(path, error))?;
        if status.owner != owner {
            return Err(LedgerError::about(
                path,
                "belongs to another user; have it removed",
            ));
        }
        let path = path.to_owned();
        Ok(Self { file, status, path })
    }

    pub fn error(&self, name: &str, error: io::Error) -> LedgerError {
        LedgerError::io(&self.path.join(name), error)
    }

    fn plain_file(&self, name: &str, flags: OFlags) -> io::Result<(File, Status)> {
        let file = self.file.open(name, flags)?;
        let status = file.status()?;
        let is_plain = status.mode & libc::S_IFMT == libc::S_IFREG && status.links <= 1;
        if !is_plain || status.owner != self.status.owner {
            return Err(io::Error::other(
                "it is not a plain file that the folder's owner made",
            ));
        }
        Ok((file, status))
    }

    /// `None` if there is no such file.
    pub fn read(&self, name: &str) -> Result<Option<File>> {
        match self.plain_file(name, OFlags::RDONLY) {
            Ok((file, _)) => Ok(Some(file)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.error(name, error)),
        }
    }

    /// Opens a file for reading and writing, and makes it if it is missing.
    pub fn write(&self, name: &str) -> Result<File> {
        self.write_with(name, OFlags::empty())
    }

    pub fn write_with(&self, name: &str, flags: OFlags) -> Result<File> {
        // Whoever can read a file can lock it.
        let mode = if name.ends_with(".lock") {
            0o600
        } else {
            0o644
        };
        let open = |extra| self.plain_file(name, flags | extra | OFlags::RDWR);
        let opened = match self.status.owner == current_user() {
            true => open(OFlags::CREATE),
            false => open(OFlags::empty()).or_else(|_| {
                self.create_for_owner(name)?;
                open(OFlags::empty())
            }),
        };
        let file =
            opened.and_then(|(file, status)| ensure_mode(&file, status, mode).map(|()| file));
        file.map_err(|error| self.error(name, error))
    }

    /// How root makes a file for a user: the file is the user's by the time it has its name.
    fn create_for_owner(&self, name: &str) -> io::Result<()> {
        let draft = format!("{name}.{:x}", os::unique());
        let file = self.file.open(&draft, OFlags::CREATE | OFlags::EXCL)?;
        let given = file.set_owner(self.status.owner, self.status.group);
        let made = given.and_then(|()| self.file.rename(&draft, name, RenameFlags::NOREPLACE));
        match made.inspect_err(|_| self.file.remove(&draft)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            made => made,
        }
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        let renamed = self.file.rename(from, to, RenameFlags::empty());
        renamed.map_err(|error| self.error(to, error))
    }
}

/// The first `most` bytes of a file.
pub fn read_start(file: &File, most: u64) -> io::Result<Vec<u8>> {
    let mut raw = vec![0; file.status()?.len.min(most) as usize];
    let len = file.read_at(&mut raw, 0)?;
    raw.truncate(len);
    Ok(raw)
}
