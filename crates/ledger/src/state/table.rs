//! Files of fixed-size records.
//!
//! A record is a CRC-32 and then its fields in `postcard` form, padded with zeroes. Zeroes read as
//! 0, `None` or empty, so a later version can add fields at the end without a new format. The
//! checksum shows damage, and a read that overlapped a write.

use super::open_folder::Folder;
use crate::error::{LedgerError, Result};
use crate::sys::{self, Anchor, Backoff, Identity, fork, lock};
use serde::{Serialize, de::DeserializeOwned};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

/// Slot 0 is kept for a header.
pub const MAX_SLOT: u32 = 32_768;

/// How long to give a writer that was interrupted in the middle of a record.
pub const TORN_PATIENCE: Duration = Duration::from_millis(200);

const CHECKSUM: usize = 4;

pub trait Record: Serialize + DeserializeOwned {
    const FILE: &str;
    const SIZE: usize;
}

pub enum Found<T> {
    Valid(T),
    Blank,
    Garbled,
}

impl<T> Found<T> {
    pub fn valid(self) -> Option<T> {
        match self {
            Self::Valid(record) => Some(record),
            Self::Blank | Self::Garbled => None,
        }
    }
}

pub fn is_blank(raw: &[u8]) -> bool {
    raw.iter().all(|byte| *byte == 0)
}

pub fn decode<T: Record>(raw: &[u8]) -> Found<T> {
    match raw.split_first_chunk::<CHECKSUM>() {
        Some((sum, fields)) if crc32fast::hash(fields).to_le_bytes() == *sum => {
            postcard::from_bytes(fields).map_or(Found::Garbled, Found::Valid)
        }
        _ if is_blank(raw) => Found::Blank,
        _ => Found::Garbled,
    }
}

pub fn encode<T: Record>(record: &T) -> io::Result<Vec<u8>> {
    let mut raw = vec![0; T::SIZE];
    let (sum, fields) = raw.split_at_mut(CHECKSUM);
    postcard::to_slice(record, fields)
        .map_err(|_| io::Error::other("too much to record for one process"))?;
    sum.copy_from_slice(&crc32fast::hash(fields).to_le_bytes());
    Ok(raw)
}

fn offset<T: Record>(slot: u32) -> u64 {
    u64::from(slot) * T::SIZE as u64
}

pub fn write<T: Record>(file: &File, slot: u32, record: &T) -> io::Result<()> {
    sys::write_at(file, &encode(record)?, offset::<T>(slot))
}

pub fn erase<T: Record>(file: &File, slot: u32) -> io::Result<()> {
    sys::write_at(file, &vec![0; T::SIZE], offset::<T>(slot))
}

/// Reads again until `deadline` while the record is garbled.
pub fn read<T: Record>(file: &File, slot: u32, deadline: Instant) -> Found<T> {
    let mut backoff = Backoff::new();
    loop {
        let mut raw = vec![0; T::SIZE];
        // What lies past the end, or cannot be read, stays blank.
        _ = file.read_at(&mut raw, offset::<T>(slot));
        match decode(&raw) {
            Found::Garbled if Instant::now() < deadline => backoff.pause(),
            found => return found,
        }
    }
}

/// For records that are only shown, or are polled anyway.
pub fn glance<T: Record>(file: &File, slot: u32) -> Option<T> {
    read(file, slot, Instant::now() + Duration::from_millis(1)).valid()
}

/// Fills `raw` with the file's first `len` bytes, in whole records.
pub fn read_raw<T: Record>(file: &File, len: u64, raw: &mut Vec<u8>) -> io::Result<()> {
    let len = len.min(offset::<T>(MAX_SLOT + 1)) as usize;
    raw.resize(len.next_multiple_of(T::SIZE), 0);
    let got = file.read_at(raw, 0)?;
    raw[got..].fill(0);
    Ok(())
}

/// Every valid record, with its slot.
pub fn read_all<T: Record>(file: &File) -> Vec<(u32, T)> {
    let mut raw = Vec::new();
    _ = file
        .metadata()
        .and_then(|metadata| read_raw::<T>(file, metadata.len(), &mut raw));
    let slots = (0..).zip(raw.chunks(T::SIZE));
    slots
        .filter_map(|(slot, raw)| Some((slot, decode(raw).valid()?)))
        .collect()
}

/// The right to write one slot, until this is dropped or the process ends or calls `exec`.
pub struct Hold {
    pub slot: u32,
    pub file: Identity,
    anchor: Anchor,
}

impl Hold {
    /// Takes the first of `slots` that nobody has.
    pub fn take<T: Record>(
        folder: &Folder,
        token: u64,
        slots: impl IntoIterator<Item = u32>,
    ) -> Result<Self> {
        // A child forked while the descriptor is open would share the lock and outlive it.
        fork::excluded(|| {
            let mut file = folder.write(T::FILE)?;
            let failed = |error| folder.error(T::FILE, error);
            let mut last = 0;
            for slot in slots {
                last = slot;
                if !lock::try_take(&file, slot, Some(token)).map_err(failed)? {
                    continue;
                }
                let hold = |file: File, anchor: fn(File) -> io::Result<Anchor>| {
                    let identity = Identity::of(&file.metadata().map_err(failed)?);
                    Ok(Self {
                        slot,
                        file: identity,
                        anchor: anchor(file).map_err(failed)?,
                    })
                };
                let mapped = hold(file, Anchor::mapped)?;
                file = mapped.reopen::<T>(folder)?;
                if lock::is_held_by(&file, slot, token) {
                    return Ok(mapped);
                }
                if lock::try_take(&file, slot, Some(token)).map_err(failed)? {
                    return hold(file, Anchor::open);
                }
            }
            if lock::is_read_locked(&file, last) {
                return Err(LedgerError::about(
                    &folder.path.join(T::FILE),
                    "is locked by another program; delete it, and running programs will write it anew",
                ));
            }
            let full = format_args!(
                "is full: a user has at most {MAX_SLOT}, one for each process and device"
            );
            Err(LedgerError::about(&folder.path.join(T::FILE), full))
        })
    }

    /// False once the lock has been lost, which the program can cause on some file systems.
    pub fn is_in_force(&self) -> bool {
        self.anchor.holds()
    }

    /// Writes the slot, unless the folder's file is no longer the one that is held.
    pub fn write<T: Record>(&self, folder: &Folder, record: &T) -> Result<()> {
        let file = self.reopen::<T>(folder)?;
        write(&file, self.slot, record).map_err(|error| folder.error(T::FILE, error))
    }

    pub fn reopen<T: Record>(&self, folder: &Folder) -> Result<File> {
        let file = folder.write(T::FILE)?;
        if !file
            .metadata()
            .is_ok_and(|metadata| Identity::of(&metadata) == self.file)
        {
            return Err(LedgerError::about(
                &folder.path.join(T::FILE),
                "was replaced",
            ));
        }
        Ok(file)
    }
}
