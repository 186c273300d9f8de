//! Opens the files of a folder, trusting only what its owner made.

use crate::error::{LedgerError, Result};
use crate::sys;
use crate::users::{self, Uid};
use std::ffi::c_int;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

fn open_folder(path: &Path) -> io::Result<(File, Metadata)> {
    let folder = File::options()
        .read(true)
        .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
        .open(path)?;
    let metadata = folder.metadata()?;
    Ok((folder, metadata))
}

/// The program's umask must neither hide the accounts from other users nor open them up.
pub fn ensure_mode(file: &File, metadata: &Metadata, mode: u32) -> io::Result<()> {
    if metadata.mode() & 0o7777 == mode {
        Ok(())
    } else {
        file.set_permissions(Permissions::from_mode(mode))
    }
}

/// An open folder whose owner has been checked. Not for keeping: the program may close it.
pub struct Folder {
    pub(super) file: File,
    pub path: PathBuf,
    owner: Uid,
}

impl Folder {
    pub fn open(path: &Path, owner: Uid) -> Result<Self> {
        let (file, metadata) = open_folder(path).map_err(|error| LedgerError::io(path, error))?;
        if metadata.uid() != owner {
            return Err(LedgerError::about(
                path,
                "belongs to another user; have it removed",
            ));
        }
        Ok(Self {
            file,
            path: path.to_owned(),
            owner,
        })
    }

    pub fn error(&self, name: &str, error: io::Error) -> LedgerError {
        LedgerError::io(&self.path.join(name), error)
    }

    fn plain_file(&self, name: &str, flags: c_int) -> io::Result<(File, Metadata)> {
        let file = sys::open_in(&self.file, name, flags)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.uid() != self.owner || metadata.nlink() > 1 {
            return Err(io::Error::other(
                "it is not a plain file that the folder's owner made",
            ));
        }
        Ok((file, metadata))
    }

    /// `None` if there is no such file.
    pub fn read(&self, name: &str) -> Result<Option<File>> {
        match self.plain_file(name, libc::O_RDONLY) {
            Ok((file, _)) => Ok(Some(file)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.error(name, error)),
        }
    }

    /// For reading and writing, and made if missing.
    pub fn write(&self, name: &str) -> Result<File> {
        self.write_with(name, 0)
    }

    pub fn write_with(&self, name: &str, flags: c_int) -> Result<File> {
        // Whoever can read a file can lock it.
        let mode = if name.ends_with(".lock") {
            0o600
        } else {
            0o644
        };
        let flags = flags | libc::O_RDWR;
        let opened = if self.owner == users::current_user() {
            self.plain_file(name, flags | libc::O_CREAT)
        } else {
            self.plain_file(name, flags).or_else(|_| {
                self.create_for_owner(name)?;
                self.plain_file(name, flags)
            })
        };

        let file =
            opened.and_then(|(file, metadata)| ensure_mode(&file, &metadata, mode).map(|()| file));
        file.map_err(|error| self.error(name, error))
    }

    /// Root's way to make a missing file: it is the user's by the time it has its name.
    fn create_for_owner(&self, name: &str) -> io::Result<()> {
        let draft = format!("{name}.{:x}", sys::unique());
        let file = sys::open_in(
            &self.file,
            &draft,
            libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL,
        )?;
        let group = self.file.metadata()?.gid();
        let made = std::os::unix::fs::fchown(&file, Some(self.owner), Some(group))
            .and_then(|()| sys::rename_in(&self.file, &draft, name, libc::RENAME_NOREPLACE));
        match made.inspect_err(|_| sys::remove_in(&self.file, &draft)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            made => made,
        }
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        sys::rename_in(&self.file, from, to, 0).map_err(|error| self.error(to, error))
    }
}
