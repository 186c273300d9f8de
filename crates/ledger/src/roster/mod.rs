//! One process's picture of the whole ledger, kept fresh at little cost.

mod book;
mod eviction;
mod layout;
mod own;
mod people;
mod room;
mod rules;

pub use book::Sweep;
pub use layout::Layout;
pub use own::{MAX_DEVICES, Own};
pub use people::{Neighbour, Other, Peer, Reports, describe_neighbours};
pub use room::{Lent, Refusal, View};

use crate::error::{LedgerError, Result};
use crate::state::folder::{Desk, State};
use crate::state::records::Account;
use crate::state::store;
use crate::state::table::Record;
use crate::sys::Stamp;
use crate::users::ROOT;
use crate::{DeviceInfo, Settings};
use book::Book;
use cuota_policy::groups::Group;
use rules::Rules;
use std::path::{Path, PathBuf};

const MAX_BOOKS_OF_ONE_USER: usize = 4;

pub struct Roster {
    path: PathBuf,
    /// `None` while the folder does not exist.
    pub state: Option<State>,
    /// That of the state folder at the last scan, if no later change could have left it the same.
    scanned: Option<Stamp>,
    pub desks: Vec<Desk>,
    /// Only those with a live member, oldest first.
    books: Vec<Book>,
    /// What could not be read at the last scan.
    pub problems: Vec<LedgerError>,
    pub rules: Rules,
    pub own: Own,
    pub layout: Layout,
    /// The layout's limits, worked out for each device that has been asked about.
    resolved: Vec<(DeviceInfo, Vec<Group>)>,
    /// Devices that the command has asked about, which members may not be using yet.
    listed: Vec<DeviceInfo>,
    is_reshaped: bool,
    /// It may erase its user's dead accounts.
    pub is_member: bool,
}

impl Roster {
    /// Fails if the folder, or this user's part of it, cannot be trusted or read.
    pub fn open(settings: &Settings, path: &Path, own: Own) -> Result<Self> {
        let (roster, scanned) = Self::unchecked(settings, path, own);
        scanned.map(|()| roster)
    }

    /// Whatever could be read, and whether that was all that this user needs.
    pub fn unchecked(settings: &Settings, path: &Path, own: Own) -> (Self, Result<()>) {
        let mut roster = Self {
            path: path.to_owned(),
            state: None,
            scanned: None,
            desks: Vec::new(),
            books: Vec::new(),
            problems: Vec::new(),
            rules: Rules::new(settings, settings.uid()),
            own,
            layout: Layout::default(),
            resolved: Vec::new(),
            listed: Vec::new(),
            is_reshaped: true,
            is_member: false,
        };
        let scanned = roster.scan();
        if roster.rules.stored(roster.rules.uid).is_none()
            && let Some(groups) = store::spare(settings)
        {
            roster.rules.remember_stored(groups);
        }
        roster.refresh(Sweep::Now);
        let (limit_ms, arrival_us) = (roster.next_limit_ms(), roster.next_arrival_us());
        roster.own.stamp(limit_ms, arrival_us);
        roster.reshape();
        (roster, scanned)
    }

    /// The time to put on a new limit: now, or that of the user's latest limit if the wall clock
    /// has since been set back.
    pub fn next_limit_ms(&self) -> u64 {
        let stored = self.rules.stored(self.rules.uid).into_iter().flatten();
        let fellows = self
            .others()
            .filter(|other| other.desk.owner == self.rules.uid);
        let declared = fellows
            .flat_map(|other| &other.card.declared)
            .map(|declared| declared.made_ms);
        let times = stored
            .filter_map(|(_, limits)| limits.max_set_at_ms)
            .chain(declared);
        times
            .filter(|ms| *ms < u64::MAX)
            .fold(crate::sys::now_ms(), u64::max)
    }

    /// The time to put on a job's start or its place in the queue: later than every other job's,
    /// whatever the wall clock says.
    pub fn next_arrival_us(&self) -> u64 {
        let jobs = self.others().filter(|other| other.card.is_job);
        let latest = |card: &crate::state::records::Card| {
            let queued_us = card.wish.as_ref().map_or(0, |(_, since_us)| *since_us);
            queued_us
                .saturating_add(1)
                .max(card.started_ms.saturating_add(1).saturating_mul(1000))
        };
        jobs.map(|job| latest(job.card))
            .fold(crate::sys::since_epoch().as_micros() as u64, u64::max)
    }

    /// Has the next refresh look at every folder, in `path`.
    pub fn rescan_in(&mut self, path: &Path) {
        path.clone_into(&mut self.path);
        self.scanned = None;
    }

    /// Call after changing `rules`, or the card in `own`.
    pub fn reshape(&mut self) {
        self.is_reshaped = true;
        self.rebuild();
    }

    /// Reads everybody's accounts. What cannot be read stays as it was.
    pub fn refresh(&mut self, sweep: Sweep) {
        // Between this process's last write and its reads, as the settling of claims requires.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        // A member that has vanished may have just moved, to a slot or a book that was read too early.
        if !self.read_books(sweep) {
            self.read_books(sweep);
        }
        self.rebuild();
    }

    /// `false` if a member has vanished, or the program has closed a book's descriptor.
    fn read_books(&mut self, sweep: Sweep) -> bool {
        if self.scanned.is_none() || self.state.as_ref().and_then(State::stamp) != self.scanned {
            _ = self.scan();
        }
        let mut is_whole = true;
        for book in &mut self.books {
            match book.refresh(sweep) {
                Ok(true) if self.is_member && book.desk.owner == self.rules.uid => _ = book.tidy(),
                Ok(_) => {}
                Err(_) => (is_whole, self.scanned) = (false, None),
            }
            is_whole &= !std::mem::take(&mut book.has_lost_somebody);
            self.is_reshaped |= std::mem::take(&mut book.is_reshaped);
        }
        is_whole
    }

    fn rebuild(&mut self) {
        if std::mem::take(&mut self.is_reshaped) {
            self.layout = Layout::build(&self.rules, &self.books, &self.own.card);
            self.resolved.clear();
        }
    }

    /// Lists the users' folders. Trouble with another user's is no error.
    fn scan(&mut self) -> Result<()> {
        let before = self.books.len();
        self.books.retain(Book::is_in_use);
        self.is_reshaped |= self.books.len() != before;
        self.scanned = None;
        self.problems.clear();
        self.state = State::find(&self.path, self.rules.uid)
            .inspect_err(|error| self.problems.push(error.clone()))?;
        let Some(state) = &self.state else {
            return Ok(());
        };
        let stamp = state.stamp().filter(Stamp::is_settled);
        self.is_reshaped |=
            std::mem::replace(&mut self.rules.is_shared, state.is_shared) != state.is_shared;
        self.desks = state.desks()?;
        self.scanned = stamp;
        let mut outcome = Ok(());
        for desk in self.desks.clone() {
            // Root's standing groups are everybody's limits.
            let is_own = desk.owner == self.rules.uid;
            let results = [
                (self.open_book(&desk), is_own),
                (self.read_stores(&desk), is_own || desk.owner == ROOT),
            ];
            for (result, is_needed) in results {
                let Err(error) = result else { continue };
                if is_needed {
                    outcome = Err(error.clone());
                }
                self.problems.push(error);
            }
        }
        self.is_reshaped |= self.rules.forget_the_departed(&self.desks);
        outcome
    }

    fn open_book(&mut self, desk: &Desk) -> Result<()> {
        let current = desk.stamp(Account::FILE).map(|stamp| stamp.identity);
        if !self
            .books
            .iter()
            .any(|book| Some(book.identity()) == current)
        {
            self.books.extend(Book::open(desk)?);
            // Each costs the program a descriptor, and a user can replace their file without end.
            let is_theirs =
                |book: &Book| book.desk.owner == desk.owner && desk.owner != self.rules.uid;
            if self.books.iter().filter(|book| is_theirs(book)).count() > MAX_BOOKS_OF_ONE_USER
                && let Some(oldest) = self.books.iter().position(is_theirs)
            {
                self.books.remove(oldest);
                self.is_reshaped = true;
            }
        }
        Ok(())
    }

    fn read_stores(&mut self, desk: &Desk) -> Result<()> {
        let results =
            [store::STORED, store::CONFIGURED].map(|name| self.rules.read_store(desk, name));
        self.is_reshaped |= results.contains(&Ok(true));
        results.into_iter().try_for_each(|result| result.map(drop))
    }

    /// Copies the limits that this process's groups have from other members. `true` if the card changed.
    pub fn adopt(&mut self) -> bool {
        let adopt = |roster: &Self| {
            let mut own = roster.own.clone();
            let fellows = roster
                .others()
                .filter(|other| other.desk.owner == roster.rules.uid);
            let is_news =
                fellows.fold(false, |is_news, other| own.adopt_from(other.card) | is_news);
            (own, is_news)
        };
        let (mut own, mut is_news) = adopt(self);
        if is_news {
            // What only the dead carry has ended.
            self.refresh(Sweep::Now);
            (own, is_news) = adopt(self);
        }
        self.own = own;
        is_news
    }
}
