//! What happens between a shortage and a refusal, and the line that explains a refusal.

use crate::abi::{Outcome, Status};
use crate::account::{Device, Failure, Look, Shortage};
use crate::say;
use cuota_heap::{Patience, Thread};
use cuota_ledger::{Cause, describe_neighbours};
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use cuota_policy::alloc::relocation::Occasion;
use cuota_policy::floor::Floor;
use parking_lot::Mutex;
use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

/// How long one request waits, in all, for this process's own GPU work to end so that memory can be freed.
pub const OWN_PATIENCE: Duration = Duration::from_secs(2);
const NEIGHBOUR_PATIENCE: Duration = Duration::from_millis(1500);
/// An eviction copies memory, and the asker has been promised it.
const EVICTION_PATIENCE: Duration = Duration::from_secs(60);
/// Other threads may take what was reclaimed. Past this many rounds, there really is no room.
const ROUNDS: usize = 6;
/// Frameworks probe by failing, so a kind of refusal is explained at most this often.
const REPEAT_AFTER: Duration = Duration::from_secs(10);

/// What the program asked for.
#[derive(Clone, Copy)]
pub struct Wish<'a> {
    pub thread: &'a Thread,
    pub device: &'static Device,
    pub call: &'static str,
    /// Zero where it is not known beforehand.
    pub bytes: Bytes,
}

#[derive(Clone, Copy)]
enum Remedy {
    Recount,
    Cache,
    Reserves,
    Neighbours,
    Relocation,
    Eviction,
}

impl Wish<'_> {
    /// Makes `attempt` succeed if any memory can be reclaimed for it, and otherwise explains the refusal.
    pub fn pursue<T>(self, attempt: impl FnMut() -> Result<T, Failure>) -> Outcome<T> {
        self.strive(attempt)
            .map_err(|failure| self.give_up(failure))
    }

    pub fn strive<T>(self, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T, Failure> {
        use Remedy::*;
        let mut shortage = match attempt() {
            Err(Failure::Short(shortage)) => shortage,
            outcome => return outcome,
        };
        let mut patience = OWN_PATIENCE;
        for round in 0..ROUNDS {
            let mut helped = false;
            for remedy in [Recount, Cache, Reserves, Neighbours, Relocation, Eviction] {
                let began = Instant::now();
                let (retry, progress) =
                    self.apply(remedy, &shortage, round, Patience::of(patience));
                if matches!(remedy, Cache | Relocation) && !progress {
                    patience = patience.saturating_sub(began.elapsed());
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
        Err(Failure::Short(shortage))
    }

    /// Returns whether another attempt is worth making anyway, and whether anything was reclaimed.
    fn apply(
        self,
        remedy: Remedy,
        shortage: &Shortage,
        round: usize,
        patience: Patience,
    ) -> (bool, bool) {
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
        let possible = || bytes <= device.bounds(None).total();
        // Waiting once is enough for a neighbour that does not answer.
        let shared = !matches!(shortage, Shortage::Limit { .. } | Shortage::Host { .. });
        let neighbours = || device.seat.filter(|_| shared && round == 0 && possible());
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
                let trimmed = devices
                    .filter_map(|other| heap.trim(thread, other.ordinal, Trim::ALL, patience));
                (true, trimmed.count() > 0)
            }
            Remedy::Reserves => {
                device.trim_reserves();
                // A pool keeps what queued frees have not released yet.
                let queued = device.shim.direct.is_lingering(device) || device.has_reserves();
                if round == 0
                    && queued
                    && possible()
                    && heap.await_work(thread, device.ordinal, patience)
                {
                    device.trim_reserves();
                    device.refresh(Look::Careful);
                }
                (false, taken() < before)
            }
            Remedy::Neighbours => neighbours().map_or((false, false), |(member, seat)| {
                (
                    true,
                    member.ask_neighbours(seat, refusal, Instant::now() + NEIGHBOUR_PATIENCE),
                )
            }),
            Remedy::Relocation if possible() => (
                false,
                heap.relocate(thread, device.ordinal, Occasion::Asked, patience)
                    .returned
                    > Bytes::ZERO,
            ),
            Remedy::Relocation => (false, false),
            Remedy::Eviction => neighbours().map_or((false, false), |(member, seat)| {
                let needed = refusal.map_or(bytes, |refusal| refusal.asked.max(bytes));
                (
                    false,
                    member.evict_for(seat, refusal, needed, Instant::now() + EVICTION_PATIENCE),
                )
            }),
        }
    }

    /// Counts and explains a refusal, and returns the code for the program.
    pub fn give_up(self, failure: Failure) -> Status {
        if let Failure::Short(shortage) = &failure {
            let device = self.device;
            let message = self.describe(shortage);
            device.activity.count_refusal(device.shim.now_ms());
            if let Some((member, seat)) = device.seat {
                let refusal = if let Shortage::Group(refusal) = shortage {
                    Some(&**refusal)
                } else {
                    None
                };
                member.count_refusal(seat, refusal, &message);
            }
            match device
                .shim
                .refusals
                .due(device.ordinal, shortage)
                .filter(|_| !device.shim.settings.quiet)
            {
                Some(0) => say::line(format_args!("{message}")),
                Some(unsaid) => say::line(format_args!(
                    "{message} ({unsaid} more like it were not shown)"
                )),
                None => {}
            }
        }
        failure.into()
    }

    fn describe(self, shortage: &Shortage) -> String {
        let device = self.device;
        let reason = match shortage {
            Shortage::Limit { limit } => format!("CUOTA_MAX is {limit}"),
            Shortage::Floor { floor, free } => {
                format!(
                    "{} keeps {floor} free, and {free} is",
                    floor_setting(&device.shim.settings.floor)
                )
            }
            Shortage::Group(refusal) => refusal.to_string(),
            Shortage::Device => format!(
                "the driver has no room on this device of {}",
                device.info.total
            ),
            Shortage::Host { bound } => {
                format!("at most {bound} may go to the host (CUOTA_HOST_MAX)")
            }
        };
        let asked = match self.bytes {
            Bytes::ZERO => self.call.to_owned(),
            bytes => format!("{} of {bytes}", self.call),
        };
        let (totals, report) = (
            device.totals(),
            device.shim.heap.report(device.ordinal, false),
        );
        let mut message = format!(
            "out of memory: {asked} on device {}: {reason}; this process holds {} ({} in contexts, code and arrays; {} cached)",
            device.ordinal,
            totals.taken(),
            totals.overhead,
            report.cached,
        );
        let shared = device
            .seat
            .filter(|_| !matches!(shortage, Shortage::Limit { .. }));
        let neighbours = shared
            .map(|(member, seat)| member.neighbours(seat))
            .unwrap_or_default();
        if !neighbours.is_empty() {
            message += &format!("; also on the device: {}", describe_neighbours(&neighbours));
        }
        message
    }
}

fn floor_setting(floor: &Floor) -> &'static str {
    match (floor.free, floor.percent_of_total, floor.percent_of_free) {
        (Some(_), ..) => "AIS_MINMEM_FREE",
        (None, Some(_), None) => "AIS_MINMEM_PCT_TOTAL",
        (None, None, _) => "AIS_MINMEM_PCT_FREE",
        (None, Some(_), Some(_)) => "the smaller of AIS_MINMEM_PCT_TOTAL and AIS_MINMEM_PCT_FREE",
    }
}

/// Other threads claim more than they may end up taking. Returns whether such claims were seen to end.
fn await_other_claims(device: &Device) -> bool {
    let claiming = || {
        let totals = device.totals();
        totals.charged > totals.taken()
    };
    let mut waits = (0..50).map(|_| std::thread::sleep(Duration::from_micros(200)));
    claiming() && waits.any(|()| !claiming())
}

struct Said {
    device: u32,
    kind: Discriminant<Shortage>,
    at: Instant,
    unsaid: u64,
}

/// When each kind of refusal was last explained.
#[derive(Default)]
pub struct Explained(Mutex<Vec<Said>>);

impl Explained {
    /// If this refusal should be explained, how many like it have not been.
    fn due(&self, device: u32, shortage: &Shortage) -> Option<u64> {
        let (kind, at) = (discriminant(shortage), Instant::now());
        let mut all = self.0.lock();
        let Some(said) = all
            .iter_mut()
            .find(|said| (said.device, said.kind) == (device, kind))
        else {
            all.push(Said {
                device,
                kind,
                at,
                unsaid: 0,
            });
            return Some(0);
        };
        if at - said.at < REPEAT_AFTER {
            said.unsaid += 1;
            return None;
        }
        said.at = at;
        Some(std::mem::take(&mut said.unsaid))
    }
}
