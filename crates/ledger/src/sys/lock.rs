//! Open-file-description locks, which need no PID and end with their holder.
//!
//! Each slot of a file has a range of lock offsets to itself. Every lock on a slot starts at the same
//! offset, so they exclude each other, and its length is a fingerprint of the holder. One query thus
//! tells whether the writer of a record, and not a successor, is still there.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// For those who lock a slot only to change it. No token has this fingerprint.
const PASSING: i64 = 1;

fn fingerprint(token: u64) -> i64 {
    PASSING + 1 + (token % (1 << 31)) as i64
}

fn control(
    file: &File,
    command: c_int,
    kind: c_int,
    slot: u32,
    len: i64,
) -> io::Result<libc::flock> {
    // SAFETY: all zeroes is a valid `flock`.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_start, lock.l_len) = (kind as _, i64::from(slot) << 32, len);
    // SAFETY: these commands take a pointer to a `flock`.
    super::checked(unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) })?;
    Ok(lock)
}

/// Never waits. `false` if somebody else has the slot.
pub fn try_take(file: &File, slot: u32, token: Option<u64>) -> io::Result<bool> {
    match control(
        file,
        libc::F_OFD_SETLK,
        libc::F_WRLCK,
        slot,
        token.map_or(PASSING, fingerprint),
    ) {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

/// Closing the file would not be enough if a child had been forked meanwhile.
pub fn release_all(file: &File) {
    _ = control(file, libc::F_OFD_SETLK, libc::F_UNLCK, 0, 0);
}

/// The length of a write lock in the range. Read locks, which any reader could plant, do not show.
fn writer(file: &File, slot: u32, len: i64) -> io::Result<Option<i64>> {
    let found = control(file, libc::F_OFD_GETLK, libc::F_RDLCK, slot, len)?;
    Ok((c_int::from(found.l_type) != libc::F_UNLCK).then_some(found.l_len))
}

/// Whether something that is not cuota is in the way: cuota takes no read locks.
pub fn is_read_locked(file: &File, slot: u32) -> bool {
    let found = control(file, libc::F_OFD_GETLK, libc::F_WRLCK, slot, 1);
    found.is_ok_and(|found| c_int::from(found.l_type) == libc::F_RDLCK)
}

/// In doubt, as in the two below, the answer is yes: unknown is not dead.
pub fn is_held_by(file: &File, slot: u32, token: u64) -> bool {
    writer(file, slot, 1).map_or(true, |len| len == Some(fingerprint(token)))
}

pub fn is_held(file: &File, slot: u32) -> bool {
    !matches!(writer(file, slot, 1), Ok(None))
}

pub fn any_held(file: &File) -> bool {
    !matches!(writer(file, 0, 0), Ok(None))
}
