//! Overhead: what the driver holds for contexts, code, stacks and arrays, whose size no call states.
//!
//! Where NVML has a figure for this process alone, overhead is that figure less the memory that is
//! known exactly. A neighbour cannot disturb that. Elsewhere it is the sum of estimates.
//!
//! NVML's process list takes the lock of every GPU, which stalls other programs. So it is asked for
//! only when the device's free memory has moved by more than this process can explain, and less and
//! less often while the cause turns out to be a neighbour.

use super::{Claim, Device};
use crate::accounts::trace::Allocator;
use cuota_driver::abi::NvmlDevice;
use cuota_driver::abi::nvml::NOT_AVAILABLE;
use cuota_driver::{cuda, nvml, table};
use cuota_policy::{Bytes, estimate};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

/// An NVML query slower than this is made, in passing, for a tenth of the time at most.
const SLOW_QUERY: Duration = Duration::from_millis(1);
/// A refusal never rests on a doubtful figure that is older than this.
const OLDEST_FOR_REFUSAL: Duration = Duration::from_secs(1);

/// Why the account is being brought up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refresh {
    /// The program has done nothing since the last look, so only what was stale then is measured.
    Idle,
    /// On the way to something else.
    Cheap,
    /// For a figure that the program will see. It waits for other threads' driver calls.
    Careful,
    /// As `Careful`, when a request is about to be refused.
    BeforeRefusal,
    /// A context has begun or ended, or a call has been undone. NVML is always asked.
    Forced,
}

/// The last measurement.
#[derive(Clone, Copy, Default)]
struct Reading {
    at: Option<Instant>,
    took: Duration,
    /// Free memory plus exactly known memory. It moves only with overhead and with the neighbours.
    signature: Option<Bytes>,
    /// The sum of the estimates, which follows the stack sizes that launches raise.
    estimate: Bytes,
    /// How many measurements in a row found that only a neighbour had changed.
    unchanged_count: u32,
    /// How many of `Staleness::changes` it has taken in.
    changes: u64,
}

#[derive(Clone, Copy, Default)]
struct Staleness {
    /// The calls of this process across which the signature moved.
    changes: u64,
    /// Whether the program has done anything since the signature was last found to be right.
    was_active: bool,
}

#[derive(Default)]
pub struct Meter {
    /// Read from a driver call that changes listed memory until it is recorded; written to measure.
    changing: RwLock<()>,
    reading: Mutex<Reading>,
    staleness: Mutex<Staleness>,
}

impl Device {
    pub fn changing(&self) -> RwLockReadGuard<'_, ()> {
        self.meter.changing.read()
    }

    /// Brings the charge up to date with what the driver has taken or given back unasked.
    pub fn refresh(&self, reason: Refresh) {
        // NVIDIA does not say which queries a stream capture forbids.
        cuda::relaxed(|| self.recount(reason, Bytes::ZERO));
    }

    /// Without a limit to enforce, the housekeeper's looks are enough.
    pub fn refresh_if_limited(&self) {
        if self.limit.is_some() || self.ledger.is_some_and(|(member, _)| member.is_limited()) {
            self.refresh(Refresh::Cheap);
        }
    }

    /// Makes a driver call that may change overhead. If free memory moves meanwhile, the next look
    /// measures. Also returns by how much it fell, which a neighbour can disturb.
    pub fn watch_overhead<T>(&self, call: impl FnOnce() -> T) -> (T, Bytes) {
        let signature = || cuda::relaxed(|| self.signature());
        let (before, result, after) = (signature(), call(), signature());
        if before.is_none() || before != after {
            self.meter.staleness.lock().changes += 1;
        }
        let fall = before.zip(after).map(|(before, after)| before - after);
        (result, fall.unwrap_or_default())
    }

    /// Like `refresh`, after a call for which `claim` was the estimate.
    pub fn refresh_after(&self, reason: Refresh, claim: Claim) {
        cuda::relaxed(|| self.recount(reason, claim.spend()));
    }

    fn recount(&self, reason: Refresh, claimed: Bytes) {
        if table::is_locked() {
            return self.refund(claimed);
        }
        self.accounts.direct.collect(self);
        self.accounts.handles.collect(self);
        self.count_reserves(Bytes::ZERO);
        let Some((nvml, pid)) = self.own_entry() else {
            let _alone = self.meter.reading.lock();
            return self.set_overhead(self.accounts.contexts.estimate(self), claimed);
        };
        if !self.is_due(reason) {
            return self.refund(claimed);
        }
        let in_passing = matches!(reason, Refresh::Idle | Refresh::Cheap);
        let timeout = Duration::from_millis(if in_passing { 2 } else { 250 });
        let estimate = self.accounts.contexts.estimate(self);
        let still = self.meter.changing.try_write_for(timeout);
        let (began, changes) = (Instant::now(), self.meter.staleness.lock().changes);
        let measured = still
            .as_ref()
            .and_then(|_| (0..3).find_map(|_| self.measure(nvml, pid)));
        let (took, previous) = (began.elapsed(), self.totals().overhead);
        if measured.is_some_and(|(overhead, _)| overhead > previous) && self.give_up_shared_entry()
        {
            drop(still);
            return self.recount(reason, claimed);
        }
        let mut reading = self.meter.reading.lock();
        (reading.at, reading.took) = (Some(Instant::now()), took);
        if let Some((overhead, signature)) = measured {
            if overhead != previous {
                reading.unchanged_count = 0;
            } else if signature != reading.signature {
                reading.unchanged_count = reading.unchanged_count.saturating_add(1);
            }
            (reading.signature, reading.estimate, reading.changes) = (signature, estimate, changes);
            self.meter.staleness.lock().was_active = false;
        } else if reason == Refresh::Forced {
            self.meter.staleness.lock().changes += 1;
        }
        let overhead = match measured {
            _ if !self.accounts.contexts.any_on(self.ordinal) => Bytes::ZERO,
            Some((overhead, _)) => overhead,
            None => self.totals().overhead + claimed,
        };
        self.set_overhead(overhead, claimed);
    }

    /// Whether NVML must be asked.
    fn is_due(&self, reason: Refresh) -> bool {
        let last = *self.meter.reading.lock();
        let staleness = {
            let mut staleness = self.meter.staleness.lock();
            staleness.was_active |= reason != Refresh::Idle;
            *staleness
        };
        let age = last.at.map_or(Duration::MAX, |at| at.elapsed());
        let mut interval = estimate::measuring_interval(last.unchanged_count);
        match reason {
            Refresh::Forced => return true,
            Refresh::Idle | Refresh::Cheap if last.took > SLOW_QUERY && age < last.took * 9 => {
                return false;
            }
            Refresh::BeforeRefusal => interval = interval.min(OLDEST_FOR_REFUSAL),
            _ => {}
        }
        if staleness.changes != last.changes {
            return true;
        }
        if !staleness.was_active || (last.signature.is_some() && last.signature == self.signature())
        {
            self.meter.staleness.lock().was_active = false;
            return false;
        }
        age >= interval || last.estimate != self.accounts.contexts.estimate(self)
    }

    fn signature(&self) -> Option<Bytes> {
        let (free, totals) = (self.free_on_device()?, self.totals());
        Some(free + totals.in_nvml + totals.outside_nvml)
    }

    /// Stream-ordered pools shrink by themselves, so the figure counts only if they stood still.
    fn measure(&self, nvml: NvmlDevice, pid: u32) -> Option<(Bytes, Option<Bytes>)> {
        let (listed, signature) = (self.totals().in_nvml, self.signature());
        let used = nvml::compute_processes(nvml)?
            .into_iter()
            .find(|entry| entry.pid == pid)?
            .used;
        self.count_reserves(Bytes::ZERO);
        (used != NOT_AVAILABLE && self.totals().in_nvml == listed)
            .then(|| (Bytes(used) - listed, signature))
    }

    /// The caller holds `reading`.
    fn set_overhead(&self, overhead: Bytes, claimed: Bytes) {
        let previous = self.totals().overhead;
        self.trace(Allocator::Context, overhead, previous);
        self.settle(overhead, previous + claimed, |totals| {
            totals.overhead = overhead
        });
    }
}
