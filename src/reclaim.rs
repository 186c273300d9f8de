//! What happens between a shortage and a refusal.

use crate::abi::{Outcome, Status};
use crate::account::{Device, Failure, Look, Shortage};
use crate::lifecycle;
use cuota_heap::{Patience, Thread, poll_until};
use cuota_ledger::Cause;
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use cuota_policy::alloc::relocation::Occasion;
use cuota_policy::reclaim::{Need, ROUNDS, Remedy};
use std::time::{Duration, Instant};

/// How long one request waits, in all, for this process's own GPU work to end so that memory can be freed.
pub const OWN_PATIENCE: Duration = Duration::from_secs(2);
/// A step that freed memory may have spent the time on that, so the next still gets this long.
const PATIENCE_AFTER_PROGRESS: Duration = Duration::from_millis(100);
const CLAIM_PATIENCE: Duration = Duration::from_millis(15);
const NEIGHBOUR_PATIENCE: Duration = Duration::from_millis(1500);
/// An eviction copies memory, and the asker has been promised it.
const EVICTION_PATIENCE: Duration = Duration::from_secs(60);

/// What the program asked for.
#[derive(Clone, Copy)]
pub struct Wish<'a> {
    pub thread: &'a Thread,
    pub device: &'static Device,
    pub call: &'static str,
    /// Zero where it is not known beforehand.
    pub bytes: Bytes,
}

impl Wish<'_> {
    /// Makes `attempt` succeed if any memory can be reclaimed for it, and otherwise explains the refusal.
    pub fn pursue<T>(self, attempt: impl FnMut() -> Result<T, Failure>) -> Outcome<T> {
        self.strive(attempt)
            .map_err(|failure| self.give_up(failure))
    }

    pub fn strive<T>(self, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T, Failure> {
        let mut shortage = match attempt() {
            Err(Failure::Short(shortage)) => shortage,
            outcome => return outcome,
        };
        let mut patience = OWN_PATIENCE;
        for round in 0..ROUNDS {
            let mut helped = false;
            for remedy in Remedy::IN_ORDER {
                if !remedy.is_worth_trying(self.need(&shortage), round) {
                    continue;
                }
                let began = Instant::now();
                let (retry, progress) = self.apply(remedy, &shortage, Patience::of(patience));
                if remedy.pauses_the_program() {
                    let least = if progress {
                        PATIENCE_AFTER_PROGRESS
                    } else {
                        Duration::ZERO
                    };
                    patience = patience.saturating_sub(began.elapsed()).max(least);
                }
                if lifecycle::must_stop() {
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
        self.device.refresh(Look::BeforeRefusal);
        if self.device.totals().overhead < overhead {
            return attempt();
        }
        Err(Failure::Short(shortage))
    }

    fn need(self, shortage: &Shortage) -> Need {
        Need {
            possible: self.bytes <= self.device.bounds(None).total(),
            shared: !matches!(shortage, Shortage::Limit { .. } | Shortage::Host { .. }),
        }
    }

    /// Returns whether another attempt is worth making anyway, and whether anything was reclaimed.
    fn apply(self, remedy: Remedy, shortage: &Shortage, patience: Patience) -> (bool, bool) {
        let Self {
            thread,
            device,
            bytes,
            ..
        } = self;
        let heap = &device.shim.heap;
        let refusal = if let Shortage::Group(refusal) = shortage {
            Some(&**refusal)
        } else {
            None
        };
        let taken = || device.totals().taken();
        let before = taken();
        match remedy {
            Remedy::Recount => {
                let others_claim = await_other_claims(device);
                device.refresh(Look::Careful);
                (true, others_claim || taken() < before)
            }
            Remedy::Cache => {
                let summed = refusal.is_some_and(|refusal| refusal.cause == Cause::TotalMax);
                let devices = device
                    .shim
                    .devices()
                    .filter(|other| summed || other.ordinal == device.ordinal);
                let began = Instant::now();
                let trimmed = devices.filter_map(|other| {
                    let limit = patience.limit.saturating_sub(began.elapsed());
                    heap.trim(thread, other.ordinal, Trim::ALL, Patience::of(limit))
                });
                (true, trimmed.count() > 0 || taken() < before)
            }
            Remedy::Reserves => {
                device.trim_reserves();
                (false, taken() < before)
            }
            Remedy::QueuedFrees => {
                let queued = device.shim.direct.is_lingering(device) || device.has_reserves();
                if queued && heap.await_work(thread, device.ordinal, patience) {
                    device.trim_reserves();
                    device.refresh(Look::Careful);
                }
                (false, taken() < before)
            }
            Remedy::Neighbours => device.seat.map_or((false, false), |(member, seat)| {
                let wanted = if bytes == Bytes::ZERO {
                    Bytes::MAX
                } else {
                    bytes
                };
                let deadline = Instant::now() + NEIGHBOUR_PATIENCE;
                (true, member.ask_neighbours(seat, refusal, wanted, deadline))
            }),
            Remedy::Relocation => (
                false,
                heap.relocate(thread, device.ordinal, Occasion::Asked, patience)
                    .returned
                    > Bytes::ZERO,
            ),
            Remedy::Eviction => device.seat.map_or((false, false), |(member, seat)| {
                // An attempt that the driver cut short has left its pages behind. They count against
                // the reservation, and the next attempt uses them.
                let begun = match device.activity.is_movable() {
                    true => heap.report(device.ordinal, false).cached,
                    false => Bytes::ZERO,
                };
                let needed = refusal
                    .map_or(Bytes::ZERO, |refusal| refusal.asked)
                    .max(bytes - begun);
                (
                    false,
                    member.evict_for(seat, refusal, needed, Instant::now() + EVICTION_PATIENCE),
                )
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
    claiming() && poll_until(Instant::now() + CLAIM_PATIENCE, || !claiming())
}
