//! Taking memory and giving it back. `cuota_policy::groups::claims` explains how racing claims settle.

use super::{AccountId, Inner, Member};
use crate::format::{Account, MemberId, Record};
use crate::os::{self, Backoff, locked};
use crate::replica::{Refusal, Sweep};
use cuota_config::DeviceInfo;
use cuota_policy::Bytes;
use cuota_policy::groups::claims::{self, Counting, Step};
use std::time::{Duration, Instant};

/// How long a racing claim may stay unsettled before its member is taken to be stopped.
const CLAIM_TIMEOUT: Duration = Duration::from_millis(500);

/// A claim's ticket and member, which identify it and put it in order.
pub(super) type Rank = (u64, MemberId);

/// A charge that is being settled.
struct Claim<'a> {
    account: AccountId,
    bytes: Bytes,
    device_free: Option<Bytes>,
    is_evictable: bool,
    rank: Rank,
    deadline: Instant,
    is_published: bool,
    /// Exited members count until the charge does not fit, because finding them is the slow part.
    sweep: Sweep,
    stalled: &'a mut Vec<Rank>,
}

type Verdict = Result<(), Refusal>;

impl Member {
    /// Call before the driver allocates, with the device's free memory as it was just now.
    pub fn charge(&self, id: AccountId, bytes: Bytes, device_free: Option<Bytes>) -> Verdict {
        self.claim(id, bytes, device_free, false)
    }

    /// As [`Member::charge`], for memory that can be evicted, which may go into a lent reservation.
    pub fn borrow(&self, id: AccountId, bytes: Bytes, device_free: Option<Bytes>) -> Verdict {
        self.claim(id, bytes, device_free, true)
    }

    fn claim(
        &self,
        account: AccountId,
        bytes: Bytes,
        device_free: Option<Bytes>,
        is_evictable: bool,
    ) -> Verdict {
        if bytes == Bytes::ZERO || !self.generation.is_current() {
            return Ok(());
        }
        let (mut stalled, mut backoff) = (locked(&self.stalled_claims), Backoff::default());
        let mut claim = Claim {
            account,
            bytes,
            device_free,
            is_evictable,
            rank: (os::since_epoch().as_micros() as u64, self.id),
            deadline: os::now() + CLAIM_TIMEOUT,
            is_published: true,
            sweep: Sweep::Never,
            stalled: &mut stalled,
        };
        loop {
            match self.with(account, |inner, device| claim.try_settle(inner, device)) {
                Some(None) => backoff.pause(),
                verdict => return verdict.flatten().unwrap_or(Ok(())),
            }
        }
    }

    /// Call once the driver has given memory, with all that the process now really holds on the
    /// device. A charge alone raises no peak, because the driver may still refuse it.
    pub fn confirm(&self, id: AccountId, taken: Bytes) {
        self.with(id, |inner, device| {
            let account = inner.replica.own.accounts[id.0];
            if account.unconfirmed != account.held - taken {
                inner.update(id, |account| account.unconfirmed = account.held - taken);
                inner.raise_peaks(id, device);
            }
        });
    }

    /// Says whether the driver must be able to give all that this account has been charged and not yet given.
    pub fn mark_restoring(&self, id: AccountId, is_restoring: bool) {
        self.with(id, |inner, _| {
            inner.update(id, |account| account.is_restoring = is_restoring)
        });
    }

    /// What the other processes have been charged and not yet given, and whether one of them is restoring.
    /// It goes by the last look at their accounts, such as a charge takes.
    pub fn incoming(&self, id: AccountId) -> (Bytes, bool) {
        let sum = self.with(id, |inner, device| {
            let others = inner.replica.process_accounts_on(device.id);
            others.fold((Bytes::ZERO, false), |(bytes, any), account| {
                (bytes + account.unconfirmed, any || account.is_restoring)
            })
        });
        sum.unwrap_or_default()
    }

    /// For memory that the driver has already taken. It may put a group over its limit.
    pub fn force(&self, id: AccountId, bytes: Bytes) {
        if bytes > Bytes::ZERO {
            self.with(id, |inner, device| {
                inner.update(id, |account| account.held += bytes);
                inner.replica.refresh(Sweep::Never);
                inner.raise_peaks(id, device);
            });
        }
    }

    /// Call after the driver has freed.
    pub fn refund(&self, id: AccountId, bytes: Bytes) {
        let refund = |account: &mut Account| {
            account.held.debit(bytes);
            account.unconfirmed -= bytes;
        };
        if bytes > Bytes::ZERO {
            self.with(id, |inner, _| inner.update(id, refund));
        }
    }
}

impl Claim<'_> {
    /// Writes the claim, reads everybody's accounts, and decides. `None` if a rival has yet to settle.
    fn try_settle(&mut self, inner: &mut Inner, device: &DeviceInfo) -> Option<Verdict> {
        self.publish(inner, self.is_published);
        if let Some(refusal) = self.unrecorded(inner, device) {
            self.publish(inner, false);
            return Some(Err(refusal));
        }
        inner.replica.refresh(self.sweep);
        let (is_late, mut refusal) = (os::now() > self.deadline, None);
        let step = claims::next_step(self.is_published, |counting| {
            let found = self.refusal(inner, device, counting, is_late);
            found.map(|found| refusal = Some(found)).is_none()
        });
        match (step, refusal) {
            (Step::Take, _) => {
                // One write turns the claim into a charge, so that no reader misses both.
                inner.update(self.account, |account| {
                    account.held += self.bytes;
                    account.unconfirmed += self.bytes;
                    (account.claim, account.ticket) = (Bytes::ZERO, 0);
                });
                Some(Ok(()))
            }
            _ if self.sweep == Sweep::Never => {
                self.sweep = Sweep::Now;
                self.try_settle(inner, device)
            }
            (Step::Refuse, Some(refusal)) => {
                if is_late {
                    let rivals = inner
                        .replica
                        .others()
                        .filter(|it| it.account.claim > Bytes::ZERO);
                    *self.stalled = rivals.map(|it| (it.account.ticket, it.member.id)).collect();
                }
                self.publish(inner, false);
                Some(Err(refusal))
            }
            _ => {
                self.publish(inner, step == Step::Claim);
                None
            }
        }
    }

    fn publish(&mut self, inner: &mut Inner, is_published: bool) {
        self.is_published = is_published;
        let shown = match is_published {
            true => (self.bytes, self.rank.0),
            false => (Bytes::ZERO, 0),
        };
        if inner.replica.own.accounts[self.account.0].claim != shown.0 {
            inner.update(self.account, |account| {
                (account.claim, account.ticket) = shown
            });
        }
    }

    /// A claim that nobody can see must not be granted under a limit that others share.
    fn unrecorded(&self, inner: &mut Inner, device: &DeviceInfo) -> Option<Refusal> {
        let (error, tree) = (inner.write_error.clone()?, inner.replica.tree(device));
        let mut refusal = inner
            .replica
            .refusal(&tree, device, Bytes::MAX, self.device_free)?;
        (refusal.asked, refusal.unrecorded) = (self.bytes, Some(Box::new(error)));
        Some(refusal)
    }

    /// Why the claim would not fit if the rivals that `counting` names were granted.
    fn refusal(
        &self,
        inner: &mut Inner,
        device: &DeviceInfo,
        counting: Counting,
        is_late: bool,
    ) -> Option<Refusal> {
        let is_granted = |rank: Rank| match counting {
            _ if rank == self.rank => false,
            Counting::None => false,
            Counting::Stalled => is_late || self.stalled.contains(&rank),
            Counting::Earlier => rank < self.rank || self.stalled.contains(&rank),
            Counting::All => true,
        };
        let amount = |account: &Account| match account.claim {
            Bytes(1..) if is_granted((account.ticket, account.member)) => {
                account.held + account.claim
            }
            _ => account.held,
        };
        let may_borrow = self.is_evictable && inner.may_borrow();
        let tree = inner.replica.tree_of(device, may_borrow, amount);
        inner
            .replica
            .refusal(&tree, device, self.bytes, self.device_free)
    }
}

impl Inner {
    /// Changes an account and writes it. If the write fails, maintenance tries again.
    pub(super) fn update(&mut self, id: AccountId, change: impl FnOnce(&mut Account)) {
        let account = &mut self.replica.own.accounts[id.0];
        change(account);
        self.figures[id.0]
            .holding
            .set(account.held - account.unconfirmed);
        let write = |inner: &Self| {
            inner
                .registration
                .write(id.0, &inner.replica.own.accounts[id.0])
        };
        let mut written = write(self);
        if !matches!(written, Ok(true)) {
            self.stay_attached();
            written = write(self);
        }
        self.write_error = written
            .err()
            .map(|error| self.registration.dir.error(Account::FILE, error));
    }

    pub(super) fn may_borrow(&self) -> bool {
        self.next_loan.is_some_and(|from| os::now() >= from)
    }

    pub(super) fn raise_peaks(&mut self, id: AccountId, device: &DeviceInfo) {
        if let Some(history) = &mut self.figures[id.0].history {
            history.raise_peaks(&self.registration, &mut self.replica, device);
        }
        self.note_own_peak(id);
    }
}
