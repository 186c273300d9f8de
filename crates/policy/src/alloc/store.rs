//! One context's blocks above the slabs, and the spans that slabs are cut from, over either backing.

use super::classes::{CLASSES, Class, ClassUse};
use super::tlsf::ExtentId;
use super::{Movable, Native};
use crate::{Bytes, DeviceAddr};
use rustc_hash::FxHashMap;

/// A live allocation, as the program asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub start: DeviceAddr,
    pub size: Bytes,
    /// Someone keeps a note about this block and must hear of its end.
    pub marked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    Live(Block),
    /// In pooled memory, but in no live block.
    Dead,
    Foreign,
}

/// The outcome of trying to end a block's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Retired(Block),
    /// In pooled memory, but not the start of a live block.
    Invalid,
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Block,
    Span,
}

/// Which cache should go back to the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trim {
    pub keep: Bytes,
    /// Whatever has been idle since this time goes too.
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

#[derive(Debug)]
pub enum Backing {
    Native(Box<Native>),
    Movable(Box<Movable>),
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    size: Bytes,
    extent: Option<ExtentId>,
    kind: Kind,
    /// False for a span, for a block not yet handed out, and for one that is retired.
    live: bool,
    marked: bool,
}

#[derive(Debug)]
pub struct Store {
    backing: Backing,
    entries: FxHashMap<DeviceAddr, Entry>,
    classes: [ClassUse; CLASSES],
}

impl Default for Store {
    fn default() -> Self {
        Self::new(Backing::Native(Box::default()))
    }
}

impl Store {
    pub fn new(backing: Backing) -> Self {
        Self {
            backing,
            entries: FxHashMap::default(),
            classes: [ClassUse::default(); CLASSES],
        }
    }

    pub fn native(&mut self) -> Option<&mut Native> {
        match &mut self.backing {
            Backing::Native(native) => Some(native),
            Backing::Movable(_) => None,
        }
    }

    pub fn movable(&mut self) -> Option<&mut Movable> {
        match &mut self.backing {
            Backing::Native(_) => None,
            Backing::Movable(movable) => Some(movable),
        }
    }

    /// Sets addresses aside, and says whether there is memory behind all of them yet.
    pub fn take(&mut self, size: Bytes, kind: Kind) -> Option<(DeviceAddr, bool)> {
        let (start, extent, backed) = match &mut self.backing {
            Backing::Native(native) => native
                .take(size)
                .map(|(start, extent)| (start, extent, true))?,
            Backing::Movable(movable) => {
                let (start, extent, backed) = movable.take(size, kind)?;
                (start, Some(extent), backed)
            }
        };
        let entry = Entry {
            size,
            extent,
            kind,
            live: false,
            marked: false,
        };
        self.entries.insert(start, entry);
        Some((start, backed))
    }

    /// Makes a block that was taken live.
    pub fn hand_out(&mut self, start: DeviceAddr) {
        if let Some(entry) = self.entries.get_mut(&start) {
            entry.live = true;
            let class = &mut self.classes[Class::of(entry.size).index()];
            class.live += entry.size;
            class.allocations += 1;
        }
    }

    pub fn count_miss(&mut self, size: Bytes) {
        self.classes[Class::of(size).index()].misses += 1;
    }

    /// Ends a live block's life without making its memory available.
    pub fn retire(&mut self, start: DeviceAddr) -> Ending {
        let Some(entry) = self.entries.get_mut(&start).filter(|entry| entry.live) else {
            return self
                .start_of(start)
                .map_or(Ending::Foreign, |_| Ending::Invalid);
        };
        entry.live = false;
        let class = &mut self.classes[Class::of(entry.size).index()];
        class.live -= entry.size;
        class.frees += 1;
        Ending::Retired(Block {
            start,
            size: entry.size,
            marked: entry.marked,
        })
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
        let Some(entry) = self.entries.remove(&start) else {
            return;
        };
        match (&mut self.backing, entry.extent) {
            (Backing::Native(native), extent) => native.give(start, entry.size, extent, now_ms),
            (Backing::Movable(movable), Some(extent)) => {
                movable.give(start, entry.size, entry.kind, extent, now_ms);
            }
            (Backing::Movable(_), None) => {}
        }
    }

    /// What lies at `addr`. With `mark`, a live block is marked, so that its end is noticed.
    pub fn find(&mut self, addr: DeviceAddr, mark: bool) -> Lookup {
        let exact = self.entries.contains_key(&addr).then_some(addr);
        let Some(start) = exact.or_else(|| self.start_of(addr)) else {
            return Lookup::Foreign;
        };
        match self.entries.get_mut(&start) {
            Some(entry) if entry.live && addr.offset_in(start, entry.size).is_some() => {
                let block = Block {
                    start,
                    size: entry.size,
                    marked: entry.marked,
                };
                entry.marked |= mark;
                Lookup::Live(block)
            }
            _ => Lookup::Dead,
        }
    }

    /// Device memory that the driver has given this store.
    pub fn held(&self) -> Bytes {
        match &self.backing {
            Backing::Native(native) => native.held(),
            Backing::Movable(movable) => movable.held(),
        }
    }

    /// What a trim could give back.
    pub fn cached(&self) -> Bytes {
        match &self.backing {
            Backing::Native(native) => native.cached(),
            Backing::Movable(movable) => movable.cached(),
        }
    }

    pub fn wants(&self, trim: Trim) -> bool {
        match &self.backing {
            Backing::Native(native) => native.wants(trim),
            Backing::Movable(movable) => movable.victim(trim).is_some(),
        }
    }

    pub fn report(&self, classes: &mut [ClassUse]) {
        for (sum, class) in classes.iter_mut().zip(&self.classes) {
            sum.merge(class);
        }
        if let Backing::Native(native) = &self.backing {
            native.report(classes);
        }
    }

    fn start_of(&self, addr: DeviceAddr) -> Option<DeviceAddr> {
        match &self.backing {
            Backing::Native(native) => native.start_of(addr),
            Backing::Movable(movable) => movable.start_of(addr),
        }
    }
}
