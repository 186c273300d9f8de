//! What still fits, for this process.

use super::Replica;
use crate::error::LedgerError;
use crate::format::Account;
use cuota_config::{DeviceInfo, GroupKey, PoolMode};
use cuota_policy::Bytes;
use cuota_policy::groups::{Bound, Cause, Group, Tree, totals};
use std::fmt;

/// Why a charge does not fit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub cause: Cause,
    /// The lowest group that the charge does not fit. The machine stands for the device.
    pub group: GroupKey,
    pub device: DeviceInfo,
    pub asked: Bytes,
    pub limit: Bytes,
    pub used: Bytes,
    /// Reserved by others and not yet used by them.
    pub promised: Bytes,
    pub room: Bytes,
    /// The charge could not be written where other members see it, so the limit would not hold.
    pub unrecorded: Option<Box<LedgerError>>,
}

/// A printable clause: `group "lab" is limited to 1 GiB and holds 900 MiB`.
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (group, limit, used, promised) = (&self.group, &self.limit, self.used, self.promised);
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

/// A process's groups on one device, as the program should be told of them.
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

impl Replica {
    /// The tree on one device, with what every account holds.
    pub fn tree(&mut self, device: &DeviceInfo) -> Tree {
        self.tree_of(device, false, |account| account.held)
    }

    /// The tree with each account holding what `amount` says. With `may_borrow`, reservations that
    /// other groups lend are open to this process.
    pub fn tree_of(
        &mut self,
        device: &DeviceInfo,
        may_borrow: bool,
        amount: impl Fn(&Account) -> Bytes,
    ) -> Tree {
        let at = self.resolve(device);
        let mut groups = self.groups_on(at, &amount);
        for (group, node) in groups.iter_mut().zip(&self.layout.nodes) {
            group.is_lent = may_borrow && node.limits.lend == Some(true) && !self.is_in(&node.key);
        }
        if groups.iter().any(|group| group.total_max.is_some()) {
            for (other, (device, _)) in self.resolved.iter().enumerate().filter(|it| it.0 != at) {
                let there = Tree::new(self.groups_on(other, &amount), device.total);
                for (index, group) in groups.iter_mut().enumerate() {
                    group.elsewhere += there.figures(index).committed;
                }
            }
        }
        Tree::new(groups, device.total)
    }

    /// Whether this process is in `group`.
    pub fn is_in(&self, group: &GroupKey) -> bool {
        group.covers(self.uid, &self.own.member.group)
    }

    /// Counts `devices` towards each `total_max`, even if no member uses them.
    pub fn list_devices(&mut self, devices: &[DeviceInfo]) {
        self.listed = devices.to_vec();
        self.resolved.clear();
    }

    /// `first`, and then every other device that is known.
    pub fn devices(&self, first: &[DeviceInfo]) -> Vec<DeviceInfo> {
        let (ordinal, mut devices) = (None, Vec::<DeviceInfo>::new());
        let used = self
            .layout
            .devices
            .iter()
            .map(|&(id, total)| DeviceInfo { id, total, ordinal });
        for device in [first, &self.own.devices, &self.listed]
            .concat()
            .into_iter()
            .chain(used)
        {
            if devices.iter().all(|known| known.id != device.id) {
                devices.push(device);
            }
        }
        devices
    }

    fn limits_on(&self, devices: &[DeviceInfo]) -> Vec<totals::OnDevice> {
        let limits = |device| (self.layout.groups_on(device), device.total);
        devices.iter().map(limits).collect()
    }

    /// The device's place in `resolved`.
    fn resolve(&mut self, device: &DeviceInfo) -> usize {
        if let Some(at) = self.resolved.iter().position(|(known, _)| known == device) {
            return at;
        }
        let devices = self.devices(&[*device]);
        let mut limits = self.limits_on(&devices);
        if self.layout.has_reservations() {
            totals::fit_reservations(&mut limits);
        }
        let groups = limits.into_iter().map(|(groups, _)| groups);
        self.resolved = devices.into_iter().zip(groups).collect();
        0
    }

    /// The groups whose reservations add up to more than their `total_max`, with the sum and the limit.
    pub fn overbooked(&self) -> Vec<(GroupKey, Bytes, Bytes)> {
        let limits = self.limits_on(&self.devices(&[]));
        let overbooked = self
            .layout
            .nodes
            .iter()
            .enumerate()
            .filter_map(|(index, node)| {
                let (total, wanted) = (node.total_max()?, totals::wanted(&limits, index));
                (wanted > total).then(|| (node.key.clone(), wanted, total))
            });
        overbooked.collect()
    }

    fn groups_on(&self, at: usize, amount: &impl Fn(&Account) -> Bytes) -> Vec<Group> {
        let (device, mut groups) = self.resolved[at].clone();
        groups[self.layout.leaf].own = amount(&self.own.account_on(&device));
        for (entry, account) in self.accounts_on(device.id) {
            groups[entry.node].own += amount(account);
        }
        groups
    }

    /// What programs outside cuota, and the driver, hold. Zero if the free memory is not known.
    pub fn outside(&self, device: &DeviceInfo, free: Option<Bytes>) -> Bytes {
        let processes = self
            .accounts_on(device.id)
            .filter(|(entry, _)| !entry.is_job);
        let own = (!self.own.member.is_job).then(|| self.own.account_on(device).held);
        let held = processes.map(|(_, account)| account.held).chain(own);
        free.map_or(Bytes::ZERO, |free| device.total - free - held.sum())
    }

    /// The part of `guaranteed` that is neither free nor in memory that members could give back.
    fn taken_by_outsiders(
        &self,
        device: &DeviceInfo,
        guaranteed: Bytes,
        free: Option<Bytes>,
    ) -> Bytes {
        let missing = guaranteed - free.unwrap_or(Bytes::MAX);
        if missing == Bytes::ZERO {
            return missing;
        }
        // A movable member's published figures may lag behind what it has just borrowed.
        let reclaimable = self
            .processes_on(device.id)
            .map(|(other, usage)| match usage.pool {
                PoolMode::Movable => other.account.held,
                _ => usage.cached.min(other.account.held),
            });
        (missing - reclaimable.sum()).min(self.outside(device, free))
    }

    /// Everything that a charge must fit, lowest group first.
    pub fn bounds(&self, tree: &Tree, device: &DeviceInfo, free: Option<Bytes>) -> Vec<Bound> {
        let (leaf, is_job) = (self.layout.leaf, self.own.member.is_job);
        let mut bounds = tree.bounds(leaf);
        // No driver sees a reservation, so while one is being made the device's size is a bound too.
        let mut jobs = self
            .accounts_on(device.id)
            .filter(|(entry, _)| entry.is_job);
        let is_admitting = is_job || jobs.any(|(_, job)| job.held + job.claim > Bytes::ZERO);
        if tree.has_promises() || is_admitting {
            let (mut size, reserved) = tree.device_bounds(leaf, self.outside(device, free));
            if !is_job {
                size.room = size.room.max(tree.guaranteed(leaf));
            }
            bounds.extend(is_admitting.then_some(size).into_iter().chain(reserved));
        }
        bounds
    }

    pub fn refusal(
        &self,
        tree: &Tree,
        device: &DeviceInfo,
        asked: Bytes,
        free: Option<Bytes>,
    ) -> Option<Refusal> {
        let bounds = self.bounds(tree, device, free);
        let bound = bounds.iter().find(|bound| bound.room < asked)?;
        Some(Refusal {
            cause: bound.cause,
            group: self.layout.nodes[bound.group].key.clone(),
            device: *device,
            asked,
            limit: bound.limit,
            used: bound.used,
            promised: bound.promised,
            room: bound.room,
            unrecorded: None,
        })
    }

    pub fn view(&mut self, device: &DeviceInfo, free: Option<Bytes>, may_borrow: bool) -> View {
        let tree = self.tree_of(device, may_borrow, |account| account.held);
        let (bounds, nodes) = (self.bounds(&tree, device, free), &self.layout.nodes);
        let nearest = bounds.iter().min_by_key(|bound| bound.room);
        let allowed = nearest.map_or(Bytes::MAX, |bound| bound.room);
        let reserved = tree.guaranteed(self.layout.leaf).min(allowed);
        let taken_by_outsiders = self.taken_by_outsiders(device, reserved, free);
        let guaranteed = reserved - taken_by_outsiders;
        let room = allowed.min(free.unwrap_or(Bytes::MAX)).max(guaranteed);
        // Caches add to the room if they are in the group that bounds it, or anywhere if the device does.
        let scope = &nodes[nearest.filter(|_| room == allowed).map_or(0, |it| it.group)].key;
        let can_help = |key: &GroupKey| key.owner.is_some_and(|user| scope.covers(user, &key.path));
        let caching = self
            .accounts_on(device.id)
            .filter(|(_, account)| account.cached > Bytes::ZERO);
        let helpers = caching.filter(|(entry, _)| can_help(&nodes[entry.node].key));
        let ceilings = bounds.iter().filter(|bound| bound.cause.is_ceiling());
        View {
            limit: tree.tightest(self.layout.leaf).map(|(_, limit)| limit),
            room,
            guaranteed,
            taken_by_outsiders,
            over: ceilings
                .map(|it| it.used - it.limit)
                .max()
                .unwrap_or_default(),
            to_evict: Bytes::ZERO,
            neighbours_cache: helpers.map(|(_, it)| it.cached.min(it.held)).sum(),
        }
    }

    /// Whether any of this process's groups has a `max` or a `total_max`.
    pub fn has_ceiling(&self) -> bool {
        let mut nodes = self.layout.nodes.iter();
        nodes.any(|node| node.limits.has_ceiling() && self.is_in(&node.key))
    }
}
