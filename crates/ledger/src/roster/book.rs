//! One user's accounts, as last read.

use crate::error::{LedgerError, Result};
use crate::state::folder::Desk;
use crate::state::records::{Account, Card, Header, SWEPT_AT};
use crate::state::table::{self, Found, Record, TORN_PATIENCE};
use crate::sys::{self, Identity, Kept, lock};
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

/// With more accounts than this, asking after each one is too slow to do at every look.
const FEW: usize = 16;
const SWEEP_PERIOD_MS: u64 = 200;

/// When to ask the kernel which members are still alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweep {
    /// The dead then count, which errs on the safe side.
    Never,
    /// If that is cheap, or nobody has lately.
    IfDue,
    Now,
}

pub struct Book {
    pub desk: Desk,
    file: Kept,
    /// The bytes that `accounts` stands for, and room for the next read.
    raw: Vec<u8>,
    fresh: Vec<u8>,
    /// By slot. `None` is empty or dead.
    pub accounts: Vec<Option<Account>>,
    cards: HashMap<u32, Card>,
    lacks_cards: bool,
    swept_ms: u64,
    /// Damage must not delay every charge, so after one wait in vain there is none until this time.
    impatient_until: Instant,
    /// Members, seats or cards have changed since this was last cleared.
    pub is_reshaped: bool,
    /// And some account has ended.
    pub has_lost_somebody: bool,
}

impl Book {
    /// `None` if nobody is using this desk.
    pub fn open(desk: &Desk) -> Result<Option<Self>> {
        let Some(file) = desk.open()?.read(Account::FILE)? else {
            return Ok(None);
        };
        let failed = |error| LedgerError::io(&desk.path.join(Account::FILE), error);
        let mut header = Vec::new();
        table::read_raw::<Account>(&file, 1, &mut header).map_err(failed)?;
        Header::of(&header).check(&desk.path)?;
        if !lock::any_held(&file) {
            return Ok(None);
        }
        Ok(Some(Self {
            desk: desk.clone(),
            file: Kept::new(file).map_err(failed)?,
            raw: Vec::new(),
            fresh: Vec::new(),
            accounts: Vec::new(),
            cards: HashMap::new(),
            lacks_cards: false,
            swept_ms: 0,
            impatient_until: Instant::now(),
            is_reshaped: true,
            has_lost_somebody: false,
        }))
    }

    pub fn identity(&self) -> Identity {
        self.file.identity()
    }

    /// A deleted book still counts, for as long as a member has not moved out of it.
    pub fn is_in_use(&self) -> bool {
        self.file.is_intact() && self.file.get().is_ok_and(|(file, _)| lock::any_held(file))
    }

    pub fn card_of(&self, account: &Account) -> Option<&Card> {
        self.cards
            .get(&account.card)
            .filter(|card| card.token == account.token)
    }

    /// Fails if the program has closed the descriptor. `true` if it asked who is alive.
    pub fn refresh(&mut self, sweep: Sweep) -> io::Result<bool> {
        let (file, status) = self.file.get()?;
        // A file that has been cut short reads as blank where the living were.
        table::read_raw::<Account>(file, status.len.max(self.raw.len() as u64), &mut self.fresh)?;
        let mut changed = false;
        let mut patience = Patience {
            deadline: None,
            impatient_until: &mut self.impatient_until,
        };
        if self.fresh != self.raw {
            self.raw.resize(self.fresh.len(), 0);
            self.accounts.resize(self.fresh.len() / Account::SIZE, None);
            let records = (0..).zip(
                self.fresh
                    .chunks(Account::SIZE)
                    .zip(self.raw.chunks(Account::SIZE)),
            );
            for ((slot, (fresh, known)), account) in records.zip(&mut self.accounts).skip(1) {
                if fresh != known {
                    let now = reread(file, slot, fresh, *account, &mut patience);
                    let shape = |account: Account| (account.token, account.revision, account.seat);
                    changed |= now.map(shape) != account.map(shape);
                    self.has_lost_somebody |= account
                        .is_some_and(|before| now.is_none_or(|now| now.token != before.token));
                    *account = now;
                }
            }
            std::mem::swap(&mut self.raw, &mut self.fresh);
        }
        let is_first_look = self.swept_ms == 0;
        let sweeps =
            is_first_look || sweep == Sweep::Now || sweep == Sweep::IfDue && self.is_sweep_due();
        if sweeps {
            self.swept_ms = sys::now_ms();
            for (slot, account) in (0..).zip(&mut self.accounts) {
                if account
                    .take_if(|account| !lock::is_held_by(file, slot, account.token))
                    .is_some()
                {
                    (changed, self.has_lost_somebody) = (true, true);
                }
            }
        }
        self.is_reshaped |= changed;
        if changed || self.lacks_cards {
            self.read_cards()?;
        }
        Ok(sweeps)
    }

    fn is_sweep_due(&self) -> bool {
        let by_others = self.raw.get(SWEPT_AT..).and_then(|raw| raw.first_chunk());
        let times = [
            self.swept_ms,
            by_others.map_or(0, |raw| u64::from_le_bytes(*raw)),
        ];
        let is_recent = |ms: &u64| sys::now_ms().wrapping_sub(*ms) < SWEEP_PERIOD_MS;
        self.accounts.iter().flatten().count() <= FEW || !times.iter().any(is_recent)
    }

    /// After a sweep, erases the dead and says so, to spare the other members the same work.
    pub fn tidy(&mut self) -> Option<()> {
        let records = (0..)
            .zip(self.raw.chunks(Account::SIZE).zip(&self.accounts))
            .skip(1);
        let dead = records.filter(|(_, (raw, account))| account.is_none() && !table::is_blank(raw));
        let dead: Vec<u32> = dead.map(|(slot, _)| slot).collect();
        let is_crowded = self.accounts.iter().flatten().count() > FEW;
        if dead.is_empty() && !is_crowded {
            return Some(());
        }
        let file = self.desk.open().ok()?.write(Account::FILE).ok()?;
        (Identity::of(&file.metadata().ok()?) == self.identity()).then_some(())?;
        // The lock proves that nobody has taken the slot since.
        let erase = |slot: &&u32| {
            let erased = lock::try_take(&file, **slot, None).unwrap_or(false)
                && table::erase::<Account>(&file, **slot).is_ok();
            lock::release_all(&file);
            erased
        };
        let is_clean = dead.iter().filter(erase).count() == dead.len();
        if is_clean && is_crowded {
            sys::write_at(&file, &self.swept_ms.to_le_bytes(), SWEPT_AT as u64).ok()?;
        }
        Some(())
    }

    fn read_cards(&mut self) -> io::Result<()> {
        let (accounts, _) = self.file.get()?;
        let mut file = None;
        let mut patience = Patience {
            deadline: None,
            impatient_until: &mut self.impatient_until,
        };
        self.lacks_cards = false;
        for (slot, entry) in (0..).zip(&mut self.accounts) {
            let Some(account) = *entry else { continue };
            let is_current =
                |card: &Card| card.token == account.token && card.revision >= account.revision;
            if self.cards.get(&account.card).is_some_and(is_current) {
                continue;
            }
            let file = file.get_or_insert_with(|| self.desk.open().ok()?.read(Card::FILE).ok()?);
            let card = file
                .as_ref()
                .and_then(|file| patience.read::<Card>(file, account.card));
            match card.filter(is_current) {
                Some(card) => _ = self.cards.insert(account.card, card),
                None if !lock::is_held_by(accounts, slot, account.token) => *entry = None,
                None => {
                    self.lacks_cards = true;
                    continue;
                }
            }
            self.is_reshaped = true;
        }
        let accounts = &self.accounts;
        self.cards
            .retain(|slot, _| accounts.get(*slot as usize).is_some_and(Option::is_some));
        Ok(())
    }
}

/// What a slot holds now that its bytes have changed.
fn reread(
    file: &File,
    slot: u32,
    raw: &[u8],
    known: Option<Account>,
    patience: &mut Patience,
) -> Option<Account> {
    let found = match table::decode(raw) {
        Found::Garbled if lock::is_held(file, slot) => patience.read(file, slot),
        found => found.valid(),
    };
    // Only its owner or its death changes an account: damage does not.
    found.or_else(|| known.filter(|account| lock::is_held_by(file, slot, account.token)))
}

/// One allowance of waiting for torn records, for a whole pass over a file.
struct Patience<'a> {
    deadline: Option<Instant>,
    impatient_until: &'a mut Instant,
}

impl Patience<'_> {
    fn read<T: Record>(&mut self, file: &File, slot: u32) -> Option<T> {
        let now = Instant::now();
        let allowance = if now < *self.impatient_until {
            Duration::ZERO
        } else {
            TORN_PATIENCE
        };
        let found = table::read(file, slot, *self.deadline.get_or_insert(now + allowance));
        if matches!(found, Found::Garbled) && !allowance.is_zero() {
            *self.impatient_until = now + 10 * TORN_PATIENCE;
        }
        found.valid()
    }
}
