//! Best fit over regions of addresses, with all bookkeeping in host memory.
//!
//! Invariants: the extents of a region tile it; no two free extents of a region are neighbours; `free`
//! lists exactly the free extents.

use super::{ALIGNMENT, Kind};
use crate::{Bytes, DeviceAddr};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug)]
struct Extent {
    len: Bytes,
    /// The start of the region that the extent is in. Extents of different regions never merge.
    region: DeviceAddr,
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
        self.remove_if_free(region, region);
    }

    /// Takes `len` bytes, a multiple of `ALIGNMENT`, at the lowest multiple of `align` in a free extent.
    pub fn take(&mut self, len: Bytes, align: Bytes) -> Option<DeviceAddr> {
        let gap = |start: DeviceAddr| Bytes(start.0.wrapping_neg() & (align.0 - 1));
        let shortest = |len| self.free.range((len, DeviceAddr(0))..).next().copied();
        let found = shortest(len).filter(|(free, start)| gap(*start) + len <= *free);
        let (free, start) = found.or_else(|| shortest(len + (align - ALIGNMENT)))?;
        let (region, taken) = (self.extents.get(&start)?.region, start + gap(start));
        self.free.remove(&(free, start));
        self.add_free(start, gap(start), region);
        self.extents.insert(taken, Extent { len, region });
        self.add_free(taken + len, free - gap(start) - len, region);
        Some(taken)
    }

    /// Frees the extent at `start`. Returns the free extent that it is now part of.
    pub fn give(&mut self, mut start: DeviceAddr) -> Option<(DeviceAddr, Bytes)> {
        let Extent { mut len, region } = self.extents.remove(&start)?;
        len += self.remove_if_free(start + len, region).unwrap_or_default();
        if let Some((&below, _)) = self.extents.range(..start).next_back()
            && let Some(more) = self.remove_if_free(below, region)
        {
            (start, len) = (below, len + more);
        }
        self.add_free(start, len, region);
        Some((start, len))
    }

    /// The start of the extent that holds `addr`.
    pub fn start_of(&self, addr: DeviceAddr) -> Option<DeviceAddr> {
        let (start, extent) = self.extents.range(..=addr).next_back()?;
        addr.offset_in(*start, extent.len).map(|_| *start)
    }

    fn add_free(&mut self, start: DeviceAddr, len: Bytes, region: DeviceAddr) {
        if len > Bytes::ZERO {
            self.extents.insert(start, Extent { len, region });
            self.free.insert((len, start));
        }
    }

    fn remove_if_free(&mut self, start: DeviceAddr, region: DeviceAddr) -> Option<Bytes> {
        let extent = self.extents.get(&start).filter(|it| it.region == region)?;
        self.free.take(&(extent.len, start))?;
        Some(self.extents.remove(&start)?.len)
    }

    /// `taken` lists the requests that have been served and not given back, in address order.
    /// Returns the regions' starts.
    pub fn check_invariants(&self, taken: &[(DeviceAddr, Bytes, Kind)]) -> Vec<DeviceAddr> {
        assert_eq!(self.extents.len(), self.free.len() + taken.len());
        let (mut taken, mut regions) = (taken.iter(), Vec::new());
        let (mut end, mut follows_free) = (DeviceAddr(0), false);
        for (&start, &Extent { len, region }) in &self.extents {
            let free = self.free.contains(&(len, start));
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
