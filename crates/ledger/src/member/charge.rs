//! Taking memory and giving it back.

use super::{Core, Member, Seat, locked};
use crate::roster::{Lent, Refusal, Sweep};
use crate::state::records::{Account, Token};
use crate::state::table::Record;
use crate::sys::{self, Backoff};
use crate::{DeviceInfo, LedgerError};
use cuota_policy::Bytes;
use cuota_policy::groups::claims::{self, Counting, Step};
use std::time::{Duration, Instant};

/// How long a racing claim may stay unsettled before its member is taken to be stopped.
const CLAIM_PATIENCE: Duration = Duration::from_millis(500);

/// Claims that were waited for in vain, by ticket and member. They count as granted from then on.
#[derive(Default)]
pub(super) struct Stalled(Vec<(u64, Token)>);

struct Claim {
    seat: Seat,
    device: DeviceInfo,
    bytes: Bytes,
    device_free: Option<Bytes>,
    lent: Lent,
    /// Its ticket and member.
    rank: (u64, Token),
}

impl Member {
    /// Call before the driver allocates, with the device's free memory as it was just now.
    pub fn charge(
        &self,
        seat: Seat,
        bytes: Bytes,
        device_free: Option<Bytes>,
    ) -> Result<(), Refusal> {
        self.claim(seat, bytes, device_free, false)
    }

    /// As [`Member::charge`], for memory that can be evicted, which may go into a lent reservation.
    pub fn borrow(
        &self,
        seat: Seat,
        bytes: Bytes,
        device_free: Option<Bytes>,
    ) -> Result<(), Refusal> {
        self.claim(seat, bytes, device_free, true)
    }

    fn claim(
        &self,
        seat: Seat,
        bytes: Bytes,
        device_free: Option<Bytes>,
        is_evictable: bool,
    ) -> Result<(), Refusal> {
        if bytes == Bytes::ZERO || !self.generation.is_current() {
            return Ok(());
        }
        let mut stalled = locked(&self.claiming);
        let (start, mut backoff) = (Instant::now(), Backoff::new());
        let rank = (sys::since_epoch().as_micros() as u64, self.token);
        let mut step = Step::Claim;
        // The dead count until a charge does not fit, because asking after them is the slow part.
        let mut sweep = Sweep::Never;
        loop {
            let Some((mut core, device)) = self.core_at(seat) else {
                return Ok(());
            };
            let claim = Claim {
                seat,
                device,
                bytes,
                device_free,
                rank,
                lent: core.lent(is_evictable),
            };
            let published = step == Step::Claim;
            core.show_claim(&claim, published);
            if let Some(refusal) = core.unrecorded(&claim) {
                core.show_claim(&claim, false);
                return Err(refusal);
            }
            core.roster.refresh(sweep);
            let is_late = start.elapsed() > CLAIM_PATIENCE;
            let mut refusal = None;
            step = claims::next_step(published, |counting| {
                let counting = if is_late && counting == Counting::Stalled {
                    Counting::All
                } else {
                    counting
                };
                let found = core.refusal(&claim, counting, &stalled);
                let fits = found.is_none();
                refusal = found.or(refusal.take());
                fits
            });
            match (step, refusal) {
                (Step::Take, _) => {
                    core.add(seat, bytes);
                    return Ok(());
                }
                (_, None) => {}
                _ if sweep == Sweep::Never => (sweep, step) = (Sweep::Now, Step::Claim),
                (Step::Refuse, Some(refusal)) => {
                    if is_late {
                        let claiming = core
                            .roster
                            .others()
                            .filter(|other| other.account.claim > Bytes::ZERO);
                        stalled.0 = claiming
                            .map(|other| (other.account.ticket, other.account.token))
                            .collect();
                    }
                    core.show_claim(&claim, false);
                    return Err(refusal);
                }
                _ => {
                    core.show_claim(&claim, step == Step::Claim);
                    drop(core);
                    backoff.pause();
                }
            }
        }
    }

    /// Call once the driver has given memory, with all that the process now really holds on the
    /// device. Only this raises peaks, because the driver may refuse what was charged.
    pub fn confirm(&self, seat: Seat, taken: Bytes) {
        let Some((mut core, device)) = self.core_at(seat) else {
            return;
        };
        let Account {
            held, unconfirmed, ..
        } = core.roster.own.accounts[seat.0];
        if unconfirmed != held - taken {
            core.update(seat, |account| account.unconfirmed = held - taken);
            core.note_peaks(seat, &device);
        }
    }

    /// For memory that the driver has already taken. It may put a group over its limit.
    pub fn force(&self, seat: Seat, bytes: Bytes) {
        if let Some((mut core, device)) = self.core_at(seat).filter(|_| bytes > Bytes::ZERO) {
            core.update(seat, |account| account.held += bytes);
            core.roster.refresh(Sweep::Never);
            core.note_peaks(seat, &device);
        }
    }

    /// Call after the driver has freed.
    pub fn refund(&self, seat: Seat, bytes: Bytes) {
        if let Some((mut core, _)) = self.core_at(seat).filter(|_| bytes > Bytes::ZERO) {
            core.update(seat, |account| {
                account.held.debit(bytes);
                account.unconfirmed -= bytes;
            });
        }
    }
}

impl Core {
    /// If the write fails, upkeep tries again.
    pub(super) fn update(&mut self, seat: Seat, change: impl FnOnce(&mut Account)) {
        change(&mut self.roster.own.accounts[seat.0]);
        let write = |core: &Self| {
            core.presence
                .write(seat.0, &core.roster.own.accounts[seat.0])
        };
        let mut written = write(self);
        if !matches!(written, Ok(true)) {
            self.stay_attached();
            written = write(self);
        }
        self.write_error = written
            .err()
            .map(|error| LedgerError::io(&self.presence.desk.path.join(Account::FILE), error));
    }

    /// A claim that nobody can see must not be granted where others count on seeing it.
    fn unrecorded(&mut self, claim: &Claim) -> Option<Refusal> {
        let unrecorded = Some(Box::new(self.write_error.clone()?));
        let tree = self.roster.tree(&claim.device, |_| false);
        let nearest = self
            .roster
            .refusal(&tree, &claim.device, Bytes::MAX, claim.device_free)?;
        Some(Refusal {
            asked: claim.bytes,
            unrecorded,
            ..nearest
        })
    }

    pub(super) fn lent(&self, is_evictable: bool) -> Lent {
        if is_evictable && self.next_loan.is_some_and(|from| Instant::now() >= from) {
            Lent::Open
        } else {
            Lent::Closed
        }
    }

    fn show_claim(&mut self, claim: &Claim, is_shown: bool) {
        let shown = if is_shown {
            (claim.bytes, claim.rank.0)
        } else {
            (Bytes::ZERO, 0)
        };
        if self.roster.own.accounts[claim.seat.0].claim != shown.0 {
            self.update(claim.seat, |account| {
                (account.claim, account.ticket) = shown
            });
        }
    }

    fn refusal(&mut self, claim: &Claim, counting: Counting, stalled: &Stalled) -> Option<Refusal> {
        let tree = self.roster.tree_with(&claim.device, claim.lent, |other| {
            let rank = (other.ticket, other.token);
            counting == Counting::All
                || counting == Counting::Earlier && rank < claim.rank
                || counting != Counting::None && stalled.0.contains(&rank)
        });
        self.roster
            .refusal(&tree, &claim.device, claim.bytes, claim.device_free)
    }

    /// One write turns the claim into a charge, so that no reader misses both.
    fn add(&mut self, seat: Seat, bytes: Bytes) {
        self.update(seat, |account| {
            account.unconfirmed += bytes;
            (account.held, account.claim, account.ticket) = (account.held + bytes, Bytes::ZERO, 0)
        });
    }

    pub(super) fn note_peaks(&mut self, seat: Seat, device: &DeviceInfo) {
        let Self {
            seats,
            roster,
            presence,
            ..
        } = self;
        let Some(scribe) = &mut seats[seat.0].scribe else {
            return;
        };
        let confirmed = |account: &Account| account.held - account.unconfirmed;
        let tree = roster.tree_of(device, Lent::Closed, confirmed);
        if scribe.is_peak(roster, &tree) {
            // It may be one only because the dead were counted.
            roster.refresh(Sweep::IfDue);
            let tree = roster.tree_of(device, Lent::Closed, confirmed);
            scribe.raise_peaks(roster, &tree);
            scribe.save(presence);
        }
    }
}
