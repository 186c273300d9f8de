//! What a job asks of admission.

use crate::devices::Device;
use crate::words;
use cuota_ledger::ReservationRequest;
use cuota_policy::Bytes;
use cuota_policy::admission::Placement;
use std::time::Duration;

/// The driver hands out memory in pages of this size.
pub const PAGE: Bytes = Bytes::mib(2);

pub struct Request<'a> {
    /// The devices that would do, each with what is needed there, which may be nothing.
    pub needs: Vec<(&'a Device, Bytes)>,
    /// The job accepts this much less rather than wait.
    pub slack: Bytes,
    pub count: usize,
    pub placement: Placement,
    pub lends: bool,
    /// How long the job waits in the queue. With `None` it does not wait.
    pub timeout: Option<Duration>,
}

impl<'a> Request<'a> {
    pub fn reserves(&self) -> bool {
        self.needs.iter().any(|(_, need)| *need > Bytes::ZERO)
    }

    pub fn short_by(&self, shortfall: Bytes) -> impl Iterator<Item = (&'a Device, Bytes)> {
        let needs = self.needs.iter();
        needs.map(move |(device, need)| (*device, *need - shortfall))
    }

    /// Counts from nothing up to the slack, a page at a time.
    pub fn shortfalls(&self) -> impl Iterator<Item = Bytes> {
        (0..=self.slack.0).step_by(PAGE.0 as usize).map(Bytes)
    }

    pub fn reservation(&self, shortfall: Bytes) -> ReservationRequest {
        let by_id = |(device, need): (&Device, Bytes)| (device.id, need);
        ReservationRequest {
            count: self.count as u32,
            candidates: self.short_by(shortfall).map(by_id).collect(),
        }
    }

    pub fn amount(&self) -> String {
        words::needs(self.count, self.needs.iter().map(|(_, need)| *need))
    }
}
