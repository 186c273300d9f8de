//! Good fit in constant time (two-level segregated fit), with all bookkeeping in host memory.
//!
//! Invariants: the extents of a region are linked in address order and tile it; no two free extents
//! are neighbours; a free extent is in the bin of its length; a region's first extent keeps its id.

use super::{ALIGNMENT, NONE};
use crate::{Bytes, DeviceAddr};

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
    below: u32,
    above: u32,
    previous: u32,
    next: u32,
    free: bool,
}

#[derive(Debug)]
pub struct Tlsf {
    extents: Vec<Extent>,
    vacant: Vec<u32>,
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
        ExtentId(self.add_free(start, len, NONE, NONE))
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

    /// Takes `len` bytes, a multiple of the alignment, from the low end of a free extent.
    pub fn take(&mut self, len: Bytes) -> Option<(ExtentId, DeviceAddr)> {
        let id = self.fit(len)?;
        self.unbin(id);
        let found = self.extents[id as usize];
        if found.len > len {
            let rest = self.add_free(found.start + len, found.len - len, id, found.above);
            self.join(rest, found.above);
            self.join(id, rest);
            self.extents[id as usize].len = len;
        }
        Some((ExtentId(id), found.start))
    }

    /// Frees an extent. If that leaves its whole region free, returns the region's start.
    pub fn give(&mut self, ExtentId(mut id): ExtentId) -> Option<DeviceAddr> {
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

    /// The start of the extent that holds `addr`, found by walking the region from its first.
    pub fn start_of(&self, first: ExtentId, addr: DeviceAddr) -> Option<DeviceAddr> {
        let mut extent = self.extents.get(first.0 as usize)?;
        while addr.offset_in(extent.start, extent.len).is_none() {
            extent = self.extents.get(extent.above as usize)?;
        }
        Some(extent.start)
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

    fn add_free(&mut self, start: DeviceAddr, len: Bytes, below: u32, above: u32) -> u32 {
        let extent = Extent {
            start,
            len,
            below,
            above,
            previous: NONE,
            next: NONE,
            free: false,
        };
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.extents.push(extent);
            self.extents.len() as u32 - 1
        });
        self.extents[id as usize] = extent;
        self.bin(id);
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
    use std::collections::BTreeMap;

    #[test]
    fn random_extents_never_overlap_and_merge_back_into_one() {
        let (base, total) = (DeviceAddr(1 << 40), Bytes::mib(64));
        let mut random = fastrand::Rng::with_seed(1);
        let mut tlsf = Tlsf::default();
        let first = tlsf.add_region(base, total);
        let mut taken: BTreeMap<DeviceAddr, (ExtentId, Bytes)> = BTreeMap::new();
        for _ in 0..20_000 {
            let len = Bytes(random.u64(1..4000) * ALIGNMENT.0);
            if let Some((id, start)) = tlsf.take(len) {
                let before = taken.range(..start + len).next_back();
                assert!(before.is_none_or(|(other, (_, len))| *other + *len <= start));
                assert!(start >= base && start + len <= base + total);
                assert_eq!(tlsf.start_of(first, start + Bytes(len.0 - 1)), Some(start));
                taken.insert(start, (id, len));
            } else {
                let start = *random.choice(taken.keys()).unwrap();
                tlsf.give(taken.remove(&start).unwrap().0);
            }
        }
        assert!(!tlsf.remove_if_unused(first));
        let emptied = taken.values().filter_map(|(id, _)| tlsf.give(*id));
        assert_eq!(emptied.collect::<Vec<_>>(), [base]);
        assert_eq!(tlsf.take(total), Some((first, base)));
    }

    #[test]
    fn a_hole_is_reused_by_a_request_of_its_own_size() {
        let mut tlsf = Tlsf::default();
        tlsf.add_region(DeviceAddr(0), Bytes::gib(1));
        let len = Bytes(1001 * ALIGNMENT.0);
        let (id, start) = tlsf.take(len).unwrap();
        tlsf.take(len).unwrap();
        tlsf.give(id);
        assert_eq!(tlsf.take(len).unwrap().1, start);
        assert_eq!(tlsf.take(Bytes(u64::MAX - 511)), None);
    }
}
