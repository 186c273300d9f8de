//! A member's slots in the files.

use crate::Uid;
use crate::error::{LedgerError, Result};
use crate::roster::Own;
use crate::state::folder::{Desk, State};
use crate::state::open_folder::Folder;
use crate::state::records::{Account, Card, HEADER, Header};
use crate::state::table::{self, Hold, MAX_SLOT, Record};
use crate::sys::{self, Kept};
use std::fs::File;
use std::io;

use std::path::Path;
use std::time::Instant;

pub struct Presence {
    pub state: State,
    pub desk: Desk,
    /// Not the description that has the locks, so a child may inherit it.
    accounts: Kept,
    /// One for each account.
    holds: Vec<Hold>,
}

/// Only a member that was already there knows enough to write over a damaged header.
fn ensure_header(file: &File, desk: &Desk, mends_damage: bool) -> Result<()> {
    let failed = |error| LedgerError::io(&desk.path.join(Account::FILE), error);
    let mut raw = Vec::new();
    table::read_raw::<Account>(file, 1, &mut raw).map_err(failed)?;
    match Header::of(&raw) {
        Header::Blank => sys::write_at(file, HEADER, 0).map_err(failed),
        Header::Damaged if mends_damage => sys::write_at(file, HEADER, 0).map_err(failed),
        header => header.check(&desk.path).map(drop),
    }
}

impl Presence {
    /// Writes `own` down in the state folder at `path`.
    pub fn establish(path: &Path, user: Uid, own: &mut Own) -> Result<Self> {
        let state = State::find_or_make(path, user)?;
        let desk = state.own_desk()?;
        let folder = desk.open()?;
        let file = folder.write(Account::FILE)?;
        ensure_header(&file, &desk, own.card.revision > 0)?;
        let accounts = Kept::new(file).map_err(|error| folder.error(Account::FILE, error))?;
        let mut presence = Self {
            state,
            desk,
            accounts,
            holds: Vec::new(),
        };
        presence.publish(own)?;
        // Other users skip a book that had nobody in it, until they are told.
        presence.state.announce_change()?;
        Ok(presence)
    }

    /// Writes a new revision of the card and every account, taking slots for those that have none.
    pub fn publish(&mut self, own: &mut Own) -> Result<()> {
        let folder = self.folder()?;
        while self.holds.len() < own.accounts.len() {
            let hold = Hold::take::<Account>(&folder, own.card.token, 1..=MAX_SLOT)?;
            if hold.file != self.accounts.identity() {
                return Err(self.replaced());
            }
            self.holds.push(hold);
        }
        let mut card = own.card.clone();
        card.revision += 1;
        self.write_beside(0, &card)?;
        own.card = card;
        for (seat, account) in own.accounts.iter_mut().enumerate() {
            (account.card, account.revision) = (self.holds[0].slot, own.card.revision);
            self.write(seat, account)
                .map_err(|error| folder.error(Account::FILE, error))?;
        }
        Ok(())
    }

    fn replaced(&self) -> LedgerError {
        LedgerError::about(&self.desk.path, "was deleted while in use")
    }

    /// The user's folder, unless it has been replaced by one where these slots are somebody else's.
    pub fn folder(&self) -> Result<Folder> {
        let folder = self.desk.open()?;
        if self.is_on_disk() {
            Ok(folder)
        } else {
            Err(self.replaced())
        }
    }

    fn is_on_disk(&self) -> bool {
        self.desk
            .stamp(Account::FILE)
            .is_some_and(|stamp| stamp.identity == self.accounts.identity())
    }

    /// The quick check: the descriptor is still open, and the file has not been deleted.
    pub fn is_attached(&self) -> bool {
        self.accounts.is_intact()
            && self.holds.iter().all(Hold::is_in_force)
            && self
                .accounts
                .get()
                .is_ok_and(|(_, status)| !status.is_deleted)
    }

    /// Whether a process that starts now would find this member.
    pub fn is_in(&self, path: &Path) -> bool {
        self.state.path == path && self.is_attached() && self.is_on_disk()
    }

    /// `false` if the file has been deleted, so that only those who have it open will see this.
    pub fn write(&self, seat: usize, account: &Account) -> io::Result<bool> {
        let hold = self.holds.get(seat).ok_or(io::ErrorKind::NotFound)?;
        let (file, status) = self.accounts.get()?;
        table::write(file, hold.slot, account).map(|()| !status.is_deleted)
    }

    /// Writes to another table, in the slot that the account holds.
    pub fn write_beside<T: Record>(&self, seat: usize, record: &T) -> Result<()> {
        let (folder, hold) = (
            self.folder()?,
            self.holds.get(seat).ok_or_else(|| self.replaced())?,
        );
        table::write(&folder.write(T::FILE)?, hold.slot, record)
            .map_err(|error| folder.error(T::FILE, error))
    }

    /// Whether the files say what `own` does. Mends the header on the way.
    pub fn is_faithful(&self, own: &Own) -> bool {
        let is_faithful = || {
            let (accounts, _) = self.accounts.get().ok()?;
            ensure_header(accounts, &self.desk, true).ok()?;
            let (cards, now) = (self.folder().ok()?.read(Card::FILE).ok()??, Instant::now());
            let card: Card = table::read(&cards, self.holds.first()?.slot, now).valid()?;
            let written = self
                .holds
                .iter()
                .map(|hold| table::read(accounts, hold.slot, now).valid());
            Some(
                card == own.card
                    && written
                        .take(own.accounts.len())
                        .eq(own.accounts.iter().copied().map(Some)),
            )
        };
        is_faithful() == Some(true)
    }

    /// Whether a later version of cuota has taken the files over, so that they must be left alone.
    pub fn is_outdated(&self) -> bool {
        self.accounts
            .get()
            .is_ok_and(|(file, _)| ensure_header(file, &self.desk, true).is_err())
    }
}
