//! Memory that has been exported. Its bytes live in a file of the machine's folder.
//!
//! Every exported descriptor and every import holds a lock on that file. When the owner has let go or died, the
//! memory is an *orphan*: it counts as used until the last lock is gone.

use crate::accounts::{Member, accounts, open, unusable};
use crate::{mapping::Mapping, settings::settings};
use std::fs::{self, File};
use std::os::{fd::AsRawFd, unix::fs::FileExt};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::{io, mem, path::PathBuf};

const CAPACITY: usize = 65536;
/// The bytes start here, after the label, on a boundary of any host page size.
const LABEL_ROOM: u64 = 65536;
const MAGIC: u64 = u64::from_le_bytes(*b"cusimem1");

#[repr(C)]
struct Entry {
    /// The owner's token, or 0 while the entry is free.
    owner: AtomicU64,
    /// Not 0 once the other fields are set.
    name: AtomicU64,
    place: AtomicUsize,
    bytes: AtomicU64,
    released: AtomicBool,
}

#[repr(C)]
pub(crate) struct Shares {
    entries_ever_used: AtomicUsize,
    last_name: AtomicU64,
    entries: [Entry; CAPACITY],
}

pub(crate) struct Orphan {
    name: u64,
    pub owner: u64,
    pub bytes: u64,
}

impl Orphan {
    pub fn is_still_held(&self) -> bool {
        is_held(self.name)
    }
}

impl Entry {
    /// Frees the entry of an orphan, unless someone holds it.
    fn is_held_else_reap(&self, name: u64) -> bool {
        let held = is_held(name);
        if !held && self.name.compare_exchange(name, 0, SeqCst, SeqCst).is_ok() {
            self.owner.store(0, SeqCst);
            let _ = fs::remove_file(path(name));
        }
        held
    }
}

impl Shares {
    pub fn orphans(&self, place: usize) -> Vec<Orphan> {
        let orphan = |entry: &Entry| {
            let name = entry.name.load(SeqCst);
            let (owner, bytes) = (entry.owner.load(SeqCst), entry.bytes.load(SeqCst));
            let here = name != 0 && entry.place.load(SeqCst) == place;
            let orphaned = here && (entry.released.load(SeqCst) || !Member::is_alive(owner));
            (orphaned && entry.is_held_else_reap(name)).then_some(Orphan { name, owner, bytes })
        };
        self.entries[..self.entries_ever_used.load(SeqCst)]
            .iter()
            .filter_map(orphan)
            .collect()
    }
}

fn path(name: u64) -> PathBuf {
    settings().dir.join(format!("share-{name}"))
}

/// Runs a lock command on the whole file, and returns the kind of lock that it reports.
fn lock(file: &File, command: i32, kind: i32) -> io::Result<i32> {
    // SAFETY: zeroes are a valid `flock` that covers the whole file, and it outlives the call.
    unsafe {
        let mut lock = libc::flock {
            l_type: kind as _,
            ..mem::zeroed()
        };
        match libc::fcntl(file.as_raw_fd(), command, &mut lock) {
            0 => Ok(lock.l_type.into()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

fn is_held(name: u64) -> bool {
    let holder =
        open(&path(name), false).and_then(|file| lock(&file, libc::F_OFD_GETLK, libc::F_WRLCK));
    holder.map_or_else(
        |error| error.kind() != io::ErrorKind::NotFound,
        |kind| kind != libc::F_UNLCK,
    )
}

/// Opens a share. It lives for as long as this descriptor, a copy of it or a mapping of it does.
pub fn hold(name: u64) -> io::Result<File> {
    let file = open(&path(name), false)?;
    lock(&file, libc::F_OFD_SETLK, libc::F_RDLCK)?;
    Ok(file)
}

/// What an importer needs to know.
#[derive(Clone, Copy)]
pub struct Label {
    pub name: u64,
    pub place: usize,
    pub bytes: u64,
    /// The exporter's own description of the memory.
    pub note: u64,
}

impl Label {
    pub fn read(file: &File) -> io::Result<Self> {
        let mut words = [[0; 8]; 5];
        file.read_exact_at(words.as_flattened_mut(), 0)?;
        match words.map(u64::from_le_bytes) {
            [MAGIC, name, place, bytes, note] => Ok(Self {
                name,
                place: place as usize,
                bytes,
                note,
            }),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    fn create_file(&self) -> io::Result<File> {
        let file = open(&path(self.name), true)?;
        let words =
            [MAGIC, self.name, self.place as u64, self.bytes, self.note].map(u64::to_le_bytes);
        file.write_all_at(words.as_flattened(), 0)?;
        file.set_len(LABEL_ROOM + self.bytes)?;
        Ok(file)
    }

    pub fn map(&self, file: &File) -> io::Result<Mapping> {
        Mapping::of_file(file, LABEL_ROOM, self.bytes).map(Mapping::not_inherited)
    }
}

/// The owner's side of a share. Refund the memory before dropping this, or it counts twice for a moment.
pub struct Share(&'static Entry);

impl Share {
    /// Makes a zeroed share for memory that `owner` has been charged for, and returns its name and bytes too.
    pub fn create(
        owner: Member,
        place: usize,
        bytes: u64,
        note: u64,
    ) -> io::Result<(Self, u64, Mapping)> {
        let shares = &accounts().shares;
        let claim = |entry: &Entry| {
            entry
                .owner
                .compare_exchange(0, owner.token(), SeqCst, SeqCst)
                .is_ok()
        };
        let index = shares.entries.iter().position(claim);
        let index = index.unwrap_or_else(|| {
            unusable(io::Error::other(format!("{CAPACITY} blocks are exported")))
        });
        let label = Label {
            name: shares.last_name.fetch_add(1, SeqCst) + 1,
            place,
            bytes,
            note,
        };
        let entry = &shares.entries[index];
        entry.place.store(place, SeqCst);
        entry.bytes.store(bytes, SeqCst);
        entry.released.store(false, SeqCst);
        entry.name.store(label.name, SeqCst);
        shares.entries_ever_used.fetch_max(index + 1, SeqCst);
        let share = Self(entry);
        Ok((share, label.name, label.map(&label.create_file()?)?))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let name = self.0.name.load(SeqCst);
        if self.0.is_held_else_reap(name) {
            self.0.released.store(true, SeqCst);
        }
    }
}
