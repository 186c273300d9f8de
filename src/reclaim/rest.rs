//! When the housekeeper may leave out its rounds, because they would find nothing to do.

use super::providers;
use crate::accounts::Device;
use crate::process;
use crate::shim::Shim;
use cuota_heap::Blocker;
use cuota_ledger::Requests;
use cuota_policy::Bytes;
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};
use std::time::{Duration, Instant};

/// A process rests once nothing about it has changed for this long.
const STILL_FOR: Duration = Duration::from_secs(5);

/// The process's latest fingerprint, and since when it has had that.
#[derive(Default)]
pub struct Stillness(Option<(u64, Instant)>);

impl Stillness {
    /// Sleeps until there is a request or the process changes. `None` if it may not rest now.
    pub fn rest(&mut self, shim: &Shim) -> Option<Requests> {
        let (member, known) = (shim.accounts.member?, fingerprint(shim));
        let since = match &mut self.0 {
            Some((seen, since)) if *seen == known => *since,
            other => other.insert((known, Instant::now())).1,
        };
        (since.elapsed() >= STILL_FOR && !has_work(shim)).then_some(())?;
        member.rest(|| {
            shim.heap.set_time(shim.accounts.now_ms());
            let is_idle = !process::exiting() && fingerprint(shim) == known;
            if is_idle {
                providers::maintain(shim, false);
            }
            is_idle
        })
    }
}

/// Changes when the program submits work, allocates or frees, or a framework's figures change.
fn fingerprint(shim: &Shim) -> u64 {
    let mut hasher = FxHasher::default();
    (shim.gate.traffic(), shim.is_suspended()).hash(&mut hasher);
    for device in shim.accounts.devices() {
        let (totals, report) = (device.totals(), shim.heap.report(device.ordinal, false));
        let served = device.activity.counts().served(&report);
        let figures = shim.providers.figures(device.ordinal, totals.peak);
        let framework = figures.total.map(|it| (it.tensors, it.cached));
        (totals.charged, served, framework, figures.problem.as_str()).hash(&mut hasher);
    }
    hasher.finish()
}

/// Whether something is due that time, or another process, brings about.
fn has_work(shim: &Shim) -> bool {
    let is_suspended = shim.is_suspended();
    let on_device = |device: &Device| {
        let report = shim.report(device);
        let is_over = |view: cuota_ledger::View| view.over > Bytes::ZERO;
        report.cached > Bytes::ZERO
            || report.away > Bytes::ZERO && !is_suspended
            || shim.heap.has_pending_releases(device.ordinal)
            || shim.accounts.direct.has_queued_frees(device)
            || device.group_view(None).is_some_and(is_over)
    };
    shim.settings.suspend_after.is_some() && !is_suspended
        || shim.gate.has(Blocker::FailedRelocation)
        || shim.takes_turns()
        || shim.ipc.has_imports()
        || shim.accounts.devices().any(on_device)
}
