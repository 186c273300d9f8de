//! What every pool does: serve blocks from slabs and from a store, and reuse a freed block only once
//! every context that might be using it has finished its work.

mod blocks;

pub use blocks::Blocks;

use crate::deferred::ContextSet;
use crate::driver::Driver;
use crate::gate::Thread;
use crate::pause::Pause;
use crate::report::Report;
use crate::span_map::ARENAS;
use cuota_policy::alloc::classes::{Class, LARGEST_SLOT};
use cuota_policy::alloc::{Block, Kind, Trim};
use cuota_policy::{Bytes, DeviceAddr};
use std::any::Any;

/// `Ok(None)` means that the pool cannot serve the request, and the caller should pass it to the driver.
pub type Allocated<D> = Result<Option<DeviceAddr>, <D as Driver>::Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freed {
    Done,
    /// The address is in pooled memory, but no live block starts there.
    Invalid,
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FreeMode {
    /// Wait as the driver's own free does, unless frees are deferred or a capture is under way.
    Sync,
    /// Return at once. The block is reused after the work that has been submitted so far.
    Async,
}

/// The memory of one context. The two kinds of pool differ in the required methods.
pub trait Pool<D: Driver>: Any + Send + Sync {
    fn blocks(&self) -> &Blocks<D>;

    /// Takes `len` bytes from the store, asking the driver for the memory that is missing.
    fn grow(&self, thread: &Thread, len: Bytes, kind: Kind) -> Allocated<D>;

    /// Gives cached memory back to the driver. `None` if the contexts that use it stayed busy.
    fn trim(&self, pause: &mut Pause<D>, trim: Trim) -> Option<Bytes>;

    /// Gives cached memory back if that is quick. The program has just waited in a free.
    fn trim_after_free(&self, thread: &Thread, trim: Trim);

    /// Whether the pool has memory that is no longer wanted and that only a trim can give back.
    fn has_pending_releases(&self) -> bool {
        false
    }

    /// Follows a change of the context's peers. The driver sees to that for its own blocks.
    fn set_access(&self, _device: u32, _allowed: bool) -> Result<(), D::Error> {
        Ok(())
    }

    /// Adds the figures that only this kind of pool has.
    fn report(&self, report: &mut Report);

    /// Gives up all the memory of a context that has been destroyed.
    fn close(&self);

    fn alloc(&self, thread: &Thread, size: Bytes) -> Allocated<D> {
        let blocks = self.blocks();
        if size <= LARGEST_SLOT {
            let (arena, class) = (thread.number % ARENAS, Class::of(size));
            let take_slot = |arena| blocks.slabs(arena)?.take(class, size);
            if let Some(slot) = take_slot(arena) {
                return Ok(Some(slot));
            }
            let span = self.take(thread, class.span_len(), Kind::Span, size);
            match span.map(|span| blocks.add_span(arena, span?, size)) {
                Ok(None) => {}
                // With no room for a whole span, a slot in another arena or an exact fit will do.
                Err(error) if D::is_shortage(&error) => match (0..ARENAS).find_map(take_slot) {
                    None => blocks.release_spare_spans(),
                    slot => return Ok(slot),
                },
                outcome => return outcome,
            }
        }
        let start = self.take(thread, size, Kind::Block, size)?;
        Ok(start.inspect(|start| blocks.store.lock().hand_out(*start)))
    }

    /// Takes `len` bytes with memory behind them, for an allocation of `request` bytes.
    fn take(&self, thread: &Thread, len: Bytes, kind: Kind, request: Bytes) -> Allocated<D> {
        let blocks = self.blocks();
        let mut start = blocks.take_cached(len, kind);
        if start.is_none() && blocks.context.has_deferred() {
            blocks.collect_deferred(thread);
            start = blocks.take_cached(len, kind);
        }
        if start.is_none() {
            start = self.grow(thread, len, kind)?;
            start.inspect(|_| blocks.store.lock().count_miss(request));
        }
        Ok(start)
    }

    /// Queues a retired block. When a batch is complete, a fence covers it, or else a wait if `mode` allows.
    fn defer(&self, thread: &Thread, block: Block, caller: ContextSet, mode: FreeMode) {
        let blocks = self.blocks();
        let complete = blocks.unless_retained(block).is_some() && blocks.defer(block, caller);
        if complete && !blocks.collect_deferred(thread) && mode == FreeMode::Sync {
            let earlier = blocks.context.deferred.snapshot().end;
            if let Ok(true) = blocks.shared.wait_for(thread, blocks.context.users()) {
                self.finish_free(thread, earlier, None);
            }
        }
    }

    /// After a wait, recycles `block` and the deferred blocks before `end`, and makes a postponed trim.
    fn finish_free(&self, thread: &Thread, end: u64, block: Option<Block>) {
        let blocks = self.blocks();
        blocks.recycle_finished(thread, end, block);
        let postponed = blocks.context.update(|state| state.postponed_trim.take());
        let trim = postponed.unwrap_or(Trim::keeping(Bytes::MAX));
        if blocks.can_trim(trim) {
            self.trim_after_free(thread, trim);
        }
    }

    /// Trims in `pause`. With no pause, or a busy context, it leaves the trim for the next free.
    fn trim_or_postpone(&self, pause: Option<&mut Pause<D>>, trim: Trim) -> Option<Bytes> {
        let released = pause.and_then(|pause| self.trim(pause, trim));
        if released.is_none() {
            let context = &self.blocks().context;
            context.update(|state| state.postponed_trim = Some(trim));
        }
        released
    }
}
