//! Blocks that were freed without a wait are parked until a fence, shared by many, shows that the
//! work before them has finished.

use crate::gate::Thread;
use crate::pool::{Care, Pool, PoolSet};
use crate::{Driver, Heap};
use cuota_policy::Bytes;
use cuota_policy::alloc::Block;
use std::collections::VecDeque;

/// A fence is worth its driver calls after this many blocks or bytes.
const BATCH_BLOCKS: u64 = 256;
const BATCH_BYTES: Bytes = Bytes::mib(16);

/// Counts the fences of one context. Only the newest exists in the driver.
#[derive(Debug, Default)]
pub(crate) struct Fence {
    recorded: u64,
    passed: u64,
}

impl Fence {
    pub fn pass_all(&mut self) {
        self.passed = self.recorded;
    }
}

#[derive(Clone, Debug)]
struct Fenced {
    mark: u64,
    /// For each pool, the fence that must pass.
    tickets: Vec<(usize, u64)>,
}

#[derive(Debug, Default)]
pub(crate) struct Parked {
    blocks: VecDeque<Block>,
    /// How many blocks have left the front of the queue.
    gone: u64,
    pub bytes: Bytes,
    /// The pools whose contexts were current at these frees.
    pub users: PoolSet,
    fenced: Option<Fenced>,
    batch: (u64, Bytes),
}

impl Parked {
    /// Names the blocks that are parked now, as against those parked later.
    pub fn mark(&self) -> u64 {
        self.gone + self.blocks.len() as u64
    }

    /// Keeps counting, so that a mark taken before this names none of the blocks parked after it.
    pub fn clear(&mut self) {
        *self = Self {
            gone: self.mark(),
            ..Self::default()
        };
    }
}

impl<D: Driver> Heap<D> {
    /// Returns whether this block completes a batch.
    pub(crate) fn park(&self, pool: &Pool, block: Block, user: PoolSet) -> bool {
        let mut parked = pool.parked.lock();
        if parked.blocks.is_empty() {
            pool.set(Care::Parked, true);
        }
        parked.blocks.push_back(block);
        parked.bytes += block.size;
        parked.users |= user;
        let batch = (parked.batch.0 + 1, parked.batch.1 + block.size);
        let complete = batch.0 >= BATCH_BLOCKS || batch.1 >= BATCH_BYTES;
        parked.batch = if complete { Default::default() } else { batch };
        complete
    }

    pub(crate) fn unpark(&self, pool: &Pool, mark: u64) -> Vec<Block> {
        let mut parked = pool.parked.lock();
        let count = (mark.saturating_sub(parked.gone) as usize).min(parked.blocks.len());
        let blocks: Vec<Block> = parked.blocks.drain(..count).collect();
        parked.gone += count as u64;
        parked.bytes -= blocks.iter().map(|block| block.size).sum();
        parked.fenced.take_if(|fenced| fenced.mark <= mark);
        if parked.blocks.is_empty() {
            parked.users = 0;
            pool.set(Care::Parked, false);
        }
        blocks
    }

    /// Recycles what is behind a fence that has passed, and fences the rest. It never waits.
    /// Returns false if the driver has no fences.
    pub(crate) fn advance(&self, thread: &Thread, pool: &Pool) -> bool {
        // Poison needs a wait, so it is left to the next free or pause.
        let Some(_no_capture) = self
            .gate
            .no_capture(thread)
            .filter(|_| !self.options.poison)
        else {
            return true;
        };
        if !self.collect(thread, pool) || !pool.needs(Care::Parked) {
            return true;
        }
        let mark = pool.parked.lock().mark();
        let users = self.pools_in(self.users_of(pool));
        let tickets = users.map(|user| Some((user.index, self.record(user)?)));
        let Some(tickets) = tickets.collect() else {
            return false;
        };
        pool.parked.lock().fenced = Some(Fenced { mark, tickets });
        self.collect(thread, pool);
        true
    }

    /// Returns false while a fence is still to pass.
    fn collect(&self, thread: &Thread, pool: &Pool) -> bool {
        let Some(Fenced { mark, tickets }) = pool.parked.lock().fenced.clone() else {
            return true;
        };
        let passed = |(index, ticket): &(usize, u64)| {
            self.pool(*index)
                .is_none_or(|user| self.passed(user, *ticket))
        };
        let all_passed = tickets.iter().all(passed);
        if all_passed {
            self.unpark(pool, mark)
                .into_iter()
                .for_each(|block| self.recycle(thread, pool, block));
        }
        all_passed
    }

    /// Records a fence after all of the context's work so far. No capture may be under way.
    pub(crate) fn record(&self, pool: &Pool) -> Option<u64> {
        let mut fence = pool
            .fence
            .try_lock_for(std::time::Duration::from_millis(1))?;
        (!pool.needs(Care::Dying) && self.driver.record_fence(pool.context())).then(|| {
            fence.recorded += 1;
            fence.recorded
        })
    }

    pub(crate) fn last_has_passed(&self, pool: &Pool) -> bool {
        let last = pool.fence.try_lock().map(|fence| fence.recorded);
        last.is_some_and(|ticket| self.passed(pool, ticket))
    }

    pub(crate) fn passed(&self, pool: &Pool, ticket: u64) -> bool {
        let Some(mut fence) = pool.fence.try_lock() else {
            return false;
        };
        if fence.passed < ticket
            && !pool.needs(Care::Dying)
            && self.driver.fence_passed(pool.context())
        {
            fence.pass_all();
        }
        fence.passed >= ticket
    }
}
