//! Using a reservation that its owner lends. Only memory that can be evicted again may do so.

use super::Device;
use crate::say;
use cuota_heap::Driver;
use cuota_ledger::{Cause, Refusal};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Whether the process has borrowed, and has not been warned since.
#[derive(Default)]
pub struct Loan(AtomicBool);

impl Loan {
    pub fn take(&self) {
        self.0.store(true, Relaxed);
    }
}

impl Device {
    /// Whether a charge that others' reservations have refused could be moved to the host again.
    pub(super) fn may_borrow(&self, refusal: &Refusal) -> bool {
        let backend = &self.shim.heap.driver;
        // All borrowers together are this far inside, and this one no further than it holds.
        let inside = refusal.used + refusal.promised + refusal.asked - refusal.limit;
        refusal.cause == Cause::Reserved
            && !self.is_integrated()
            && backend.obstacle().is_none()
            && inside.min(self.totals().charged) <= backend.host.room(self.shim.settings.host_max)
    }

    /// Says so, once, if the process has borrowed and its memory can no longer move.
    pub fn warn_of_stuck_loan(&self) {
        let backend = &self.shim.heap.driver;
        if self.loan.0.load(Relaxed) && backend.obstacle().is_some() {
            self.loan.0.store(false, Relaxed);
            let cause = backend.pinning_library().map_or_else(
                || "may submit work that cuota cannot see".to_owned(),
                |library| format!("has loaded {library}, which may pin memory"),
            );
            say::line(format_args!(
                "this process has borrowed reserved memory on device {}, and {cause}. It borrows no more, and the owner cannot take back what it holds until it frees that",
                self.ordinal
            ));
        }
    }
}
