//! A member's slots in the tables, and the writing of its records there.

use crate::error::{LedgerError, Result};
use crate::format::{Account, HEADER, MemberRecord, Record, UsageRecord};
use crate::os::{self, CheckedFile};
use crate::replica::OwnRecords;
use crate::storage::table;
use crate::storage::{OpenDir, StateDir, UserDir, lock::SlotLock};
use std::io;
use std::path::Path;

pub struct Registration {
    pub state: StateDir,
    pub dir: UserDir,
    /// This description of the file holds no lock, so a child may inherit it.
    accounts: CheckedFile,
    /// One for each account.
    locks: Vec<SlotLock>,
}

impl Registration {
    /// Takes slots in `state`, and writes `own` to them.
    pub fn new(state: StateDir, own: &mut OwnRecords) -> Result<Self> {
        let dir = state.own_dir()?;
        let accounts = CheckedFile::new(dir.open()?.write(Account::FILE)?);
        let mut registration = Self {
            accounts: accounts.map_err(|error| dir.error(Account::FILE, error))?,
            state,
            dir,
            locks: Vec::new(),
        };
        // Only a member that was already there knows enough to write over a damaged header.
        registration.ensure_header(own.member.revision > 0)?;
        registration.publish(own)?;
        // Other members skip a table that was empty, until they are told.
        registration.state.announce_change()?;
        Ok(registration)
    }

    fn ensure_header(&self, may_mend: bool) -> Result<()> {
        let failed = |error| self.dir.error(Account::FILE, error);
        let (file, _) = self.accounts.get().map_err(failed)?;
        match table::has_header(file, &self.dir, may_mend)? {
            true => Ok(()),
            false => file.write_at(HEADER, 0).map_err(failed),
        }
    }

    /// Writes a new revision of the member's record and every account, taking any slots that they lack.
    pub fn publish(&mut self, own: &mut OwnRecords) -> Result<()> {
        let dir = self.open_dir()?;
        while self.locks.len() < own.accounts.len() {
            let lock = SlotLock::take_any::<Account>(&dir, own.member.id)?;
            if lock.file != self.accounts.id {
                if !self.locks.is_empty() {
                    return Err(self.deleted());
                }
                // The file has just been replaced, and nothing of this member's was in the old one.
                let accounts = CheckedFile::new(lock.reopen::<Account>(&dir)?);
                self.accounts = accounts.map_err(|error| dir.error(Account::FILE, error))?;
                self.ensure_header(false)?;
            }
            self.locks.push(lock);
        }
        let mut member = own.member.clone();
        member.revision += 1;
        self.write_beside(0, &member)?;
        own.member = member;
        for (index, account) in own.accounts.iter_mut().enumerate() {
            (account.first_slot, account.revision) = (self.locks[0].slot, own.member.revision);
            self.write(index, account)
                .map_err(|error| dir.error(Account::FILE, error))?;
        }
        Ok(())
    }

    fn deleted(&self) -> LedgerError {
        LedgerError::about(&self.dir.path, "was deleted while in use")
    }

    /// The user's folder, unless it has been replaced by one where these slots are somebody else's.
    pub fn open_dir(&self) -> Result<OpenDir> {
        let dir = self.dir.open()?;
        self.is_in_dir()
            .then_some(dir)
            .ok_or_else(|| self.deleted())
    }

    fn is_in_dir(&self) -> bool {
        self.dir.status_of(Account::FILE).map(|file| file.id) == Some(self.accounts.id)
    }

    /// The quick check: the descriptors are still open, and the accounts have not been deleted.
    pub fn is_attached(&self) -> bool {
        let is_open = self.accounts.is_intact() && self.state.is_open();
        is_open && self.locks.iter().all(SlotLock::is_in_force) && !self.accounts.is_deleted()
    }

    /// Whether a process that starts now with its state at `path` would find this member. A confined
    /// member cannot check the path, and takes it that it would.
    pub fn is_current(&self, path: &Path) -> bool {
        (self.state.is_at(path) || self.state.is_hidden()) && self.is_attached() && self.is_in_dir()
    }

    /// `false` if the file has been deleted, so that only members that have it open see the write.
    pub fn write(&self, index: usize, account: &Account) -> io::Result<bool> {
        let lock = self.locks.get(index).ok_or(io::ErrorKind::NotFound)?;
        let (file, status) = self.accounts.get()?;
        table::write(file, lock.slot, account).map(|()| status.links > 0)
    }

    /// Writes to another table, in the same slot as the account at `index`.
    pub fn write_beside<T: Record>(&self, index: usize, record: &T) -> Result<()> {
        let slot = self.locks.get(index).ok_or_else(|| self.deleted())?.slot;
        let written = table::write(&self.open_dir()?.write(T::FILE)?, slot, record);
        written.map_err(|error| self.dir.error(T::FILE, error))
    }

    /// Ignores errors, because no limit depends on this record.
    pub fn write_usage(&self, index: usize, mut record: UsageRecord) {
        record.usage.boot_time_ms = os::boot_time_ms();
        _ = self.write_beside(index, &record);
    }

    /// Writes the header and `own` again if the files have been damaged. It leaves alone files that
    /// a later version of cuota has taken over.
    pub fn repair(&mut self, own: &mut OwnRecords) -> Result<()> {
        self.ensure_header(true)?;
        if self.matches(own) != Some(true) {
            _ = self.publish(own);
            self.state.announce_change()?;
        }
        Ok(())
    }

    fn matches(&self, own: &OwnRecords) -> Option<bool> {
        let members = self.dir.read(MemberRecord::FILE)?;
        let member = table::read(&members, self.locks.first()?.slot, os::now()).valid();
        Some(member.as_ref() == Some(&own.member) && self.has_accounts(own))
    }

    /// Whether the member's accounts are locked, and are in a file that others can open, as it wrote them.
    pub fn has_accounts(&self, own: &OwnRecords) -> bool {
        let Ok((accounts, status)) = self.accounts.get() else {
            return false;
        };
        let read = |lock: &SlotLock| table::read::<Account>(accounts, lock.slot, os::now()).valid();
        let written: Vec<_> = self.locks.iter().map_while(read).collect();
        status.links > 0
            && self.locks.iter().all(SlotLock::is_in_force)
            && written.starts_with(&own.accounts)
    }
}
