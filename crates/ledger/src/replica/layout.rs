//! The tree of groups, and each account's place in it. It is built again only when its shape changes.
//!
//! The machine's groups are on top. Under each, every user who is in it has a group with the same
//! path, and that user's own groups are below that one.

use super::accounts::AccountTable;
use super::standing::StandingLimits;
use crate::format::{DeclaredLimits, MemberRecord};
use crate::os;
use cuota_config::{DeviceInfo, GroupKey, GroupLimits, Limit, Uid};
use cuota_policy::groups::{Group, seniority};
use cuota_policy::{Bytes, DeviceId};
use std::collections::HashMap;

/// The most devices, and limits on one group, to take from other users' records, which may hold anything.
const MAX_FOREIGN: usize = 256;
/// Past this many groups of another user, the rest count as part of the group above.
const MAX_FOREIGN_GROUPS: usize = 1024;

pub struct Node {
    pub key: GroupKey,
    pub parent: Option<usize>,
    billed_to: Option<usize>,
    pub limits: GroupLimits,
    reserved: Limit,
    is_imposed: bool,
    rank: u8,
}

/// Where another member's account is stored, and where it belongs in the tree.
#[derive(Clone, Copy)]
pub struct Entry {
    pub table: usize,
    pub slot: u32,
    pub node: usize,
    pub device: Option<DeviceId>,
    pub is_job: bool,
    /// The member's record has been lost, so the account may be on any device.
    pub is_unknown: bool,
}

#[derive(Default)]
pub struct Layout {
    /// Parents come before their children.
    pub nodes: Vec<Node>,
    pub index: HashMap<GroupKey, usize>,
    pub entries: Vec<Entry>,
    /// This process's group.
    pub leaf: usize,
    /// Every device that a member uses, with its size.
    pub devices: Vec<(DeviceId, Bytes)>,
    /// When the first of the reservations expires.
    expires_at_ms: Option<u64>,
    /// How many groups each other user has.
    foreign: HashMap<Uid, usize>,
}

impl Layout {
    pub fn build(standing: &StandingLimits, tables: &[AccountTable], own: &MemberRecord) -> Self {
        let mut layout = Self::default();
        for key in [GroupKey::default()].into_iter().chain(standing.keys()) {
            layout.node(standing, key);
        }
        layout.leaf = layout.add_member(standing, standing.uid, own);

        // A member that is moving to a new table is in both for a moment. The later revision counts.
        let mut latest = HashMap::new();
        for (index, table) in tables.iter().enumerate() {
            let owner = table.dir.owner;
            for (slot, account) in (0..).zip(&table.accounts) {
                let Some(account) =
                    account.filter(|it| (owner, it.member) != (standing.uid, own.id))
                else {
                    continue;
                };
                let member = table.member_of(&account);
                let node = match member {
                    Some(member) => layout.add_member(standing, owner, member),
                    // Until its record is written again, the member may be in this very group.
                    None if owner == standing.uid => layout.leaf,
                    None => layout.add_member(standing, owner, &MemberRecord::default()),
                };
                let device =
                    member.and_then(|it| it.devices.get(usize::from(account.device_index)));
                let entry = Entry {
                    table: index,
                    slot,
                    node,
                    device: device.map(|(id, _)| *id),
                    is_job: member.is_some_and(|member| member.is_job),
                    is_unknown: member.is_none(),
                };
                let (key, end) = (
                    (owner, account.member, account.device_index),
                    layout.entries.len(),
                );
                let (revision, at) = latest.entry(key).or_insert((account.revision, end));
                if *at == end {
                    layout.entries.push(entry);
                } else if account.revision > *revision {
                    (*revision, layout.entries[*at]) = (account.revision, entry);
                }
            }
        }
        layout.rank_reservations(standing);
        let expiries = layout.nodes.iter().map(|it| it.limits.min_expires_at_ms);
        layout.expires_at_ms = expiries.flatten().min();
        layout
    }

    /// Whether a reservation has ended since this was built.
    pub fn has_expired(&self) -> bool {
        self.expires_at_ms.is_some_and(|end| os::now_ms() >= end)
    }

    fn rank_reservations(&mut self, standing: &StandingLimits) {
        let nodes = &self.nodes;
        let is_users = |index: &usize| !nodes[*index].is_imposed && nodes[*index].limits.has_min();
        let reserving: Vec<_> = (0..nodes.len()).filter(is_users).collect();
        // A reservation inside another of the same user is a part of that one.
        let made = |index: &usize| {
            let lineage = std::iter::successors(Some(*index), |index| nodes[*index].parent);
            let key = &nodes[lineage.filter(is_users).last().unwrap_or(*index)].key;
            let owner = key.owner.unwrap_or_default();
            (standing.reserved_since_ms(owner, &key.path), owner)
        };
        let ranks = seniority::ranks(&Vec::from_iter(reserving.iter().map(made)));
        for (index, rank) in reserving.into_iter().zip(ranks) {
            self.nodes[index].rank = rank;
        }
    }

    fn add_member(&mut self, standing: &StandingLimits, user: Uid, member: &MemberRecord) -> usize {
        let (owner, is_own) = (Some(user), user == standing.uid);
        let key = |path| GroupKey { owner, path };
        let leaf = self.node(standing, key(member.group.clone()));
        for declared in &member.declared {
            let node = self.node(standing, key(member.group.ancestor(declared.depth.into())));
            let node = &mut self.nodes[node];
            let known = node.reserved.lists() + node.limits.max.as_ref().map_or(0, Limit::lists);
            if is_own || known < MAX_FOREIGN {
                node.declare(declared);
            }
        }
        for device in &member.devices {
            let has_room = is_own || self.devices.len() < MAX_FOREIGN;
            if has_room && self.devices.iter().all(|known| known.0 != device.0) {
                self.devices.push(*device);
            }
        }
        leaf
    }

    /// Finds or makes a group, and all above it.
    fn node(&mut self, standing: &StandingLimits, key: GroupKey) -> usize {
        if let Some(index) = self.index.get(&key) {
            return *index;
        }
        let above = key
            .path
            .parent()
            .map(|path| self.node(standing, GroupKey { path, ..key }));
        let path = key.path.clone();
        let shared = key
            .owner
            .and(self.index.get(&GroupKey { owner: None, path }));
        let (parent, billed_to) = shared.map_or((above, None), |shared| (Some(*shared), above));
        let other_user = key.owner.filter(|owner| *owner != standing.uid);
        if let (Some(owner), Some(parent), None) = (other_user, parent, billed_to) {
            let count = self.foreign.entry(owner).or_default();
            if *count >= MAX_FOREIGN_GROUPS && !key.path.is_root() {
                return parent;
            }
            *count += 1;
        }
        self.index.insert(key.clone(), self.nodes.len());
        let has_users_min = |user| standing.machine.limits_of_user(user).min.is_some();
        self.nodes.push(Node {
            limits: standing.limits(&key),
            is_imposed: key
                .owner
                .is_none_or(|user| key.path.is_root() && has_users_min(user)),
            rank: 0,
            key,
            parent,
            billed_to,
            reserved: Limit::default(),
        });
        self.nodes.len() - 1
    }

    /// The groups with their limits on one device, holding nothing yet.
    pub fn groups_on(&self, device: &DeviceInfo) -> Vec<Group> {
        let amount = |limit: &Option<Limit>| limit.as_ref()?.for_device(device);
        let group = |node: &Node| Group {
            parent: node.parent,
            billed_to: node.billed_to,
            is_imposed: node.is_imposed,
            rank: node.rank,
            max: amount(&node.limits.max),
            total_max: node.total_max(),
            min: amount(&node.limits.min).filter(|min| *min > Bytes::ZERO),
            low: amount(&node.limits.low).filter(|low| *low > Bytes::ZERO),
            reserved: node.reserved.for_device(device).unwrap_or_default(),
            ..Group::default()
        };
        self.nodes.iter().map(group).collect()
    }

    /// Whether there is any reservation, or a job that may be about to make one.
    pub fn has_reservations(&self) -> bool {
        let has_min = |node: &Node| {
            node.limits
                .min
                .iter()
                .chain([&node.reserved])
                .any(Limit::is_set)
        };
        let is_reserving = |entry: &Entry| entry.is_job && entry.device.is_some();
        self.nodes.iter().any(has_min) || self.entries.iter().any(is_reserving)
    }
}

impl Node {
    fn declare(&mut self, declared: &DeclaredLimits) {
        let limits = &mut self.limits;
        self.reserved = std::mem::take(&mut self.reserved).and(&declared.reserved);
        limits.lend = limits.lend.or(declared.lends.then_some(true));
        if limits.max_set_at_ms <= Some(declared.made_ms) {
            limits.max = Some(limits.max.take().unwrap_or_default().and(&declared.max));
        }
    }

    pub fn total_max(&self) -> Option<Bytes> {
        self.limits.total_max.filter(|sum| *sum < Bytes::MAX)
    }
}
