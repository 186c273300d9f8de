//! The `native` backing: whole driver blocks, cached by size. Small requests share 2 MiB pages.
//!
//! Invariants: every region is in use, in `cache` or in `doomed`; `held` is their sum.

use super::classes::{Class, ClassUse};
use super::store::Trim;
use super::tlsf::{ExtentId, Tlsf};
use super::{ALIGNMENT, GRANULE, LARGEST_SHARED};
use crate::{Bytes, DeviceAddr};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, VecDeque};

/// The cache may always take the pool this far above its high-water mark.
const LEAST_HEADROOM: Bytes = Bytes::mib(16);

#[derive(Clone, Copy, Debug)]
struct Cached {
    base: DeviceAddr,
    /// Counts frees, to order entries that have the same time.
    turn: u64,
    since_ms: u64,
}

#[derive(Debug, Default)]
pub struct Native {
    /// Every driver block. This changes only with a driver call.
    regions: BTreeMap<DeviceAddr, Bytes>,
    /// The regions that small requests share, each with its first extent.
    pages: FxHashMap<DeviceAddr, ExtentId>,
    shared: Tlsf,
    cache: FxHashMap<Bytes, VecDeque<Cached>>,
    /// Regions known outside the process. They are never used again once they are empty.
    sealed: FxHashSet<DeviceAddr>,
    doomed: Vec<DeviceAddr>,
    held: Bytes,
    cached: Bytes,
    high_water: Bytes,
    turn: u64,
}

impl Native {
    /// The size of the driver block that a request of `size` needs.
    pub fn region_for(size: Bytes) -> Bytes {
        size.round_up(GRANULE)
    }

    pub fn held(&self) -> Bytes {
        self.held
    }

    pub fn cached(&self) -> Bytes {
        self.cached
    }

    /// Adds a new driver block to the cache.
    pub fn add(&mut self, base: DeviceAddr, len: Bytes, now_ms: u64) {
        self.regions.insert(base, len);
        self.held += len;
        self.shelve(base, len, now_ms);
    }

    pub(super) fn take(&mut self, size: Bytes) -> Option<(DeviceAddr, Option<ExtentId>)> {
        if size > LARGEST_SHARED {
            return Some((self.unshelve(Self::region_for(size))?, None));
        }
        let len = size.round_up(ALIGNMENT);
        let (extent, start) = self.shared.take(len).or_else(|| {
            let page = self.unshelve(GRANULE)?;
            self.pages
                .insert(page, self.shared.add_region(page, GRANULE));
            self.shared.take(len)
        })?;
        Some((start, Some(extent)))
    }

    pub(super) fn give(
        &mut self,
        start: DeviceAddr,
        size: Bytes,
        extent: Option<ExtentId>,
        now_ms: u64,
    ) {
        let Some(extent) = extent else {
            return self.shelve(start, Self::region_for(size), now_ms);
        };
        if let Some(page) = self.shared.give(extent)
            && let Some(first) = self.pages.remove(&page)
        {
            self.shared.remove_if_unused(first);
            self.shelve(page, GRANULE, now_ms);
        }
    }

    /// The driver block that holds `addr`.
    pub fn region_of(&self, addr: DeviceAddr) -> Option<(DeviceAddr, Bytes)> {
        let (base, len) = self.regions.range(..=addr).next_back()?;
        addr.offset_in(*base, *len).map(|_| (*base, *len))
    }

    /// Where a block that holds `addr` would start, or `None` if the address is not ours.
    pub(super) fn start_of(&self, addr: DeviceAddr) -> Option<DeviceAddr> {
        let (base, _) = self.region_of(addr)?;
        match self.pages.get(&base) {
            Some(first) => self.shared.start_of(*first, addr),
            None => Some(base),
        }
    }

    pub fn seal(&mut self, addr: DeviceAddr) {
        self.sealed
            .extend(self.region_of(addr).map(|(base, _)| base));
    }

    /// What to keep of the cache so that, with `growth` more in use, the pool stays within a tenth of
    /// the most it has ever had in use.
    pub fn cache_allowance(&self, growth: Bytes) -> Bytes {
        let in_use = self.held - self.cached + growth;
        let peak = self.high_water.max(in_use);
        peak + peak.scaled(1, 10).max(LEAST_HEADROOM) - in_use
    }

    pub fn wants(&self, trim: Trim) -> bool {
        !self.doomed.is_empty() || self.victim(trim).is_some()
    }

    /// Removes the next driver block that `trim` asks for: the longest idle goes first.
    pub fn evict(&mut self, trim: Trim) -> Option<(DeviceAddr, Bytes)> {
        let base = self.doomed.pop().or_else(|| {
            let len = self.victim(trim)?;
            let queue = self.cache.get_mut(&len)?;
            let oldest = queue.pop_front()?;
            if queue.is_empty() {
                self.cache.remove(&len);
            }
            Some(oldest.base)
        })?;
        let len = self.regions.remove(&base)?;
        self.held -= len;
        self.cached -= len;
        Some((base, len))
    }

    /// Takes back an evicted block that the driver would not free, to try again later.
    pub fn keep_doomed(&mut self, base: DeviceAddr, len: Bytes) {
        self.sealed.insert(base);
        self.add(base, len, 0);
    }

    pub(super) fn report(&self, classes: &mut [ClassUse]) {
        for (len, queue) in &self.cache {
            classes[Class::of(*len).index()].cached += Bytes(len.0 * queue.len() as u64);
        }
    }

    fn victim(&self, trim: Trim) -> Option<Bytes> {
        if self.cached <= trim.keep && trim.idle_since_ms.is_none() {
            return None;
        }
        let oldest = self
            .cache
            .iter()
            .filter_map(|(len, queue)| Some((*len, queue.front()?)));
        let (len, oldest) = oldest.min_by_key(|(_, oldest)| oldest.turn)?;
        trim.takes(self.cached, oldest.since_ms).then_some(len)
    }

    fn shelve(&mut self, base: DeviceAddr, len: Bytes, now_ms: u64) {
        self.cached += len;
        if self.sealed.remove(&base) {
            return self.doomed.push(base);
        }
        self.turn += 1;
        self.cache.entry(len).or_default().push_back(Cached {
            base,
            turn: self.turn,
            since_ms: now_ms,
        });
    }

    fn unshelve(&mut self, len: Bytes) -> Option<DeviceAddr> {
        let newest = self.cache.get_mut(&len)?.pop_back()?;
        self.cached -= len;
        self.high_water = self.high_water.max(self.held - self.cached);
        Some(newest.base)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(mib: u64) -> DeviceAddr {
        DeviceAddr(mib << 20)
    }

    #[test]
    fn the_longest_idle_block_is_trimmed_first_and_only_when_due() {
        let mut native = Native::default();
        native.add(at(100), Bytes::mib(4), 10);
        native.add(at(200), Bytes::mib(8), 20);
        let idle_since = |ms| Trim {
            keep: Bytes::MAX,
            idle_since_ms: Some(ms),
        };
        assert_eq!(native.evict(idle_since(9)), None);
        assert_eq!(native.evict(idle_since(15)), Some((at(100), Bytes::mib(4))));
        assert_eq!(native.evict(idle_since(15)), None);
        assert_eq!(native.evict(Trim::ALL), Some((at(200), Bytes::mib(8))));
        assert_eq!(native.held(), Bytes::ZERO);
    }

    #[test]
    fn an_exported_block_is_never_used_again() {
        let mut native = Native::default();
        let size = Bytes::mib(3);
        native.add(at(100), Native::region_for(size), 0);
        let (start, extent) = native.take(size).unwrap();
        native.seal(start);
        native.give(start, size, extent, 0);
        assert_eq!(native.take(size), None);
        assert_eq!(
            native.evict(Trim::keeping(Bytes::MAX)),
            Some((start, Bytes::mib(4)))
        );
    }

    #[test]
    fn the_cache_may_reach_a_tenth_above_the_high_water_mark() {
        let mut native = Native::default();
        let size = Bytes::mib(1000);
        native.add(at(2000), size, 0);
        let (start, extent) = native.take(size).unwrap();
        native.give(start, size, extent, 0);
        assert_eq!(native.cache_allowance(Bytes::mib(100)), Bytes::mib(1000));
        assert_eq!(native.cache_allowance(Bytes::mib(2000)), Bytes::mib(200));
    }
}
