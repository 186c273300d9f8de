//! The `native` backing: whole driver blocks (*regions*), cached by size. Small requests share 2 MiB ones.
//!
//! Invariants: every region is in use, in `cache` or in `to_free`; `held` is the sum of them all, and
//! `cached` of the last two; no exported region is in `cache`.

use super::best_fit::BestFit;
use super::classes::{Class, ClassUse};
use super::{ALIGNMENT, Backing, GRANULE, Kind, LARGEST_SHARED, Trim};
use crate::{Bytes, DeviceAddr};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, VecDeque};

/// The cache may always take the pool this far above its high-water mark.
const LEAST_HEADROOM: Bytes = Bytes::mib(16);

#[derive(Clone, Copy, Debug)]
struct Cached {
    base: DeviceAddr,
    since_ms: u64,
}

#[derive(Debug, Default)]
pub struct Native {
    regions: BTreeMap<DeviceAddr, Bytes>,
    /// The regions that small requests share.
    shared: BestFit,
    cache: FxHashMap<Bytes, VecDeque<Cached>>,
    /// Regions that are known outside the process. They are never used again once they are empty.
    exported: FxHashSet<DeviceAddr>,
    /// Empty regions that must not be used again. Any trim frees them.
    to_free: Vec<DeviceAddr>,
    held: Bytes,
    cached: Bytes,
    high_water: Bytes,
}

impl Native {
    /// The size of the region that a request of `size` needs.
    pub fn region_for(size: Bytes) -> Bytes {
        size.round_up(GRANULE)
    }

    /// Adds a new region to the cache.
    pub fn add(&mut self, base: DeviceAddr, len: Bytes, now_ms: u64) {
        self.regions.insert(base, len);
        self.held += len;
        self.put_in_cache(base, len, now_ms);
    }

    pub fn region_of(&self, addr: DeviceAddr) -> Option<(DeviceAddr, Bytes)> {
        let (base, len) = self.regions.range(..=addr).next_back()?;
        addr.offset_in(*base, *len).map(|_| (*base, *len))
    }

    /// Keeps the region that holds `addr` from being used again.
    pub fn set_exported(&mut self, addr: DeviceAddr) {
        let region = self.region_of(addr);
        self.exported.extend(region.map(|(base, _)| base));
    }

    /// What to keep of the cache so that, with `growth` more in use, the pool stays within 15% of
    /// the most it has ever had in use.
    pub fn cache_allowance(&self, growth: Bytes) -> Bytes {
        let in_use = self.held - self.cached + growth;
        let peak = self.high_water.max(in_use);
        peak + peak.scaled(15, 100).max(LEAST_HEADROOM) - in_use
    }

    /// Removes the next region that `trim` asks for.
    pub fn remove_next(&mut self, trim: Trim) -> Option<(DeviceAddr, Bytes)> {
        let base = self.to_free.pop().or_else(|| {
            let len = self.victim(trim)?;
            let queue = self.cache.get_mut(&len)?;
            let oldest = queue.pop_front()?;
            if queue.is_empty() {
                self.cache.remove(&len);
            }
            Some(oldest.base)
        })?;
        let len = self.regions.remove(&base)?;
        self.held.debit(len);
        self.cached.debit(len);
        Some((base, len))
    }

    /// Takes back a removed region that the driver would not free, to try again later.
    pub fn retry_free(&mut self, base: DeviceAddr, len: Bytes) {
        self.exported.insert(base);
        self.add(base, len, 0);
    }

    /// Adds the cached regions to `classes`.
    pub fn report(&self, classes: &mut [ClassUse]) {
        for (len, queue) in &self.cache {
            classes[Class::of(*len).index()].cached += Bytes(len.0 * queue.len() as u64);
        }
    }

    /// The size of the region that `trim` takes next. The largest goes first, since each costs one
    /// driver call to free and one to get again, whatever its size.
    fn victim(&self, trim: Trim) -> Option<Bytes> {
        if self.cached <= trim.keep && trim.idle_since_ms.is_none() {
            return None;
        }
        let is_due = |oldest: &Cached| trim.takes(self.cached, oldest.since_ms);
        let due = self
            .cache
            .iter()
            .filter(|(_, queue)| queue.front().is_some_and(is_due));
        due.map(|(len, _)| *len).max()
    }

    fn put_in_cache(&mut self, base: DeviceAddr, len: Bytes, now_ms: u64) {
        self.cached += len;
        if self.exported.remove(&base) {
            return self.to_free.push(base);
        }
        self.cache.entry(len).or_default().push_back(Cached {
            base,
            since_ms: now_ms,
        });
    }

    fn take_from_cache(&mut self, len: Bytes) -> Option<DeviceAddr> {
        let newest = self.cache.get_mut(&len)?.pop_back()?;
        self.cached.debit(len);
        self.high_water = self.high_water.max(self.held - self.cached);
        Some(newest.base)
    }
}

impl Backing for Native {
    fn take(&mut self, size: Bytes, _: Kind) -> Option<(DeviceAddr, bool)> {
        if size > LARGEST_SHARED {
            return Some((self.take_from_cache(Self::region_for(size))?, true));
        }
        let len = size.round_up(ALIGNMENT);
        let start = self.shared.take(len, ALIGNMENT).or_else(|| {
            let page = self.take_from_cache(GRANULE)?;
            self.shared.add_region(page, GRANULE);
            self.shared.take(len, ALIGNMENT)
        })?;
        Some((start, true))
    }

    fn give(&mut self, start: DeviceAddr, size: Bytes, _: Kind, now_ms: u64) {
        if size > LARGEST_SHARED {
            self.put_in_cache(start, Self::region_for(size), now_ms);
        } else if let Some((page, GRANULE)) = self.shared.give(start) {
            self.shared.remove_region(page);
            self.put_in_cache(page, GRANULE, now_ms);
        }
    }

    fn start_of(&self, addr: DeviceAddr) -> Option<DeviceAddr> {
        let (base, _) = self.region_of(addr)?;
        Some(self.shared.start_of(addr).unwrap_or(base))
    }

    fn held(&self) -> Bytes {
        self.held
    }

    fn cached(&self) -> Bytes {
        self.cached
    }

    fn can_trim(&self, trim: Trim) -> bool {
        !self.to_free.is_empty() || self.victim(trim).is_some()
    }

    fn check_invariants(&self, taken: &[(DeviceAddr, Bytes, Kind)]) {
        let is_small = |it: &(_, Bytes, _)| it.1 <= LARGEST_SHARED;
        let (small, large): (Vec<_>, Vec<_>) = taken.iter().copied().partition(is_small);
        let mut all: Vec<_> = self.cache.values().flatten().map(|it| it.base).collect();
        assert!(!all.iter().any(|base| self.exported.contains(base)));
        all.extend(&self.to_free);
        assert_eq!(self.cached, all.iter().map(|base| self.regions[base]).sum());
        all.extend(self.shared.check_invariants(&small));
        all.extend(large.iter().map(|(start, ..)| start));
        all.sort();
        assert!(all.iter().eq(self.regions.keys()));
        assert_eq!(self.held, self.regions.values().copied().sum());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(mib: u64) -> DeviceAddr {
        DeviceAddr(mib << 20)
    }

    #[test]
    fn an_idle_block_is_trimmed_only_when_due() {
        let mut native = Native::default();
        native.add(at(100), Bytes::mib(4), 10);
        native.add(at(200), Bytes::mib(8), 20);
        let idle_since = |ms| Trim {
            keep: Bytes::MAX,
            idle_since_ms: Some(ms),
        };
        assert_eq!(native.remove_next(idle_since(9)), None);
        assert_eq!(
            native.remove_next(idle_since(15)),
            Some((at(100), Bytes::mib(4)))
        );
        assert_eq!(native.remove_next(idle_since(15)), None);
        assert_eq!(
            native.remove_next(Trim::ALL),
            Some((at(200), Bytes::mib(8)))
        );
        assert_eq!(native.held(), Bytes::ZERO);
    }

    #[test]
    fn an_exported_block_is_never_used_again() {
        let mut native = Native::default();
        let size = Bytes::mib(3);
        native.add(at(100), Native::region_for(size), 0);
        let (start, _) = native.take(size, Kind::Block).unwrap();
        native.set_exported(start);
        native.give(start, size, Kind::Block, 0);
        assert_eq!(native.take(size, Kind::Block), None);
        assert_eq!(
            native.remove_next(Trim::keeping(Bytes::MAX)),
            Some((start, Bytes::mib(4)))
        );
    }

    #[test]
    fn room_is_made_with_the_fewest_frees() {
        let mut native = Native::default();
        for (base, mib) in [(100, 4), (200, 64), (300, 8)] {
            native.add(at(base), Bytes::mib(mib), base);
        }
        let trim = Trim::keeping(Bytes::mib(60));
        assert_eq!(native.remove_next(trim), Some((at(200), Bytes::mib(64))));
        assert_eq!(native.remove_next(trim), None);
    }

    #[test]
    fn the_cache_may_reach_15_percent_above_the_high_water_mark() {
        let mut native = Native::default();
        let size = Bytes::mib(1000);
        native.add(at(2000), size, 0);
        let (start, _) = native.take(size, Kind::Block).unwrap();
        native.give(start, size, Kind::Block, 0);
        assert_eq!(native.cache_allowance(Bytes::mib(100)), Bytes::mib(1050));
        assert_eq!(native.cache_allowance(Bytes::mib(2000)), Bytes::mib(300));
    }
}
