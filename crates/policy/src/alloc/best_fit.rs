//! Best fit over regions of addresses, with all bookkeeping in host memory.
//!
//! Invariants: the extents of a region tile it; no two free extents of a region are neighbours; `free`
//! lists exactly the free extents.

use super::{ALIGNMENT, Kind};
use crate::{Bytes, DeviceAddr};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug)]
struct Extent {
    len: Bytes,
    /// The start of the region that the extent is in. Extents of different regions never merge.
    region: DeviceAddr,
    is_free: bool,
}

#[derive(Debug, Default)]
pub struct BestFit {
    extents: BTreeMap<DeviceAddr, Extent>,
    /// The shortest come first, and of those the lowest.
    free: BTreeSet<(Bytes, DeviceAddr)>,
}

impl BestFit {
    pub fn add_region(&mut self, region: DeviceAddr, len: Bytes) {
        self.add_free(region, len, region);
    }

    /// Removes a region that is all free.
    pub fn remove_region(&mut self, region: DeviceAddr) {
        if let Some(extent) = self.extents.remove(&region) {
            self.free.remove(&(extent.len, region));
        }
    }

    /// Takes `len` bytes, a multiple of `ALIGNMENT`, at the lowest multiple of `align` in a free extent.
    pub fn take(&mut self, len: Bytes, align: Bytes) -> Option<DeviceAddr> {
        let gap = |start: DeviceAddr| Bytes(start.0.wrapping_neg() & (align.0 - 1));
        let shortest = |len| self.free.range((len, DeviceAddr(0))..).next().copied();
        let found = shortest(len).filter(|(free, start)| gap(*start) + len <= *free);
        let (free, start) = found.or_else(|| shortest(len + (align - ALIGNMENT)))?;
        let (extent, taken) = (self.extents.get_mut(&start)?, start + gap(start));
        (extent.len, extent.is_free) = (len, false);
        let (extent, region) = (*extent, extent.region);
        self.free.remove(&(free, start));
        if taken != start {
            self.add_free(start, gap(start), region);
            self.extents.insert(taken, extent);
        }
        self.add_free(taken + len, free - gap(start) - len, region);
        Some(taken)
    }

    /// Frees the extent at `start`. Returns the free extent that it is now part of.
    pub fn give(&mut self, mut start: DeviceAddr) -> Option<(DeviceAddr, Bytes)> {
        let mut downwards = self
            .extents
            .range(..=start)
            .rev()
            .map(|(at, it)| (*at, *it));
        let (_, own) = downwards.next().filter(|(at, _)| *at == start)?;
        let merges = |other: &Extent| other.is_free && other.region == own.region;
        let (below, mut len) = (downwards.next().filter(|(_, it)| merges(it)), own.len);
        if let Entry::Occupied(above) = self.extents.entry(start + len)
            && merges(above.get())
        {
            let (at, above) = above.remove_entry();
            self.free.remove(&(above.len, at));
            len += above.len;
        }
        if let Some((at, below)) = below {
            self.extents.remove(&start);
            self.free.remove(&(below.len, at));
            (start, len) = (at, len + below.len);
        }
        self.add_free(start, len, own.region);
        Some((start, len))
    }

    /// The start of the extent that holds `addr`.
    pub fn start_of(&self, addr: DeviceAddr) -> Option<DeviceAddr> {
        let (start, extent) = self.extents.range(..=addr).next_back()?;
        addr.offset_in(*start, extent.len).map(|_| *start)
    }

    fn add_free(&mut self, start: DeviceAddr, len: Bytes, region: DeviceAddr) {
        if len > Bytes::ZERO {
            let is_free = true;
            self.extents.insert(
                start,
                Extent {
                    len,
                    region,
                    is_free,
                },
            );
            self.free.insert((len, start));
        }
    }

    /// `taken` lists the requests that have been served and not given back, in address order.
    /// Returns the regions' starts.
    pub fn check_invariants(&self, taken: &[(DeviceAddr, Bytes, Kind)]) -> Vec<DeviceAddr> {
        assert_eq!(self.extents.len(), self.free.len() + taken.len());
        let (mut taken, mut regions) = (taken.iter(), Vec::new());
        let (mut end, mut follows_free) = (DeviceAddr(0), false);
        for (
            &start,
            &Extent {
                len,
                region,
                is_free,
            },
        ) in &self.extents
        {
            let free = self.free.contains(&(len, start));
            assert_eq!(free, is_free);
            if start == region {
                regions.push(region);
            } else {
                assert_eq!((end, regions.last()), (start, Some(&region)));
                assert!(!(free && follows_free));
            }
            let is_this = |it: &(_, Bytes, _)| (it.0, it.1.round_up(ALIGNMENT)) == (start, len);
            assert!(end <= start && (free || taken.next().is_some_and(is_this)));
            (end, follows_free) = (start + len, free);
        }
        regions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_extents_never_overlap_and_merge_back_into_one() {
        let (base, total) = (DeviceAddr(1 << 40), Bytes::mib(64));
        let mut random = fastrand::Rng::with_seed(1);
        let mut space = BestFit::default();
        space.add_region(base, total);
        let mut taken: BTreeMap<DeviceAddr, Bytes> = BTreeMap::new();
        for _ in 0..20_000 {
            let len = Bytes(random.u64(1..4000) * ALIGNMENT.0);
            let align = [ALIGNMENT, Bytes::mib(2)][usize::from(random.u8(..8) == 0)];
            if let Some(start) = space.take(len, align) {
                let before = taken.range(..start + len).next_back();
                assert!(before.is_none_or(|(other, len)| *other + *len <= start));
                assert!(start >= base && start + len <= base + total);
                assert!(start.0.is_multiple_of(align.0));
                assert_eq!(space.start_of(start + Bytes(len.0 - 1)), Some(start));
                taken.insert(start, len);
            } else {
                let start = *random.choice(taken.keys()).unwrap();
                taken.remove(&start);
                space.give(start);
            }
            let list = taken.iter().map(|(start, len)| (*start, *len, Kind::Block));
            assert_eq!(space.check_invariants(&list.collect::<Vec<_>>()), [base]);
        }
        let merged = taken.keys().filter_map(|start| space.give(*start));
        let emptied: Vec<_> = merged.filter(|(_, len)| *len == total).collect();
        assert_eq!(emptied, [(base, total)]);
        assert_eq!(space.take(total, ALIGNMENT), Some(base));
    }

    #[test]
    fn a_hole_is_reused_by_a_request_of_its_own_size() {
        let mut space = BestFit::default();
        space.add_region(DeviceAddr(0), Bytes::gib(1));
        let len = Bytes(1001 * ALIGNMENT.0);
        let start = space.take(len, ALIGNMENT).unwrap();
        space.take(len, ALIGNMENT).unwrap();
        space.give(start);
        assert_eq!(space.take(len, ALIGNMENT).unwrap(), start);
        assert_eq!(space.take(Bytes(u64::MAX - 511), ALIGNMENT), None);
    }

    #[test]
    fn regions_that_lie_side_by_side_never_merge() {
        let (mut space, len) = (BestFit::default(), Bytes::mib(2));
        let regions = [DeviceAddr(0), DeviceAddr(0) + len];
        for region in regions {
            space.add_region(region, len);
            assert_eq!(space.take(len, ALIGNMENT), Some(region));
        }
        assert_eq!(
            regions.map(|it| space.give(it)),
            regions.map(|it| Some((it, len)))
        );
        assert_eq!(space.take(len + len, ALIGNMENT), None);
    }
}
