//! Finds, checks and makes the state folder and each user's folder in it.

use crate::Settings;
use crate::error::{LedgerError, Result};
use crate::sys::{self, Stamp};
use crate::users::{self, ROOT, Uid};
use std::ffi::c_int;
use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// More folders than this are somebody's mischief.
const MAX_USERS: usize = 8192;

/// A state folder that passed its checks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub path: PathBuf,
    /// Root, or this user.
    pub owner: Uid,
    /// Other users keep their accounts here too.
    pub is_shared: bool,
}

/// Where these settings keep their state, whether or not it exists yet.
pub fn locate(settings: &Settings) -> &Path {
    let places = &settings.places;
    let is_open_to_users = |found: Metadata| found.mode() & 0o022 != 0;
    match &settings.state_dir {
        Some(chosen) => chosen,
        None if places
            .machine_state
            .symlink_metadata()
            .is_ok_and(is_open_to_users) =>
        {
            &places.machine_state
        }
        None => &places.private_state,
    }
}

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

impl State {
    /// `None` if it does not exist.
    pub fn find(path: &Path) -> Result<Option<Self>> {
        // The owner is known even of a folder that cannot be opened.
        let metadata = match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            found => found.map_err(|error| LedgerError::io(path, error))?,
        };
        let (owner, is_sticky) = (metadata.uid(), metadata.mode() & libc::S_ISVTX != 0);
        let refuse = |why: &str| Err(LedgerError::about(path, why));
        if ![ROOT, users::current_user()].contains(&owner) {
            let name = users::user_name(owner);
            refuse(&format!(
                "belongs to another user ({name}); have it removed, or set CUOTA_STATE_DIR"
            ))
        } else if !metadata.is_dir() {
            refuse(
                "is a link or a file, not a folder; remove it, or set CUOTA_STATE_DIR to a real folder",
            )
        } else if metadata.mode() & 0o002 != 0 && !is_sticky {
            refuse(
                "lets any user replace what is in it; use chmod 700 to keep it private or chmod 1777 to share it",
            )
        } else {
            let is_shared = is_sticky && metadata.mode() & 0o022 != 0;
            Ok(Some(Self {
                path: path.to_owned(),
                owner,
                is_shared,
            }))
        }
    }

    pub fn find_or_make(path: &Path) -> Result<Self> {
        if let Some(state) = Self::find(path)? {
            return Ok(state);
        }
        let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
        made.map_err(|error| LedgerError::io(path, error))?;
        Self::find(path)?.ok_or_else(|| LedgerError::about(path, "is being deleted"))
    }

    pub fn open(&self) -> Result<Folder> {
        Folder::open(&self.path, self.owner)
    }

    pub fn stamp(&self) -> Option<Stamp> {
        self.path
            .symlink_metadata()
            .ok()
            .map(|metadata| Stamp::of(&metadata))
    }

    /// Has every member look again at the users' folders before its next charge.
    pub fn announce_change(&self) -> Result<()> {
        sys::touch(&self.open()?.file).map_err(|error| LedgerError::io(&self.path, error))
    }

    /// The folders that count: everybody's if the state is shared, and otherwise this user's.
    pub fn desks(&self) -> Result<Vec<Desk>> {
        if !self.is_shared {
            let desk = self.usual_desk();
            return Ok(Vec::from_iter(
                desk.path.symlink_metadata().is_ok().then_some(desk),
            ));
        }
        // A folder speaks for whoever owns it, whatever its name says.
        let desk = |entry: std::fs::DirEntry| {
            entry
                .file_name()
                .to_str()
                .filter(|name| name.starts_with("user-"))?;
            let metadata = entry.metadata().ok().filter(Metadata::is_dir)?;
            Some(Desk {
                path: entry.path(),
                owner: metadata.uid(),
            })
        };
        let entries =
            std::fs::read_dir(&self.path).map_err(|error| LedgerError::io(&self.path, error))?;
        let mut desks: Vec<_> = entries.flatten().take(MAX_USERS).filter_map(desk).collect();
        desks.sort();
        Ok(desks)
    }

    fn usual_desk(&self) -> Desk {
        let owner = users::current_user();
        Desk {
            path: self.path.join(format!("user-{owner}")),
            owner,
        }
    }

    /// This user's folder, made if need be.
    pub fn own_desk(&self) -> Result<Desk> {
        let mut desk = self.usual_desk();
        let make = |desk: &Desk| match DirBuilder::new().mode(0o700).create(&desk.path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                Err(LedgerError::io(&self.path, error))
            }
            _ => Ok(()),
        };
        make(&desk)?;
        let is_own = |found: Metadata| found.is_dir() && found.uid() == desk.owner;
        if self.is_shared && !desk.path.symlink_metadata().is_ok_and(is_own) {
            // Somebody took the name, which must not lock this user out.
            match self
                .desks()?
                .into_iter()
                .find(|found| found.owner == desk.owner)
            {
                Some(found) => desk = found,
                None => {
                    desk.path.add_extension(format!("{:x}", sys::unique()));
                    make(&desk)?;
                }
            }
        }
        let folder = desk.open()?;
        let mode = if self.is_shared { 0o755 } else { 0o700 };
        let ensured = folder
            .file
            .metadata()
            .and_then(|metadata| ensure_mode(&folder.file, &metadata, mode));
        ensured.map_err(|error| LedgerError::io(&desk.path, error))?;
        Ok(desk)
    }
}

/// One user's folder in the state.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Desk {
    pub path: PathBuf,
    pub owner: Uid,
}

impl Desk {
    pub fn open(&self) -> Result<Folder> {
        Folder::open(&self.path, self.owner)
    }

    pub fn stamp(&self, name: &str) -> Option<Stamp> {
        self.path
            .join(name)
            .symlink_metadata()
            .ok()
            .map(|metadata| Stamp::of(&metadata))
    }
}

/// An open folder whose owner has been checked. Not for keeping: the program may close it.
pub struct Folder {
    file: File,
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
        let opened = self.plain_file(name, libc::O_RDWR | libc::O_CREAT | flags);
        let file =
            opened.and_then(|(file, metadata)| ensure_mode(&file, &metadata, 0o644).map(|()| file));
        file.map_err(|error| self.error(name, error))
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        sys::rename_in(&self.file, from, to).map_err(|error| self.error(to, error))
    }
}
