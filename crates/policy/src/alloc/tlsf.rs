//! Good fit by two-level segregated fit (TLSF), with all bookkeeping in host memory.
//!
//! Invariants: the extents of a region are linked in address order and tile it; no two free extents
//! are neighbours; a free extent is in the bin of its length; a region's first extent keeps its id;
//! `taken` lists the extents that are not free.

use super::{ALIGNMENT, Kind, NONE};
use crate::{Bytes, DeviceAddr};
use std::collections::BTreeMap;

const SUBDIVISION_BITS: u32 = 6;
const SUBDIVISIONS: usize = 1 << SUBDIVISION_BITS;
const LEVELS: usize = 52;
/// How many extents of the request's own bin, where some may be too short, are tried.
const PROBES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExtentId(u32);

#[derive(Clone, Copy, Debug)]
struct Extent {
    start: DeviceAddr,
    len: Bytes,
    /// The neighbours in the region.
    below: u32,
    above: u32,
    /// The neighbours in the bin.
    previous: u32,
    next: u32,
    free: bool,
}

#[derive(Debug)]
pub struct Tlsf {
    extents: Vec<Extent>,
    /// Indices in `extents` that can be used again.
    vacant: Vec<u32>,
    taken: BTreeMap<DeviceAddr, u32>,
    bins: Vec<u32>,
    /// A bit for each bin that is not empty, and one for each word of those that is not zero.
    filled_bins: [u64; LEVELS],
    filled_levels: u64,
}

impl Default for Tlsf {
    fn default() -> Self {
        Self {
            extents: Vec::new(),
            vacant: Vec::new(),
            taken: BTreeMap::new(),
            bins: vec![NONE; LEVELS * SUBDIVISIONS],
            filled_bins: [0; LEVELS],
            filled_levels: 0,
        }
    }
}

fn bin_of(len: Bytes) -> usize {
    let steps = len.0 / ALIGNMENT.0;
    let shift = (steps | SUBDIVISIONS as u64).ilog2() - SUBDIVISION_BITS;
    shift as usize * SUBDIVISIONS + (steps >> shift) as usize
}

impl Tlsf {
    /// Adds a free region, which never merges with another, and returns its first extent.
    pub fn add_region(&mut self, start: DeviceAddr, len: Bytes) -> ExtentId {
        let id = self.add_extent(start, len);
        self.bin(id);
        ExtentId(id)
    }

    /// Removes a region if all of it is free.
    pub fn remove_if_unused(&mut self, first: ExtentId) -> bool {
        let extent = self.extents[first.0 as usize];
        let unused = extent.free && extent.above == NONE;
        if unused {
            self.unbin(first.0);
            self.vacant.push(first.0);
        }
        unused
    }

    /// Takes `len` bytes, a multiple of `ALIGNMENT`, at the lowest multiple of `align` in a free extent.
    pub fn take(&mut self, len: Bytes, align: Bytes) -> Option<DeviceAddr> {
        let gap = |extent: Extent| Bytes(extent.start.0.wrapping_neg() & (align.0 - 1));
        let fits = |id: &u32| {
            let extent = self.extents[*id as usize];
            gap(extent) + len <= extent.len
        };
        let found = self.fit(len).filter(fits);
        let mut id = found.or_else(|| self.fit(len + (align - ALIGNMENT)))?;
        self.unbin(id);
        if let Some(aligned) = self.split(id, gap(self.extents[id as usize])) {
            self.bin(std::mem::replace(&mut id, aligned));
        }
        if let Some(rest) = self.split(id, len) {
            self.bin(rest);
        }
        let start = self.extents[id as usize].start;
        self.taken.insert(start, id);
        Some(start)
    }

    /// Frees the extent at `start`. If that leaves its whole region free, returns the region's start.
    pub fn give(&mut self, start: DeviceAddr) -> Option<DeviceAddr> {
        let mut id = self.taken.remove(&start)?;
        let Extent { below, above, .. } = self.extents[id as usize];
        if self.is_free(above) {
            self.unbin(above);
            self.absorb(id, above);
        }
        if self.is_free(below) {
            self.unbin(below);
            self.absorb(below, id);
            id = below;
        }
        self.bin(id);
        let merged = self.extents[id as usize];
        (merged.below == NONE && merged.above == NONE).then_some(merged.start)
    }

    /// The start of the taken extent that holds `addr`.
    pub fn start_of(&self, addr: DeviceAddr) -> Option<DeviceAddr> {
        let (start, id) = self.taken.range(..=addr).next_back()?;
        let offset = addr.offset_in(*start, self.extents[*id as usize].len);
        offset.map(|_| *start)
    }

    /// `taken` lists the requests that have been served and not given back, in address order.
    pub fn check_invariants(&self, taken: impl Iterator<Item = (DeviceAddr, Bytes, Kind)>) {
        let at = |id: u32| self.extents.get(id as usize);
        let mut all: Vec<u32> = self.taken.values().copied().collect();
        let extents = all.iter().flat_map(|id| at(*id));
        let expected = taken.map(|(start, size, _)| (start, size.round_up(ALIGNMENT), false));
        assert!(extents.map(|it| (it.start, it.len, it.free)).eq(expected));
        for (level, (bins, bits)) in self
            .bins
            .chunks(SUBDIVISIONS)
            .zip(self.filled_bins)
            .enumerate()
        {
            assert_eq!(bits != 0, self.filled_levels >> level & 1 == 1);
            for (bin, first) in bins.iter().enumerate() {
                assert_eq!(*first != NONE, bits >> bin & 1 == 1);
                let (mut previous, mut id) = (NONE, *first);
                while let Some(extent) = at(id) {
                    assert!(
                        extent.free && extent.previous == previous && !self.is_free(extent.above)
                    );
                    assert_eq!(bin_of(extent.len), level * SUBDIVISIONS + bin);
                    all.push(id);
                    (previous, id) = (id, extent.next);
                }
            }
        }
        assert_eq!(all.len() + self.vacant.len(), self.extents.len());
        for id in all {
            let Extent {
                start, len, above, ..
            } = self.extents[id as usize];
            assert!(at(above).is_none_or(|above| (above.below, above.start) == (id, start + len)));
        }
    }

    fn fit(&self, len: Bytes) -> Option<u32> {
        let bin = bin_of(len);
        let mut id = self.bins[bin];
        for _ in 0..PROBES {
            match self.extents.get(id as usize) {
                Some(extent) if extent.len >= len => return Some(id),
                Some(extent) => id = extent.next,
                None => break,
            }
        }
        let mut level = (bin + 1) / SUBDIVISIONS;
        let mut filled = self.filled_bins[level] & u64::MAX << ((bin + 1) % SUBDIVISIONS);
        if filled == 0 {
            level = (self.filled_levels & u64::MAX << (level + 1)).trailing_zeros() as usize;
            filled = *self.filled_bins.get(level)?;
        }
        Some(self.bins[level * SUBDIVISIONS + filled.trailing_zeros() as usize])
    }

    fn is_free(&self, id: u32) -> bool {
        let extent = self.extents.get(id as usize);
        extent.is_some_and(|extent| extent.free)
    }

    /// Cuts an extent that is in no bin after `len` bytes. Returns the upper part, if both have a length.
    fn split(&mut self, id: u32, len: Bytes) -> Option<u32> {
        let whole = self.extents[id as usize];
        let cuts = Bytes::ZERO < len && len < whole.len;
        let upper = cuts.then(|| self.add_extent(whole.start + len, whole.len - len))?;
        self.join(upper, whole.above);
        self.join(id, upper);
        self.extents[id as usize].len = len;
        Some(upper)
    }

    fn add_extent(&mut self, start: DeviceAddr, len: Bytes) -> u32 {
        let extent = Extent {
            start,
            len,
            below: NONE,
            above: NONE,
            previous: NONE,
            next: NONE,
            free: false,
        };
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.extents.push(extent);
            self.extents.len() as u32 - 1
        });
        self.extents[id as usize] = extent;
        id
    }

    fn join(&mut self, below: u32, above: u32) {
        self.extents[below as usize].above = above;
        if let Some(above) = self.extents.get_mut(above as usize) {
            above.below = below;
        }
    }

    fn absorb(&mut self, id: u32, above: u32) {
        let absorbed = self.extents[above as usize];
        self.extents[id as usize].len += absorbed.len;
        self.join(id, absorbed.above);
        self.vacant.push(above);
    }

    fn bin(&mut self, id: u32) {
        let extent = &mut self.extents[id as usize];
        let bin = bin_of(extent.len);
        let next = std::mem::replace(&mut self.bins[bin], id);
        (extent.free, extent.previous, extent.next) = (true, NONE, next);
        if let Some(next) = self.extents.get_mut(next as usize) {
            next.previous = id;
        }
        self.filled_bins[bin / SUBDIVISIONS] |= 1 << (bin % SUBDIVISIONS);
        self.filled_levels |= 1 << (bin / SUBDIVISIONS);
    }

    fn unbin(&mut self, id: u32) {
        let extent = &mut self.extents[id as usize];
        extent.free = false;
        let (bin, previous, next) = (bin_of(extent.len), extent.previous, extent.next);
        if let Some(next) = self.extents.get_mut(next as usize) {
            next.previous = previous;
        }
        match self.extents.get_mut(previous as usize) {
            Some(previous) => previous.next = next,
            None => self.bins[bin] = next,
        }
        let level = bin / SUBDIVISIONS;
        if self.bins[bin] == NONE {
            self.filled_bins[level] &= !(1 << (bin % SUBDIVISIONS));
        }
        if self.filled_bins[level] == 0 {
            self.filled_levels &= !(1 << level);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_extents_never_overlap_and_merge_back_into_one() {
        let (base, total) = (DeviceAddr(1 << 40), Bytes::mib(64));
        let mut random = fastrand::Rng::with_seed(1);
        let mut tlsf = Tlsf::default();
        let first = tlsf.add_region(base, total);
        let mut taken: BTreeMap<DeviceAddr, Bytes> = BTreeMap::new();
        for _ in 0..20_000 {
            let len = Bytes(random.u64(1..4000) * ALIGNMENT.0);
            let align = [ALIGNMENT, Bytes::mib(2)][usize::from(random.u8(..8) == 0)];
            if let Some(start) = tlsf.take(len, align) {
                let before = taken.range(..start + len).next_back();
                assert!(before.is_none_or(|(other, len)| *other + *len <= start));
                assert!(start >= base && start + len <= base + total);
                assert!(start.0.is_multiple_of(align.0));
                assert_eq!(tlsf.start_of(start + Bytes(len.0 - 1)), Some(start));
                taken.insert(start, len);
            } else {
                let start = *random.choice(taken.keys()).unwrap();
                taken.remove(&start);
                tlsf.give(start);
            }
            tlsf.check_invariants(taken.iter().map(|(start, len)| (*start, *len, Kind::Block)));
        }
        assert!(!tlsf.remove_if_unused(first));
        let emptied = taken.keys().filter_map(|start| tlsf.give(*start));
        assert_eq!(emptied.collect::<Vec<_>>(), [base]);
        assert_eq!(tlsf.take(total, ALIGNMENT), Some(base));
        assert_eq!(tlsf.taken[&base], first.0);
    }

    #[test]
    fn a_hole_is_reused_by_a_request_of_its_own_size() {
        let mut tlsf = Tlsf::default();
        tlsf.add_region(DeviceAddr(0), Bytes::gib(1));
        let len = Bytes(1001 * ALIGNMENT.0);
        let start = tlsf.take(len, ALIGNMENT).unwrap();
        tlsf.take(len, ALIGNMENT).unwrap();
        tlsf.give(start);
        assert_eq!(tlsf.take(len, ALIGNMENT).unwrap(), start);
        assert_eq!(tlsf.take(Bytes(u64::MAX - 511), ALIGNMENT), None);
    }
}
