//! Finds, checks and makes the state folder and each user's folder in it.
//!
//! Everything in the state is opened through a descriptor of the folder, not by path. So a process
//! stays in its ledger when it is confined later, by `chroot` or by a mount that hides the folder.

use super::dir::{OpenDir, ensure_mode};
use crate::error::{LedgerError, Result};
use crate::os::{self, CheckedFile, File, FileId, Status};
use cuota_config::users::{ROOT, Uid, current_user};
use rustix::fs::{AtFlags, OFlags};
use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// These two bounds keep one user's clutter from slowing everybody down.
const MAX_ENTRIES: usize = 32_768;
const MAX_DIRS_OF_ONE_USER: usize = 2;

/// The owner that a user namespace shows for the files of users who are not part of it.
const UNMAPPED: Uid = 65_534;

/// A state folder that passed its checks.
#[derive(Clone)]
pub struct StateDir {
    dir: Arc<CheckedFile>,
    /// What `os::mount_of` said of the path when the folder was opened.
    mount: Option<(FileId, u64)>,
    pub path: PathBuf,
    /// Root, this user, or `UNMAPPED` for the machine's state as a rootless container sees it.
    pub owner: Uid,
    /// Other users keep their accounts here too.
    pub is_shared: bool,
    /// Whose accounts this process keeps here.
    pub user: Uid,
}

fn check(path: &Path, status: Status, user: Uid) -> Result<()> {
    // Only root can have made a folder in /var/lib.
    let is_machines = status.owner == UNMAPPED && path.ends_with("var/lib/cuota");
    let fault = if is_machines && user == ROOT {
        "is the host's, whose users this container does not know; set CUOTA_USER, as cuota docker-args does"
    } else if ![ROOT, user].contains(&status.owner) && !is_machines {
        // By number: looking up a name may need the loader, and the library holds locks here.
        let owner = status.owner;
        &format!("belongs to another user ({owner}); have it removed, or set CUOTA_STATE_DIR")
    } else if !status.is_dir() {
        "is a link or a file, not a folder; remove it, or set CUOTA_STATE_DIR to a real folder"
    } else if status.mode & (libc::S_ISVTX | 0o002) == 0o002 {
        "lets any user replace what is in it; use chmod 700 to keep it private or chmod 1777 to share it"
    } else {
        return Ok(());
    };
    Err(LedgerError::about(path, fault))
}

impl StateDir {
    /// `None` if the folder does not exist. A process that can no longer see the folder that it has
    /// been using, `known`, keeps that one.
    pub fn find(path: &Path, user: Uid, known: Option<&Self>) -> Result<Option<Self>> {
        let failed = |error| LedgerError::io(path, error);
        if let Some(known) = known.filter(|known| known.is_hidden()) {
            known.dir.get().map_err(failed)?;
            return Ok(Some(known.clone()));
        }
        let status = match os::status(path, AtFlags::SYMLINK_NOFOLLOW) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            found => found.map_err(failed)?,
        };
        check(path, status, user)?;
        let (dir, mount) = match known {
            Some(known) if known.dir.id == status.id && known.is_open() => {
                (known.dir.clone(), known.mount)
            }
            _ => {
                let opened = OpenDir::new(File::open_dir(path), path, status.owner)?;
                (
                    Arc::new(CheckedFile::new(opened.file).map_err(failed)?),
                    os::mount_of(path),
                )
            }
        };
        Ok(Some(Self {
            dir,
            mount,
            path: path.to_owned(),
            owner: status.owner,
            is_shared: status.mode & libc::S_ISVTX != 0 && status.mode & 0o022 != 0,
            user,
        }))
    }

    pub fn find_or_make(path: &Path, user: Uid, known: Option<&Self>) -> Result<Self> {
        if let Some(state) = Self::find(path, user, known)? {
            return Ok(state);
        }
        os::make_dirs(path).map_err(|error| LedgerError::io(path, error))?;
        Self::find(path, user, None)?.ok_or_else(|| LedgerError::about(path, "is being deleted"))
    }

    /// False once the program has closed the descriptor.
    pub fn is_open(&self) -> bool {
        self.dir.is_intact()
    }

    pub fn is_at(&self, path: &Path) -> bool {
        os::status(path, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|found| found.id == self.dir.id)
    }

    /// Whether paths may no longer mean to this thread what they did when the folder was opened.
    pub fn has_view_changed(&self) -> bool {
        os::mount_of(&self.path) != self.mount
    }

    /// Whether the folder is out of this thread's sight, as opposed to moved or deleted.
    pub fn is_hidden(&self) -> bool {
        !self.is_at(&self.path) && self.has_view_changed() && !self.dir.is_deleted()
    }

    fn with<T>(&self, call: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        let result = self.dir.get().and_then(|(dir, _)| call(dir));
        result.map_err(|error| LedgerError::io(&self.path, error))
    }

    pub fn open(&self) -> Result<OpenDir> {
        self.dir_named(".", self.owner).open()
    }

    pub fn status(&self) -> Option<Status> {
        self.dir.status()
    }

    pub fn status_of(&self, name: &str) -> Option<Status> {
        self.dir.get().and_then(|(dir, _)| dir.status_of(name)).ok()
    }

    /// Makes every member list the users' folders again before its next charge.
    pub fn announce_change(&self) -> Result<()> {
        self.with(File::touch)
    }

    fn dir_named(&self, name: &str, owner: Uid) -> UserDir {
        UserDir {
            state: self.dir.clone(),
            name: name.to_owned(),
            path: self.path.join(name).components().collect(),
            owner: self.user_of(name, owner),
            file_owner: owner,
        }
    }

    /// Whose accounts a folder holds: those of whoever owns it, whatever its name says.
    ///
    /// A user namespace hides the owners of other users' folders, so there the name must do. Root's
    /// name can be trusted, because its folder is made before any user can get in.
    fn user_of(&self, name: &str, file_owner: Uid) -> Uid {
        if self.owner != UNMAPPED || self.user == UNMAPPED {
            return file_owner;
        }
        let number = name
            .strip_prefix("user-")
            .and_then(|it| it.split('.').next());
        match number.and_then(|number| number.parse().ok()) {
            _ if file_owner == current_user() => self.user,
            _ if name == "user-0" => ROOT,
            Some(user) if ![ROOT, self.user].contains(&user) => user,
            _ => UNMAPPED,
        }
    }

    fn existing_dir(&self, name: &str) -> Option<UserDir> {
        Some(self.dir_named(name, self.status_of(name).filter(Status::is_dir)?.owner))
    }

    /// The folders that count: everybody's if the state is shared, and otherwise this user's.
    pub fn user_dirs(&self) -> Result<Vec<UserDir>> {
        let mut names = BTreeSet::from_iter(self.with(|dir| dir.list(MAX_ENTRIES))?);
        names.retain(|name| name.starts_with("user-"));
        names.extend([ROOT, self.user].map(|uid| format!("user-{uid}")));
        let mut counts = HashMap::<Uid, usize>::new();
        let counts = |dir: &UserDir| {
            let count = counts.entry(dir.owner).or_default();
            *count += 1;
            dir.owner == self.user || self.is_shared && *count <= MAX_DIRS_OF_ONE_USER
        };
        let dirs = names.iter().filter_map(|name| self.existing_dir(name));
        Ok(dirs.filter(counts).collect())
    }

    /// This user's folder, made if need be.
    pub fn own_dir(&self) -> Result<UserDir> {
        let name = format!("user-{}", self.user);
        let is_own = |dir: &UserDir| dir.owner == self.user;
        let mut found = self.existing_dir(&name).filter(is_own);
        if found.is_none() {
            // In a container, the same user may go by another number.
            found = self.user_dirs()?.into_iter().find(is_own);
        }
        let mut dir = found.map_or_else(|| self.make(&name), Ok)?;
        if self.is_shared && !self.existing_dir(&dir.name).as_ref().is_some_and(is_own) {
            // Somebody took the name, which must not lock this user out.
            dir = self.make(&format!("{name}.{:x}", os::unique()))?;
        }
        let (open, mode) = (dir.open()?, if self.is_shared { 0o755 } else { 0o700 });
        ensure_mode(&open.file, open.status, mode)
            .map_err(|error| LedgerError::io(&dir.path, error))?;
        Ok(dir)
    }

    fn make(&self, name: &str) -> Result<UserDir> {
        let dir = self.dir_named(name, self.user);
        if self.user != current_user() {
            let fault = "is missing, and only its user can make it; run cuota docker-args as them";
            return Err(LedgerError::about(&dir.path, fault));
        }
        self.with(|state| match state.make_dir(name) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => Ok(dir),
        })
    }
}

/// One user's folder in the state.
#[derive(Clone)]
pub struct UserDir {
    state: Arc<CheckedFile>,
    name: String,
    pub path: PathBuf,
    /// Whose accounts it holds.
    pub owner: Uid,
    /// The number by which this process's namespace knows that user.
    file_owner: Uid,
}

impl UserDir {
    pub fn open(&self) -> Result<OpenDir> {
        let opened = self
            .state
            .get()
            .and_then(|(state, _)| state.open(&self.name, OFlags::DIRECTORY));
        OpenDir::new(opened, &self.path, self.file_owner)
    }

    /// `None` if the file is missing or cannot be trusted.
    pub fn read(&self, name: &str) -> Option<File> {
        self.open().ok()?.read(name).ok()?
    }

    pub fn status_of(&self, name: &str) -> Option<Status> {
        let (state, _) = self.state.get().ok()?;
        state.status_of(&format!("{}/{name}", self.name)).ok()
    }

    pub fn error(&self, name: &str, error: io::Error) -> LedgerError {
        LedgerError::io(&self.path.join(name), error)
    }
}
