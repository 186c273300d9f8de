//! Puts the ledger's figures to the policy that chooses who is evicted.

use super::{Other, Reports, Roster, Sweep};
use crate::state::records::Token;
use crate::{DeviceInfo, Uid, Usage};
use cuota_policy::Bytes;
use cuota_policy::groups::eviction::{self, Holder};
use cuota_policy::groups::{Cause, Tree};
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

struct Candidate {
    token: Token,
    holder: Holder,
    /// What it can give back without evicting.
    slack: Bytes,
}

impl Candidate {
    fn new(token: Token, group: usize, held: Bytes, usage: &Usage, now: SystemTime) -> Self {
        let idle = usage.last_active.map_or(Duration::MAX, |then| {
            now.duration_since(then).unwrap_or_default()
        });
        let holder = Holder {
            group,
            evictable: usage.evictable.min(held),
            idle,
        };
        Self {
            token,
            holder,
            slack: (usage.cached + usage.sparse).min(held),
        }
    }
}

/// In one order for everybody, so that members who each work out the plan agree on it.
fn plan(
    tree: &Tree,
    scope: usize,
    asker: Option<usize>,
    needed: Bytes,
    candidates: &mut [Candidate],
) -> Vec<(Token, Bytes)> {
    candidates.sort_by_key(|candidate| candidate.token);
    let holders: Vec<_> = candidates
        .iter()
        .map(|candidate| candidate.holder)
        .collect();
    let given = eviction::plan(tree, scope, asker, needed, &holders);
    let shares = candidates
        .iter()
        .map(|candidate| candidate.token)
        .zip(given);
    shares.filter(|(_, bytes)| *bytes > Bytes::ZERO).collect()
}

impl Roster {
    fn usages(&self, device: &DeviceInfo) -> BTreeMap<Token, Usage> {
        let mut reports = Reports::default();
        self.others()
            .filter(|other| other.device == Some(device.id))
            .map(|other| (other.account.token, reports.of(&other).usage))
            .collect()
    }

    fn candidates(
        &self,
        device: &DeviceInfo,
        usages: &BTreeMap<Token, Usage>,
        now: SystemTime,
    ) -> Vec<Candidate> {
        let candidate = |other: Other| {
            let (token, held) = (other.account.token, other.account.held);
            Some(Candidate::new(
                token,
                other.node,
                held,
                usages.get(&token)?,
                now,
            ))
        };
        self.others()
            .filter(|other| other.device == Some(device.id))
            .filter_map(candidate)
            .collect()
    }

    /// Who should evict how much so that `needed` comes free in the group `scope` for this process.
    /// Empty if that much cannot be had, because a part would help nobody.
    pub fn victims(
        &self,
        tree: &Tree,
        device: &DeviceInfo,
        scope: usize,
        needed: Bytes,
        spared: &[Token],
    ) -> Vec<(Token, Bytes)> {
        let mut candidates = self.candidates(device, &self.usages(device), SystemTime::now());
        candidates.retain(|candidate| !spared.contains(&candidate.token));
        let shares = plan(tree, scope, Some(self.layout.leaf), needed, &mut candidates);
        if shares.iter().map(|(_, bytes)| *bytes).sum::<Bytes>() < needed {
            Vec::new()
        } else {
            shares
        }
    }

    /// This process's part in bringing its groups back under their limits, once caches have gone.
    pub fn share_of_excess(&mut self, device: &DeviceInfo, usage: &Usage) -> Bytes {
        // A member refunds before it publishes. Read the other way round, its excess could still show
        // after what it could evict had gone, and would fall on the next member as well.
        let usages = self.usages(device);
        self.refresh(Sweep::Never);
        let (tree, now, token) = (
            self.tree(device, |_| false),
            SystemTime::now(),
            self.own.card.token,
        );
        let mut candidates = self.candidates(device, &usages, now);
        candidates.push(Candidate::new(
            token,
            self.layout.leaf,
            self.own_held(device),
            usage,
            now,
        ));
        let bounds = tree.bounds(self.layout.leaf).into_iter();
        let shares = bounds
            .filter(|bound| matches!(bound.cause, Cause::Max | Cause::TotalMax))
            .map(|bound| {
                let is_inside = |candidate: &&Candidate| {
                    tree.lineage(candidate.holder.group)
                        .any(|group| group == bound.group)
                };
                let slack = candidates
                    .iter()
                    .filter(is_inside)
                    .map(|candidate| candidate.slack)
                    .sum();
                let shares = plan(
                    &tree,
                    bound.group,
                    None,
                    bound.used - bound.limit - slack,
                    &mut candidates,
                );
                shares
                    .into_iter()
                    .find(|(victim, _)| *victim == token)
                    .map_or(Bytes::ZERO, |(_, bytes)| bytes)
            });
        shares.max().unwrap_or_default()
    }

    /// Whether that member has at least `bytes` of a reservation to claim on the device.
    pub fn is_owed(&mut self, user: Uid, member: Token, device: &DeviceInfo, bytes: Bytes) -> bool {
        let tree = self.tree(device, |_| false);
        let mut askers = self
            .others()
            .filter(|other| (other.desk.owner, other.account.token) == (user, member));
        askers.any(|asker| tree.guaranteed(asker.node) >= bytes)
    }
}
