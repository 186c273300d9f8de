//! Freeing: a block is reused only once every context that might be using it has finished its work.

use crate::biased::Turn;
use crate::gate::Thread;
use crate::pool::{Care, Pool, PoolSet};
use crate::span_map::Owner;
use crate::{Driver, Heap};
use cuota_policy::DeviceAddr;
use cuota_policy::alloc::{Block, Ending, Slabs, Span};
use std::sync::atomic::Ordering::Acquire;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freed {
    Done,
    /// The address is in pooled memory, but no live block starts there.
    Invalid,
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// As the driver's own free, unless frees are deferred or a capture is under way.
    Wait,
    /// Return at once. The block is reused after the work that has been submitted so far.
    Later,
}

impl<D: Driver> Heap<D> {
    /// The fast path: a plain slot of the context that is current. `None` leaves it all to `free`.
    #[inline]
    pub fn free_ready(
        &self,
        thread: &Thread,
        current: usize,
        addr: DeviceAddr,
        wait_for_current: impl FnOnce() -> bool,
    ) -> Option<()> {
        let (pool, owner) = self.slabs_at(addr)?;
        if pool.handle.load(Acquire) != current || pool.care.load(Acquire) != 0 {
            return None;
        }
        let no_capture = self.gate.no_capture(thread)?;
        wait_for_current().then_some(())?;
        drop(no_capture);
        let mut slabs = pool.slabs(owner.arena(), thread);
        if let Some(span) = slabs.give(owner.span(), addr).ok()? {
            self.return_span(pool, owner.arena(), slabs, span);
        }
        Some(())
    }

    /// `current` is the calling thread's context, or zero. After an error the block is still live.
    pub fn free(
        &self,
        thread: &Thread,
        current: usize,
        addr: DeviceAddr,
        timing: Timing,
    ) -> Result<Freed, D::Error> {
        let deferred = self.options.deferred && !self.options.poison;
        let waits = timing == Timing::Wait && !deferred;
        let caller = self.pool_of(current).map_or(0, |id| 1 << id.0);
        // With no wait to come, a slot needs no look beforehand: retiring it checks it.
        if !waits && let Some((pool, Ending::Retired(block))) = self.retire_slot(thread, addr) {
            self.set_aside(thread, pool, block, caller, timing);
            return Ok(Freed::Done);
        }
        let (pool, block) = match self.locate(addr, false) {
            Some((pool, Some(block))) if block.start == addr => (pool, block),
            Some(_) => return Ok(Freed::Invalid),
            None => return Ok(Freed::Foreign),
        };
        // The driver's handle to an exported block must stop working now, not when a fence has passed.
        let waits = waits || (timing == Timing::Wait && block.marked);
        let earlier = pool.parked.lock().mark();
        let waited = waits && self.wait_for(thread, self.users_of(pool) | caller)?;
        let ending = match self.retire_slot(thread, addr) {
            None | Some((_, Ending::Foreign)) => pool.store.lock().retire(addr),
            Some((_, ending)) => ending,
        };
        let Ending::Retired(block) = ending else {
            return Ok(Freed::Invalid);
        };
        if waited {
            self.settle(thread, pool, earlier, self.unless_kept(block));
            self.trim_at_free(thread, pool);
        } else {
            self.set_aside(thread, pool, block, caller, timing);
        }
        Ok(Freed::Done)
    }

    fn unless_kept(&self, block: Block) -> Option<Block> {
        (!(block.marked && self.driver.keeps(block))).then_some(block)
    }

    fn set_aside(&self, thread: &Thread, pool: &Pool, block: Block, user: PoolSet, timing: Timing) {
        if self.unless_kept(block).is_some() && self.park(pool, block, user) {
            self.hurry(thread, pool, timing);
        }
    }

    /// Ends the keeping of a block for which [`Driver::keeps`] said true.
    pub fn let_go(&self, block: Block) {
        if let Some((pool, _)) = self.locate(block.start, false) {
            self.park(pool, block, 0);
        }
    }

    /// Many blocks are parked: tries to get some back, by a fence or else by a wait, if one is allowed.
    fn hurry(&self, thread: &Thread, pool: &Pool, timing: Timing) {
        if self.advance(thread, pool) || timing == Timing::Later {
            return;
        }
        let earlier = pool.parked.lock().mark();
        if matches!(self.wait_for(thread, self.users_of(pool)), Ok(true)) {
            self.settle(thread, pool, earlier, None);
            self.trim_at_free(thread, pool);
        }
    }

    /// Waits for one context, as a free would.
    pub fn wait_unless_capturing(&self, thread: &Thread, context: usize) -> Result<(), D::Error> {
        self.wait_for(thread, self.pool_of(context).map_or(0, |id| 1 << id.0))
            .map(drop)
    }

    /// False if a capture forbids waiting.
    pub(crate) fn wait_for(&self, thread: &Thread, set: PoolSet) -> Result<bool, D::Error> {
        for pool in self.pools_in(set) {
            let Some(_no_capture) = self.gate.no_capture(thread) else {
                return Ok(false);
            };
            // A context that may be vanishing cannot be waited for, and has not been shown idle either.
            if pool.needs(Care::Dying) {
                return Ok(false);
            }
            self.driver.wait(pool.context())?;
        }
        Ok(true)
    }

    /// Recycles the blocks parked before `mark`, and `also`. The work that might use them has finished.
    pub(crate) fn settle(&self, thread: &Thread, pool: &Pool, mark: u64, also: Option<Block>) {
        let parked = if pool.needs(Care::Parked) {
            self.unpark(pool, mark)
        } else {
            Vec::new()
        };
        for block in parked.into_iter().chain(also) {
            if self.options.poison && !self.poison(thread, pool, block) {
                self.park(pool, block, 0);
            } else {
                self.recycle(thread, pool, block);
            }
        }
    }

    /// False if the fill could not be made, or may still be on its way.
    fn poison(&self, thread: &Thread, pool: &Pool, block: Block) -> bool {
        let inside = self.gate.enter(thread);
        let Some(no_capture) = self
            .gate
            .no_capture(thread)
            .filter(|_| self.gate.trouble().is_none())
        else {
            return false;
        };
        let queued = self.driver.poison(pool.context(), block.start, block.size);
        drop((no_capture, inside));
        queued.is_err() || matches!(self.wait_for(thread, pool.bit()), Ok(true))
    }

    fn retire_slot(&self, thread: &Thread, addr: DeviceAddr) -> Option<(&Pool, Ending)> {
        let (pool, owner) = self.slabs_at(addr)?;
        let ending = pool.slabs(owner.arena(), thread).retire(owner.span(), addr);
        Some((pool, ending))
    }

    pub(crate) fn recycle(&self, thread: &Thread, pool: &Pool, block: Block) {
        if block.marked {
            pool.movable(|movable| movable.unguard(block.start));
        }
        if let Some(owner) = self.own_span(pool, block.start) {
            let mut slabs = pool.slabs(owner.arena(), thread);
            match slabs.recycle(owner.span(), block.start) {
                Ok(Some(span)) => return self.return_span(pool, owner.arena(), slabs, span),
                Ok(None) => return,
                Err(_) => {}
            }
        }
        pool.store.lock().recycle(block.start, self.now_ms());
    }

    fn own_span(&self, pool: &Pool, addr: DeviceAddr) -> Option<Owner> {
        self.spans
            .get(addr)
            .filter(|owner| owner.pool() == pool.index)
    }

    #[cold]
    fn return_span(&self, pool: &Pool, arena: usize, slabs: Turn<Slabs>, span: Span) {
        self.unlist(pool, arena, span);
        drop(slabs);
        pool.store.lock().give(span.base, self.now_ms());
    }

    /// Gives the unused spans of every arena back to the store, where they may empty a page.
    pub(crate) fn give_up_spares(&self, pool: &Pool) {
        for (arena, slabs) in pool.arenas.iter().enumerate() {
            let mut slabs = slabs.lock();
            let spares = slabs.take_spares();
            spares
                .iter()
                .for_each(|span| self.unlist(pool, arena, *span));
            drop(slabs);
            for span in spares {
                pool.store.lock().give(span.base, self.now_ms());
            }
        }
    }
}
