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
use std::io;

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
        let failed = |error| dir.error(T::FILE, error);
        let keep = |slot, open: File, keep: fn(File) -> io::Result<LockKeeper>| {
            let (file, keeper) = (open.status()?.id, keep(open)?);
            Ok(Self { slot, file, keeper })
        };
        // A child forked while the descriptor is open would share the lock and outlive it.
        os::without_fork(|| {
            let (mut file, mut last) = (dir.write(T::FILE)?, 0);
            for slot in slots {
                last = slot;
                if !try_take(&file, slot, Some(holder)).map_err(failed)? {
                    continue;
                }
                let mapped = keep(slot, file, LockKeeper::mapped).map_err(failed)?;
                file = mapped.reopen::<T>(dir)?;
                if is_held_by(&file, slot, holder) {
                    return Ok(mapped);
                }
                // On this file system, a mapping does not keep a lock.
                if try_take(&file, slot, Some(holder)).map_err(failed)? {
                    return keep(slot, file, LockKeeper::open).map_err(failed);
                }
            }
            // cuota takes no read locks at this offset.
            let fault = match file.lock_control(F_OFD_GETLK, F_WRLCK, start(last), 1) {
                Ok((F_RDLCK, _)) => {
                    "is locked by another program; delete it, and running programs will write it anew"
                }
                _ => &format!(
                    "is full: a user has at most {MAX_SLOT}, one for each process and device"
                ),
            };
            Err(LedgerError::about(&dir.path.join(T::FILE), fault))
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
