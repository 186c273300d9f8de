//! Blocks that were freed without a wait. They queue here until a fence, which many share, shows that
//! the work submitted before their frees has finished.
//!
//! Invariants: `bytes` is the sum of the queued blocks; `users` includes every context that was current
//! at one of their frees; `fenced` was recorded after every block before its position was queued.

use crate::sync::Mutex;
use cuota_policy::Bytes;
use cuota_policy::alloc::Block;
use std::collections::VecDeque;
use std::time::Duration;

/// A fence is worth its driver calls after this many blocks or bytes.
const BATCH_BLOCKS: u64 = 256;
const BATCH_BYTES: Bytes = Bytes::mib(16);

/// A set of open contexts, one bit each.
pub type ContextSet = u64;

/// Numbers one context's fences from 1. Only the newest exists in the driver.
#[derive(Default)]
pub struct Fences(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    recorded: u64,
    passed: u64,
}

impl Fences {
    /// Stands for the number of the newest fence.
    pub const NEWEST: u64 = u64::MAX;

    /// Returns the new fence's number, if `record` makes one. The lock is held across driver calls, so
    /// no thread waits long for it.
    pub fn record(&self, record: impl FnOnce() -> bool) -> Option<u64> {
        let mut counts = self.0.try_lock_for(Duration::from_millis(1))?;
        record().then(|| counts.recorded += 1)?;
        Some(counts.recorded)
    }

    pub fn has_passed(&self, number: u64, newest_passed: impl FnOnce() -> bool) -> bool {
        self.0.try_lock().is_some_and(|mut counts| {
            let number = number.min(counts.recorded);
            if counts.passed < number && newest_passed() {
                counts.passed = counts.recorded;
            }
            counts.passed >= number
        })
    }
}

/// The state of the queue at one moment.
#[derive(Clone, Copy, Default)]
pub struct Snapshot {
    /// How many blocks had ever been queued: the position that the next one gets.
    pub end: u64,
    pub users: ContextSet,
    pub bytes: Bytes,
}

/// `F` stands for a fence on each of a set of contexts.
pub struct DeferredFrees<F>(Mutex<Queue<F>>);

struct Queue<F> {
    blocks: VecDeque<Block>,
    now: Snapshot,
    /// The blocks before this position can be reused once the fence has passed.
    fenced: Option<(u64, F)>,
    /// The blocks and bytes queued since the last batch was complete.
    batch: (u64, Bytes),
}

impl<F> Default for DeferredFrees<F> {
    fn default() -> Self {
        Self(Mutex::new(Queue {
            blocks: VecDeque::new(),
            now: Snapshot::default(),
            fenced: None,
            batch: Default::default(),
        }))
    }
}

impl<F: Clone> DeferredFrees<F> {
    pub fn snapshot(&self) -> Snapshot {
        self.0.lock().now
    }

    /// Returns whether the queue was empty, and whether this block completes a batch.
    pub fn push(&self, block: Block, user: ContextSet) -> (bool, bool) {
        let mut queue = self.0.lock();
        queue.blocks.push_back(block);
        queue.now.end += 1;
        queue.now.bytes += block.size;
        queue.now.users |= user;
        let batch = (queue.batch.0 + 1, queue.batch.1 + block.size);
        let complete = batch.0 >= BATCH_BLOCKS || batch.1 >= BATCH_BYTES;
        queue.batch = if complete { Default::default() } else { batch };
        (queue.blocks.len() == 1, complete)
    }

    /// Removes the blocks before position `end`. The caller has seen their work finish.
    pub fn take_before(&self, end: u64) -> Vec<Block> {
        let mut queue = self.0.lock();
        let later = (queue.now.end - end) as usize;
        let count = queue.blocks.len().saturating_sub(later);
        let blocks: Vec<Block> = queue.blocks.drain(..count).collect();
        let bytes = blocks.iter().map(|block| block.size).sum();
        queue.now.bytes.debit(bytes);
        queue.fenced.take_if(|(fenced_end, _)| *fenced_end <= end);
        if queue.blocks.is_empty() {
            queue.now.users = 0;
        }
        blocks
    }

    /// Removes the blocks behind a fence that has passed, and records a fence for the rest. It never
    /// waits. Also returns false if a fence was needed and `record` could not make one.
    pub fn collect(
        &self,
        record: impl FnOnce(ContextSet) -> Option<F>,
        has_passed: impl Fn(&F) -> bool,
    ) -> (Vec<Block>, bool) {
        let take_passed = || {
            let fenced = self.0.lock().fenced.clone();
            fenced.map_or(Some(Vec::new()), |(end, fence)| {
                has_passed(&fence).then(|| self.take_before(end))
            })
        };
        // A new fence would replace the pending one, and on a busy context none would be seen to pass.
        let Some(mut blocks) = take_passed() else {
            return (Vec::new(), true);
        };
        let queued = self.snapshot();
        if queued.bytes > Bytes::ZERO {
            let Some(fence) = record(queued.users) else {
                return (blocks, false);
            };
            self.0.lock().fenced = Some((queued.end, fence));
            blocks.extend(take_passed().unwrap_or_default());
        }
        (blocks, true)
    }

    pub fn forget_user(&self, user: ContextSet) {
        self.0.lock().now.users &= !user;
    }

    /// Returns the queued blocks.
    pub fn check_invariants(&self) -> Vec<Block> {
        let queue = self.0.lock();
        assert_eq!(queue.now.bytes, queue.blocks.iter().map(|it| it.size).sum());
        assert!(queue.fenced.iter().all(|(end, _)| *end <= queue.now.end));
        queue.blocks.iter().copied().collect()
    }
}
