//! The standing limits: the machine's file, the user's file, and what the command has stored.

use crate::error::{LedgerError, Result};
use crate::os::{self, Status};
use crate::storage::UserDir;
use crate::storage::groups_file::{self, CONFIGURED, Groups, STORED};
use cuota_config::users::{ROOT, Uid};
use cuota_config::{GroupKey, GroupLimits, GroupPath, Settings, file::Config};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// How long another user's groups outlast their folder, in case it is being written again.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct StandingLimits {
    pub machine: Config,
    pub user: Config,
    pub uid: Uid,
    pub is_shared: bool,
    /// By owner and file name.
    files: BTreeMap<(Uid, &'static str), CachedFile>,
}

#[derive(Default)]
struct CachedFile {
    /// The file's status when it was last read, if any later change must alter it.
    status: Option<Status>,
    /// What was wrong with the file then.
    error: Option<LedgerError>,
    /// From the last version that had no error.
    groups: Option<Groups>,
    missing_since: Option<Instant>,
}

impl StandingLimits {
    pub fn new(settings: &Settings) -> Self {
        Self {
            machine: settings.machine.clone(),
            user: settings.user.clone(),
            uid: settings.uid(),
            ..Self::default()
        }
    }

    /// `true` if anything changed. A file that is missing or damaged leaves what was last read.
    pub fn read_file(&mut self, dir: &UserDir, name: &'static str) -> Result<bool> {
        let key = (dir.owner, name);
        let Some(status) = dir.status_of(name) else {
            return Ok(false);
        };
        let known = self.files.entry(key).or_default();
        if known.status == Some(status) {
            return known.error.clone().map_or(Ok(false), Err);
        }
        let settled = Some(status).filter(Status::is_settled);
        // A failure to open is not cached, because it may be this process's own, and pass.
        let Some(file) = dir.open()?.read(name)? else {
            return Ok(false);
        };
        let read = groups_file::parse(&file, &dir.path.join(name));
        (known.status, known.error) = (settled, read.as_ref().err().cloned());
        Ok(known.groups.replace(read?) != known.groups)
    }

    /// `true` if any user's groups were forgotten.
    pub fn forget_removed_users(&mut self, dirs: &[UserDir]) -> bool {
        let (before, now) = (self.files.len(), os::now());
        self.files.retain(|(owner, _), file| {
            let is_here = *owner == self.uid || dirs.iter().any(|dir| dir.owner == *owner);
            file.missing_since = (!is_here).then(|| file.missing_since.unwrap_or(now));
            file.missing_since.is_none_or(|since| now < since + GRACE)
        });
        self.files.len() != before
    }

    pub fn remember_stored(&mut self, groups: Groups) {
        self.files.entry((self.uid, STORED)).or_default().groups = Some(groups);
    }

    pub fn stored(&self, owner: Uid) -> Option<&Groups> {
        self.files.get(&(owner, STORED))?.groups.as_ref()
    }

    /// What the command stored and then what the configuration says, for the machine or for one user.
    fn layers(&self, owner: Option<Uid>) -> impl Iterator<Item = &Groups> {
        // In a shared state, what root sets is the machine's.
        let stored = match owner {
            None => self.stored(ROOT).filter(|_| self.is_shared),
            Some(ROOT) if self.is_shared => None,
            Some(owner) => self.stored(owner),
        };
        let configured = match owner {
            None => Some(&self.machine.groups),
            Some(owner) if owner == self.uid => Some(&self.user.groups),
            Some(owner) => self
                .files
                .get(&(owner, CONFIGURED))
                .and_then(|file| file.groups.as_ref()),
        };
        stored.into_iter().chain(configured)
    }

    /// Every group that exists with or without members, the machine's first.
    pub fn keys(&self) -> Vec<GroupKey> {
        let mut owners = BTreeSet::from([None, Some(self.uid)]);
        owners.extend(self.files.keys().map(|(owner, _)| Some(*owner)));
        let mut keys = Vec::new();
        for owner in owners {
            let entries = self.layers(owner).flatten();
            let lasting = entries.filter(|(_, limits)| limits.unexpired(os::now_ms).is_some());
            let paths = lasting.map(|(path, _)| path.clone());
            keys.extend(paths.map(|path| GroupKey { owner, path }));
        }
        // A user's `min` is held for them while they run nothing.
        for owner in self.machine.users.keys().copied() {
            if owner.is_some_and(|uid| self.is_shared || uid == self.uid) {
                let path = GroupPath::default();
                keys.push(GroupKey { owner, path });
            }
        }
        keys
    }

    /// What has been set on the group itself. `None` if it is not a standing group.
    pub fn set_on(&self, key: &GroupKey) -> Option<GroupLimits> {
        let entries = self
            .layers(key.owner)
            .filter_map(|groups| groups.get(&key.path)?.unexpired(os::now_ms));
        entries.reduce(|stored, configured| stored.over(&configured))
    }

    /// When a user's group got its `min`. The first release recorded no time, so its reservations
    /// are the oldest, and one that other users cannot see yet is the newest.
    pub fn reserved_since_ms(&self, owner: Uid, path: &GroupPath) -> u64 {
        let since = |name| {
            let groups = self.files.get(&(owner, name))?.groups.as_ref()?;
            let limits = groups.get(path)?.unexpired(os::now_ms)?;
            limits.min.map(|_| limits.min_set_at_ms.unwrap_or(0))
        };
        (since(STORED).or_else(|| since(CONFIGURED))).unwrap_or(u64::MAX)
    }

    /// The same, within the machine's limit for the user if it is a user's top group.
    pub fn limits(&self, key: &GroupKey) -> GroupLimits {
        let mut own = self.set_on(key).unwrap_or_default();
        let Some(owner) = key.owner else { return own };
        own.max_set_at_ms = self
            .stored(owner)
            .and_then(|groups| groups.get(&key.path)?.max_set_at_ms);
        if !key.path.is_root() {
            return own;
        }
        let mut imposed = self.machine.limits_of_user(owner);
        let own_max = own.max.take().unwrap_or_default();
        imposed.max = Some(imposed.max.unwrap_or_default().and(&own_max));
        imposed.total_max = imposed.total_max.into_iter().chain(own.total_max).min();
        imposed.over(&own)
    }
}
