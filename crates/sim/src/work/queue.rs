//! Pending work. It runs as late as the API allows: when something waits for it, and latest stream first.

use super::operation::Work;
use crate::prelude::*;
use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

/// Like a real launch queue, a longer one makes its oldest work run.
const QUEUE_LENGTH: usize = 1024;
/// The poll on which finite work finishes.
const POLLS: u32 = 3;

/// A stream's work up to one operation.
#[derive(Clone, Copy)]
pub struct Mark {
    stream: Handle,
    number: u64,
}

struct Operation {
    number: u64,
    after: Vec<Mark>,
    work: Work,
}

pub struct Queue {
    pub context: Handle,
    pub device: usize,
    /// Whether the legacy stream waits for it.
    is_blocking: bool,
    /// Never empty.
    operations: VecDeque<Operation>,
    /// When the first operation's turn began.
    turn_began: Option<Instant>,
    polls: u32,
}

impl State {
    pub fn pending(&self) -> impl Iterator<Item = (&Queue, &Work)> {
        self.queues.values().flat_map(|queue| {
            queue
                .operations
                .iter()
                .map(move |operation| (queue, &operation.work))
        })
    }

    /// All the work of some queues, latest first.
    pub fn marks(&self, is_wanted: impl Fn(Handle, &Queue) -> bool) -> Vec<Mark> {
        let wanted = self
            .queues
            .iter()
            .filter(|(stream, queue)| is_wanted(**stream, queue));
        let last = |(&stream, queue): (_, &Queue)| {
            Some(Mark {
                stream,
                number: queue.operations.back()?.number,
            })
        };
        let mut marks: Vec<Mark> = wanted.filter_map(last).collect();
        marks.sort_by_key(|mark| std::cmp::Reverse(mark.number));
        marks
    }

    pub fn marks_of_context(&self, context: Handle) -> Vec<Mark> {
        self.marks(|_, queue| queue.context == context)
    }

    /// What the next operation of a stream would follow: its own work, and what the legacy stream implies.
    pub fn marks_of_stream(&self, handle: Handle) -> Vec<Mark> {
        let Some(stream) = self.streams.get(&handle) else {
            return self.marks(|other, _| other == handle);
        };
        let legacy = self.legacy_stream_of(stream.context);
        self.marks(|other, queue| {
            let are_tied =
                stream.is_blocking() && queue.is_blocking && queue.context == stream.context;
            other == handle || (are_tied && (legacy == Some(handle) || legacy == Some(other)))
        })
    }

    pub fn enqueue(&mut self, handle: Handle, work: Work, mut after: Vec<Mark>) {
        after.extend(
            self.marks_of_stream(handle)
                .into_iter()
                .filter(|mark| mark.stream != handle),
        );
        let stream = &self.streams[&handle];
        let queue = self.queues.entry(handle).or_insert_with(|| {
            let context = &self.contexts[&stream.context];
            context.header.busy.fetch_add(1, Release);
            Queue {
                context: stream.context,
                device: context.device,
                is_blocking: stream.is_blocking(),
                operations: VecDeque::new(),
                turn_began: after.is_empty().then(Instant::now),
                polls: 0,
            }
        });
        queue.operations.push_back(Operation {
            number: unique(),
            after,
            work,
        });
        if let Some(excess) = queue.operations.len().checked_sub(QUEUE_LENGTH + 1) {
            let number = queue.operations[excess].number;
            self.advance(Mark {
                stream: handle,
                number,
            });
        }
    }

    pub fn is_done(&self, mark: Mark) -> bool {
        self.queues
            .get(&mark.stream)
            .is_none_or(|queue| queue.operations[0].number > mark.number)
    }

    /// Runs what it can up to `mark`, and says whether that was everything.
    fn advance(&mut self, mark: Mark) -> bool {
        while !self.is_done(mark) {
            let after = self.queues[&mark.stream].operations[0].after.clone();
            if !self.advance_all(&after) || !self.run_first(mark.stream) {
                return false;
            }
        }
        true
    }

    fn advance_all(&mut self, marks: &[Mark]) -> bool {
        marks.iter().filter(|mark| !self.advance(**mark)).count() == 0
    }

    fn run_first(&mut self, stream: Handle) -> bool {
        let Some(queue) = self.queues.get_mut(&stream) else {
            return true;
        };
        let age = queue.turn_began.get_or_insert_with(Instant::now).elapsed();
        let (context, first) = (queue.context, &self.queues[&stream].operations[0]);
        self.fault_if_out_of_reach(context, &first.work, false);
        if !first.work.may_end_after(age) || !self.is_ready(&first.work) {
            return false;
        }
        if !settings().allow_races {
            self.fault_if_racing(first);
        }
        if let Some(work) = self.pop(stream) {
            self.perform(work);
        }
        // Only now may a wait that takes no lock find the context idle.
        if !self.queues.contains_key(&stream) {
            self.contexts[&context].header.busy.fetch_sub(1, Release);
        }
        true
    }

    fn pop(&mut self, stream: Handle) -> Option<Work> {
        let queue = self.queues.get_mut(&stream)?;
        let first = queue.operations.pop_front()?;
        queue.turn_began = None;
        if queue.operations.is_empty() {
            self.queues.remove(&stream);
        }
        Some(first.work)
    }

    /// Work that was submitted earlier and is still pending is not ordered before `next`.
    fn fault_if_racing(&self, next: &Operation) {
        for touch in next.work.touches().filter(|touch| touch.can_race) {
            let range = touch.start..touch.start + touch.size;
            let queues = self.queues.values();
            for earlier in queues.flat_map(|queue| {
                queue
                    .operations
                    .iter()
                    .take_while(|it| it.number < next.number)
            }) {
                let mut theirs = earlier
                    .work
                    .touches()
                    .filter(|other| other.can_race && other.overlaps(&range));
                if theirs.any(|other| other.writes || touch.writes) {
                    let (new, old) = (&next.work, &earlier.work);
                    fault!(
                        "{new} reuses {range:#x?} while {old} on the same bytes is pending in another stream"
                    );
                }
            }
        }
    }

    pub fn fault_if_in_use(&self, range: Range<u64>, deed: &str) {
        if let Some((_, work)) = self
            .pending()
            .find(|(_, work)| work.touches().any(|touch| touch.overlaps(&range)))
        {
            fault!("{deed} takes away {range:#x?} while {work} on those bytes is pending");
        }
    }

    /// If the work is held up, time passes for every stream, since one of them may be what it waits for.
    pub fn finish(&mut self, marks: &[Mark]) -> bool {
        self.advance_all(marks) || {
            self.advance_all(&self.marks(|_, _| true));
            self.advance_all(marks)
        }
    }

    pub fn poll(&mut self, marks: &[Mark]) -> Result {
        let pending = marks.iter().find(|mark| !self.is_done(**mark));
        let Some(queue) = pending.and_then(|mark| self.queues.get_mut(&mark.stream)) else {
            return Ok(());
        };
        queue.polls = (queue.polls + 1) % POLLS;
        ensure(queue.polls == 0 && self.finish(marks), Error::NOT_READY)
    }
}

impl Driver {
    pub fn wait(&mut self, marks: &[Mark]) {
        let mut pause = Duration::from_micros(20);
        while !self.finish(marks) {
            self.sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(1));
        }
    }

    pub fn wait_for_context(&mut self, context: Handle) {
        let marks = self.marks_of_context(context);
        self.wait(&marks);
    }

    pub fn wait_for_stream(&mut self, stream: Handle) {
        let marks = self.marks_of_stream(stream);
        self.wait(&marks);
    }
}
