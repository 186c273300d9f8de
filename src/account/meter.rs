//! Overhead: what the driver holds for contexts, code, stacks and arrays, whose size no call states.
//!
//! Where NVML has a figure for this process, overhead is that figure less the memory that is known
//! exactly. A neighbour cannot disturb that. Elsewhere it is the sum of estimates.

use super::identity;
use super::{Claim, Device, Listing};
use crate::abi::Handle;
use crate::abi::nvml::NOT_AVAILABLE;
use crate::{cuda, nvml};
use cuota_policy::Bytes;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

/// An NVML query slower than this is made, on a cheap look, for a tenth of the time at most.
const SLOW_QUERY: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    /// On the way to something else.
    Cheap,
    /// Waits for other threads' driver calls. NVML is still spared if the device's free memory has
    /// changed by exactly what this process knows of.
    Careful,
    /// Does not trust that shortcut, which a neighbour could fool by freeing just as much.
    Certain,
}

#[derive(Clone, Copy, Default)]
struct Reading {
    /// Free memory plus exactly known memory, when last measured.
    signature: Option<Bytes>,
    rest_until: Option<Instant>,
}

#[derive(Default)]
pub struct Meter {
    /// Read from a driver call that changes listed memory until it is recorded; written to measure.
    changing: RwLock<()>,
    reading: Mutex<Reading>,
}

impl Device {
    pub fn changing(&self) -> RwLockReadGuard<'_, ()> {
        self.meter.changing.read()
    }

    /// Brings the charge up to date with what the driver has taken or given back unasked.
    pub fn refresh(&self, look: Look) {
        self.absorb_bytes(look, Bytes::ZERO);
    }

    /// Without a limit to enforce, the housekeeper's looks are enough.
    pub fn refresh_if_limited(&self) {
        if self.limit.is_some() || self.seat.is_some_and(|(member, _)| member.is_limited()) {
            self.refresh(Look::Cheap);
        }
    }

    /// Like `refresh`, after a call for which `claim` was the estimate.
    pub fn absorb(&self, look: Look, claim: Claim) {
        self.absorb_bytes(look, claim.spend());
    }

    /// NVIDIA does not say which questions a stream capture forbids.
    fn absorb_bytes(&self, look: Look, claimed: Bytes) {
        cuda::relaxed(|| self.recount(look, claimed));
    }

    fn recount(&self, look: Look, claimed: Bytes) {
        self.shim.direct.collect(self);
        self.shim.handles.collect(self);
        self.count_reserves(Bytes::ZERO);
        let Some((nvml, pid)) = identity::pid().and_then(|pid| Some((self.nvml()?, pid))) else {
            let _alone = self.meter.reading.lock();
            return self.set_overhead(self.shim.contexts.estimate(self), claimed);
        };
        let last = *self.meter.reading.lock();
        let resting =
            look == Look::Cheap && last.rest_until.is_some_and(|until| Instant::now() < until);
        if resting
            || (look != Look::Certain
                && last.signature.is_some()
                && last.signature == self.signature())
        {
            return self.refund(claimed);
        }
        let patience = Duration::from_millis(if look == Look::Cheap { 2 } else { 250 });
        let still = self.meter.changing.try_write_for(patience);
        let began = Instant::now();
        let measured = still
            .as_ref()
            .and_then(|_| (0..3).find_map(|_| self.measure(nvml, pid)));
        let took = began.elapsed();
        let mut reading = self.meter.reading.lock();
        *reading = Reading {
            signature: measured.and_then(|(_, signature)| signature),
            rest_until: (took > SLOW_QUERY).then(|| Instant::now() + took * 9),
        };
        let overhead = match measured {
            _ if !self.shim.contexts.any_on(self.ordinal) => Bytes::ZERO,
            Some((overhead, _)) => overhead,
            None => self.totals().overhead + claimed,
        };
        self.set_overhead(overhead, claimed);
    }

    fn signature(&self) -> Option<Bytes> {
        let (free, totals) = (self.free_on_device()?, self.totals());
        Some(free + totals.listed + totals.unlisted)
    }

    /// Stream-ordered pools shrink by themselves, so the figure counts only if they stood still.
    fn measure(&self, nvml: Handle, pid: u32) -> Option<(Bytes, Option<Bytes>)> {
        let (listed, signature) = (self.totals().listed, self.signature());
        let used = nvml::compute_processes(nvml)?
            .into_iter()
            .find(|entry| entry.pid == pid)?
            .used;
        self.count_reserves(Bytes::ZERO);
        (used != NOT_AVAILABLE && self.totals().listed == listed)
            .then(|| (Bytes(used) - listed, signature))
    }

    fn set_overhead(&self, overhead: Bytes, claimed: Bytes) {
        let previous = std::mem::replace(&mut self.totals.lock().overhead, overhead);
        self.trace(crate::trace::Allocator::Context, overhead, previous);
        self.rebook(overhead, previous + claimed);
        self.record(Listing::Listed, Bytes::ZERO, Bytes::ZERO);
    }

    /// Whether overhead comes from NVML rather than from estimates.
    pub fn is_measured(&self) -> bool {
        self.nvml_pid().is_some()
    }

    pub fn nvml_pid(&self) -> Option<u32> {
        identity::pid().filter(|_| self.nvml.get().is_some_and(Option::is_some))
    }
}
