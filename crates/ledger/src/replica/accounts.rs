//! One user's accounts and member records, as last read.

use crate::error::Result;
use crate::format::{Account, MemberRecord, Record, SWEPT_AT};
use crate::os::{self, CheckedFile, File};
use crate::storage::table::{self, Slot};
use crate::storage::{UserDir, lock};
use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

/// With more accounts than this, asking the kernel about each is too slow to do at every refresh.
const FEW: usize = 16;
const SWEEP_PERIOD_MS: u64 = 200;
/// How long a writer may be preempted in the middle of a record.
const TORN_TIMEOUT: Duration = Duration::from_millis(200);

/// When to ask the kernel which members are still alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweep {
    /// Exited members then still count, which errs on the safe side.
    Never,
    /// If that is cheap, or if no member has asked lately.
    IfDue,
    Now,
}

pub struct AccountTable {
    pub dir: UserDir,
    pub file: CheckedFile,
    /// The bytes that `accounts` was decoded from, and a buffer for the next read.
    raw: Vec<u8>,
    buffer: Vec<u8>,
    /// By slot. `None` is an empty slot or an exited member.
    pub accounts: Vec<Option<Account>>,
    members: HashMap<u32, MemberRecord>,
    lacks_members: bool,
    swept_ms: u64,
    torn: TornReads,
    /// Members, their devices or their records have changed since this was last cleared.
    pub has_changed_shape: bool,
    /// Some account has ended since this was last cleared.
    pub has_lost_account: bool,
}

impl AccountTable {
    /// `None` if the user has no live member.
    pub fn open(dir: &UserDir, name: &str) -> Result<Option<Self>> {
        let Some(file) = dir.open()?.read(name)? else {
            return Ok(None);
        };
        table::has_header(&file, dir, false)?;
        if !lock::any_held(&file) {
            return Ok(None);
        }
        Ok(Some(Self {
            dir: dir.clone(),
            file: CheckedFile::new(file).map_err(|error| dir.error(Account::FILE, error))?,
            raw: Vec::new(),
            buffer: Vec::new(),
            accounts: Vec::new(),
            members: HashMap::new(),
            lacks_members: false,
            swept_ms: 0,
            torn: TornReads::default(),
            has_changed_shape: true,
            has_lost_account: false,
        }))
    }

    /// A deleted table still counts, until its last member has moved to the new one.
    pub fn is_in_use(&self) -> bool {
        self.file.is_intact() && self.file.get().is_ok_and(|(file, _)| lock::any_held(file))
    }

    pub fn member_of(&self, account: &Account) -> Option<&MemberRecord> {
        let member = self.members.get(&account.first_slot)?;
        (member.id == account.member).then_some(member)
    }

    /// Fails if the program has closed the descriptor. `true` if it asked which members are alive.
    pub fn refresh(&mut self, sweep: Sweep) -> io::Result<bool> {
        let (file, status) = self.file.get()?;
        // A file that has been cut short reads as blank where the live accounts were.
        let len = status.len.max(self.raw.len() as u64);
        table::read_raw::<Account>(file, len, &mut self.buffer)?;
        let mut changed = false;
        self.torn.deadline = None;
        if self.buffer != self.raw {
            self.raw.resize(self.buffer.len(), 0);
            self.accounts
                .resize(self.buffer.len() / Account::SIZE, None);
            let slots = self
                .buffer
                .chunks(Account::SIZE)
                .zip(self.raw.chunks(Account::SIZE));
            for (slot, (raw, _)) in (0..)
                .zip(slots)
                .skip(1)
                .filter(|(_, (new, old))| new != old)
            {
                let known = self.accounts[slot as usize];
                let found = match table::decode(raw) {
                    Slot::Torn if lock::is_held(file, slot) => self.torn.read(file, slot),
                    found => found.valid(),
                };
                // Damage does not change an account. Only its member does, by writing or by exiting.
                let found = found
                    .or_else(|| known.filter(|known| lock::is_held_by(file, slot, known.member)));
                let shape =
                    |account: Account| (account.member, account.revision, account.device_index);
                changed |= found.map(shape) != known.map(shape);
                self.has_lost_account |= known
                    .is_some_and(|known| found.is_none_or(|found| found.member != known.member));
                self.accounts[slot as usize] = found;
            }
            std::mem::swap(&mut self.raw, &mut self.buffer);
        }
        let is_first_read = self.swept_ms == 0;
        let sweeps =
            is_first_read || sweep == Sweep::Now || sweep == Sweep::IfDue && self.is_sweep_due();
        if sweeps {
            self.swept_ms = os::now_ms();
            for (slot, entry) in (0..).zip(&mut self.accounts) {
                if entry.is_some_and(|account| !lock::is_held_by(file, slot, account.member)) {
                    (*entry, changed, self.has_lost_account) = (None, true, true);
                }
            }
        }
        self.has_changed_shape |= changed;
        if changed || self.lacks_members {
            self.read_members()?;
        }
        Ok(sweeps)
    }

    fn is_crowded(&self) -> bool {
        self.accounts.iter().flatten().count() > FEW
    }

    fn is_sweep_due(&self) -> bool {
        let by_others = self.raw.get(SWEPT_AT..).and_then(|raw| raw.first_chunk());
        let by_others = by_others.map_or(0, |raw| u64::from_le_bytes(*raw));
        let is_recent = |ms| os::now_ms().wrapping_sub(ms) < SWEEP_PERIOD_MS;
        !(self.is_crowded() && (is_recent(self.swept_ms) || is_recent(by_others)))
    }

    /// After a sweep, erases exited members' accounts and records the time, to spare the other
    /// members the same work.
    pub fn erase_dead(&mut self) -> Option<()> {
        let slots = (0..)
            .zip(self.raw.chunks(Account::SIZE).zip(&self.accounts))
            .skip(1);
        let dead = slots.filter(|(_, (raw, account))| account.is_none() && !table::is_blank(raw));
        let dead: Vec<u32> = dead.map(|(slot, _)| slot).collect();
        if dead.is_empty() && !self.is_crowded() {
            return Some(());
        }
        let file = self.dir.open().ok()?.write(Account::FILE).ok()?;
        (file.status().ok()?.id == self.file.id).then_some(())?;
        let mut is_clean = true;
        for slot in dead {
            // Getting the lock proves that no new member has taken the slot.
            is_clean &= lock::try_take(&file, slot, None).unwrap_or(false)
                && table::erase::<Account>(&file, slot).is_ok();
            lock::release_all(&file);
        }
        (is_clean && self.is_crowded()).then_some(())?;
        file.write_at(&self.swept_ms.to_le_bytes(), SWEPT_AT as u64)
            .ok()
    }

    fn read_members(&mut self) -> io::Result<()> {
        let ((accounts, _), mut file) = (self.file.get()?, None);
        (self.lacks_members, self.torn.deadline) = (false, None);
        for (slot, entry) in (0..).zip(&mut self.accounts) {
            let Some(account) = *entry else { continue };
            let is_current = |member: &MemberRecord| {
                member.id == account.member && member.revision >= account.revision
            };
            if self
                .members
                .get(&account.first_slot)
                .is_some_and(is_current)
            {
                continue;
            }
            let file = file.get_or_insert_with(|| self.dir.read(MemberRecord::FILE));
            let member = file
                .as_ref()
                .and_then(|file| self.torn.read(file, account.first_slot));
            match member.filter(is_current) {
                Some(member) => _ = self.members.insert(account.first_slot, member),
                None if !lock::is_held_by(accounts, slot, account.member) => *entry = None,
                None => {
                    self.lacks_members = true;
                    continue;
                }
            }
            self.has_changed_shape = true;
        }
        let is_in_use = |slot: u32| matches!(self.accounts.get(slot as usize), Some(Some(_)));
        self.members.retain(|slot, _| is_in_use(*slot));
        Ok(())
    }
}

/// Bounds the time spent waiting for torn records to become whole.
#[derive(Default)]
struct TornReads {
    /// One deadline for a whole pass over a file, set at the first read.
    deadline: Option<Instant>,
    /// Damage must not delay every charge, so after one wait in vain there is none until this time.
    next_wait: Option<Instant>,
}

impl TornReads {
    fn read<T: Record>(&mut self, file: &File, slot: u32) -> Option<T> {
        let now = os::now();
        let waits = self.next_wait.is_none_or(|next| now >= next);
        let deadline = if waits { now + TORN_TIMEOUT } else { now };
        let found = table::read(file, slot, *self.deadline.get_or_insert(deadline));
        if waits && matches!(found, Slot::Torn) {
            self.next_wait = Some(now + 10 * TORN_TIMEOUT);
        }
        found.valid()
    }
}
