//! One process's copy of the whole ledger, kept fresh at little cost.

mod accounts;
mod eviction;
mod layout;
mod others;
mod own;
mod room;
mod standing;

pub use accounts::Sweep;
pub use others::{Neighbour, OtherAccount, Peer, UsageReader, describe_neighbours};
pub use own::{MAX_DEVICES, OwnRecords};
pub use room::{Refusal, View};

use crate::error::{LedgerError, Result};
use crate::format::{Account, Record};
use crate::os::{self, Status};
use crate::storage::{StateDir, UserDir, groups_file, lock};
use accounts::AccountTable;
use cuota_config::users::{ROOT, Uid};
use cuota_config::{DeviceInfo, Settings};
use cuota_policy::groups::Group;
use layout::Layout;
use standing::StandingLimits;
use std::mem;
use std::path::{Path, PathBuf};

/// Each table costs the program a descriptor, and a user can replace their file without end.
const MAX_TABLES_OF_ONE_USER: usize = 4;

#[derive(Default)]
pub struct Replica {
    path: PathBuf,
    pub uid: Uid,
    /// `None` until the folder exists.
    pub state: Option<StateDir>,
    /// The state folder's status at the last scan. `None` forces a scan.
    scanned: Option<Status>,
    pub user_dirs: Vec<UserDir>,
    /// The tables that have a live member, oldest first.
    tables: Vec<AccountTable>,
    /// What could not be read at the last scan.
    pub problems: Vec<LedgerError>,
    pub standing: StandingLimits,
    pub own: OwnRecords,
    pub layout: Layout,
    is_layout_stale: bool,
    /// The layout's limits on each known device, worked out at first need.
    resolved: Vec<(DeviceInfo, Vec<Group>)>,
    /// Devices that the command has asked about, which members may not be using yet.
    listed: Vec<DeviceInfo>,
    /// A member may erase its user's dead accounts. An observer writes nothing.
    pub is_member: bool,
}

impl Replica {
    /// Fails if the folder, or this user's part of it, cannot be trusted or read.
    pub fn open(settings: &Settings, own: OwnRecords) -> Result<Self> {
        let (replica, scanned) = Self::open_leniently(settings, own);
        scanned.map(|()| replica)
    }

    /// Whatever could be read, and the result of [`Replica::open`].
    pub fn open_leniently(settings: &Settings, own: OwnRecords) -> (Self, Result<()>) {
        let mut replica = Self {
            path: settings.state_path().to_owned(),
            uid: settings.uid(),
            standing: StandingLimits::new(settings),
            own,
            is_layout_stale: true,
            ..Self::default()
        };
        let scanned = replica.scan();
        if replica.standing.stored(replica.uid).is_none()
            && let Some(groups) = groups_file::spare(settings)
        {
            replica.standing.remember_stored(groups);
        }
        replica.refresh(Sweep::Now);
        replica
            .own
            .set_times(replica.next_limit_ms(), replica.next_arrival_us());
        replica.rebuild_layout();
        (replica, scanned)
    }

    /// The time to put on a new limit: now, or that of the user's latest limit if the wall clock
    /// has since been set back.
    pub fn next_limit_ms(&self) -> u64 {
        let stored = self.standing.stored(self.uid).into_iter().flatten();
        let stored = stored.filter_map(|(_, limits)| limits.max_set_at_ms);
        let same_user = self.others().filter(|other| other.dir.owner == self.uid);
        let declared = same_user.flat_map(|other| &other.member.declared);
        let times = stored.chain(declared.map(|declared| declared.made_ms));
        times
            .filter(|ms| *ms < u64::MAX)
            .fold(os::now_ms(), u64::max)
    }

    /// The time to put on a job's start or its place in the queue: later than every other job's,
    /// whatever the wall clock says.
    pub fn next_arrival_us(&self) -> u64 {
        let after = |OtherAccount { member, .. }| {
            let queued_us = member.queued.as_ref().map_or(0, |(_, since_us)| *since_us);
            let started_us = member.started_ms.saturating_add(1).saturating_mul(1000);
            started_us.max(queued_us.saturating_add(1))
        };
        let jobs = self.others().filter(|other| other.member.is_job);
        jobs.map(after)
            .fold(os::since_epoch().as_micros() as u64, u64::max)
    }

    /// Makes the next refresh list every folder, in the state at `path`.
    pub fn rescan_in(&mut self, path: &Path) {
        (self.path, self.scanned) = (path.to_owned(), None);
    }

    /// Call after changing `standing`, or the member record in `own`.
    pub fn rebuild_layout(&mut self) {
        self.layout = Layout::build(&self.standing, &self.tables, &self.own.member);
        self.is_layout_stale = false;
        self.resolved.clear();
    }

    /// Reads everybody's accounts. What cannot be read stays as it was.
    pub fn refresh(&mut self, sweep: Sweep) {
        // Claims settle only if this process's last write is visible before it reads.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        // A member that has vanished may have just moved, to a slot or a table that was read too early.
        if !self.read_tables(sweep) {
            self.read_tables(sweep);
        }
        if self.is_layout_stale || self.layout.has_expired() {
            self.rebuild_layout();
        }
    }

    /// `false` if a member has vanished, or the program has closed a table's descriptor.
    fn read_tables(&mut self, sweep: Sweep) -> bool {
        if self.scanned.is_none() || self.state.as_ref().and_then(StateDir::status) != self.scanned
        {
            _ = self.scan();
        }
        let mut is_whole = true;
        for table in &mut self.tables {
            match table.refresh(sweep) {
                Ok(true) if self.is_member && table.dir.owner == self.uid => _ = table.erase_dead(),
                Ok(_) => {}
                Err(_) => (is_whole, self.scanned) = (false, None),
            }
            is_whole &= !mem::take(&mut table.has_lost_account);
            self.is_layout_stale |= mem::take(&mut table.has_changed_shape);
        }
        is_whole
    }

    /// Lists the users' folders. Trouble with another user's is a problem to show, and no error.
    fn scan(&mut self) -> Result<()> {
        let before = self.tables.len();
        self.tables.retain(AccountTable::is_in_use);
        self.is_layout_stale |= self.tables.len() != before;
        self.scanned = None;
        self.problems.clear();
        let found = StateDir::find(&self.path, self.uid, self.state.as_ref());
        self.state = found.inspect_err(|error| self.problems.push(error.clone()))?;
        let Some(state) = &self.state else {
            return Ok(());
        };
        let status = state.status().filter(Status::is_settled);
        self.is_layout_stale |= self.standing.is_shared != state.is_shared;
        self.standing.is_shared = state.is_shared;
        (self.user_dirs, self.scanned) = (state.user_dirs()?, status);
        let mut outcome = Ok(());
        for dir in self.user_dirs.clone() {
            let is_own = dir.owner == self.uid;
            let table = self.open_tables(&dir).err().map(|error| (error, is_own));
            // Root's standing groups are everybody's limits.
            let groups = self
                .read_groups(&dir)
                .err()
                .map(|error| (error, is_own || dir.owner == ROOT));
            for (error, is_needed) in table.into_iter().chain(groups) {
                if is_needed {
                    outcome = Err(error.clone());
                }
                self.problems.push(error);
            }
        }
        self.is_layout_stale |= self.standing.forget_removed_users(&self.user_dirs);
        outcome
    }

    fn open_tables(&mut self, dir: &UserDir) -> Result<()> {
        // In this order, a table that is set aside in between is not missed.
        self.open_table(dir, Account::FILE)?;
        let aside = lock::set_aside::<Account>();
        match dir.status_of(&aside) {
            Some(_) => self.open_table(dir, &aside),
            None => Ok(()),
        }
    }

    fn open_table(&mut self, dir: &UserDir, name: &str) -> Result<()> {
        let current = dir.status_of(name).map(|status| status.id);
        let mut open = self.tables.iter_mut();
        if let Some(table) = open.find(|table| Some(table.file.id) == current) {
            // The program may have closed the folder's descriptor, and left the table's open.
            table.dir = dir.clone();
            return Ok(());
        }
        self.tables.extend(AccountTable::open(dir, name)?);
        let is_theirs = |index: &usize| self.tables[*index].dir.owner == dir.owner;
        let theirs: Vec<_> = (0..self.tables.len()).filter(is_theirs).collect();
        if dir.owner != self.uid && theirs.len() > MAX_TABLES_OF_ONE_USER {
            self.tables.remove(theirs[0]);
            self.is_layout_stale = true;
        }
        Ok(())
    }

    fn read_groups(&mut self, dir: &UserDir) -> Result<()> {
        let files = [groups_file::STORED, groups_file::CONFIGURED];
        let mut changed = files.map(|name| self.standing.read_file(dir, name));
        if dir.owner == self.uid {
            // This process has the original of that copy, and needs only the times in it.
            changed[1] = Ok(changed[1] == Ok(true));
        }
        self.is_layout_stale |= changed.contains(&Ok(true));
        changed.into_iter().try_for_each(|result| result.map(drop))
    }

    /// Copies the limits that other members have declared for this process's groups. `true` if any
    /// were new.
    pub fn adopt_limits(&mut self) -> bool {
        let adopt = |replica: &Self| {
            let (mut own, mut is_new) = (replica.own.clone(), false);
            for other in replica
                .others()
                .filter(|other| other.dir.owner == replica.uid)
            {
                is_new |= own.adopt_from(other.member);
            }
            (own, is_new)
        };
        let (mut own, mut is_new) = adopt(self);
        if is_new {
            // A limit that only exited members declared no longer applies.
            self.refresh(Sweep::Now);
            (own, is_new) = adopt(self);
        }
        self.own = own;
        is_new
    }
}
