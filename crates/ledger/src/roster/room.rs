//! What still fits, for this process.

use super::Roster;
use crate::state::records::Account;
use crate::{DeviceInfo, GroupKey, LedgerError};
use cuota_policy::Bytes;
use cuota_policy::groups::{Bound, Cause, Group, Tree, totals};
use std::fmt;

/// Why a charge does not fit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub cause: Cause,
    /// The lowest group that it does not fit. The machine stands for the device.
    pub group: GroupKey,
    pub device: DeviceInfo,
    pub asked: Bytes,
    pub limit: Bytes,
    pub used: Bytes,
    /// Reserved by others and not yet used by them.
    pub promised: Bytes,
    pub room: Bytes,
    /// It would fit, but the others could not be told of it, so the limit would not hold.
    pub unrecorded: Option<Box<LedgerError>>,
}

/// A printable clause: `group "lab" is limited to 1 GiB and holds 900 MiB`.
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            group,
            limit,
            used,
            promised,
            ..
        } = self;
        if let Some(error) = &self.unrecorded {
            return write!(
                f,
                "{group} is limited to {limit}, and this allocation cannot be counted against that: {error}"
            );
        }
        let is_device = *group == GroupKey::default() && *limit == self.device.total;
        match self.cause {
            Cause::TotalMax => write!(
                f,
                "{group} is limited to {limit} over all devices and holds {used}"
            )?,
            _ if is_device => write!(f, "the device has {limit} with {used} in use")?,
            _ => write!(f, "{group} is limited to {limit} and holds {used}")?,
        }
        match self.cause {
            Cause::Reserved => write!(f, ", and {promised} more is reserved for others"),
            _ => Ok(()),
        }
    }
}

impl std::error::Error for Refusal {}

/// A process's groups on one device, as it should describe them to the program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct View {
    /// The smallest group limit that applies.
    pub limit: Option<Bytes>,
    /// What could still be charged and found on the device, without anybody's cache. At least
    /// `guaranteed`, and `Bytes::MAX` if nothing bounds it.
    pub room: Bytes,
    /// What is left of the nearest reservation that the process is inside.
    pub guaranteed: Bytes,
    /// Reserved for the process, but held by programs outside cuota, and so not in `guaranteed`.
    pub taken_by_outsiders: Bytes,
    /// By how much a group is above its limit.
    pub over: Bytes,
    /// This process's part of `over`, to move to the host: what caches cannot make up.
    pub to_evict: Bytes,
    /// Cache of the members who could add to `room`.
    pub neighbours_cache: Bytes,
}

/// Whether the memory in question may go into reservations that are on loan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lent {
    Closed,
    Open,
}

impl Roster {
    /// The tree on one device, with the other members' claims for which `counts` holds as granted.
    pub fn tree(&mut self, device: &DeviceInfo, counts: impl Fn(&Account) -> bool) -> Tree {
        self.tree_with(device, Lent::Closed, counts)
    }

    pub fn tree_with(
        &mut self,
        device: &DeviceInfo,
        lent: Lent,
        counts: impl Fn(&Account) -> bool,
    ) -> Tree {
        let own = self.own.card.token;
        self.tree_of(device, lent, |account| match account.claim {
            Bytes(1..) if account.token != own && counts(account) => account.held + account.claim,
            _ => account.held,
        })
    }

    /// The tree on one device, with each account holding what `amount` says.
    pub fn tree_of(
        &mut self,
        device: &DeviceInfo,
        lent: Lent,
        amount: impl Fn(&Account) -> Bytes,
    ) -> Tree {
        let at = self.resolve(device);
        let mut groups = self.groups_on(at, &amount);
        for (group, node) in groups
            .iter_mut()
            .zip(&self.layout.nodes)
            .filter(|_| lent == Lent::Open)
        {
            group.is_lent = node.limits.lend == Some(true)
                && !node.key.covers(self.rules.uid, &self.own.card.group);
        }
        if groups.iter().any(|group| group.total_max.is_some()) {
            for other in (0..self.resolved.len()).filter(|other| *other != at) {
                let there = Tree::new(self.groups_on(other, &amount), self.resolved[other].0.total);
                for (index, group) in groups.iter_mut().enumerate() {
                    group.elsewhere += there.figures(index).committed;
                }
            }
        }
        Tree::new(groups, device.total)
    }

    pub fn learn_devices(&mut self, devices: &[DeviceInfo]) {
        if self.listed != devices {
            self.listed = devices.to_vec();
            self.resolved.clear();
        }
    }

    /// Every device that is known, starting with `first`.
    pub fn devices(&self, first: Option<DeviceInfo>) -> Vec<DeviceInfo> {
        let unseen = self.layout.devices.iter().map(|&(id, total)| DeviceInfo {
            id,
            total,
            ordinal: None,
        });
        let mut devices: Vec<DeviceInfo> = Vec::new();
        for device in first
            .into_iter()
            .chain(self.own.devices.iter().chain(&self.listed).copied())
            .chain(unseen)
        {
            if devices.iter().all(|known| known.id != device.id) {
                devices.push(device);
            }
        }
        devices
    }

    fn limits_on(&self, devices: &[DeviceInfo]) -> Vec<totals::OnDevice> {
        devices
            .iter()
            .map(|device| (self.layout.groups_on(device), device.total))
            .collect()
    }

    /// The device's place in `resolved`.
    fn resolve(&mut self, device: &DeviceInfo) -> usize {
        self.resolved
            .iter()
            .position(|(known, _)| known == device)
            .unwrap_or_else(|| {
                let devices = self.devices(Some(*device));
                let mut limits = self.limits_on(&devices);
                if self.layout.has_reservations() {
                    totals::fit_reservations(&mut limits);
                }
                self.resolved = devices
                    .into_iter()
                    .zip(limits.into_iter().map(|(groups, _)| groups))
                    .collect();
                0
            })
    }

    /// The groups whose reservations add up to more than their `total_max`, with both amounts.
    pub fn overbooked(&self) -> Vec<(GroupKey, Bytes, Bytes)> {
        let limits = self.limits_on(&self.devices(None));
        let nodes = self.layout.nodes.iter().enumerate();
        let totals = nodes.filter_map(|(index, node)| {
            let total = node.total_max()?;
            Some((node.key.clone(), totals::wanted(&limits, index), total))
        });
        totals.filter(|(_, wanted, total)| wanted > total).collect()
    }

    fn groups_on(&self, at: usize, amount: &impl Fn(&Account) -> Bytes) -> Vec<Group> {
        let (device, mut groups) = self.resolved[at].clone();
        if let Some(seat) = self.own.seat_of(&device) {
            groups[self.layout.leaf].own = amount(&self.own.accounts[seat]);
        }
        for (entry, account) in self.accounts_on(device.id) {
            groups[entry.node].own += amount(account);
        }
        groups
    }

    /// What each other process on the device holds, and what it last published.
    pub fn others_usage(&self, device: &DeviceInfo) -> Vec<(Bytes, crate::Usage)> {
        let mut reports = super::Reports::default();
        let here = self
            .others()
            .filter(|other| other.device == Some(device.id) && !other.card.is_job);
        here.map(|other| (other.account.held, reports.of(&other).usage))
            .collect()
    }

    /// The part of `guaranteed` that is neither free nor in memory that members could give back.
    fn taken_by_outsiders(
        &self,
        device: &DeviceInfo,
        guaranteed: Bytes,
        device_free: Option<Bytes>,
    ) -> Bytes {
        let missing = guaranteed - device_free.unwrap_or(Bytes::MAX);
        if missing == Bytes::ZERO {
            return missing;
        }
        // A movable member's published figures may lag behind what it has just borrowed.
        let reclaimable =
            self.others_usage(device)
                .into_iter()
                .map(|(held, usage)| match usage.pool {
                    crate::PoolMode::Movable => held,
                    _ => usage.cached.min(held),
                });
        (missing - reclaimable.sum()).min(self.outside(device, device_free))
    }

    pub(super) fn own_held(&self, device: &DeviceInfo) -> Bytes {
        self.own
            .seat_of(device)
            .map_or(Bytes::ZERO, |seat| self.own.accounts[seat].held)
    }

    /// What programs outside cuota, and the driver, hold.
    pub fn outside(&self, device: &DeviceInfo, device_free: Option<Bytes>) -> Bytes {
        let Some(free) = device_free else {
            return Bytes::ZERO;
        };
        let processes = self
            .accounts_on(device.id)
            .filter(|(entry, _)| !entry.is_job);
        let own = if self.own.card.is_job {
            Bytes::ZERO
        } else {
            self.own_held(device)
        };
        device.total - free - own - processes.map(|(_, account)| account.held).sum()
    }

    /// Everything that a charge must fit, lowest group first.
    pub fn bounds(
        &self,
        tree: &Tree,
        device: &DeviceInfo,
        device_free: Option<Bytes>,
    ) -> Vec<Bound> {
        let mut bounds = tree.bounds(self.layout.leaf);
        // No driver sees a reservation, so while one is being made the device's size is a bound too.
        let is_admitting = self.own.card.is_job
            || self
                .accounts_on(device.id)
                .any(|(entry, job)| entry.is_job && job.held + job.claim > Bytes::ZERO);
        if tree.has_promises() || is_admitting {
            let (size, reserved) =
                tree.device_bounds(self.layout.leaf, self.outside(device, device_free));
            let room = size.room.max(tree.guaranteed(self.layout.leaf));
            let size = if self.own.card.is_job {
                size
            } else {
                Bound { room, ..size }
            };
            bounds.extend(is_admitting.then_some(size));
            bounds.extend(reserved);
        }
        bounds
    }

    pub fn refusal(
        &self,
        tree: &Tree,
        device: &DeviceInfo,
        asked: Bytes,
        device_free: Option<Bytes>,
    ) -> Option<Refusal> {
        let bound = self
            .bounds(tree, device, device_free)
            .into_iter()
            .find(|bound| bound.room < asked)?;
        let Bound {
            cause,
            limit,
            used,
            promised,
            room,
            ..
        } = bound;
        let group = self.layout.nodes[bound.group].key.clone();
        Some(Refusal {
            cause,
            group,
            device: *device,
            asked,
            limit,
            used,
            promised,
            room,
            unrecorded: None,
        })
    }

    pub fn view(&mut self, device: &DeviceInfo, device_free: Option<Bytes>, lent: Lent) -> View {
        let tree = self.tree_with(device, lent, |_| false);
        let bounds = self.bounds(&tree, device, device_free);
        let nearest = bounds.iter().min_by_key(|bound| bound.room);
        let allowed = nearest.map_or(Bytes::MAX, |bound| bound.room);
        let guaranteed = tree.guaranteed(self.layout.leaf).min(allowed);
        let taken_by_outsiders = self.taken_by_outsiders(device, guaranteed, device_free);
        let guaranteed = guaranteed - taken_by_outsiders;
        let room = allowed
            .min(device_free.unwrap_or(Bytes::MAX))
            .max(guaranteed);
        let scope = &self.layout.nodes[nearest
            .filter(|_| room == allowed)
            .map_or(0, |bound| bound.group)]
        .key;
        let can_help = |node: usize| {
            let key = &self.layout.nodes[node].key;
            key.owner
                .is_some_and(|owner| scope.covers(owner, &key.path))
        };
        let caching = self
            .accounts_on(device.id)
            .filter(|(entry, account)| account.cached > Bytes::ZERO && can_help(entry.node));
        let ceilings = bounds
            .iter()
            .filter(|bound| matches!(bound.cause, Cause::Max | Cause::TotalMax));
        View {
            limit: tree.tightest(self.layout.leaf).map(|(_, limit)| limit),
            room,
            guaranteed,
            taken_by_outsiders,
            over: ceilings
                .map(|bound| bound.used - bound.limit)
                .max()
                .unwrap_or_default(),
            to_evict: Bytes::ZERO,
            neighbours_cache: caching
                .map(|(_, account)| account.cached.min(account.held))
                .sum(),
        }
    }

    /// Whether any of this process's groups has a `max` or a total.
    pub fn has_ceiling(&self) -> bool {
        let mut nodes = self.layout.nodes.iter();
        nodes.any(|node| {
            node.limits.has_ceiling() && node.key.covers(self.rules.uid, &self.own.card.group)
        })
    }
}
