//! Locks on a table's slots. They are open-file-description locks, which need no PID and end with
//! their holder.
//!
//! Each slot has a range of lock offsets to itself. Every lock on a slot starts at the same offset,
//! so they exclude each other, and its length is a fingerprint of the holder. One query thus tells
//! whether the writer of a record, and not a successor, is still alive. When a query fails, the
//! holder counts as alive.

use super::OpenDir;
use super::table::{self, MAX_SLOT};
use crate::error::{LedgerError, Result};
use crate::format::Record;
use crate::os::{self, File, FileId, LockKeeper};
use libc::{F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_RDLCK, F_UNLCK, F_WRLCK};
use rustix::fs::RenameFlags;
use std::io;
use std::ops::ControlFlow::{self, Break, Continue};

/// A holder of `None` locks a slot only to change it, and has a fingerprint that no id has.
fn fingerprint(holder: Option<u64>) -> i64 {
    holder.map_or(1, |id| 2 + (id % (1 << 31)) as i64)
}

fn start(slot: u32) -> i64 {
    i64::from(slot) << 32
}

/// Never waits. `false` if somebody else has the slot.
pub fn try_take(file: &File, slot: u32, holder: Option<u64>) -> io::Result<bool> {
    match file.lock_control(F_OFD_SETLK, F_WRLCK, start(slot), fingerprint(holder)) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
            Ok(false)
        }
        taken => taken.map(|_| true),
    }
}

/// Closing the file would not be enough if a child had been forked meanwhile.
pub fn release_all(file: &File) {
    _ = file.lock_control(F_OFD_SETLK, F_UNLCK, 0, 0);
}

pub fn release(file: &File, slot: u32) {
    _ = file.lock_control(F_OFD_SETLK, F_UNLCK, start(slot), 1);
}

/// Blocks, with no deadline, until nobody has the slot. Only the command may call it, on a thread that
/// it can abandon.
pub fn wait_until_free(file: &File, slot: u32) {
    // Every holder with an id covers this offset, and one that only changes the slot does not.
    let offset = start(slot) + 1;
    match file.lock_control(F_OFD_SETLKW, F_RDLCK, offset, 1) {
        Ok(_) => _ = file.lock_control(F_OFD_SETLK, F_UNLCK, offset, 1),
        // The caller will ask again, which must not keep a core busy.
        Err(_) => os::sleep(std::time::Duration::from_millis(100)),
    }
}

/// The length of a write lock in the range. Read locks, which any reader could take, do not show.
fn writer(file: &File, slot: u32, len: i64) -> io::Result<Option<i64>> {
    let (kind, len) = file.lock_control(F_OFD_GETLK, F_RDLCK, start(slot), len)?;
    Ok((kind != F_UNLCK).then_some(len))
}

pub fn is_held_by(file: &File, slot: u32, holder: u64) -> bool {
    writer(file, slot, 1).map_or(true, |len| len == Some(fingerprint(Some(holder))))
}

pub fn is_held(file: &File, slot: u32) -> bool {
    !matches!(writer(file, slot, 1), Ok(None))
}

pub fn any_held(file: &File) -> bool {
    !matches!(writer(file, 0, 0), Ok(None))
}

/// The name that a table has after [`SlotLock::take_any`] has replaced it.
pub fn set_aside<T: Record>() -> String {
    format!("{}.old", T::FILE)
}

/// The right to write one slot, until this is dropped or the process ends or calls `exec`.
pub struct SlotLock {
    pub slot: u32,
    pub file: FileId,
    keeper: LockKeeper,
}

impl SlotLock {
    /// Takes the first of `slots` that nobody has.
    pub fn take<T: Record>(
        dir: &OpenDir,
        holder: u64,
        slots: impl IntoIterator<Item = u32>,
    ) -> Result<Self> {
        Self::take_or::<T>(dir, holder, slots, |_| {
            let fault =
                "is locked by another program; delete it, and running programs will write it anew";
            Err(LedgerError::about(&dir.path.join(T::FILE), fault))
        })
    }

    /// Takes any slot of a table whose records last no longer than their writers.
    ///
    /// Whoever can read a file can lock it. If somebody has locked every free slot, the file is set
    /// aside for a new one. Its writers keep their slots in both until they have moved over.
    pub fn take_any<T: Record>(dir: &OpenDir, holder: u64) -> Result<Self> {
        let aside = dir.read(&set_aside::<T>()).ok().flatten();
        let is_free = |slot: &u32| aside.as_ref().is_none_or(|file| !is_held(file, *slot));
        Self::take_or::<T>(dir, holder, (1..=MAX_SLOT).filter(is_free), |old| {
            let failed = |error| dir.error(T::FILE, error);
            let slot = (1..MAX_SLOT).find(|slot| !is_held(old, *slot));
            let slot = slot.unwrap_or(MAX_SLOT);
            // Other users cannot open a file of this name, so the slot is taken before they can.
            let draft = format!("{}.{holder:x}.lock", T::FILE);
            let file = dir.write(&draft)?;
            try_take(&file, slot, Some(holder)).map_err(failed)?;
            file.set_mode(0o644).map_err(failed)?;
            let exchanged = dir.file.rename(&draft, T::FILE, RenameFlags::EXCHANGE);
            exchanged.map_err(failed)?;
            dir.rename(&draft, &set_aside::<T>()).map(|()| (slot, file))
        })
    }

    /// If readers have locked the slots, `replace` gives a new file, and the slot that it has taken.
    fn take_or<T: Record>(
        dir: &OpenDir,
        holder: u64,
        slots: impl IntoIterator<Item = u32>,
        replace: impl FnOnce(&File) -> Result<(u32, File)>,
    ) -> Result<Self> {
        let failed = |error| dir.error(T::FILE, error);
        let keep = |slot, open: File, keep: fn(File) -> io::Result<LockKeeper>| {
            let (file, keeper) = (open.status()?.id, keep(open)?);
            Ok(Self { slot, file, keeper })
        };
        // Keeps a slot that `file` has taken. If it is lost on the way, this gives the file back.
        let hold = |slot, file| -> Result<ControlFlow<Self, File>> {
            let mapped = keep(slot, file, LockKeeper::mapped).map_err(failed)?;
            let file = mapped.reopen::<T>(dir)?;
            if is_held_by(&file, slot, holder) {
                return Ok(Break(mapped));
            }
            // On this file system, a mapping does not keep a lock.
            Ok(match try_take(&file, slot, Some(holder)).map_err(failed)? {
                true => Break(keep(slot, file, LockKeeper::open).map_err(failed)?),
                false => Continue(file),
            })
        };
        // A child forked while the descriptor is open would share the lock and outlive it.
        os::without_fork(|| {
            let (mut file, mut last) = (dir.write(T::FILE)?, 0);
            for slot in slots {
                last = slot;
                if try_take(&file, slot, Some(holder)).map_err(failed)? {
                    file = match hold(slot, file)? {
                        Break(held) => return Ok(held),
                        Continue(file) => file,
                    };
                }
            }
            // cuota takes no read locks at this offset.
            let is_read_locked = |slot| {
                let found = file.lock_control(F_OFD_GETLK, F_WRLCK, start(slot), 1);
                matches!(found, Ok((F_RDLCK, _)))
            };
            if is_read_locked(last) {
                let (slot, new) = replace(&file)?;
                if let Break(held) = hold(slot, new)? {
                    return Ok(held);
                }
            }
            let fault =
                format!("is full: a user has at most {MAX_SLOT}, one for each process and device");
            Err(LedgerError::about(&dir.path.join(T::FILE), &fault))
        })
    }

    /// False once the lock has been lost, which the program can cause on some file systems.
    pub fn is_in_force(&self) -> bool {
        self.keeper.holds()
    }

    pub fn write<T: Record>(&self, dir: &OpenDir, record: &T) -> Result<()> {
        let written = table::write(&self.reopen::<T>(dir)?, self.slot, record);
        written.map_err(|error| dir.error(T::FILE, error))
    }

    /// Fails if the folder's file is no longer the one that is locked.
    pub fn reopen<T: Record>(&self, dir: &OpenDir) -> Result<File> {
        match dir.write(T::FILE)? {
            file if file.status().is_ok_and(|status| status.id == self.file) => Ok(file),
            _ => Err(LedgerError::about(&dir.path.join(T::FILE), "was replaced")),
        }
    }
}
