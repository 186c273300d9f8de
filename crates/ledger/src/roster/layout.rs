//! The tree of groups, and where each account hangs in it. Built again only when its shape changes.
//!
//! The machine's groups are on top. Under each, every user who is in it has a group with the same
//! path, and their own groups hang from that.

use super::book::Book;
use super::rules::Rules;
use crate::state::records::{Card, Declaration, Token};
use crate::{DeviceInfo, GroupKey, GroupLimits, GroupPath, Limit, Uid};
use cuota_policy::groups::Group;
use cuota_policy::{Bytes, DeviceId};
use std::collections::HashMap;

/// Another user's cards may hold anything, and must not take long to read.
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
}

/// Another member's account.
#[derive(Clone, Copy)]
pub struct Entry {
    pub book: usize,
    pub slot: u32,
    pub node: usize,
    pub device: Option<DeviceId>,
    pub is_job: bool,
    /// Its card has been lost, so it may be on any device.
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
    /// How many groups each other user has.
    foreign: HashMap<Uid, usize>,
}

impl Layout {
    pub fn build(rules: &Rules, books: &[Book], own: &Card) -> Self {
        let mut layout = Self::default();
        layout.node(rules, GroupKey::default());
        for key in rules.standing() {
            layout.node(rules, key);
        }
        layout.leaf = layout.add_member(rules, rules.uid, own);

        // A member that is moving to a new state, or has just moved, is written down twice.
        let mut latest: HashMap<(Uid, Token, u8), (u32, usize)> = HashMap::new();
        for (book_index, book) in books.iter().enumerate() {
            let owner = book.desk.owner;
            for (slot, account) in (0..).zip(&book.accounts) {
                let Some(account) =
                    account.filter(|account| (owner, account.token) != (rules.uid, own.token))
                else {
                    continue;
                };
                let card = book.card_of(&account);
                let node = match card {
                    Some(card) => layout.add_member(rules, owner, card),
                    // Until its card is written again, it may be in this very group.
                    None if owner == rules.uid => layout.leaf,
                    None => layout.add_member(rules, owner, &Card::default()),
                };
                let entry = Entry {
                    book: book_index,
                    slot,
                    node,
                    device: card.and_then(|card| Some(card.device(account.seat)?.0)),
                    is_job: card.is_some_and(|card| card.is_job),
                    is_unknown: card.is_none(),
                };
                let place = (account.revision, layout.entries.len());
                let (revision, at) = latest
                    .entry((owner, account.token, account.seat))
                    .or_insert(place);
                if *at == layout.entries.len() {
                    layout.entries.push(entry);
                } else if account.revision > *revision {
                    (*revision, layout.entries[*at]) = (account.revision, entry);
                }
            }
        }
        layout
    }

    fn add_member(&mut self, rules: &Rules, owner: Uid, card: &Card) -> usize {
        let key = |path| GroupKey {
            owner: Some(owner),
            path,
        };
        let is_own = owner == rules.uid;
        let leaf = self.node(rules, key(card.group.clone()));
        for declaration in &card.declared {
            let node = self.node(rules, key(card.group.ancestor(declaration.depth.into())));
            let node = &mut self.nodes[node];
            let known = node.reserved.lists() + node.limits.max.as_ref().map_or(0, Limit::lists);
            if is_own || known < MAX_FOREIGN {
                node.declare(declaration);
            }
        }
        for (id, total) in &card.devices {
            if (is_own || self.devices.len() < MAX_FOREIGN)
                && self.devices.iter().all(|(known, _)| known != id)
            {
                self.devices.push((*id, *total));
            }
        }
        leaf
    }

    /// Finds or makes a group, and all above it.
    fn node(&mut self, rules: &Rules, key: GroupKey) -> usize {
        if let Some(index) = self.index.get(&key) {
            return *index;
        }
        let above = key
            .path
            .parent()
            .map(|path: GroupPath| self.node(rules, GroupKey { path, ..key }));
        let shared = key.owner.and(self.index.get(&GroupKey {
            owner: None,
            path: key.path.clone(),
        }));
        let (parent, billed_to) = shared.map_or((above, None), |shared| (Some(*shared), above));
        if let (Some(owner), Some(parent), None) = (
            key.owner.filter(|owner| *owner != rules.uid),
            parent,
            billed_to,
        ) {
            let count = self.foreign.entry(owner).or_default();
            if *count >= MAX_FOREIGN_GROUPS && !key.path.is_root() {
                return parent;
            }
            *count += 1;
        }
        self.index.insert(key.clone(), self.nodes.len());
        self.nodes.push(Node {
            limits: rules.limits(&key),
            is_imposed: key.owner.is_none_or(|owner| {
                key.path.is_root() && rules.machine.limits_of_user(owner).min.is_some()
            }),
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
            max: amount(&node.limits.max),
            total_max: node.total_max(),
            min: amount(&node.limits.min).filter(|min| *min > Bytes::ZERO),
            low: amount(&node.limits.low).filter(|low| *low > Bytes::ZERO),
            reserved: node.reserved.for_device(device).unwrap_or_default(),
            ..Group::default()
        };
        self.nodes.iter().map(group).collect()
    }

    /// Including any that a job may be about to make.
    pub fn has_reservations(&self) -> bool {
        let has_min = |node: &Node| {
            node.reserved.is_set() || node.limits.min.as_ref().is_some_and(Limit::is_set)
        };
        self.nodes.iter().any(has_min)
            || self
                .entries
                .iter()
                .any(|entry| entry.is_job && entry.device.is_some())
    }
}

impl Node {
    fn declare(&mut self, declaration: &Declaration) {
        self.reserved = std::mem::take(&mut self.reserved).and(&declaration.reserved);
        if declaration.lends {
            self.limits.lend.get_or_insert(true);
        }
        if self
            .limits
            .max_set_at_ms
            .is_none_or(|set_ms| set_ms <= declaration.made_ms)
        {
            self.limits.max = Some(
                self.limits
                    .max
                    .take()
                    .unwrap_or_default()
                    .and(&declaration.max),
            );
        }
    }

    pub fn total_max(&self) -> Option<Bytes> {
        self.limits.total_max.filter(|sum| *sum < Bytes::MAX)
    }
}
