//! True usage, in a file that every process of the machine maps.
//!
//! Nothing here takes a lock, so a stopped or killed process delays no one. Each process writes only its own
//! record, and a total is a consistent snapshot of the records of the living.

use crate::liveness::{self, Life};
use crate::{PLACES, abort, mapping::Mapping, settings::settings, shares::Shares};
use std::fs::{DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::{io, mem, path::Path, sync::LazyLock};

const SLOTS: usize = 4096;
/// The number changes with the layout of `Accounts`.
const FILE_NAME: &str = "accounts-2";

/// A count of changes above 44 bits of bytes, so that a reader can tell that nothing changed under it.
#[repr(transparent)]
struct Record(AtomicU64);

impl Record {
    const BYTES: u64 = (1 << 44) - 1;

    fn bytes(&self) -> u64 {
        self.0.load(SeqCst) & Self::BYTES
    }

    fn set_if(&self, bytes: u64, condition: impl Fn() -> bool) {
        let next = |word: u64| condition().then_some((word | Self::BYTES).wrapping_add(1) | bytes);
        let _ = self.0.fetch_update(SeqCst, SeqCst, next);
    }

    fn set(&self, bytes: u64) {
        self.set_if(bytes, || true);
    }
}

#[repr(C)]
struct Details {
    pid: AtomicU32,
    generation: AtomicU32,
    peak: [AtomicU64; PLACES],
    managed: [AtomicU64; PLACES],
    contexts: [AtomicU32; PLACES],
}

/// All zeroes is an empty machine.
#[repr(C)]
pub struct Accounts {
    slots_ever_used: AtomicUsize,
    peak: [AtomicU64; PLACES],
    lives: [Life; SLOTS],
    used: [[Record; SLOTS]; PLACES],
    details: [Details; SLOTS],
    /// Until when each device's link is busy, in each direction.
    pub(crate) links: [[AtomicU64; 2]; PLACES],
    pub(crate) shares: Shares,
}

pub fn accounts() -> &'static Accounts {
    static ACCOUNTS: LazyLock<&Accounts> =
        LazyLock::new(|| map().unwrap_or_else(|error| unusable(error)));
    &ACCOUNTS
}

pub(crate) fn unusable(error: io::Error) -> ! {
    abort(format_args!(
        "cannot use CUSIM_DIR {:?}: {error}",
        settings().dir
    ))
}

/// Opens a file of the machine's. The folder's permissions alone decide which users share it.
pub(crate) fn open(path: &Path, create: bool) -> io::Result<File> {
    let file = File::options()
        .read(true)
        .write(true)
        .create(create)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path)?;
    if create {
        // Fails only for a file that another user made, and has opened up already.
        let _ = file.set_permissions(Permissions::from_mode(0o666));
    }
    Ok(file)
}

fn map() -> io::Result<&'static Accounts> {
    let size = size_of::<Accounts>() as u64;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&settings().dir)?;
    let file = open(&settings().dir.join(FILE_NAME), true)?;
    file.set_len(size)?;
    let mapping = mem::ManuallyDrop::new(Mapping::of_file(&file, 0, size)?);
    // SAFETY: the mapping is large enough, aligned and never unmapped, and only this code writes it.
    Ok(unsafe { &*(mapping.address() as *const Accounts) })
}

impl Accounts {
    /// Enters the calling process.
    pub fn join(&'static self) -> Member {
        // A dead process's bytes must be gone before its slot looks alive again.
        let clear_if_dead = move |slot: usize| {
            for records in &self.used {
                records[slot].set_if(0, || !self.lives[slot].is_alive());
            }
        };
        let slot =
            liveness::take_one(&self.lives, clear_if_dead).unwrap_or_else(|error| unusable(error));
        let details = &self.details[slot];
        for place in 0..PLACES {
            self.used[place][slot].set(0);
            details.peak[place].store(0, SeqCst);
            details.managed[place].store(0, SeqCst);
            details.contexts[place].store(0, SeqCst);
        }
        details.pid.store(std::process::id(), SeqCst);
        details.generation.fetch_add(1, SeqCst);
        self.slots_ever_used.fetch_max(slot + 1, SeqCst);
        self.member_in(slot)
    }

    fn member_in(&self, slot: usize) -> Member {
        Member {
            slot,
            generation: self.details[slot].generation.load(SeqCst),
        }
    }

    pub fn members(&self) -> impl Iterator<Item = Member> {
        let slots = 0..self.slots_ever_used.load(SeqCst);
        slots
            .filter(|slot| self.lives[*slot].is_alive())
            .map(|slot| self.member_in(slot))
    }

    /// No more than was really in use at one instant during the call, and exact if nothing changes hands.
    pub fn used(&self, place: usize) -> u64 {
        let orphans_before = self.shares.orphans(place);
        let mut reading = self.read(place);
        loop {
            let again = self.read(place);
            if mem::replace(&mut reading, again) == again {
                break;
            }
        }
        let orphans = orphans_before
            .iter()
            .filter(|orphan| orphan.is_still_held());
        reading.1 + orphans.map(|orphan| orphan.bytes).sum::<u64>()
    }

    /// A number that differs whenever a record has changed, and the sum of the records of the living.
    fn read(&self, place: usize) -> (u64, u64) {
        let records = &self.used[place][..self.slots_ever_used.load(SeqCst)];
        records
            .iter()
            .zip(&self.lives)
            .fold((0, 0), |(changes, bytes), (record, life)| {
                let word = record.0.load(SeqCst);
                let held = if life.is_alive() {
                    word & Record::BYTES
                } else {
                    0
                };
                (changes + word / (Record::BYTES + 1), bytes + held)
            })
    }

    pub fn peak(&self, place: usize) -> u64 {
        self.peak[place].load(SeqCst)
    }

    pub fn reset_peak(&self, place: usize) {
        // In this order, a charge that races with the reset is not lost.
        self.peak[place].store(0, SeqCst);
        self.peak[place].fetch_max(self.used(place), SeqCst);
    }
}

/// One process. Only that process changes its account, one thread at a time.
#[derive(Clone, Copy, PartialEq)]
pub struct Member {
    slot: usize,
    generation: u32,
}

impl Member {
    fn details(self) -> &'static Details {
        &accounts().details[self.slot]
    }

    fn record(self, place: usize) -> &'static Record {
        &accounts().used[place][self.slot]
    }

    /// Names this process and no other that the machine has seen. Never 0.
    pub fn token(self) -> u64 {
        u64::from(self.generation) * SLOTS as u64 + self.slot as u64
    }

    pub(crate) fn is_alive(token: u64) -> bool {
        let slot = token as usize % SLOTS;
        accounts().lives[slot].is_alive() && accounts().member_in(slot).token() == token
    }

    pub fn pid(self) -> u32 {
        self.details().pid.load(SeqCst)
    }

    /// Includes what the process has let go of and others keep alive.
    pub fn used(self, place: usize) -> u64 {
        let orphans = accounts().shares.orphans(place);
        let own = orphans.iter().filter(|orphan| orphan.owner == self.token());
        self.held(place) + own.map(|orphan| orphan.bytes).sum::<u64>()
    }

    /// What the process itself still has a handle on.
    pub fn held(self, place: usize) -> u64 {
        self.record(place).bytes()
    }

    pub fn peak(self, place: usize) -> u64 {
        self.details().peak[place].load(SeqCst)
    }

    pub fn reset_peak(self, place: usize) {
        self.details().peak[place].store(self.used(place), SeqCst);
    }

    /// The part of `used` that is managed memory.
    pub fn managed(self, place: usize) -> &'static AtomicU64 {
        &self.details().managed[place]
    }

    pub fn contexts(self, device: usize) -> &'static AtomicU32 {
        &self.details().contexts[device]
    }

    /// Takes `bytes` if the place has room.
    #[must_use]
    pub fn charge(self, place: usize, bytes: u64) -> bool {
        let (capacity, record) = (settings().capacity(place), self.record(place));
        let before = record.bytes();
        while bytes <= capacity.saturating_sub(accounts().used(place)) {
            record.set(before + bytes);
            let total = accounts().used(place);
            if total <= capacity {
                accounts().peak[place].fetch_max(total, SeqCst);
                self.details().peak[place].fetch_max(self.used(place), SeqCst);
                return true;
            }
            // Another process claimed the same room. Both may withdraw, so look again.
            record.set(before);
            std::thread::yield_now();
        }
        false
    }

    pub fn refund(self, place: usize, bytes: u64) {
        let record = self.record(place);
        record.set(record.bytes() - bytes);
    }
}
