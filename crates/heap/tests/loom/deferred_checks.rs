//! Two threads each launch work on a block, free it without a wait, and collect what they can.

use crate::check::always_holds;
use crate::deferred::{ContextSet, DeferredFrees, Fences};
use crate::sync::Mutex;
use cuota_policy::alloc::Block;
use cuota_policy::{Bytes, DeviceAddr};
use std::sync::Arc;

/// One context's work, as sets of the blocks that it uses. Work ends only when a fence is seen to pass.
#[derive(Default)]
struct Work {
    submitted: u64,
    before_fence: u64,
    finished: u64,
}

#[derive(Default)]
struct Process {
    queue: DeferredFrees<Vec<(usize, u64)>>,
    contexts: [(Fences, Mutex<Work>); 2],
}

impl Process {
    fn record(&self, users: ContextSet) -> Option<Vec<(usize, u64)>> {
        let users = (0..2).filter(|index| users >> index & 1 == 1);
        let fences = users.map(|index| {
            let (fences, work) = &self.contexts[index];
            let number = fences.record(|| {
                let mut work = work.lock();
                work.before_fence = work.submitted;
                true
            });
            Some((index, number?))
        });
        fences.collect()
    }

    fn has_passed(&self, index: usize, number: u64) -> bool {
        let (fences, work) = &self.contexts[index];
        fences.has_passed(number, || {
            let mut work = work.lock();
            work.finished = work.before_fence;
            true
        })
    }

    /// Returns each block that may be reused, and whether its work had finished.
    fn collect(&self) -> Vec<(u64, bool)> {
        let (blocks, _) = self.queue.collect(
            |users| self.record(users),
            |fences| {
                fences
                    .iter()
                    .all(|(index, number)| self.has_passed(*index, *number))
            },
        );
        let finished = self
            .contexts
            .iter()
            .fold(0, |all, it| all | it.1.lock().finished);
        blocks
            .iter()
            .map(|block| (block.start.0, finished & block.start.0 != 0))
            .collect()
    }
}

fn each_block_comes_back_once_after_its_work(contexts: [usize; 2], frees_first: bool) -> bool {
    let process = Arc::new(Process::default());
    let [first, second] = [0, 1].map(|thread| {
        let (process, context, bit) = (process.clone(), contexts[thread], 1 << thread);
        move || {
            let block = Block {
                start: DeviceAddr(bit),
                size: Bytes(512),
                marked: false,
            };
            let launch = || process.contexts[context].1.lock().submitted |= bit;
            let free = || _ = process.queue.push(block, 1 << context);
            match frees_first {
                false => (launch(), free()),
                true => (free(), launch()),
            };
            process.collect()
        }
    });
    let first = loom::thread::spawn(first);
    let mut collected = [second(), first.join().unwrap(), process.collect()].concat();
    collected.sort_unstable();
    collected == [(1, true), (2, true)] && process.queue.check_invariants().is_empty()
}

#[test]
fn a_deferred_block_is_reused_once_and_only_after_its_work() {
    assert!(always_holds(|| each_block_comes_back_once_after_its_work(
        [0, 0],
        false
    )));
    assert!(always_holds(|| each_block_comes_back_once_after_its_work(
        [0, 1],
        false
    )));
}

#[test]
fn queueing_a_block_before_its_work_is_submitted_fails_the_check() {
    assert!(!always_holds(|| each_block_comes_back_once_after_its_work(
        [0, 0],
        true
    )));
}
