//! When a cache provider is asked for its memory, and what a job needs without that cache.
//!
//! A provider is a framework, or any other part of a program, that keeps freed memory for itself.

use crate::Bytes;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// A release was wasted if half of it is taken again this soon.
const RETAKEN_WITHIN: Duration = Duration::from_secs(10);
/// Each wasted release doubles the wait before the next, this many times at most.
const MOST_DOUBLINGS: u32 = 6;
/// A process that has not used the GPU for this long loses no speed by a release.
const AT_REST: Duration = Duration::from_secs(2);

/// The part of a job's margin that is fixed, and so the growth that its advice can overlook.
const SLACK: Bytes = Bytes::mib(32);

/// Why the providers are called. A later variant includes the earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occasion {
    /// The figures are due. Only a process that has long been idle releases.
    Routine,
    /// A neighbour is short of memory, or a limit has been lowered.
    Needed,
    /// A person or the program has asked, or live memory is about to be moved to the host.
    Asked,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheUse {
    pub tensors: Bytes,
    pub cached: Bytes,
}

impl CacheUse {
    fn held(self) -> Bytes {
        self.tensors + self.cached
    }
}

/// What a provider says of one device. Its peaks are zero if it does not know them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub now: CacheUse,
    pub peak_tensors: Bytes,
    pub peak_held: Bytes,
    /// The most cache that has lain between tensors, where no release can reach it.
    pub peak_gaps: Bytes,
}

/// The most that a process or a job has needed on a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Need {
    /// The peak in tensors, or zero where no provider can tell it.
    pub tensors: Bytes,
    /// Contexts, code, other allocators, and gaps between tensors that the margin does not cover.
    pub rest: Bytes,
}

impl Need {
    pub fn without_tensors(rest: Bytes) -> Self {
        let tensors = Bytes::ZERO;
        Self { tensors, rest }
    }

    /// Room for the gaps between tensors, which a framework cannot give back.
    pub fn margin(self) -> Bytes {
        match self.tensors {
            Bytes::ZERO => Bytes::ZERO,
            tensors => tensors.scaled(1, 4) + SLACK,
        }
    }

    pub fn limit(self) -> Bytes {
        self.tensors + self.rest + self.margin()
    }
}

/// The time between two readings of the providers' figures, each of which takes Python's lock.
pub fn period(idle: Duration, is_over_limit: bool) -> Duration {
    let is_changing = idle < AT_REST || is_over_limit;
    Duration::from_secs(if is_changing { 1 } else { 5 })
}

#[derive(Clone, Copy, Debug)]
struct Release {
    at: Duration,
    bytes: Bytes,
    /// What the provider had left.
    after: CacheUse,
    /// Whether it has turned out to be wasted, or not to be.
    is_judged: bool,
}

/// One provider on one device.
#[derive(Clone, Copy, Debug, Default)]
struct Cache {
    latest: Reading,
    is_registered: bool,
    last_release: Option<Release>,
    /// How many releases in a row were wasted.
    wasted: u32,
}

/// The providers of one device, by their ids. Times are since the process started.
#[derive(Clone, Debug, Default)]
pub struct Caches {
    by_id: BTreeMap<u64, Cache>,
    /// The most that the process was seen to hold beside the providers that know their peaks.
    rest: Bytes,
    /// What other allocators held when they were last seen to grow, and the most that the process can
    /// have held then. Under a smaller limit they would have been refused: a framework drops its cache
    /// only for itself.
    others: Bytes,
    held_when_others_grew: Bytes,
    peak_was_reset: bool,
}

impl Caches {
    pub fn observe(&mut self, id: u64, reading: Reading, now: Duration) {
        let cache = self.by_id.entry(id).or_default();
        self.peak_was_reset |= reading.peak_tensors < cache.latest.peak_tensors;
        (cache.latest, cache.is_registered) = (reading, true);
        if let Some(release) = cache.last_release.as_mut().filter(|it| !it.is_judged) {
            let retaken = reading.now.held() - release.after.held();
            if now > release.at + RETAKEN_WITHIN {
                (cache.wasted, release.is_judged) = (0, true);
            } else if retaken >= release.bytes.scaled(1, 2) {
                (cache.wasted, release.is_judged) = (MOST_DOUBLINGS.min(cache.wasted + 1), true);
            }
        }
    }

    /// `live` is what the process held, less cuota's own cache, when the providers were last read.
    /// `overhead` is the part of it that is contexts and code.
    pub fn observe_process(&mut self, live: Bytes, overhead: Bytes) {
        let with_peaks = || self.registered().filter(|it| it.peak_tensors > Bytes::ZERO);
        let rest = live - with_peaks().map(|it| it.now.held()).sum();
        if rest - overhead > self.others + SLACK {
            let theirs: Bytes = with_peaks().map(|it| it.peak_held).sum();
            (self.others, self.held_when_others_grew) = (rest - overhead, theirs + rest);
        }
        self.rest = self.rest.max(rest);
    }

    /// `idle` is the time since the process last used the GPU, and `idle_after` is `CUOTA_FRAMEWORK_IDLE`.
    pub fn should_release(
        &self,
        id: u64,
        occasion: Occasion,
        idle: Duration,
        idle_after: Option<Duration>,
        now: Duration,
    ) -> bool {
        let Some(cache) = self.by_id.get(&id) else {
            return false;
        };
        let (last, factor) = (cache.last_release, 1 << cache.wasted);
        let has_backed_off = |last: Release| now >= last.at + Duration::from_secs(1) * factor;
        match occasion {
            _ if cache.latest.now.cached == Bytes::ZERO => false,
            Occasion::Asked => true,
            // What stayed last time lies between tensors, and would stay again.
            _ if last.is_some_and(|last| last.after == cache.latest.now) => false,
            Occasion::Needed => {
                idle >= AT_REST || cache.wasted == 0 || last.is_none_or(has_backed_off)
            }
            Occasion::Routine => idle_after.is_some_and(|after| idle >= after * factor),
        }
    }

    /// Records the reading that follows a release, and returns how much went.
    pub fn observe_release(&mut self, id: u64, reading: Reading, now: Duration) -> Bytes {
        let cache = self.by_id.entry(id).or_default();
        let bytes = cache.latest.now.held() - reading.now.held();
        cache.last_release = Some(Release {
            at: now,
            bytes,
            after: reading.now,
            is_judged: bytes == Bytes::ZERO,
        });
        self.observe(id, reading, now);
        bytes
    }

    /// The provider's peaks still count towards [`Caches::need`].
    pub fn forget(&mut self, id: u64) {
        if let Some(cache) = self.by_id.get_mut(&id) {
            cache.is_registered = false;
        }
        self.by_id
            .retain(|_, cache| cache.is_registered || cache.latest.peak_tensors > Bytes::ZERO);
    }

    fn registered(&self) -> impl Iterator<Item = Reading> {
        let registered = self.by_id.values().filter(|cache| cache.is_registered);
        registered.map(|cache| cache.latest)
    }

    /// `None` if no provider has anything to say of the device.
    pub fn total(&self) -> Option<CacheUse> {
        self.registered()
            .map(|it| it.now)
            .reduce(|sum, it| CacheUse {
                tensors: sum.tensors + it.tensors,
                cached: sum.cached + it.cached,
            })
    }

    /// `peak` is the most that the process has held. All of it is needed if a graph has been captured,
    /// since a graph keeps memory that no tensor uses.
    pub fn need(&self, peak: Bytes, has_captured: bool) -> Need {
        let readings = self.by_id.values().map(|cache| cache.latest);
        let with_peaks = readings.filter(|it| it.peak_tensors > Bytes::ZERO);
        let tensors: Bytes = with_peaks.clone().map(|it| it.peak_tensors).sum();
        if tensors == Bytes::ZERO || has_captured || self.peak_was_reset {
            return Need::without_tensors(peak);
        }
        let beside_peak = peak - with_peaks.clone().map(|it| it.peak_held).sum();
        let gaps: Bytes = with_peaks.map(|it| it.peak_gaps).sum();
        let rest = self.rest.max(beside_peak) + (gaps - tensors.scaled(1, 4));
        let need = Need { tensors, rest };
        let has_grown_unseen = beside_peak > self.rest + SLACK;
        match has_grown_unseen || self.held_when_others_grew > need.limit() {
            true => Need::without_tensors(peak),
            false => need,
        }
    }
}

#[cfg(test)]
mod tests;
