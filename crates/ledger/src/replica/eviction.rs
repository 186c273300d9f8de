//! Gives the ledger's figures to the policy that chooses who is evicted.

use super::{Replica, Sweep};
use crate::format::{MemberId, Usage};
use crate::os;
use cuota_config::{DeviceInfo, Uid};
use cuota_policy::Bytes;
use cuota_policy::groups::Tree;
use cuota_policy::groups::eviction::{self, Holder};
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

/// By id, so that members who each work out a plan agree on it.
type Holders = BTreeMap<MemberId, Holder>;

fn holder(group: usize, held: Bytes, usage: &Usage, now: SystemTime) -> Holder {
    let since = |then| now.duration_since(then).unwrap_or_default();
    Holder {
        group,
        evictable: usage.evictable.min(held),
        idle: usage.last_active.map_or(Duration::MAX, since),
    }
}

/// What each member evicts, without those that evict nothing.
fn plan(
    tree: &Tree,
    scope: usize,
    asker: Option<usize>,
    needed: Bytes,
    holders: &Holders,
) -> BTreeMap<MemberId, Bytes> {
    let list: Vec<_> = holders.values().copied().collect();
    let shares = holders
        .keys()
        .copied()
        .zip(eviction::plan(tree, scope, asker, needed, &list));
    shares.filter(|(_, bytes)| *bytes > Bytes::ZERO).collect()
}

impl Replica {
    /// Who should evict how much so that `needed` comes free in the group `scope` for this process.
    /// Empty if that much cannot be had, because a part would help nobody.
    pub fn victims(
        &mut self,
        device: &DeviceInfo,
        scope: usize,
        needed: Bytes,
        spared: &[MemberId],
    ) -> BTreeMap<MemberId, Bytes> {
        let (tree, now, mut holders) = (self.tree(device), os::wall_clock(), Holders::new());
        for (other, usage) in self.processes_on(device.id) {
            holders.insert(
                other.member.id,
                holder(other.node, other.account.held, &usage, now),
            );
        }
        holders.retain(|id, _| !spared.contains(id));
        let shares = plan(&tree, scope, Some(self.layout.leaf), needed, &holders);
        let is_enough = shares.values().copied().sum::<Bytes>() >= needed;
        if is_enough { shares } else { BTreeMap::new() }
    }

    /// This process's part in bringing its groups back under their limits, once caches have gone.
    pub fn share_of_excess(&mut self, device: &DeviceInfo, own_usage: &Usage) -> Bytes {
        // A member refunds before it publishes, so usage is read first. Otherwise its excess could
        // still show after its evictable memory had gone, and would fall on the next member as well.
        let usages = self
            .processes_on(device.id)
            .map(|(other, usage)| (other.member.id, usage));
        let usages: BTreeMap<_, _> = usages.collect();
        self.refresh(Sweep::Never);
        let (tree, now, own) = (self.tree(device), os::wall_clock(), self.own.member.id);
        let mut members = vec![(
            own,
            self.layout.leaf,
            self.own.account_on(device).held,
            own_usage,
        )];
        for other in self
            .others()
            .filter(|other| other.device == Some(device.id))
        {
            let (id, held) = (other.member.id, other.account.held);
            members.extend(usages.get(&id).map(|usage| (id, other.node, held, usage)));
        }
        let holders = members
            .iter()
            .map(|&(id, node, held, usage)| (id, holder(node, held, usage, now)));
        let holders = holders.collect();
        let bounds = tree.bounds(self.layout.leaf).into_iter();
        let shares = bounds
            .filter(|bound| bound.cause.is_ceiling())
            .filter_map(|bound| {
                let inside = members
                    .iter()
                    .filter(|(_, node, ..)| tree.covers(bound.group, *node));
                let caches =
                    inside.map(|(.., held, usage)| (usage.cached + usage.sparse).min(*held));
                let excess = bound.used - bound.limit - caches.sum();
                plan(&tree, bound.group, None, excess, &holders).remove(&own)
            });
        shares.max().unwrap_or_default()
    }

    /// Whether that member has at least `bytes` of its reservation left on the device.
    pub fn is_owed(
        &mut self,
        user: Uid,
        member: MemberId,
        device: &DeviceInfo,
        bytes: Bytes,
    ) -> bool {
        let tree = self.tree(device);
        let mut accounts = self
            .others()
            .filter(|it| (it.dir.owner, it.member.id) == (user, member));
        accounts.any(|account| tree.guaranteed(account.node) >= bytes)
    }
}
