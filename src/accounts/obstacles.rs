//! What keeps this process's memory from moving. Only memory that can move may borrow a lent reservation.

use super::{Accounts, Device};
use crate::process::message;
use cuota_driver::table::NEWEST_KNOWN;
use cuota_heap::Obstacle;
use cuota_ledger::{Cause, Refusal};
use std::sync::atomic::Ordering::Relaxed;

impl Accounts {
    /// An obstacle that the heap cannot see for itself.
    pub fn obstacle(&self) -> Option<Obstacle> {
        match self.contexts.any_unpooled() {
            true => Some(Obstacle::UnknownEntryPoint),
            false => self.obstacle_to_any_move(),
        }
    }

    /// One that also rules out the driver's checkpoint, which needs no pool.
    pub fn obstacle_to_any_move(&self) -> Option<Obstacle> {
        // Calls that a program links directly are never looked up, so a newer driver's could go unseen.
        if self.driver_version > NEWEST_KNOWN || !self.coverage.sees_all_work() {
            return Some(Obstacle::UnknownEntryPoint);
        }
        self.pinning_library().map(|_| Obstacle::PinningLibrary)
    }
}

impl Device {
    /// Whether a charge that others' reservations have refused could be moved to the host again.
    pub(super) fn may_borrow(&self, refusal: &Refusal) -> bool {
        // All borrowers together are this far inside, and this one no further than it holds.
        let inside = refusal.used + refusal.promised + refusal.asked - refusal.limit;
        refusal.cause == Cause::Reserved
            && !self.is_integrated()
            && self.accounts.obstacle().is_none()
            && inside.min(self.totals().charged) <= self.accounts.host.room()
    }

    /// Says so, once, if the process has borrowed and its memory can no longer move.
    pub fn warn_of_stuck_loan(&self) {
        if self.has_borrowed.load(Relaxed) && self.accounts.obstacle().is_some() {
            self.has_borrowed.store(false, Relaxed);
            let cause = self.accounts.pinning_library().map_or_else(
                || "may submit work that cuota cannot see".to_owned(),
                |library| format!("has loaded {library}, which may pin memory"),
            );
            message!(
                "this process has borrowed reserved memory on device {}, and {cause}. It borrows no more, and the owner cannot take back what it holds until it frees that",
                self.ordinal
            );
        }
    }
}
