//! What happens between a shortage and a refusal.

use super::{checkpoint, suspension};
use crate::accounts::{Device, Failure, Refresh, Shortage};
use crate::process::{self, tls};
use crate::shim::{OWN_WORK_TIMEOUT, Shim};
use cuota_driver::abi::{Outcome, Status};
use cuota_heap::{Timeout, poll_until};
use cuota_ledger::Cause;
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use cuota_policy::alloc::relocation::Occasion;
use cuota_policy::reclaim::{Need, ROUNDS, Remedy};
use std::time::{Duration, Instant};

/// A step that freed memory may have spent the time on that, so the next still gets this long.
const TIMEOUT_AFTER_PROGRESS: Duration = Duration::from_millis(100);
const CLAIM_TIMEOUT: Duration = Duration::from_millis(15);
const NEIGHBOUR_TIMEOUT: Duration = Duration::from_millis(1500);
/// A neighbour's checkpoint or restore keeps others out of its room while it copies.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(30);
/// An eviction copies memory, and the asker has been promised it.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(60);

/// The `call` of a request for memory that is coming back from the host.
pub(super) const RESUMING: &str = "resuming";

/// What the program asked for.
#[derive(Clone, Copy)]
pub struct AllocRequest {
    pub shim: &'static Shim,
    pub device: &'static Device,
    pub call: &'static str,
    /// Zero where it is not known beforehand.
    pub bytes: Bytes,
}

impl AllocRequest {
    /// Makes `attempt` succeed if any memory can be reclaimed for it, and otherwise explains the refusal.
    pub fn retry_or_refuse<T>(self, mut attempt: impl FnMut() -> Result<T, Failure>) -> Outcome<T> {
        self.answer(|| match self.retry_with_reclaim(&mut attempt) {
            Err(Failure::Short(shortage)) => self.retry_with_swap(shortage, attempt),
            outcome => outcome,
        })
    }

    /// Gives the program the outcome of `serve`, and records a refusal or one that observe-only mode spared it.
    #[inline(always)]
    pub(super) fn answer<T>(self, serve: impl FnOnce() -> Result<T, Failure>) -> Outcome<T> {
        let observes = self.shim.settings.observe_only;
        let charged = observes.then(|| self.device.totals().charged);
        let outcome = serve();
        if let Some(before) = charged.filter(|_| outcome.is_ok()) {
            self.observe(before);
        }
        outcome.map_err(|failure| self.refuse(failure))
    }

    /// Whether the memory is the process's own, on its way back from the host.
    pub(super) fn is_return(self) -> bool {
        self.call == RESUMING
    }

    /// A process that is coming back needs room on all its devices. This is the request for the one that lacks most.
    pub(super) fn neediest(self) -> Self {
        let all: Vec<Self> = match self.is_return() {
            true if self.shim.is_checkpointed() => checkpoint::requests(self.shim).collect(),
            true => suspension::restore_requests(self.shim).collect(),
            false => return self,
        };
        match all[..] {
            [] => self,
            [only] => only,
            _ => all
                .into_iter()
                .max_by_key(|it| it.bytes - it.device.room())
                .unwrap_or(self),
        }
    }

    /// The room that the request still needs.
    pub(super) fn missing(self) -> Bytes {
        match self.is_return() {
            true if self.shim.is_checkpointed() => self.bytes,
            true => suspension::to_bring_back(self.shim, self.device),
            // An attempt that the driver cut short has left its pages behind, and the next one uses them.
            false => self.bytes - self.shim.report(self.device).cached,
        }
    }

    pub fn retry_with_reclaim<T>(
        self,
        mut attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let attempt: &mut dyn FnMut() -> Result<T, Failure> = &mut attempt;
        // The housekeeper must stay free to give way, so it never queues.
        if self.shim.takes_turns() && !tls::local().is_ours.get() {
            if !self.is_return() {
                match self.retry_with(Remedy::is_own_cache, attempt) {
                    Err(Failure::Short(shortage)) if shortage.is_shared() => {}
                    Err(Failure::Short(_)) => return self.retry_with(|_| true, attempt),
                    outcome => return outcome,
                }
            }
            if let Some(outcome) = self
                .shim
                .providers
                .while_short(|| self.wait_for_turn(&mut *attempt))
            {
                return outcome;
            }
        }
        self.retry_with(|_| true, attempt)
    }

    fn retry_with<T>(
        self,
        is_chosen: fn(Remedy) -> bool,
        attempt: &mut dyn FnMut() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut shortage = match attempt() {
            Err(Failure::Short(shortage)) => shortage,
            outcome => return outcome,
        };
        let mut timeout = OWN_WORK_TIMEOUT.limit;
        for round in 0..ROUNDS {
            let mut helped = false;
            for remedy in Remedy::IN_ORDER {
                if !is_chosen(remedy) || !self.is_worth_trying(remedy, &shortage, round) {
                    continue;
                }
                let began = Instant::now();
                let (retry, progress) = self.apply(remedy, &shortage, Timeout::of(timeout));
                if remedy.pauses_the_program() {
                    let least = TIMEOUT_AFTER_PROGRESS * u32::from(progress);
                    timeout = timeout.saturating_sub(began.elapsed()).max(least);
                }
                if process::must_stop() {
                    return Err(Failure::Driver(Status::NOT_READY));
                }
                helped |= progress;
                if retry || progress {
                    shortage = match attempt() {
                        Err(Failure::Short(shortage)) => shortage,
                        outcome => return outcome,
                    };
                }
            }
            if !helped {
                break;
            }
        }
        let overhead = self.device.totals().overhead;
        self.device.refresh(Refresh::BeforeRefusal);
        if self.device.totals().overhead < overhead {
            return attempt();
        }
        Err(Failure::Short(shortage))
    }

    fn is_worth_trying(self, remedy: Remedy, shortage: &Shortage, round: usize) -> bool {
        if self.shim.is_checkpointed() && remedy.needs_the_driver() {
            return false;
        }
        let shared = shortage.is_shared();
        let worth = |possible| remedy.is_worth_trying(Need { possible, shared }, round);
        // Reading the bounds takes a pass over the ledger, so it is done only where the answer depends on it.
        worth(false) || (worth(true) && self.bytes <= self.device.bounds(None).total())
    }

    /// Returns whether another attempt is worth making anyway, and whether anything was reclaimed.
    fn apply(self, remedy: Remedy, shortage: &Shortage, timeout: Timeout) -> (bool, bool) {
        let (shim, device, bytes) = (self.shim, self.device, self.bytes);
        let (heap, thread, refusal) = (&shim.heap, shim.thread(), shortage.group_refusal());
        let taken = || device.totals().taken();
        let before = taken();
        match remedy {
            Remedy::Recount => {
                let others_claim = await_other_claims(device)
                    | (matches!(shortage, Shortage::Device) && await_restores(device));
                device.refresh(Refresh::Careful);
                (true, others_claim || taken() < before)
            }
            Remedy::Cache => {
                let summed = refusal.is_some_and(|refusal| refusal.cause == Cause::TotalMax);
                let devices = shim
                    .accounts
                    .devices()
                    .filter(|other| summed || other.ordinal == device.ordinal);
                let began = Instant::now();
                let trimmed = devices.filter_map(|other| {
                    let limit = timeout.limit.saturating_sub(began.elapsed());
                    heap.trim(thread, other.ordinal, Trim::ALL, Timeout::of(limit))
                });
                (true, trimmed.count() > 0 || taken() < before)
            }
            Remedy::Reserves => {
                device.trim_reserves();
                (false, taken() < before)
            }
            Remedy::QueuedFrees => {
                let queued =
                    device.accounts.direct.has_queued_frees(device) || device.has_reserves();
                if queued && heap.await_work(thread, device.ordinal, timeout) {
                    device.trim_reserves();
                    device.refresh(Refresh::Careful);
                }
                (false, taken() < before)
            }
            Remedy::Neighbours => device.ledger.map_or((false, false), |(member, account)| {
                let wanted = Some(bytes)
                    .filter(|bytes| bytes.0 > 0)
                    .unwrap_or(Bytes::MAX);
                let deadline = Instant::now() + NEIGHBOUR_TIMEOUT;
                let ask = || member.ask_neighbours(account, refusal, wanted, deadline);
                (true, shim.providers.while_short(ask))
            }),
            Remedy::Relocation => {
                let done =
                    shim.movable()
                        .relocate(thread, device.ordinal, Occasion::Asked, timeout);
                (false, done.returned > Bytes::ZERO)
            }
            Remedy::Eviction => device.ledger.map_or((false, false), |(member, account)| {
                // An attempt that the driver cut short has left its pages behind. They count against
                // the reservation, and the next attempt uses them.
                let begun = match device.has_movable_pool() {
                    true => heap.report(device.ordinal, false).cached,
                    false => Bytes::ZERO,
                };
                let needed = refusal
                    .map_or(Bytes::ZERO, |refusal| refusal.asked)
                    .max(bytes - begun);
                let deadline = Instant::now() + EVICTION_TIMEOUT;
                (false, member.evict_for(account, refusal, needed, deadline))
            }),
        }
    }
}

/// Other threads claim more than they may end up taking. Returns whether such claims were seen to end.
fn await_other_claims(device: &Device) -> bool {
    let claiming = || {
        let totals = device.totals();
        totals.charged > totals.taken()
    };
    claiming() && poll_until(Instant::now() + CLAIM_TIMEOUT, || !claiming())
}

/// Returns whether a neighbour was being checkpointed or restored, and that was seen to end.
fn await_restores(device: &Device) -> bool {
    let restoring = || device.incoming().1;
    let deadline = Instant::now() + RESTORE_TIMEOUT;
    let was_restoring = restoring();
    while restoring() && Instant::now() < deadline && !process::must_stop() {
        std::thread::sleep(Duration::from_millis(5));
        // This looks at the accounts again, and for members that have ended.
        device.group_view(None);
    }
    was_restoring && !restoring()
}
