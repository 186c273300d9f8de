//! One pass over a log with one allocator under one limit, and the search for the smallest limit.

use super::device_log::{DeviceLog, Event};
use super::plain::{Placed, Plain};
use cuota_heap::model::{Machine, Model, alloc_reclaiming};
use cuota_heap::{Context, Driver, Gate, Heap, Options, Patience, PoolId, Thread, Timing};
use cuota_policy::alloc::movable::Place;
use cuota_policy::alloc::relocation::Occasion;
use cuota_policy::alloc::{GRANULE, Trim};
use cuota_policy::{Bytes, DeviceAddr};
use indicatif::ProgressBar;
use serde::Serialize;
use std::io;
use std::time::Duration;

/// How many stretches a log's course is told in.
pub const STRETCHES: usize = 480;
const CONTEXT: Context = Context {
    handle: 1,
    device: 0,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Pool {
    Off,
    Native,
    Movable,
}

impl Pool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Native => "native",
            Self::Movable => "movable",
        }
    }
}

/// The most that was live and held during one stretch, and what happened in it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stretch {
    pub live: Bytes,
    pub held: Bytes,
    pub refusals: u64,
    pub recorded_failures: u64,
    pub moved: Bytes,
}

#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    pub peak_held: Bytes,
    pub driver_calls: u64,
    pub refusals: u64,
    pub relocated: Bytes,
    #[serde(skip)]
    pub course: Vec<Stretch>,
}

struct Reading {
    held: Bytes,
    /// The most that has been held, also in the middle of an event.
    peak: Bytes,
    calls: u64,
    moved: Bytes,
}

trait Allocator {
    type Block: Copy;
    fn alloc(&mut self, size: Bytes) -> Option<Self::Block>;
    fn free(&mut self, block: Self::Block, size: Bytes);
    /// Counts memory that is no block against the limit, if there is room for it.
    fn charge(&mut self, size: Bytes) -> bool;
    fn refund(&mut self, size: Bytes);
    fn reading(&self) -> Reading;
}

/// The plain driver, and the part of the limit that is left for it.
struct Unpooled(Plain, Bytes);

impl Allocator for Unpooled {
    type Block = Placed;

    fn alloc(&mut self, size: Bytes) -> Option<Placed> {
        self.0.alloc(size, self.1)
    }

    fn free(&mut self, block: Placed, size: Bytes) {
        self.0.free(block, size);
    }

    fn charge(&mut self, size: Bytes) -> bool {
        let fits = self.0.held + size <= self.1;
        if fits {
            self.1 -= size;
        }
        fits
    }

    fn refund(&mut self, size: Bytes) {
        self.1 += size;
    }

    fn reading(&self) -> Reading {
        let Plain { held, calls, .. } = self.0;
        Reading {
            held,
            peak: held,
            calls,
            moved: Bytes::ZERO,
        }
    }
}

struct Pooled<'a> {
    heap: Heap<Model>,
    thread: &'a Thread,
    id: PoolId,
}

impl Allocator for Pooled<'_> {
    type Block = DeviceAddr;

    fn alloc(&mut self, size: Bytes) -> Option<DeviceAddr> {
        alloc_reclaiming(&self.heap, self.thread, (self.id, CONTEXT), size).ok()?
    }

    fn free(&mut self, addr: DeviceAddr, _: Bytes) {
        let (heap, current) = (&self.heap, CONTEXT.handle);
        if heap
            .free_ready(self.thread, current, addr, || true)
            .is_none()
        {
            let _the_model_never_fails = heap.free(self.thread, current, addr, Timing::Wait);
        }
    }

    fn charge(&mut self, size: Bytes) -> bool {
        let (heap, patience) = (&self.heap, Patience::of(Duration::from_secs(1)));
        let fits = || heap.driver.charge(CONTEXT, size, Place::Device).is_ok();
        let fits_after_trim = || {
            heap.trim(self.thread, CONTEXT.device, Trim::ALL, patience);
            fits()
        };
        let fits_after_relocation = || {
            heap.relocate(self.thread, CONTEXT.device, Occasion::Asked, patience);
            fits()
        };
        fits() || fits_after_trim() || fits_after_relocation()
    }

    fn refund(&mut self, size: Bytes) {
        self.heap.driver.refund(CONTEXT, size, Place::Device);
    }

    fn reading(&self) -> Reading {
        let books = self.heap.driver.books();
        Reading {
            held: books.device.used,
            peak: books.device.peak,
            calls: books.memory_calls,
            moved: books.copied,
        }
    }
}

pub struct Replayer<'a> {
    pub log: &'a DeviceLog,
    pub progress: &'a ProgressBar,
}

impl Replayer<'_> {
    /// A refused allocation is skipped, with its free.
    pub fn run(&self, pool: Pool, limit: Option<Bytes>) -> io::Result<Outcome> {
        self.pass(pool, limit, u64::MAX)
    }

    /// A limit under which nothing is refused, while 2 MiB less is not enough.
    pub fn smallest_limit(&self, pool: Pool) -> io::Result<Bytes> {
        let limit = |granules| Bytes(granules * GRANULE.0);
        let fits = |granules| {
            self.pass(pool, Some(limit(granules)), 1)
                .map(|outcome| outcome.refusals == 0)
        };
        let mut short = self
            .log
            .facts
            .peak_live
            .0
            .div_ceil(GRANULE.0)
            .saturating_sub(1);
        let mut enough = short + 1;
        // The answer is usually close to what is live, so the search widens from there.
        while !fits(enough)? {
            (short, enough) = (enough, enough + 2 * (enough - short));
            if limit(enough) > Model::ADDRESSES {
                return Err(io::Error::other(format!(
                    "the job needs more than the {} that can be replayed",
                    Model::ADDRESSES
                )));
            }
        }
        while enough - short > 1 {
            let middle = short.midpoint(enough);
            *(if fits(middle)? {
                &mut enough
            } else {
                &mut short
            }) = middle;
        }
        Ok(limit(enough))
    }

    fn pass(&self, pool: Pool, limit: Option<Bytes>, most_refusals: u64) -> io::Result<Outcome> {
        let under = limit
            .map(|limit| format!(" under {limit}"))
            .unwrap_or_default();
        self.progress
            .set_message(format!("pool {}{under}", pool.name()));
        let limit = limit.unwrap_or(Bytes::MAX);
        if pool == Pool::Off {
            return self.feed(Unpooled(Plain::default(), limit), most_refusals);
        }
        static GATE: Gate = Gate::new();
        let options = Options {
            movable: pool == Pool::Movable,
            ..Options::default()
        };
        let heap = Heap::new(
            Model::new(Machine {
                limit,
                ..Machine::default()
            }),
            &GATE,
            options,
        );
        let id = heap
            .open(CONTEXT)
            .expect("a new heap has room for a context");
        let thread = &GATE.admit();
        let outcome = self.feed(Pooled { heap, thread, id }, most_refusals);
        GATE.dismiss(thread);
        outcome
    }

    fn feed<A: Allocator>(&self, mut allocator: A, most_refusals: u64) -> io::Result<Outcome> {
        let facts = &self.log.facts;
        let mut failures = facts.failures.iter().peekable();
        // A live block that is not pooled has a size and no place.
        let mut blocks: Vec<Option<(Option<A::Block>, Bytes)>> = Vec::new();
        let (mut unpooled, mut pool_peak) = (Bytes::ZERO, Bytes::ZERO);
        let (mut outcome, mut level) = (Outcome::default(), Stretch::default());
        for (done, event) in (1..).zip(self.log.events()?) {
            let (event, time) = event?;
            let share = match facts.duration {
                Some(duration) => time.div_duration_f64(duration),
                None => (done - 1) as f64 / facts.events as f64,
            };
            let index = ((share * STRETCHES as f64) as usize).min(STRETCHES - 1);
            outcome.course.resize(index + 1, level);
            let unpooled_before = unpooled;
            let stretch = &mut outcome.course[index];
            match event {
                Event::Allocate(block) => {
                    let (number, size) = (block.number, block.size);
                    blocks.resize(blocks.len().max(number + 1), None);
                    blocks[number] = match block.is_pooled {
                        true => allocator.alloc(size).map(|place| (Some(place), size)),
                        false => allocator.charge(size).then(|| {
                            unpooled += size;
                            (None, size)
                        }),
                    };
                    if blocks[number].is_some() {
                        level.live += size;
                    } else {
                        stretch.refusals += 1;
                        outcome.refusals += 1;
                    }
                }
                Event::Free(number) => {
                    if let Some((place, size)) = blocks[number].take() {
                        match place {
                            Some(place) => allocator.free(place, size),
                            None => {
                                allocator.refund(size);
                                unpooled -= size;
                            }
                        }
                        level.live -= size;
                    }
                }
            }
            let Reading {
                held,
                peak,
                calls,
                moved,
            } = allocator.reading();
            let held = held + unpooled;
            if peak > pool_peak {
                pool_peak = peak;
                outcome.peak_held = outcome.peak_held.max(peak + unpooled_before);
            }
            level.held = held;
            (stretch.live, stretch.held) = (stretch.live.max(level.live), stretch.held.max(held));
            stretch.moved += moved - outcome.relocated;
            while failures.next_if(|before| **before <= done).is_some() {
                stretch.recorded_failures += 1;
            }
            (outcome.driver_calls, outcome.relocated) = (calls, moved);
            outcome.peak_held = outcome.peak_held.max(held);
            if outcome.refusals >= most_refusals {
                break;
            }
            if done % 4096 == 0 {
                self.progress.set_position(done);
            }
        }
        outcome.course.resize(STRETCHES, level);
        Ok(outcome)
    }
}
