//! Files of fixed-size records.
//!
//! A record is a CRC-32 and then its fields in `postcard` form, padded with zeroes. Zeroes read as
//! 0, `None` or empty, so a later version can add fields at the end without a new format. The
//! checksum shows damage, and a read that overlapped a write.

use super::UserDir;
use crate::error::{LedgerError, Result};
use crate::format::{Account, HEADER, Record};
use crate::os::{self, Backoff, File};
use std::io;
use std::time::{Duration, Instant};

/// Slot 0 is kept for a header.
pub const MAX_SLOT: u32 = 32_768;

const CHECKSUM: usize = 4;

pub enum Slot<T> {
    Valid(T),
    Blank,
    /// Damaged, or half written.
    Torn,
}

impl<T> Slot<T> {
    pub fn valid(self) -> Option<T> {
        match self {
            Self::Valid(record) => Some(record),
            Self::Blank | Self::Torn => None,
        }
    }
}

pub fn is_blank(raw: &[u8]) -> bool {
    raw.iter().all(|byte| *byte == 0)
}

pub fn decode<T: Record>(raw: &[u8]) -> Slot<T> {
    match raw.split_first_chunk::<CHECKSUM>() {
        Some((sum, fields)) if crc32fast::hash(fields).to_le_bytes() == *sum => {
            postcard::from_bytes(fields).map_or(Slot::Torn, Slot::Valid)
        }
        _ if is_blank(raw) => Slot::Blank,
        _ => Slot::Torn,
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
    file.write_at(&encode(record)?, offset::<T>(slot))
}

pub fn erase<T: Record>(file: &File, slot: u32) -> io::Result<()> {
    file.write_at(&vec![0; T::SIZE], offset::<T>(slot))
}

/// Reads again until `deadline` while the record is torn.
pub fn read<T: Record>(file: &File, slot: u32, deadline: Instant) -> Slot<T> {
    let mut backoff = Backoff::default();
    loop {
        let mut raw = vec![0; T::SIZE];
        // What lies past the end, or cannot be read, stays blank.
        _ = file.read_at(&mut raw, offset::<T>(slot));
        match decode(&raw) {
            Slot::Torn if os::now() < deadline => backoff.pause(),
            found => return found,
        }
    }
}

/// For records that are only displayed, or are polled anyway.
pub fn try_read<T: Record>(file: &File, slot: u32) -> Option<T> {
    read(file, slot, os::now() + Duration::from_millis(1)).valid()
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
        .status()
        .and_then(|status| read_raw::<T>(file, status.len, &mut raw));
    let valid = |(slot, raw)| Some((slot, decode(raw).valid()?));
    (0..).zip(raw.chunks(T::SIZE)).filter_map(valid).collect()
}

/// Checks the header of `dir`'s accounts. `false` if it has yet to be written, or is damaged and
/// `may_mend` is set.
pub fn has_header(accounts: &File, dir: &UserDir, may_mend: bool) -> Result<bool> {
    let mut raw = [0; HEADER.len()];
    accounts
        .read_at(&mut raw, 0)
        .map_err(|error| dir.error(Account::FILE, error))?;
    let [signature @ .., a, b, c, d] = raw;
    // A read may overlap the first member's write of the header.
    let is_unfinished = raw
        .iter()
        .zip(HEADER)
        .all(|(found, due)| found == due || *found == 0);
    let fault = match u32::from_le_bytes([a, b, c, d]) {
        version @ 2.. if HEADER.starts_with(&signature) => {
            &format!("has the newer format {version}, and this cuota reads format 1; upgrade cuota")
        }
        _ if is_unfinished || may_mend => return Ok(raw == *HEADER),
        _ => "is damaged; delete it, and running programs will write it anew",
    };
    Err(LedgerError::about(&dir.path.join(Account::FILE), fault))
}
