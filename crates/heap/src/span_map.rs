//! From an address to the span that may hold it, without a lock.
//!
//! The address space is cut into cells no longer than the shortest span. So a cell meets two spans at
//! most: one that reaches into it from below, and one that starts in it. An answer is a hint, which
//! the span's own slabs confirm under their lock. A span is listed under that lock before any of its
//! slots is handed out, so the cells need no ordering of their own.

use crate::sync::AtomicU64;
use cuota_policy::alloc::classes::SHORTEST_SPAN;
use cuota_policy::alloc::{ALIGNMENT, SpanId};
use cuota_policy::{Bytes, DeviceAddr};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

const CELL: u64 = SHORTEST_SPAN.0;
const LEAF: usize = 1 << 12;
const BRANCH: usize = 1 << 11;
/// The three levels cover 49-bit addresses.
const ROOT: usize = 1 << 11;

const OWNER_BITS: u32 = 29;
const SPAN_BITS: u32 = 20;
const ARENA_BITS: u32 = 3;
pub const ARENAS: usize = 1 << ARENA_BITS;
pub const POOLS: usize = 1 << (OWNER_BITS - SPAN_BITS - ARENA_BITS);

/// Names a pool, one of its arenas, and a span there. It is never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(u32);

impl Owner {
    /// `None` if the arena has too many spans.
    pub fn new(pool: usize, arena: usize, span: SpanId) -> Option<Self> {
        let home = (pool << ARENA_BITS | arena) as u32;
        (span.0 + 1 < 1 << SPAN_BITS).then_some(Self(home << SPAN_BITS | (span.0 + 1)))
    }

    #[inline]
    pub fn pool(self) -> usize {
        (self.0 >> (SPAN_BITS + ARENA_BITS)) as usize % POOLS
    }

    #[inline]
    pub fn arena(self) -> usize {
        (self.0 >> SPAN_BITS) as usize % ARENAS
    }

    #[inline]
    pub fn span(self) -> SpanId {
        SpanId(self.0 % (1 << SPAN_BITS) - 1)
    }
}

#[derive(Clone, Copy)]
struct Cell {
    from_below: u32,
    starting: u32,
    /// Where `starting` starts, in steps of the alignment.
    start: u64,
}

impl Cell {
    #[inline]
    fn unpack(word: u64) -> Self {
        Self {
            from_below: (word % (1 << OWNER_BITS)) as u32,
            starting: ((word >> OWNER_BITS) % (1 << OWNER_BITS)) as u32,
            start: word >> (2 * OWNER_BITS),
        }
    }

    fn pack(self) -> u64 {
        u64::from(self.from_below)
            | u64::from(self.starting) << OWNER_BITS
            | self.start << (2 * OWNER_BITS)
    }
}

type Leaf = [AtomicU64; LEAF];
type Branch = [OnceLock<Box<Leaf>>; BRANCH];

pub struct SpanMap {
    root: Box<[OnceLock<Box<Branch>>; ROOT]>,
}

/// Builds the array on the heap, because the caller's stack may be small.
fn boxed<T: Default, const N: usize>() -> Box<[T; N]> {
    let items: Box<[T]> = std::iter::repeat_with(T::default).take(N).collect();
    items
        .try_into()
        .unwrap_or_else(|_| unreachable!("there are N items"))
}

impl Default for SpanMap {
    fn default() -> Self {
        Self { root: boxed() }
    }
}

impl SpanMap {
    #[inline]
    pub fn get(&self, addr: DeviceAddr) -> Option<Owner> {
        let index = (addr.0 / CELL) as usize;
        let branch = self.root.get(index / LEAF / BRANCH)?.get()?;
        let leaf = branch[index / LEAF % BRANCH].get()?;
        let cell = Cell::unpack(leaf[index % LEAF].load(Relaxed));
        let above = cell.starting != 0 && addr.0 % CELL / ALIGNMENT.0 >= cell.start;
        let owner = if above {
            cell.starting
        } else {
            cell.from_below
        };
        (owner != 0).then_some(Owner(owner))
    }

    /// Whether a span at `base` can be recorded.
    pub fn can_hold(base: DeviceAddr, len: Bytes) -> bool {
        base.0.is_multiple_of(ALIGNMENT.0) && (base + len).0 <= CELL * (LEAF * BRANCH * ROOT) as u64
    }

    /// Replaces whatever was recorded for these addresses.
    pub fn insert(&self, base: DeviceAddr, len: Bytes, Owner(owner): Owner) {
        self.update(base, len, |cell, cell_base| {
            if cell_base <= base.0 {
                (cell.starting, cell.start) = (owner, (base.0 - cell_base) / ALIGNMENT.0);
                return;
            }
            cell.from_below = owner;
            if cell_base + cell.start * ALIGNMENT.0 < (base + len).0 {
                cell.starting = 0;
            }
        });
    }

    /// Removes a span, but not what another owner has recorded at its addresses since.
    pub fn remove(&self, base: DeviceAddr, len: Bytes, Owner(owner): Owner) {
        self.update(base, len, |cell, _| {
            for side in [&mut cell.from_below, &mut cell.starting] {
                if *side == owner {
                    *side = 0;
                }
            }
        });
    }

    fn update(&self, base: DeviceAddr, len: Bytes, change: impl Fn(&mut Cell, u64)) {
        for number in base.0 / CELL..(base + len).0.div_ceil(CELL) {
            let index = number as usize;
            let branch = self.root[index / LEAF / BRANCH].get_or_init(boxed);
            let leaf = branch[index / LEAF % BRANCH].get_or_init(boxed);
            let _always_ok = leaf[index % LEAF].fetch_update(Relaxed, Relaxed, |word| {
                let mut cell = Cell::unpack(word);
                change(&mut cell, number * CELL);
                Some(cell.pack())
            });
        }
    }
}
