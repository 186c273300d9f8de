//! The baseline: a model of the driver with no pool in front. A request above 1 MiB is rounded to 2 MiB.
//! Smaller ones are packed first-fit into 2 MiB blocks, which are released when they are empty.

use super::allocator::{Allocator, Counters};
use cuota_policy::alloc::{ALIGNMENT, GRANULE, LARGEST_SHARED};
use cuota_policy::{Bytes, DeviceAddr};
use std::collections::BTreeMap;

struct SharedBlock {
    start: u64,
    /// Maps the address of each hole to its length.
    holes: BTreeMap<u64, u64>,
    /// No hole is longer than this, so a search can skip the block.
    longest: u64,
}

impl SharedBlock {
    fn alloc(&mut self, len: u64) -> Option<DeviceAddr> {
        (len <= self.longest).then_some(())?;
        let Some((&addr, &hole)) = self.holes.iter().find(|(_, hole)| **hole >= len) else {
            self.longest = self.holes.values().copied().max().unwrap_or_default();
            return None;
        };
        self.holes.remove(&addr);
        let rest = (hole > len).then_some((addr + len, hole - len));
        self.holes.extend(rest);
        Some(DeviceAddr(addr))
    }

    /// Returns whether the block is now empty.
    fn free(&mut self, mut addr: u64, mut len: u64) -> bool {
        len += self.holes.remove(&(addr + len)).unwrap_or_default();
        if let Some((&below, &hole)) = self.holes.range(..addr).next_back()
            && below + hole == addr
        {
            (addr, len) = (below, hole + len);
        }
        self.holes.insert(addr, len);
        self.longest = self.longest.max(len);
        len == GRANULE.0
    }
}

#[derive(Default)]
pub struct Plain {
    /// Charges are taken off the limit.
    limit: Bytes,
    /// The blocks are in order of age, which is also their order of address.
    shared: Vec<SharedBlock>,
    counters: Counters,
}

impl Plain {
    pub fn new(limit: Bytes) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }
}

impl Allocator for Plain {
    fn alloc(&mut self, size: Bytes) -> Option<DeviceAddr> {
        let (len, is_small) = (size.round_up(ALIGNMENT).0, size <= LARGEST_SHARED);
        let counters = &mut self.counters;
        counters.driver_calls += 1;
        if is_small && let Some(addr) = self.shared.iter_mut().find_map(|it| it.alloc(len)) {
            return Some(addr);
        }
        counters.held =
            Some(counters.held + size.round_up(GRANULE)).filter(|it| *it <= self.limit)?;
        counters.peak = counters.peak.max(counters.held);
        let start = counters.driver_calls * GRANULE.0;
        if is_small {
            let longest = GRANULE.0 - len;
            let holes = BTreeMap::from([(start + len, longest)]);
            self.shared.push(SharedBlock {
                start,
                holes,
                longest,
            });
        }
        Some(DeviceAddr(start))
    }

    fn free(&mut self, DeviceAddr(addr): DeviceAddr, size: Bytes) {
        self.counters.driver_calls += 1;
        if size <= LARGEST_SHARED {
            let index = self.shared.partition_point(|block| block.start <= addr) - 1;
            if !self.shared[index].free(addr, size.round_up(ALIGNMENT).0) {
                return;
            }
            self.shared.remove(index);
        }
        self.counters.held -= size.round_up(GRANULE);
    }

    fn charge(&mut self, size: Bytes) -> bool {
        let fits = self.counters.held + size <= self.limit;
        if fits {
            self.limit -= size;
        }
        fits
    }

    fn refund(&mut self, size: Bytes) {
        self.limit += size;
    }

    fn counters(&self) -> Counters {
        self.counters
    }
}
