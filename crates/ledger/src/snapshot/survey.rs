//! Turns the ledger's tree into the one that people are shown.

use super::{GroupReport, GroupUse, Histories, History, MemberReport};
use crate::roster::{Layout, Roster};
use crate::{DeviceInfo, GroupKey, users};
use cuota_policy::Bytes;
use cuota_policy::groups::Tree;

pub(super) struct Survey<'a> {
    pub roster: &'a Roster,
    pub devices: &'a [DeviceInfo],
    pub trees: &'a [Tree],
    pub histories: &'a Histories,
    pub members: &'a [MemberReport],
}

impl Survey<'_> {
    pub fn groups(&self) -> Vec<GroupReport> {
        let Layout { nodes, .. } = &self.roster.layout;
        let mut children = vec![Vec::new(); nodes.len()];
        let mut by_name: Vec<_> = (0..nodes.len()).collect();
        by_name.sort_by_key(|node| {
            std::cmp::Reverse((&nodes[*node].key.path, nodes[*node].key.owner))
        });
        for node in by_name {
            nodes[node]
                .parent
                .into_iter()
                .for_each(|parent| children[parent].push(node));
        }
        let mut groups: Vec<GroupReport> = Vec::new();
        let mut stack = vec![(0, None::<usize>)];
        while let Some((node, parent)) = stack.pop() {
            let mut report = self.group(node);
            // With one user, their part of a machine's group is the whole of it.
            let whole = parent.filter(|parent| {
                !self.roster.rules.is_shared && groups[*parent].key.path == report.key.path
            });
            let is_shown = report.key.path.is_root() && report.key.owner.is_none()
                || self.is_used(&report.key);
            match whole {
                Some(whole) => groups[whole].absorb(report),
                None if is_shown => {
                    (report.parent, report.depth) =
                        (parent, parent.map_or(0, |parent| groups[parent].depth + 1));
                    groups.push(report);
                }
                None => continue,
            }
            let at = whole.unwrap_or(groups.len() - 1);
            stack.extend(children[node].iter().map(|child| (*child, Some(at))));
        }
        groups
    }

    /// The layout also has the group of whoever is looking.
    fn is_used(&self, key: &GroupKey) -> bool {
        let is_inside = |other: &GroupKey| {
            key.path.contains(&other.path) && (key.owner.is_none() || key.owner == other.owner)
        };
        !key.covers(self.roster.rules.uid, &self.roster.own.card.group)
            || self
                .members
                .iter()
                .any(|member| key.covers(member.user, &member.group))
            || self.roster.rules.standing().iter().any(is_inside)
    }

    fn group(&self, node: usize) -> GroupReport {
        let (rules, key) = (&self.roster.rules, &self.roster.layout.nodes[node].key);
        let name = match key.owner.filter(|_| rules.is_shared) {
            Some(owner) if key.path.is_root() => format!("@{}", users::user_name(owner)),
            Some(owner) => format!("@{}/{}", users::user_name(owner), key.path),
            None => key.path.to_string(),
        };
        let use_of = |(device, tree): (&DeviceInfo, &Tree)| {
            let figures = tree.figures(node);
            let mut sizes = self
                .histories
                .range((node, (device.id, Bytes::ZERO))..=(node, (device.id, Bytes::MAX)));
            let history = sizes
                .next()
                .map(|(_, history)| *history)
                .unwrap_or_default();
            GroupUse {
                capacity: tree
                    .tightest(node)
                    .map_or(device.total, |(_, limit)| limit.min(device.total)),
                current: figures.current,
                max: tree.group(node).max,
                min: figures.min,
                low: figures.low,
                promised: figures.committed - figures.current + figures.unused,
                history: History {
                    peak: history.peak.max(figures.current),
                    ..history
                },
            }
        };
        GroupReport {
            key: key.clone(),
            name,
            standing: rules.set_on(key),
            total_max: self.roster.layout.nodes[node].total_max(),
            processes: self
                .members
                .iter()
                .filter(|member| !member.is_job && key.covers(member.user, &member.group))
                .count(),
            devices: self.devices.iter().zip(self.trees).map(use_of).collect(),
            ..GroupReport::default()
        }
    }
}

impl GroupReport {
    fn absorb(&mut self, part: Self) {
        let least =
            |ours: Option<Bytes>, theirs: Option<Bytes>| ours.into_iter().chain(theirs).min();
        self.total_max = least(self.total_max, part.total_max);
        self.standing = [part.standing, self.standing.take()]
            .into_iter()
            .flatten()
            .reduce(|own, imposed| own.over(&imposed));
        for (ours, theirs) in self.devices.iter_mut().zip(part.devices) {
            (ours.capacity, ours.max) = (
                ours.capacity.min(theirs.capacity),
                least(ours.max, theirs.max),
            );
            ours.history.refused = ours.history.refused.saturating_add(theirs.history.refused);
        }
    }
}
