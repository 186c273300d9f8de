//! Finds, checks and makes the state folder and each user's folder in it.

use super::open_folder::{Folder, ensure_mode};
use crate::error::{LedgerError, Result};
use crate::sys::{self, Stamp};
use crate::users::{self, ROOT, Uid};
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{DirBuilder, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// More than these are somebody's mischief, which must not slow everybody down.
const MAX_ENTRIES: usize = 32_768;
const MAX_DESKS_OF_ONE_USER: usize = 2;

/// A state folder that passed its checks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub path: PathBuf,
    /// Root, or this user.
    pub owner: Uid,
    /// Other users keep their accounts here too.
    pub is_shared: bool,
    /// Whose accounts this process keeps here.
    pub user: Uid,
}

impl State {
    /// `None` if it does not exist.
    pub fn find(path: &Path, user: Uid) -> Result<Option<Self>> {
        // The owner is known even of a folder that cannot be opened.
        let metadata = match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            found => found.map_err(|error| LedgerError::io(path, error))?,
        };
        let (owner, is_sticky) = (metadata.uid(), metadata.mode() & libc::S_ISVTX != 0);
        let refuse = |why: &str| Err(LedgerError::about(path, why));
        if ![ROOT, user].contains(&owner) {
            // By number: a name may need the loader, and the library holds locks here.
            refuse(&format!(
                "belongs to another user ({owner}); have it removed, or set CUOTA_STATE_DIR"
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
                user,
            }))
        }
    }

    pub fn find_or_make(path: &Path, user: Uid) -> Result<Self> {
        if let Some(state) = Self::find(path, user)? {
            return Ok(state);
        }
        let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
        made.map_err(|error| LedgerError::io(path, error))?;
        Self::find(path, user)?.ok_or_else(|| LedgerError::about(path, "is being deleted"))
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
        // A folder speaks for whoever owns it, whatever its name says.
        let desk = |name: OsString| {
            let path = self.path.join(name);
            let owner = path.symlink_metadata().ok().filter(Metadata::is_dir)?.uid();
            (self.is_shared || owner == self.user).then_some(Desk { path, owner })
        };
        let entries =
            std::fs::read_dir(&self.path).map_err(|error| LedgerError::io(&self.path, error))?;
        let names = entries
            .flatten()
            .take(MAX_ENTRIES)
            .map(|entry| entry.file_name());
        let mut names: BTreeSet<_> = names
            .filter(|name| name.as_encoded_bytes().starts_with(b"user-"))
            .collect();
        names.extend([ROOT, self.user].map(|uid| format!("user-{uid}").into()));
        let mut desks: Vec<_> = names.into_iter().filter_map(desk).collect();
        let mut counts = HashMap::<Uid, usize>::new();
        desks.retain(|desk| {
            let count = counts.entry(desk.owner).or_default();
            *count += 1;
            *count <= MAX_DESKS_OF_ONE_USER || desk.owner == self.user
        });
        Ok(desks)
    }

    /// This user's folder, made if need be.
    pub fn own_desk(&self) -> Result<Desk> {
        let usual = Desk {
            path: self.path.join(format!("user-{}", self.user)),
            owner: self.user,
        };
        let is_own = |desk: &Desk| {
            desk.path
                .symlink_metadata()
                .is_ok_and(|found| found.is_dir() && found.uid() == self.user)
        };
        let mut desk = usual;
        if !is_own(&desk) {
            // In a container, the same user may go by another number.
            match self
                .desks()?
                .into_iter()
                .find(|found| found.owner == self.user)
            {
                Some(found) => desk = found,
                None => {
                    self.make(&desk)?;
                    // Somebody took the name, which must not lock this user out.
                    if self.is_shared && !is_own(&desk) {
                        desk.path.add_extension(format!("{:x}", sys::unique()));
                        self.make(&desk)?;
                    }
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

    fn make(&self, desk: &Desk) -> Result<()> {
        if self.user != users::current_user() {
            return Err(LedgerError::about(
                &desk.path,
                "is missing, and only its user can make it; run cuota docker-args as them",
            ));
        }
        match DirBuilder::new().mode(0o700).create(&desk.path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                Err(LedgerError::io(&self.path, error))
            }
            _ => Ok(()),
        }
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
