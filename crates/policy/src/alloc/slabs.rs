//! Slabs: spans of equal slots, tracked by bitmaps. Taking and giving back a slot are constant time.
//!
//! Invariants: a slot is free, live, or neither (retired: freed, but not yet safe to reuse). A span is
//! on its class's list exactly when it has a free slot and is not in the reserve. A list has at most one
//! unused span, the class's spare.

use super::classes::{Class, ClassUse, SLAB_CLASSES};
use super::{Block, Lookup, NotLive};
use crate::{Bytes, DeviceAddr};

/// The fixed-point scale of `reciprocal`: much larger than any span, yet small enough for 16 bits.
const SCALE: u64 = 1 << 24;
/// How many unused spans are kept beside the spares, to stay off the store's lock, which threads share.
const RESERVE: usize = 48;
/// Ends a list that is linked by indices.
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpanId(pub u32);

/// A span that is no longer needed, to go back to the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub id: SpanId,
    pub base: DeviceAddr,
    pub len: Bytes,
}

#[derive(Debug)]
struct Slab {
    base: DeviceAddr,
    free: u64,
    live: u64,
    marked: u64,
    /// By how much each slot is larger than its request. Empty once the span has gone back.
    slack: Box<[u16]>,
    slot_size: u32,
    /// Stands in for a division by the slot size, and is exact at the start of every slot.
    reciprocal: u16,
    previous: u32,
    next: u32,
    class: Class,
}

impl Slab {
    #[inline]
    fn len(&self) -> Bytes {
        Bytes(u64::from(self.slot_size) * self.slack.len() as u64)
    }

    #[inline]
    fn unused(&self) -> bool {
        self.free == u64::MAX >> (64 - self.slack.len())
    }

    #[inline]
    fn block(&self, slot: usize) -> Block {
        Block {
            start: DeviceAddr(self.base.0 + slot as u64 * u64::from(self.slot_size)),
            size: Bytes(u64::from(self.slot_size - u32::from(self.slack[slot]))),
            marked: self.marked >> slot & 1 == 1,
        }
    }
}

/// The spans of one class that have a free slot, and the class's statistics.
#[derive(Clone, Copy, Debug)]
struct SlabList {
    first: u32,
    spare: u32,
    live: Bytes,
    allocations: u64,
    frees: u64,
}

#[derive(Debug)]
pub struct Slabs {
    lists: Box<[SlabList]>,
    slabs: Vec<Slab>,
    vacant: Vec<u32>,
    /// Oldest first.
    reserve: Vec<(Class, u32)>,
}

impl Default for Slabs {
    fn default() -> Self {
        let list = SlabList {
            first: NONE,
            spare: NONE,
            live: Bytes::ZERO,
            allocations: 0,
            frees: 0,
        };
        Self {
            lists: vec![list; SLAB_CLASSES].into(),
            slabs: Vec::new(),
            vacant: Vec::new(),
            reserve: Vec::new(),
        }
    }
}

impl Slabs {
    /// A slot of `class` for a request of `size`, which must belong to that class.
    #[inline(always)]
    pub fn take(&mut self, class: Class, size: Bytes) -> Option<DeviceAddr> {
        if self.lists.get(class.index())?.first == NONE {
            self.take_from_reserve(class)?;
        }
        let list = &mut self.lists[class.index()];
        let id = list.first;
        let slab = self.slabs.get_mut(id as usize)?;
        let slot = slab.free.trailing_zeros();
        slab.free &= slab.free - 1;
        slab.live |= 1 << slot;
        slab.slack[slot as usize] = (u64::from(slab.slot_size) - size.0) as u16;
        let addr = DeviceAddr(slab.base.0 + u64::from(slot * slab.slot_size));
        list.live.0 += size.0;
        list.allocations += 1;
        if list.spare == id {
            list.spare = NONE;
        }
        if slab.free == 0 {
            self.unlink(id);
        }
        Some(addr)
    }

    /// The id that the next span will get.
    pub fn next_id(&self) -> SpanId {
        SpanId(self.vacant.last().map_or(self.slabs.len() as u32, |id| *id))
    }

    /// Adds `class.span_len()` bytes at `base`. The next slot of the class comes from them.
    pub fn add(&mut self, class: Class, base: DeviceAddr) -> SpanId {
        let slots = class.slots();
        let slab = Slab {
            base,
            free: u64::MAX >> (64 - slots),
            live: 0,
            marked: 0,
            slack: vec![0; slots as usize].into(),
            slot_size: class.size().0 as u32,
            reciprocal: SCALE.div_ceil(class.size().0) as u16,
            previous: NONE,
            next: NONE,
            class,
        };
        let id = self.next_id();
        match self.vacant.pop() {
            Some(vacant) => self.slabs[vacant as usize] = slab,
            None => self.slabs.push(slab),
        }
        self.link(id.0);
        id
    }

    /// Frees a live, unmarked block in one step. Anything else is left alone and gives `Err`.
    #[inline(always)]
    pub fn give(&mut self, id: SpanId, addr: DeviceAddr) -> Result<Option<Span>, NotLive> {
        let slab = self.slabs.get(id.0 as usize).ok_or(NotLive::Foreign)?;
        let offset = addr.offset_in(slab.base, slab.len());
        let offset = offset.ok_or(NotLive::Foreign)?.0;
        let slot = offset * u64::from(slab.reciprocal) / SCALE;
        let at_start = offset == slot * u64::from(slab.slot_size);
        if !at_start || (slab.live & !slab.marked) >> slot & 1 == 0 {
            return Err(NotLive::Invalid);
        }
        self.clear_live(id.0, slot as usize);
        Ok(self.release(id.0, slot as usize))
    }

    /// Frees a live block without making its slot available.
    pub fn retire(&mut self, id: SpanId, addr: DeviceAddr) -> Result<Block, NotLive> {
        match self.locate(id, addr) {
            None => Err(NotLive::Foreign),
            Some((slab, slot, true)) if slab.live >> slot & 1 == 1 => {
                let block = slab.block(slot);
                self.clear_live(id.0, slot);
                Ok(block)
            }
            Some(_) => Err(NotLive::Invalid),
        }
    }

    /// Makes a retired slot available. `Err` if `addr` is not in the span.
    pub fn recycle(&mut self, id: SpanId, addr: DeviceAddr) -> Result<Option<Span>, NotLive> {
        let (slab, slot, _) = self.locate(id, addr).ok_or(NotLive::Foreign)?;
        let retired = (slab.live | slab.free) >> slot & 1 == 0;
        Ok(retired.then(|| self.release(id.0, slot)).flatten())
    }

    /// What lies at `addr`. With `mark`, a live block is marked from now on.
    pub fn find(&mut self, id: SpanId, addr: DeviceAddr, mark: bool) -> Lookup {
        let Some((slab, slot, _)) = self.locate(id, addr) else {
            return Lookup::Foreign;
        };
        let block = slab.block(slot);
        if slab.live >> slot & 1 == 0 || addr.offset_in(block.start, block.size).is_none() {
            return Lookup::Dead;
        }
        self.slabs[id.0 as usize].marked |= u64::from(mark) << slot;
        Lookup::Live(block)
    }

    /// Gives up every unused span.
    pub fn take_spares(&mut self) -> Vec<Span> {
        let lists = self.lists.iter_mut();
        let spares = lists.map(|list| std::mem::replace(&mut list.spare, NONE));
        let mut unused: Vec<u32> = spares.filter(|id| *id != NONE).collect();
        unused.iter().for_each(|id| self.unlink(*id));
        unused.extend(self.reserve.drain(..).map(|(_, id)| id));
        unused.into_iter().map(|id| self.remove(id)).collect()
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        let all = (0..self.slabs.len() as u32).map(|id| self.span(id));
        all.filter(|span| span.len > Bytes::ZERO)
    }

    fn span(&self, id: u32) -> Span {
        let slab = &self.slabs[id as usize];
        let (id, base, len) = (SpanId(id), slab.base, slab.len());
        Span { id, base, len }
    }

    /// Adds these slabs' figures to `classes`. Counting free slots walks the lists, so it is optional.
    pub fn report(&self, classes: &mut [ClassUse], count_free_slots: bool) {
        for (class, id) in self.reserve.iter().filter(|_| count_free_slots) {
            classes[class.index()].cached += self.slabs[*id as usize].len();
        }
        for (list, class) in self.lists.iter().zip(classes) {
            class.live += list.live;
            class.allocations += list.allocations;
            class.frees += list.frees;
            let mut next = if count_free_slots { list.first } else { NONE };
            while let Some(slab) = self.slabs.get(next as usize) {
                class.cached += Bytes(u64::from(slab.free.count_ones() * slab.slot_size));
                next = slab.next;
            }
        }
    }

    pub fn check_invariants(&self) {
        if self.slabs.is_empty() {
            return;
        }
        let mut with_free_slots: Vec<u32> = self.reserve.iter().map(|(_, id)| *id).collect();
        let unused = |id: &u32| self.slabs[*id as usize].unused();
        assert!(with_free_slots.iter().all(unused));
        for (class, list) in Class::all().zip(&self.lists) {
            let (mut previous, mut id) = (NONE, list.first);
            while let Some(slab) = self.slabs.get(id as usize) {
                assert_eq!((slab.class, slab.previous), (class, previous));
                assert_eq!(slab.unused(), id == list.spare);
                with_free_slots.push(id);
                (previous, id) = (id, slab.next);
            }
        }
        let mut live = [Bytes::ZERO; SLAB_CLASSES];
        for Span { id, .. } in self.spans() {
            let slab = &self.slabs[id.0 as usize];
            assert_eq!((slab.free & slab.live, slab.marked & !slab.live), (0, 0));
            assert_eq!(slab.free != 0, with_free_slots.contains(&id.0));
            let slots = (0..64).filter(|slot| slab.live >> slot & 1 == 1);
            live[slab.class.index()] += slots.map(|slot| slab.block(slot).size).sum();
        }
        assert!(self.lists.iter().map(|list| list.live).eq(live));
        assert_eq!(self.spans().count() + self.vacant.len(), self.slabs.len());
    }

    /// The slot that holds `addr`, and whether `addr` is its start.
    fn locate(&self, id: SpanId, addr: DeviceAddr) -> Option<(&Slab, usize, bool)> {
        let slab = self.slabs.get(id.0 as usize)?;
        let offset = addr.offset_in(slab.base, slab.len())?.0 as u32;
        let slot = offset / slab.slot_size;
        Some((slab, slot as usize, offset == slot * slab.slot_size))
    }

    #[inline(always)]
    fn clear_live(&mut self, id: u32, slot: usize) {
        let slab = &mut self.slabs[id as usize];
        let size = slab.block(slot).size;
        slab.live &= !(1 << slot);
        slab.marked &= !(1 << slot);
        let list = &mut self.lists[slab.class.index()];
        list.live.debit(size);
        list.frees += 1;
    }

    #[inline(always)]
    fn release(&mut self, id: u32, slot: usize) -> Option<Span> {
        let slab = &mut self.slabs[id as usize];
        let was_full = slab.free == 0;
        slab.free |= 1 << slot;
        if was_full {
            self.link(id);
        } else if slab.unused() {
            let spare = &mut self.lists[slab.class.index()].spare;
            if *spare != NONE {
                return self.put_in_reserve(id);
            }
            *spare = id;
        }
        None
    }

    /// Returns the oldest span of the reserve, if the reserve is now too long.
    #[cold]
    fn put_in_reserve(&mut self, id: u32) -> Option<Span> {
        self.unlink(id);
        self.reserve.push((self.slabs[id as usize].class, id));
        let (_, oldest) = (self.reserve.len() > RESERVE).then(|| self.reserve.remove(0))?;
        Some(self.remove(oldest))
    }

    #[cold]
    fn take_from_reserve(&mut self, class: Class) -> Option<()> {
        let place = self.reserve.iter().rposition(|(its, _)| *its == class)?;
        let (_, id) = self.reserve.remove(place);
        self.link(id);
        Some(())
    }

    /// Forgets a span that is on no list.
    fn remove(&mut self, id: u32) -> Span {
        let span = self.span(id);
        self.slabs[id as usize].slack = Box::default();
        self.vacant.push(id);
        span
    }

    #[inline]
    fn link(&mut self, id: u32) {
        let slab = &mut self.slabs[id as usize];
        let next = std::mem::replace(&mut self.lists[slab.class.index()].first, id);
        (slab.previous, slab.next) = (NONE, next);
        if let Some(next) = self.slabs.get_mut(next as usize) {
            next.previous = id;
        }
    }

    #[inline]
    fn unlink(&mut self, id: u32) {
        let slab = &self.slabs[id as usize];
        let (previous, next, class) = (slab.previous, slab.next, slab.class);
        match self.slabs.get_mut(previous as usize) {
            Some(previous) => previous.next = next,
            None => self.lists[class.index()].first = next,
        }
        if let Some(next) = self.slabs.get_mut(next as usize) {
            next.previous = previous;
        }
    }
}

#[cfg(test)]
mod tests;
