//! Size classes. Slots step by 512 bytes up to 16 KiB and then by a sixteenth of each power of two, so
//! a slot wastes at most that. Above the slabs, classes are powers of two and serve statistics only.

use super::{ALIGNMENT, GRANULE};
use crate::Bytes;

pub const LARGEST_SLOT: Bytes = Bytes::kib(128);
pub const SLAB_CLASSES: usize = 80;
/// Slab classes to each power of two.
const STEPS: u64 = 16;
/// The last class takes everything above 512 GiB.
pub const CLASSES: usize = SLAB_CLASSES + 23;

/// No span is shorter, so at most one starts in any stretch of this length.
pub const SHORTEST_SPAN: Bytes = Bytes::kib(32);
const USUAL_SPAN: Bytes = Bytes::kib(160);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class(u8);

impl Class {
    /// The smallest class that holds `size`.
    #[inline]
    pub fn of(size: Bytes) -> Self {
        let steps = size.0.saturating_sub(1) / ALIGNMENT.0;
        if size > LARGEST_SLOT {
            let index = SLAB_CLASSES + steps.ilog2() as usize - 8;
            return Self(index.min(CLASSES - 1) as u8);
        }
        let shift = (steps | STEPS).ilog2() - STEPS.ilog2();
        Self((u64::from(shift) * STEPS + (steps >> shift)) as u8)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..CLASSES as u8).map(Self)
    }

    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0)
    }

    /// The largest request of this class.
    pub fn size(self) -> Bytes {
        let index = u64::from(self.0);
        match self.index() {
            _ if index < STEPS => Bytes((index + 1) * ALIGNMENT.0),
            ..SLAB_CLASSES => {
                Bytes(((index % STEPS + STEPS + 1) << (index / STEPS - 1)) * ALIGNMENT.0)
            }
            above => Bytes(LARGEST_SLOT.0 << (above + 1 - SLAB_CLASSES)),
        }
    }

    /// Slots in one span of a slab class: one word of bitmap at most. Of a few counts near the usual
    /// length, it is the one whose spans leave the least of a 2 MiB page unused.
    pub fn slots(self) -> u32 {
        let size = self.size().0;
        let least = (USUAL_SPAN.0 / size).clamp(3, 64);
        let in_a_page = |slots: &u64| GRANULE.0 / (size * slots) * slots;
        let counts = (least..=(least + 2).min(64)).rev();
        counts.max_by_key(in_a_page).unwrap_or(least) as u32
    }

    pub fn span_len(self) -> Bytes {
        Bytes(self.size().0 * u64::from(self.slots()))
    }
}

/// What one class has served and what it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClassUse {
    /// Bytes of live blocks, as they were requested.
    pub live: Bytes,
    /// Bytes that stand ready for this class.
    pub cached: Bytes,
    pub allocations: u64,
    /// Allocations that had to call the driver.
    pub misses: u64,
    pub frees: u64,
}

impl ClassUse {
    pub fn merge(&mut self, other: &Self) {
        self.live += other.live;
        self.cached += other.cached;
        self.allocations += other.allocations;
        self.misses += other.misses;
        self.frees += other.frees;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_takes_exactly_the_sizes_above_the_one_before() {
        let mut below = Bytes::ZERO;
        for class in Class::all() {
            assert_eq!(Class::of(below + Bytes(1)), class);
            assert_eq!(Class::of(class.size()), class);
            below = class.size();
        }
        assert_eq!(Class::of(Bytes::MAX).index(), CLASSES - 1);
        assert_eq!(Class::of(LARGEST_SLOT).index(), SLAB_CLASSES - 1);
    }

    #[test]
    fn spans_are_aligned_and_fit_a_shared_page() {
        for class in Class::all().take(SLAB_CLASSES) {
            assert_eq!(class.size().0 % ALIGNMENT.0, 0);
            assert!((SHORTEST_SPAN..=Bytes::kib(640)).contains(&class.span_len()));
            let unused = GRANULE.0 % class.span_len().0;
            assert!(unused <= GRANULE.0 / 10, "{class:?} leaves {unused}");
        }
    }
}
