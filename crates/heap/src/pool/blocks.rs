//! A pool's blocks, from the slabs or the store to the queue of deferred frees and back.
//!
//! Invariants: each span in the arenas is taken from the store and listed in the span map; no deferred
//! block is live.

use crate::arenas::SlabsGuard;
use crate::context::{OpenContext, Shared};
use crate::deferred::ContextSet;
use crate::driver::Driver;
use crate::gate::Thread;
use crate::pause::Pause;
use crate::span_map::{ARENAS, Owner, SpanMap};
use cuota_policy::alloc::classes::{Class, ClassUse};
use cuota_policy::alloc::{Backing, Block, Kind, Lookup, NotLive, Span, Store, Trim};
use cuota_policy::{Bytes, DeviceAddr};
use parking_lot::Mutex;
use std::sync::Arc;

pub struct Blocks<D: Driver, B: ?Sized = dyn Backing> {
    pub shared: Arc<Shared<D>>,
    pub context: Arc<OpenContext<D>>,
    pub store: Mutex<Store<B>>,
}

impl<D: Driver, B: Backing + ?Sized> Blocks<D, B> {
    pub fn driver(&self) -> &D {
        &self.shared.driver
    }

    pub fn device(&self) -> u32 {
        self.context.id.device
    }

    pub fn held(&self) -> Bytes {
        self.store.lock().backing.held()
    }

    pub fn can_trim(&self, trim: Trim) -> bool {
        self.store.lock().backing.can_trim(trim)
    }

    pub fn take_cached(&self, len: Bytes, kind: Kind) -> Option<DeviceAddr> {
        let mut store = self.store.lock();
        store.take_cached(len, kind, self.shared.now_ms())
    }

    pub fn give(&self, start: DeviceAddr) {
        self.store.lock().give(start, self.shared.now_ms());
    }

    /// `None` once the context is closed, since another may have its arenas by now.
    pub fn slabs(&self, arena: usize) -> Option<SlabsGuard<'_>> {
        let slabs = self.context.arenas.lock(arena);
        (!self.context.is_closed()).then_some(slabs)
    }

    /// The arena that may have a span of this pool's at `addr`.
    fn slabs_at(&self, addr: DeviceAddr) -> Option<(SlabsGuard<'_>, Owner)> {
        let owner = self.shared.arenas.spans.get(addr);
        let owner = owner.filter(|owner| owner.pool() == self.context.index)?;
        Some((self.slabs(owner.arena())?, owner))
    }

    /// Cuts a span that was just taken into slots, and returns one for `size`. If the span map cannot
    /// list the span, it goes back to the store.
    pub fn add_span(&self, arena: usize, base: DeviceAddr, size: Bytes) -> Option<DeviceAddr> {
        let (class, spans) = (Class::of(size), &self.shared.arenas.spans);
        let mut slabs = self.slabs(arena)?;
        let owner = Owner::new(self.context.index, arena, slabs.next_id());
        let Some(owner) = owner.filter(|_| SpanMap::can_hold(base, class.span_len())) else {
            self.give(base);
            return None;
        };
        slabs.add(class, base);
        spans.insert(base, class.span_len(), owner);
        slabs.take(class, size)
    }

    /// Returns spans that have left an arena to the store. They leave the span map under the arena's
    /// lock, before their ids can be reused.
    pub fn release_spans(&self, arena: usize, slabs: SlabsGuard, spans: &[Span]) {
        for span in spans {
            if let Some(owner) = Owner::new(self.context.index, arena, span.id) {
                self.shared.arenas.spans.remove(span.base, span.len, owner);
            }
        }
        drop(slabs);
        spans.iter().for_each(|span| self.give(span.base));
    }

    /// Returns the unused spans of every arena to the store, where they may leave a page empty.
    pub fn release_spare_spans(&self) {
        for arena in 0..ARENAS {
            if let Some(mut slabs) = self.slabs(arena) {
                let spares = slabs.take_spares();
                self.release_spans(arena, slabs, &spares);
            }
        }
    }

    /// Empties the arenas for the next context, and adds what they had served to `classes`.
    pub fn clear_arenas(&self, classes: &mut [ClassUse]) {
        for arena in 0..ARENAS {
            let mut slabs = self.context.arenas.lock(arena);
            let old = std::mem::take(&mut *slabs);
            old.report(classes, false);
            self.release_spans(arena, slabs, &old.spans().collect::<Vec<_>>());
        }
    }

    /// What lies at `addr`. With `mark`, a live block is marked from now on.
    pub fn find(&self, addr: DeviceAddr, mark: bool) -> Lookup {
        let slabs = self.slabs_at(addr);
        match slabs.map(|(mut slabs, owner)| slabs.find(owner.span(), addr, mark)) {
            None | Some(Lookup::Foreign) => self.store.lock().find(addr, mark),
            Some(found) => found,
        }
    }

    /// Frees the live block that starts at `addr`, without making its memory available.
    pub fn retire(&self, addr: DeviceAddr) -> Option<Block> {
        let slabs = self.slabs_at(addr);
        match slabs.map(|(mut slabs, owner)| slabs.retire(owner.span(), addr)) {
            None | Some(Err(NotLive::Foreign)) => self.store.lock().retire(addr),
            Some(retired) => retired.ok(),
        }
    }

    pub fn unless_retained(&self, block: Block) -> Option<Block> {
        (!(block.marked && self.shared.driver.retains(block))).then_some(block)
    }

    fn recycle(&self, block: Block) {
        if block.marked {
            self.store.lock().backing.unmark(block.start);
        }
        if let Some((mut slabs, owner)) = self.slabs_at(block.start)
            && let Ok(emptied) = slabs.recycle(owner.span(), block.start)
        {
            return self.release_spans(owner.arena(), slabs, emptied.as_slice());
        }
        self.store.lock().recycle(block.start, self.shared.now_ms());
    }

    /// Queues a retired block that `user` may have work on. Returns whether it completes a batch.
    pub fn defer(&self, block: Block, user: ContextSet) -> bool {
        let (was_empty, complete) = self.context.deferred.push(block, user);
        if was_empty {
            self.context.update(|_| ());
        }
        complete
    }

    /// Recycles the deferred blocks whose fence has passed, and fences the rest. It never waits.
    /// Returns false if the driver has no fences.
    pub fn collect_deferred(&self, thread: &Thread) -> bool {
        let (shared, context) = (&self.shared, &self.context);
        let no_capture = shared.gate.no_capture(thread);
        // Poison needs a wait, so it is left to the next free or pause.
        if no_capture.is_none() || shared.options.poison {
            return true;
        }
        let record = |users| shared.record_fences(context.with_peers() | users);
        let have_passed = |fences: &_| shared.have_passed(fences);
        let (blocks, has_fences) = context.deferred.collect(record, have_passed);
        blocks.into_iter().for_each(|block| self.recycle(block));
        context.update(|_| ());
        has_fences
    }

    /// Recycles `also` and the deferred blocks before `end`. The work that might use them has finished.
    pub fn recycle_finished(&self, thread: &Thread, end: u64, also: Option<Block>) {
        let deferred = self.context.deferred.take_before(end);
        for block in deferred.into_iter().chain(also) {
            match !self.shared.options.poison || self.poison(thread, block) {
                true => self.recycle(block),
                false => _ = self.defer(block, 0),
            }
        }
        self.context.update(|_| ());
    }

    /// False if the fill could not be queued yet, or may still be running.
    fn poison(&self, thread: &Thread, block: Block) -> bool {
        let (shared, context) = (&self.shared, &self.context);
        let (inside, no_capture) = (shared.gate.enter(thread), shared.gate.no_capture(thread));
        if no_capture.is_none() || shared.gate.blocker().is_some() {
            return false;
        }
        let Block { start, size, .. } = block;
        let queued = self.driver().poison(context.value(), start, size);
        drop((no_capture, inside));
        queued.is_err() || matches!(shared.wait_for(thread, context.bit()), Ok(true))
    }

    /// Once `users()` are idle, moves all that has been freed into the cache. False if they stayed busy.
    pub fn prepare_trim(&self, pause: &mut Pause<D>, users: impl FnOnce() -> ContextSet) -> bool {
        // In this order, the users include those of every block before `end`.
        let (end, users) = (self.context.deferred.snapshot().end, users());
        if !pause.await_idle(users) {
            return false;
        }
        self.recycle_finished(pause.thread, end, None);
        if self.shared.options.poison && self.context.has_deferred() {
            // A fill whose wait failed may still be running.
            pause.idle &= !self.context.bit();
        }
        self.release_spare_spans();
        pause.await_idle(users)
    }

    pub fn check_invariants(&self) {
        let mut taken = self.store.lock().check_invariants();
        let mut spans = Vec::new();
        for arena in 0..ARENAS {
            let slabs = self.context.arenas.lock(arena);
            slabs.check_invariants();
            for Span { id, base, len } in slabs.spans() {
                let ends = [base, base + Bytes(len.0 - 1)];
                let listed = ends.map(|addr| self.shared.arenas.spans.get(addr));
                assert_eq!(listed, [Owner::new(self.context.index, arena, id); 2]);
                spans.push((base, len, Kind::Span));
            }
        }
        spans.sort_by_key(|(base, ..)| *base);
        taken.retain(|(.., kind)| *kind == Kind::Span);
        assert_eq!(spans, taken);
        for block in self.context.deferred.check_invariants() {
            assert_eq!(self.find(block.start, false), Lookup::Dead);
        }
    }
}
