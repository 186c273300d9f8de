//! One context's large blocks, and the spans that its slabs are cut from, over either backing.
//!
//! Invariants: the entries are exactly the ranges taken from the backing; each class's `live` is the
//! sum of its live entries.

use super::classes::{CLASSES, Class, ClassUse};
use super::{Block, Kind, Lookup};
use crate::{Bytes, DeviceAddr};
use rustc_hash::FxHashMap;

/// Which cached memory should go back to the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trim {
    pub keep: Bytes,
    /// Memory that has been idle since this time goes too.
    pub idle_since_ms: Option<u64>,
}

impl Trim {
    pub const ALL: Self = Self::keeping(Bytes::ZERO);

    pub const fn keeping(keep: Bytes) -> Self {
        Self {
            keep,
            idle_since_ms: None,
        }
    }

    pub(super) fn takes(self, cached: Bytes, idle_since_ms: u64) -> bool {
        cached > self.keep || self.idle_since_ms.is_some_and(|due| idle_since_ms <= due)
    }
}

/// Chooses a store's addresses, and tracks the device memory behind them.
pub trait Backing: Send {
    /// Sets addresses aside, and says whether there is memory behind all of them yet.
    fn take(&mut self, size: Bytes, kind: Kind) -> Option<(DeviceAddr, bool)>;
    fn give(&mut self, start: DeviceAddr, size: Bytes, kind: Kind, now_ms: u64);
    /// Where a block that holds `addr` would start, or `None` if the address is not this backing's.
    fn start_of(&self, addr: DeviceAddr) -> Option<DeviceAddr>;
    /// Forgets what was recorded about a marked block that is being recycled.
    fn unmark(&mut self, _start: DeviceAddr) {}
    /// The device memory that the driver has provided.
    fn held(&self) -> Bytes;
    /// The part of it that a trim could give back.
    fn cached(&self) -> Bytes;
    /// Whether `trim` would give anything back.
    fn can_trim(&self, trim: Trim) -> bool;
    /// `taken` lists what `take` has returned and `give` has not had back, in address order.
    fn check_invariants(&self, taken: &[(DeviceAddr, Bytes, Kind)]);
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    block: Block,
    kind: Kind,
    /// False for a span, for a block not yet handed out, and for a retired block.
    live: bool,
}

#[derive(Debug)]
pub struct Store<B: ?Sized> {
    entries: FxHashMap<DeviceAddr, Entry>,
    classes: Vec<ClassUse>,
    pub backing: B,
}

impl<B> Store<B> {
    pub fn new(backing: B) -> Self {
        let (entries, classes) = (FxHashMap::default(), vec![ClassUse::default(); CLASSES]);
        Self {
            entries,
            classes,
            backing,
        }
    }
}

impl<B: Backing + ?Sized> Store<B> {
    /// Sets addresses aside, and says whether there is memory behind all of them yet.
    pub fn take(&mut self, size: Bytes, kind: Kind) -> Option<(DeviceAddr, bool)> {
        let (start, backed) = self.backing.take(size, kind)?;
        let (marked, live) = (false, false);
        let block = Block {
            start,
            size,
            marked,
        };
        self.entries.insert(start, Entry { block, kind, live });
        Some((start, backed))
    }

    /// Takes addresses only if that needs no driver call.
    pub fn take_cached(&mut self, size: Bytes, kind: Kind, now_ms: u64) -> Option<DeviceAddr> {
        let (start, backed) = self.take(size, kind)?;
        if !backed {
            self.give(start, now_ms);
        }
        backed.then_some(start)
    }

    /// Makes a block that was taken live.
    pub fn hand_out(&mut self, start: DeviceAddr) {
        if let Some(entry) = self.entries.get_mut(&start) {
            entry.live = true;
            let class = &mut self.classes[Class::of(entry.block.size).index()];
            class.live += entry.block.size;
            class.allocations += 1;
        }
    }

    pub fn count_miss(&mut self, size: Bytes) {
        self.classes[Class::of(size).index()].misses += 1;
    }

    /// Frees a live block without making its memory available.
    pub fn retire(&mut self, start: DeviceAddr) -> Option<Block> {
        let entry = self.entries.get_mut(&start).filter(|entry| entry.live)?;
        entry.live = false;
        let class = &mut self.classes[Class::of(entry.block.size).index()];
        class.live.debit(entry.block.size);
        class.frees += 1;
        Some(entry.block)
    }

    /// Makes a retired block available again.
    pub fn recycle(&mut self, start: DeviceAddr, now_ms: u64) {
        let retired = |entry: &Entry| entry.kind == Kind::Block && !entry.live;
        if self.entries.get(&start).is_some_and(retired) {
            self.give(start, now_ms);
        }
    }

    /// Makes a span, or a block that was never handed out, available again.
    pub fn give(&mut self, start: DeviceAddr, now_ms: u64) {
        if let Some(Entry { block, kind, .. }) = self.entries.remove(&start) {
            self.backing.give(start, block.size, kind, now_ms);
        }
    }

    /// What lies at `addr`. With `mark`, a live block is marked from now on.
    pub fn find(&mut self, addr: DeviceAddr, mark: bool) -> Lookup {
        let exact = self.entries.contains_key(&addr).then_some(addr);
        let Some(start) = exact.or_else(|| self.backing.start_of(addr)) else {
            return Lookup::Foreign;
        };
        match self.entries.get_mut(&start) {
            Some(entry) if entry.live && addr.offset_in(start, entry.block.size).is_some() => {
                let block = entry.block;
                entry.block.marked |= mark;
                Lookup::Live(block)
            }
            _ => Lookup::Dead,
        }
    }

    /// Adds this store's figures to `classes`.
    pub fn report(&self, classes: &mut [ClassUse]) {
        let pairs = classes.iter_mut().zip(&self.classes);
        pairs.for_each(|(sum, class)| sum.merge(class));
    }

    /// Returns the ranges that are taken, in address order.
    pub fn check_invariants(&self) -> Vec<(DeviceAddr, Bytes, Kind)> {
        let (mut taken, mut live) = (Vec::new(), [Bytes::ZERO; CLASSES]);
        for entry in self.entries.values() {
            taken.push((entry.block.start, entry.block.size, entry.kind));
            if entry.live {
                live[Class::of(entry.block.size).index()] += entry.block.size;
            }
        }
        assert!(self.classes.iter().map(|class| class.live).eq(live));
        taken.sort_by_key(|(start, ..)| *start);
        assert!(taken.is_sorted_by(|(low, len, _), (high, ..)| *low + *len <= *high));
        self.backing.check_invariants(&taken);
        taken
    }
}
