//! The arithmetic of the group tree on one device: who holds what, and what still fits.

pub mod claims;
pub mod eviction;
mod protection;
pub mod seniority;
#[cfg(test)]
mod tests;
pub mod totals;

use crate::Bytes;
use serde::Serialize;

/// One group, as an element of a list whose first is the root.
///
/// `parent` and `billed_to` index earlier elements; a link that does not is ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub parent: Option<usize>,
    /// A group in another branch whose ceilings cover this one too. That is how a user's limit
    /// reaches their part of a group that several users share.
    pub billed_to: Option<usize>,
    pub max: Option<Bytes>,
    /// A ceiling on all devices together.
    pub total_max: Option<Bytes>,
    /// With `None`, the group's `min` is the sum of its children's.
    pub min: Option<Bytes>,
    pub low: Option<Bytes>,
    /// A `min` that passed admission, which no later `min` can shrink.
    pub reserved: Bytes,
    /// Its `min` is the administrator's, which no user's `min` can shrink.
    pub is_imposed: bool,
    /// Users' `min`s of a lower rank are served first. See [`seniority`].
    pub rank: u8,
    /// Its unused `min` is open to the charge being judged, which can be evicted again.
    pub is_lent: bool,
    /// What its own members hold, without its children's.
    pub own: Bytes,
    /// What counts against `total_max` on the other devices.
    pub elsewhere: Bytes,
}

/// A group's figures that depend on the rest of the tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    /// Held by everything that its ceilings cover.
    pub current: Bytes,
    /// `current`, and the unused reservations among those.
    pub committed: Bytes,
    /// Its `min` and `low` after sharing with its siblings.
    pub min: Bytes,
    pub low: Bytes,
    /// The part of its own `min` that nothing inside it has taken.
    pub unused: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// The group's `max`.
    Max,
    /// The group's ceiling on all devices together.
    TotalMax,
    /// What is left in the group, or on the device if it is the root, is promised to others.
    Reserved,
    /// The device is full.
    Device,
}

impl Cause {
    /// Whether it is one of the group's own limits.
    pub fn is_ceiling(self) -> bool {
        matches!(self, Self::Max | Self::TotalMax)
    }
}

/// One of the things that a charge must fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bound {
    pub group: usize,
    pub cause: Cause,
    pub limit: Bytes,
    pub used: Bytes,
    /// Kept for others and not yet used by them.
    pub promised: Bytes,
    pub room: Bytes,
}

pub struct Tree {
    groups: Vec<Group>,
    figures: Vec<Figures>,
    capacity: Bytes,
}

impl Tree {
    /// `capacity` is the device's size.
    pub fn new(mut groups: Vec<Group>, capacity: Bytes) -> Self {
        if groups.is_empty() {
            groups.push(Group::default());
        }
        for (index, group) in groups.iter_mut().enumerate() {
            group.parent = group.parent.filter(|parent| *parent < index);
            group.billed_to = group.billed_to.filter(|payer| *payer < index);
        }
        let min = protection::mins(&groups, capacity);
        let low = protection::share(&groups, capacity, |index| (groups[index].low, Bytes::ZERO));
        let mut figures = vec![Figures::default(); groups.len()];
        // (held, committed) of each group's children, and of the groups billed to it.
        let mut below = vec![(Bytes::ZERO, Bytes::ZERO); groups.len()];
        let mut billed = below.clone();
        for (index, group) in groups.iter().enumerate().rev() {
            let (held, inner) = (group.own + below[index].0, group.own + below[index].1);
            let keeps_min = group.has_min() && !group.is_lent;
            let unused = if keeps_min {
                min[index] - inner
            } else {
                Bytes::ZERO
            };
            let (current, committed) = (held + billed[index].0, inner + billed[index].1);
            figures[index] = Figures {
                current,
                committed,
                min: min[index],
                low: low[index],
                unused,
            };
            if let Some(parent) = group.parent {
                below[parent].0 += held;
                below[parent].1 += inner + unused;
            }
            if let Some(payer) = group.billed_to {
                billed[payer].0 += current;
                billed[payer].1 += committed + unused;
            }
        }
        Self {
            groups,
            figures,
            capacity,
        }
    }

    pub fn group(&self, index: usize) -> &Group {
        &self.groups[index]
    }

    pub fn figures(&self, index: usize) -> &Figures {
        &self.figures[index]
    }

    /// Every group whose ceilings cover `leaf`, lowest first, each with the unused reservations
    /// below it that `leaf` may draw on.
    fn covering(&self, leaf: usize) -> Vec<(usize, Bytes)> {
        let mut found = Vec::new();
        let mut drawable = Bytes::ZERO;
        for index in std::iter::successors(Some(leaf), |index| self.groups[*index].parent) {
            found.push((index, drawable));
            drawable += self.figures[index].unused;
            let billed_to = |index: &usize| self.groups[*index].billed_to;
            let payers = std::iter::successors(billed_to(&index), billed_to);
            found.extend(payers.map(|payer| (payer, drawable)));
        }
        found
    }

    /// The groups whose `current` a charge to `leaf` raises, lowest first.
    pub fn lineage(&self, leaf: usize) -> impl Iterator<Item = usize> {
        self.covering(leaf).into_iter().map(|(index, _)| index)
    }

    /// Whether a charge to `leaf` counts in `group`.
    pub fn covers(&self, group: usize, leaf: usize) -> bool {
        self.lineage(leaf).any(|above| above == group)
    }

    /// The bounds that groups put on a charge to `leaf`, lowest group first.
    pub fn bounds(&self, leaf: usize) -> Vec<Bound> {
        let mut bounds = Vec::new();
        for (index, drawable) in self.covering(leaf) {
            let group = &self.groups[index];
            let ceilings = [
                (Cause::Max, group.max, Bytes::ZERO),
                (Cause::TotalMax, group.total_max, group.elsewhere),
            ];
            for (cause, limit, besides) in ceilings {
                let Some(limit) = limit else { continue };
                let (plain, promised) = self.bound(index, cause, limit, besides, drawable);
                bounds.push(plain);
                bounds.extend(promised);
            }
        }
        bounds
    }

    /// The bounds of the device, on which no member holds `outside`: first its size, then
    /// others' reservations if there are any.
    pub fn device_bounds(&self, leaf: usize, outside: Bytes) -> (Bound, Option<Bound>) {
        let drawable = self
            .covering(leaf)
            .last()
            .map_or(Bytes::ZERO, |root| root.1);
        self.bound(0, Cause::Device, self.capacity, outside, drawable)
    }

    fn bound(
        &self,
        group: usize,
        cause: Cause,
        limit: Bytes,
        besides: Bytes,
        drawable: Bytes,
    ) -> (Bound, Option<Bound>) {
        let Figures {
            current, committed, ..
        } = self.figures[group];
        let used = current + besides;
        let plain = Bound {
            group,
            cause,
            limit,
            used,
            promised: Bytes::ZERO,
            room: limit - used,
        };
        let promised = committed - current - drawable;
        let room = (limit - besides - committed) + drawable;
        let reserved = Bound {
            cause: Cause::Reserved,
            promised,
            room,
            ..plain
        };
        (plain, (promised > Bytes::ZERO).then_some(reserved))
    }

    fn nearest_reservation(&self, leaf: usize) -> Option<usize> {
        let mut around = std::iter::successors(Some(leaf), |index| self.groups[*index].parent);
        around.find(|index| self.groups[*index].has_min())
    }

    /// The size of the nearest reservation around `leaf`.
    pub fn reservation(&self, leaf: usize) -> Option<Bytes> {
        Some(self.figures[self.nearest_reservation(leaf)?].min)
    }

    /// What is left of the nearest reservation around `leaf`.
    pub fn guaranteed(&self, leaf: usize) -> Bytes {
        self.nearest_reservation(leaf)
            .map_or(Bytes::ZERO, |index| self.figures[index].unused)
    }

    /// The smallest ceiling that covers `leaf`, and whose it is. Of equals, the lowest group's.
    pub fn tightest(&self, leaf: usize) -> Option<(usize, Bytes)> {
        let ceiling = |index: usize| Some((index, self.groups[index].ceiling()?));
        self.lineage(leaf)
            .filter_map(ceiling)
            .min_by_key(|(_, limit)| *limit)
    }

    /// Whether anything on the device is reserved and unused.
    pub fn has_promises(&self) -> bool {
        self.figures[0].committed > self.figures[0].current
    }
}

impl Group {
    pub fn has_min(&self) -> bool {
        self.min.unwrap_or_default().max(self.reserved) > Bytes::ZERO
    }

    fn ceiling(&self) -> Option<Bytes> {
        self.max.into_iter().chain(self.total_max).min()
    }
}
