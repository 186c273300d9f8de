//! The standing limits: the machine's file, the user's file, and what the command has stored.

use crate::error::{LedgerError, Result};
use crate::settings::config::{Config, GroupLimits};
use crate::state::folder::Desk;
use crate::state::store::{self, CONFIGURED, Groups, STORED};
use crate::sys::Stamp;
use crate::users::{ROOT, Uid};
use crate::{GroupKey, GroupPath, Settings};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub struct Rules {
    pub machine: Config,
    pub user: Config,
    pub uid: Uid,
    pub is_shared: bool,
    /// By owner and file name.
    stores: BTreeMap<(Uid, &'static str), Store>,
}

/// How long another user's groups outlast their folder, in case it is being written again.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Store {
    /// That of the file last read, if it can be trusted.
    stamp: Option<Stamp>,
    /// What was wrong with that file.
    error: Option<LedgerError>,
    /// From the last one that was sound.
    groups: Option<Groups>,
    missing_since: Option<Instant>,
}

impl Rules {
    pub fn new(settings: &Settings, uid: Uid) -> Self {
        Self {
            machine: settings.machine.clone(),
            user: settings.user.clone(),
            uid,
            is_shared: false,
            stores: BTreeMap::new(),
        }
    }

    /// `true` if anything changed. A file that is missing or damaged leaves what was last read.
    pub fn read_store(&mut self, desk: &Desk, name: &'static str) -> Result<bool> {
        let key = (desk.owner, name);
        let Some(stamp) = desk.stamp(name).filter(|_| key != (self.uid, CONFIGURED)) else {
            return Ok(false);
        };
        let known = self.stores.entry(key).or_default();
        if known.stamp == Some(stamp) {
            return known.error.clone().map_or(Ok(false), Err);
        }
        let is_settled = stamp.is_settled();
        // A failure to open may be this process's, and pass.
        let folder = desk.open()?;
        let Some(file) = folder.read(name)? else {
            return Ok(false);
        };
        let read = store::parse(file, &folder.path.join(name));
        (known.stamp, known.error) = (is_settled.then_some(stamp), read.as_ref().err().cloned());
        let groups = Some(read?);
        let changed = known.groups != groups;
        known.groups = groups;
        Ok(changed)
    }

    /// `true` if any were forgotten.
    pub fn forget_the_departed(&mut self, desks: &[Desk]) -> bool {
        let before = self.stores.len();
        self.stores.retain(|(owner, _), store| {
            let is_here = *owner == self.uid || desks.iter().any(|desk| desk.owner == *owner);
            store.missing_since =
                (!is_here).then(|| store.missing_since.unwrap_or_else(Instant::now));
            store
                .missing_since
                .is_none_or(|since| since.elapsed() < GRACE)
        });
        self.stores.len() != before
    }

    pub fn remember_stored(&mut self, groups: Groups) {
        self.stores.entry((self.uid, STORED)).or_default().groups = Some(groups);
    }

    pub fn stored(&self, owner: Uid) -> Option<&Groups> {
        self.store(owner, STORED)
    }

    fn store(&self, owner: Uid, name: &'static str) -> Option<&Groups> {
        self.stores.get(&(owner, name))?.groups.as_ref()
    }

    /// What the command stored and what the file says, for the machine or for one user.
    fn layers(&self, owner: Option<Uid>) -> [Option<&Groups>; 2] {
        // In a shared state, what root sets is the machine's.
        let stored_by = match owner {
            None => self.is_shared.then_some(ROOT),
            Some(ROOT) if self.is_shared => None,
            Some(owner) => Some(owner),
        };
        let configured = match owner {
            None => Some(&self.machine.groups),
            Some(owner) if owner == self.uid => Some(&self.user.groups),
            Some(owner) => self.store(owner, CONFIGURED),
        };
        [stored_by.and_then(|owner| self.stored(owner)), configured]
    }

    /// Every group that stands with or without members, the machine's first.
    pub fn standing(&self) -> Vec<GroupKey> {
        let mut owners: Vec<_> = self.stores.keys().map(|(owner, _)| Some(*owner)).collect();
        owners.extend([None, Some(self.uid)]);
        owners.sort();
        owners.dedup();
        let paths = |owner| {
            self.layers(owner)
                .into_iter()
                .flatten()
                .flat_map(Groups::keys)
        };
        let keys = |owner| {
            paths(owner).map(move |path: &GroupPath| GroupKey {
                owner,
                path: path.clone(),
            })
        };
        // A user's `min` is held for them while they run nothing.
        let named_users = self
            .machine
            .users
            .keys()
            .flatten()
            .filter(|uid| self.is_shared || **uid == self.uid);
        let named_users = named_users.map(|uid| GroupKey {
            owner: Some(*uid),
            path: GroupPath::default(),
        });
        owners
            .into_iter()
            .flat_map(keys)
            .chain(named_users)
            .collect()
    }

    /// What has been set on the group itself. `None` if it does not stand.
    pub fn set_on(&self, key: &GroupKey) -> Option<GroupLimits> {
        let entries = self
            .layers(key.owner)
            .into_iter()
            .filter_map(|groups| groups?.get(&key.path));
        entries
            .cloned()
            .reduce(|stored, configured| stored.over(&configured))
    }

    /// The same, held to the machine's limit for the user if it is a user's top group.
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
        imposed.max = Some(
            imposed
                .max
                .unwrap_or_default()
                .and(&own.max.clone().unwrap_or_default()),
        );
        imposed.total_max = imposed.total_max.into_iter().chain(own.total_max).min();
        imposed.over(&own)
    }
}
