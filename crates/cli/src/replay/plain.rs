//! The driver with no pool in front, as a baseline: a request above 1 MiB is rounded to 2 MiB, and
//! smaller ones take the first hole that fits in 2 MiB blocks, which go back when they are empty.

use cuota_policy::Bytes;
use cuota_policy::alloc::{ALIGNMENT, GRANULE, LARGEST_SHARED};
use std::collections::BTreeMap;

struct Shared {
    number: u64,
    /// Lengths by offset.
    holes: BTreeMap<Bytes, Bytes>,
    /// No hole is longer.
    longest: Bytes,
}

impl Shared {
    fn take(&mut self, len: Bytes) -> Option<(u64, Bytes)> {
        (len <= self.longest).then_some(())?;
        let Some((&offset, &hole)) = self.holes.iter().find(|(_, hole)| **hole >= len) else {
            self.longest = self.holes.values().copied().max().unwrap_or_default();
            return None;
        };
        self.holes.remove(&offset);
        self.holes
            .extend((hole > len).then_some((offset + len, hole - len)));
        Some((self.number, offset))
    }

    /// Returns whether the block is now empty.
    fn give(&mut self, mut offset: Bytes, mut len: Bytes) -> bool {
        len += self.holes.remove(&(offset + len)).unwrap_or_default();
        if let Some((&below, &hole)) = self.holes.range(..offset).next_back()
            && below + hole == offset
        {
            (offset, len) = (below, hole + len);
        }
        self.holes.insert(offset, len);
        self.longest = self.longest.max(len);
        len == GRANULE
    }
}

/// For a small request, the number of its shared block and its offset there.
pub type Placed = Option<(u64, Bytes)>;

#[derive(Default)]
pub struct Plain {
    /// Oldest first.
    shared: Vec<Shared>,
    pub calls: u64,
    pub held: Bytes,
}

impl Plain {
    /// `None` if it would take more than `limit`.
    pub fn alloc(&mut self, size: Bytes, limit: Bytes) -> Option<Placed> {
        self.calls += 1;
        let (len, small) = (size.round_up(ALIGNMENT), size <= LARGEST_SHARED);
        if small && let Some(placed) = self.shared.iter_mut().find_map(|block| block.take(len)) {
            return Some(Some(placed));
        }
        self.held = Some(self.held + size.round_up(GRANULE)).filter(|held| *held <= limit)?;
        Some(
            small
                .then(|| {
                    let holes = BTreeMap::from([(Bytes::ZERO, GRANULE)]);
                    self.shared
                        .push_mut(Shared {
                            number: self.calls,
                            holes,
                            longest: GRANULE,
                        })
                        .take(len)
                })
                .flatten(),
        )
    }

    pub fn free(&mut self, placed: Placed, size: Bytes) {
        self.calls += 1;
        if let Some((number, offset)) = placed {
            let index = self.shared.partition_point(|block| block.number < number);
            if !self.shared[index].give(offset, size.round_up(ALIGNMENT)) {
                return;
            }
            self.shared.remove(index);
        }
        self.held -= size.round_up(GRANULE);
    }
}
