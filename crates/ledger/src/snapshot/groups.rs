//! Turns the ledger's tree of groups into the one that people are shown.

use super::{GroupReport, GroupUse, Histories, MemberReport};
use crate::replica::Replica;
use cuota_config::{DeviceInfo, GroupKey, user_name};
use cuota_policy::Bytes;
use cuota_policy::groups::Tree;
use std::cmp::Reverse;

pub(super) struct Builder<'a> {
    pub replica: &'a Replica,
    pub trees: Vec<(DeviceInfo, Tree)>,
    pub histories: Histories,
    pub members: &'a [MemberReport],
}

impl Builder<'_> {
    pub fn groups(&self) -> Vec<GroupReport> {
        let (nodes, is_shared) = (&self.replica.layout.nodes, self.replica.standing.is_shared);
        let mut children = vec![Vec::new(); nodes.len()];
        let mut by_name: Vec<_> = nodes.iter().enumerate().collect();
        by_name.sort_by_key(|(_, node)| Reverse((&node.key.path, node.key.owner)));
        for (index, node) in by_name {
            node.parent.inspect(|parent| children[*parent].push(index));
        }
        let mut groups: Vec<GroupReport> = Vec::new();
        let mut stack = vec![(0, None::<usize>)];
        while let Some((node, parent)) = stack.pop() {
            let mut report = self.group(node);
            // With one user, their part of a machine's group is the whole of it.
            let whole = parent.filter(|it| !is_shared && groups[*it].key.path == report.key.path);
            match whole {
                Some(whole) => groups[whole].absorb(report),
                None if node == 0 || self.is_used(&report.key) => {
                    report.parent = parent;
                    report.depth = parent.map_or(0, |parent| groups[parent].depth + 1);
                    groups.push(report);
                }
                None => continue,
            }
            let at = whole.unwrap_or(groups.len() - 1);
            stack.extend(children[node].iter().map(|child| (*child, Some(at))));
        }
        groups
    }

    /// False for a group that is in the layout only because the observer's settings name it.
    fn is_used(&self, key: &GroupKey) -> bool {
        let is_inside =
            |it: &GroupKey| key.path.contains(&it.path) && key.owner.or(it.owner) == it.owner;
        !self.replica.is_in(key)
            || self.members.iter().any(|it| key.covers(it.user, &it.group))
            || self.replica.standing.keys().iter().any(is_inside)
    }

    fn group(&self, node: usize) -> GroupReport {
        let (standing, key) = (&self.replica.standing, &self.replica.layout.nodes[node].key);
        let name = match key.owner.filter(|_| standing.is_shared) {
            Some(owner) if key.path.is_root() => format!("@{}", user_name(owner)),
            Some(owner) => format!("@{}/{}", user_name(owner), key.path),
            None => key.path.to_string(),
        };
        let use_of = |(device, tree): &(DeviceInfo, Tree)| {
            let figures = tree.figures(node);
            let (_, mut history) = self
                .histories
                .get(&(node, device.id))
                .copied()
                .unwrap_or_default();
            history.peak = history.peak.max(figures.current);
            GroupUse {
                capacity: tree
                    .tightest(node)
                    .map_or(device.total, |it| it.1.min(device.total)),
                current: figures.current,
                max: tree.group(node).max,
                min: figures.min,
                low: figures.low,
                is_reservation: tree.group(node).has_min(),
                promised: figures.committed - figures.current + figures.unused,
                history,
            }
        };
        let inside = self
            .members
            .iter()
            .filter(|it| key.covers(it.user, &it.group));
        GroupReport {
            key: key.clone(),
            name,
            standing: standing.set_on(key),
            total_max: self.replica.layout.nodes[node].total_max(),
            processes: inside.filter(|member| !member.is_job).count(),
            devices: self.trees.iter().map(use_of).collect(),
            ..GroupReport::default()
        }
    }
}

impl GroupReport {
    /// Merges the only user's part of a machine's group into that group.
    fn absorb(&mut self, part: Self) {
        let least = |ours: Option<Bytes>, theirs| ours.into_iter().chain(theirs).min();
        self.total_max = least(self.total_max, part.total_max);
        let layers = part.standing.into_iter().chain(self.standing.take());
        self.standing = layers.reduce(|own, imposed| own.over(&imposed));
        for (ours, theirs) in self.devices.iter_mut().zip(part.devices) {
            ours.capacity = ours.capacity.min(theirs.capacity);
            ours.is_reservation |= theirs.is_reservation;
            ours.max = least(ours.max, theirs.max);
            ours.history.refused = ours.history.refused.saturating_add(theirs.history.refused);
        }
    }
}
