//! What the driver will take for a call, before it has been made.

use crate::alloc::{ALIGNMENT, GRANULE};
use crate::{Bytes, DeviceAddr};
use std::time::Duration;

/// Stream-ordered pools reserve memory in steps of this size.
pub const POOL_CHUNK: Bytes = Bytes::mib(32);

pub const DEFAULT_STACK: Bytes = Bytes::kib(1);

/// A context on a device that can hold `threads` resident threads. Published figures for four cards
/// lie between 1.97 and 2.10 times the default stacks of those threads.
pub fn context(threads: u64) -> Bytes {
    stacks(DEFAULT_STACK, threads)
        .scaled(21, 10)
        .round_up(GRANULE)
}

/// How long a working process waits before it measures itself again, after `fruitless` measurements in
/// a row have found that free memory moved only because of its neighbours.
pub fn measuring_interval(fruitless: u32) -> Duration {
    const MILLISECONDS: [u64; 6] = [0, 250, 1000, 4000, 16_000, 60_000];
    Duration::from_millis(MILLISECONDS[(fruitless as usize).min(MILLISECONDS.len() - 1)])
}

pub fn stacks(each: Bytes, threads: u64) -> Bytes {
    each.scaled(threads, 1)
}

pub fn pitched(width: Bytes, height: u64) -> Bytes {
    width.round_up(ALIGNMENT).scaled(height, 1)
}

/// What a pool that has `spare` bytes unused may add to serve `size`: at worst, and at best.
pub fn pool_growth(size: Bytes, spare: Bytes) -> (Bytes, Bytes) {
    (
        size.round_up(POOL_CHUNK),
        (size - spare).round_up(POOL_CHUNK),
    )
}

/// The memory behind a graph's allocations, which share addresses where their lives do not overlap.
pub fn graph(mut allocations: Vec<(DeviceAddr, Bytes)>) -> Bytes {
    allocations.sort_unstable();
    let mut covered = DeviceAddr::default();
    let mut total = Bytes::ZERO;
    for (start, size) in allocations {
        let end = start + size;
        total += Bytes(end.0) - Bytes(start.max(covered).0);
        covered = covered.max(end);
    }
    total
}

/// Whether `size` fits between the driver's small blocks, given in address order, within one granule.
pub fn fits_between(blocks: impl IntoIterator<Item = (DeviceAddr, Bytes)>, size: Bytes) -> bool {
    let size = size.round_up(ALIGNMENT).0;
    let mut end = 0_u64;
    for (start, len) in blocks {
        let granule = start.0 - start.0 % GRANULE.0;
        let tail = end
            .next_multiple_of(GRANULE.0)
            .min(start.0)
            .saturating_sub(end);
        if tail >= size || start.0.saturating_sub(end.max(granule)) >= size {
            return true;
        }
        end = (start + len.round_up(ALIGNMENT)).0;
    }
    end.next_multiple_of(GRANULE.0) - end >= size
}

/// A CUDA array, as `CUDA_ARRAY3D_DESCRIPTOR` describes it. Unused dimensions are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Array {
    pub extent: [u64; 3],
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
    pub levels: u32,
}

impl Array {
    const LAYERED_OR_CUBEMAP: u32 = 0x01 | 0x04;
    const SPARSE_OR_DEFERRED: u32 = 0x40 | 0x80;

    /// The elements of every level, without the driver's padding, which it does not disclose.
    pub fn size(&self) -> Bytes {
        if self.flags & Self::SPARSE_OR_DEFERRED != 0 {
            return Bytes::ZERO;
        }
        let [width, height, depth] = self.extent;
        let deepest = width.max(height).max(depth).max(1).ilog2() + 1;
        let level = |level: u32| {
            let depth = if self.flags & Self::LAYERED_OR_CUBEMAP == 0 {
                depth >> level
            } else {
                depth
            };
            let sides = [width >> level, height >> level, depth];
            let elements = sides
                .into_iter()
                .fold(Bytes(1), |count, side| count.scaled(side.max(1), 1));
            elements.scaled(self.element_bits(), 8)
        };
        (0..self.levels.clamp(1, deepest)).map(level).sum()
    }

    /// By `CUarray_format`. A format of unknown size counts as 8 bits, and is measured afterwards.
    fn element_bits(&self) -> u64 {
        let channels = u64::from(self.channels.clamp(1, 4));
        match self.format {
            0x01 | 0x08 | 0xc0..=0xc2 | 0xc6..=0xc8 => 8 * channels,
            0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => 16 * channels,
            0x03 | 0x0a | 0x20 => 32 * channels,
            // BC1 and BC4 pack 16 elements in 8 bytes; the other block formats take 16.
            0x91 | 0x92 | 0x97 | 0x98 => 4,
            0xb0 => 12,
            0x50 => 32,
            _ => 8,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_context_estimate_is_close_to_each_published_figure() {
        // Multiprocessors, and MiB: RTX 4060 Ti, RTX 3090, RTX 6000 Ada, RTX PRO 6000.
        for (multiprocessors, mib) in [(34, 107), (82, 256), (142, 426), (188, 555)] {
            let estimate = context(multiprocessors * 1536);
            assert!((Bytes::mib(mib)..=Bytes::mib(mib).scaled(108, 100)).contains(&estimate));
        }
    }

    #[test]
    fn graph_allocations_that_share_addresses_count_once() {
        let at = |start, size| (DeviceAddr(start), Bytes(size));
        assert_eq!(
            graph(vec![at(100, 50), at(100, 20), at(140, 20), at(500, 5)]),
            Bytes(65)
        );
    }

    #[test]
    fn a_hole_never_reaches_across_granules() {
        let at = |kib, size| (DeviceAddr(Bytes::kib(kib).0), Bytes::kib(size));
        let blocks = [at(2048, 1024), at(3072, 512), at(4608, 1024), at(5632, 512)];
        assert!(fits_between(blocks, Bytes::kib(512)));
        assert!(!fits_between(blocks, Bytes::kib(513)));
        assert!(!fits_between([], Bytes(1)));
    }

    #[test]
    fn mipmaps_add_their_levels_and_layers_do_not_shrink() {
        let floats = Array {
            extent: [4, 4, 2],
            format: 0x20,
            channels: 1,
            flags: 0,
            levels: 99,
        };
        assert_eq!(floats.size(), Bytes(4 * (32 + 4 + 1)));
        assert_eq!(Array { flags: 1, ..floats }.size(), Bytes(4 * (32 + 8 + 2)));
        assert_eq!(
            Array {
                flags: 0x80,
                ..floats
            }
            .size(),
            Bytes::ZERO
        );
    }
}
