//! One pass over a log with one allocator under one limit, and the search for the smallest limit.

use super::allocator::{Allocator, GATE, Pooled};
use super::device_log::{DeviceLog, Event};
use super::plain::Plain;
use cuota_config::PoolMode;
use cuota_heap::model::Model;
use cuota_policy::{Bytes, DeviceAddr, alloc::GRANULE};
use indicatif::ProgressBar;
use serde::Serialize;
use std::io;

/// A timeline divides the log into this many intervals.
pub const INTERVALS: usize = 480;

/// The most that was live and held during one interval, and what happened in it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Interval {
    pub live: Bytes,
    pub held: Bytes,
    pub refusals: u64,
    pub recorded_failures: u64,
    pub relocated: Bytes,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Outcome {
    pub peak_held: Bytes,
    pub driver_calls: u64,
    pub refusals: u64,
    pub relocated: Bytes,
    #[serde(skip)]
    pub timeline: Vec<Interval>,
}

pub struct Replayer<'a> {
    pub log: &'a DeviceLog,
    pub progress: &'a ProgressBar,
}

impl Replayer<'_> {
    /// Finds a limit under which nothing is refused, while 2 MiB less is not enough.
    pub fn smallest_limit(&self, pool: PoolMode) -> io::Result<Bytes> {
        let limit = |granules| Bytes(granules * GRANULE.0);
        let fits =
            |granules| io::Result::Ok(self.run(pool, Some(limit(granules)), 1)?.refusals == 0);
        let mut enough = self.log.stats.peak_live.0.div_ceil(GRANULE.0).max(1);
        let mut short = enough - 1;
        // The answer is usually close to what is live, so the search widens from there.
        while !fits(enough)? {
            (short, enough) = (enough, enough + 2 * (enough - short));
            let most = Model::ADDRESSES;
            if limit(enough) > most {
                let message = format!("the job needs more than the {most} that can be replayed");
                return Err(io::Error::other(message));
            }
        }
        while enough - short > 1 {
            let middle = short.midpoint(enough);
            match fits(middle)? {
                true => enough = middle,
                false => short = middle,
            }
        }
        Ok(limit(enough))
    }

    /// Skips each refused allocation and its free, and stops once `most_refusals` are refused.
    pub fn run(
        &self,
        pool: PoolMode,
        limit: Option<Bytes>,
        most_refusals: u64,
    ) -> io::Result<Outcome> {
        let under = limit.map_or(String::new(), |limit| format!(" under {limit}"));
        let message = format!("pool {}{under}", pool.name());
        self.progress.set_message(message);
        let limit = limit.unwrap_or(Bytes::MAX);
        if pool == PoolMode::Off {
            return self.feed(Plain::new(limit), most_refusals);
        }
        let thread = &GATE.register();
        let pooled = Pooled::new(pool == PoolMode::Movable, limit, thread);
        let outcome = self.feed(pooled, most_refusals);
        GATE.unregister(thread);
        outcome
    }

    fn feed(&self, mut allocator: impl Allocator, most_refusals: u64) -> io::Result<Outcome> {
        let stats = &self.log.stats;
        let mut failures = stats.failures.iter().peekable();
        // A block that was refused has no address, and one that is not pooled has a null address.
        let mut addrs = vec![None; stats.slots];
        let (mut unpooled, mut pool_peak) = (Bytes::ZERO, Bytes::ZERO);
        // An interval with no event keeps the `latest` live and held bytes.
        let (mut outcome, mut latest) = (Outcome::default(), Interval::default());
        for (done, event) in (1..).zip(self.log.events()?) {
            let Event {
                block,
                is_free,
                time,
            } = event?;
            let share = match stats.duration {
                Some(duration) => time.div_duration_f64(duration),
                None => (done - 1) as f64 / stats.events as f64,
            };
            let index = ((share * INTERVALS as f64) as usize).min(INTERVALS - 1);
            outcome.timeline.resize(index + 1, latest);
            let (interval, unpooled_before) = (&mut outcome.timeline[index], unpooled);
            let (addr, size) = (&mut addrs[block.slot], block.size);
            if !is_free {
                *addr = match block.is_pooled {
                    true => allocator.alloc(size),
                    false => allocator.charge(size).then_some(DeviceAddr(0)),
                };
                if addr.is_some() {
                    latest.live += size;
                    unpooled += block.unpooled_size();
                } else {
                    interval.refusals += 1;
                    outcome.refusals += 1;
                }
            } else if let Some(addr) = addr.take() {
                match block.is_pooled {
                    true => allocator.free(addr, size),
                    false => allocator.refund(size),
                }
                latest.live -= size;
                unpooled -= block.unpooled_size();
            }
            let counters = allocator.counters();
            latest.held = counters.held + unpooled;
            if counters.peak > pool_peak {
                pool_peak = counters.peak;
                outcome.peak_held = outcome.peak_held.max(pool_peak + unpooled_before);
            }
            interval.live = interval.live.max(latest.live);
            interval.held = interval.held.max(latest.held);
            interval.relocated += counters.relocated - outcome.relocated;
            while failures.next_if(|before| **before <= done).is_some() {
                interval.recorded_failures += 1;
            }
            (outcome.driver_calls, outcome.relocated) = (counters.driver_calls, counters.relocated);
            outcome.peak_held = outcome.peak_held.max(latest.held);
            if outcome.refusals >= most_refusals {
                break;
            }
            if done % 4096 == 0 {
                self.progress.set_position(done);
            }
        }
        outcome.timeline.resize(INTERVALS, latest);
        Ok(outcome)
    }
}
