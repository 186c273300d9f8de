//! A device's account across the driver's checkpoint.
//!
//! A restore that finds the device full loses the process for good (NVIDIA/cuda-checkpoint#44), and a charge
//! does not keep others off a full device. So the ledger marks an account whose room is about to be needed.
//! The marker charges and then reads the others' charges; they charge and then read the marks. One of the
//! two sees the other, and holds back unless the device has room for both.

use super::{ChargeKind, Device, Shortage};
use cuota_driver::nvml;
use cuota_policy::Bytes;
use std::sync::atomic::Ordering::Relaxed;

/// The room for a checkpointed process's memory on one device. Dropping it gives that up.
pub struct HeldRoom {
    device: &'static Device,
    bytes: Bytes,
}

impl Device {
    /// Whether all that the process holds could be charged again, as the limits stand.
    pub fn could_be_restored(&self) -> bool {
        let to_spare = || {
            let others = self
                .ledger
                .map(|(member, account)| member.others_usage(account));
            let held: Bytes = others.into_iter().flatten().map(|(held, _)| held).sum();
            held + self.free_on_device().unwrap_or_default()
        };
        !self.has_borrowed.load(Relaxed)
            && self.totals().taken() <= self.bounds(None).total()
            && (self.unmeasured() == Bytes::ZERO || self.unmeasured() <= to_spare())
    }

    /// Counts all that the process holds as gone to the host, and keeps its room.
    pub fn begin_checkpoint(&'static self) -> HeldRoom {
        let bytes = self.totals().taken();
        self.mark_restoring(true);
        self.update(|totals| totals.checkpointed = bytes);
        HeldRoom {
            device: self,
            bytes,
        }
    }

    /// Takes the room that a restore needs, within every limit, and makes sure that the device has it.
    pub fn claim_for_restore(&'static self) -> Result<HeldRoom, Shortage> {
        let bytes = self.totals().checkpointed;
        let free = || {
            self.nvml()
                .and_then(nvml::memory)
                .map(|(free, _)| free)
                .unwrap_or_default()
        };
        // A claim that is bound to fail would only hold the neighbours back.
        if free() < bytes + self.unmeasured() {
            return Err(Shortage::Device);
        }
        self.mark_restoring(true);
        let mut room = HeldRoom {
            device: self,
            bytes: Bytes::ZERO,
        };
        self.charge(bytes, ChargeKind::Normal)?;
        room.bytes = bytes;
        let (incoming, _) = self.incoming();
        match free() < bytes + self.unmeasured() + incoming {
            true => Err(Shortage::Device),
            false => Ok(room),
        }
    }

    /// Where overhead is only estimated, a restore may take this much more than the account says.
    pub fn unmeasured(&self) -> Bytes {
        match self.own_entry() {
            Some(_) => Bytes::ZERO,
            None => self.totals().overhead,
        }
    }

    /// Whether `bytes`, which have just been charged, could be in the way of a neighbour's restore.
    pub(super) fn hinders_a_restore(&self, bytes: Bytes) -> bool {
        match self.incoming() {
            (incoming, true) => self
                .free_on_device()
                .is_some_and(|free| free < incoming + bytes),
            (_, false) => false,
        }
    }

    /// What the others had been charged and not yet given at the last look, and whether one was restoring.
    pub fn incoming(&self) -> (Bytes, bool) {
        let incoming = self
            .ledger
            .map(|(member, account)| member.incoming(account));
        incoming.unwrap_or_default()
    }

    fn mark_restoring(&self, is_restoring: bool) {
        if let Some((member, account)) = self.ledger {
            member.mark_restoring(account, is_restoring);
        }
    }
}

impl HeldRoom {
    /// The memory is on the device again, or has never left it.
    pub fn occupy(mut self) {
        self.bytes = Bytes::ZERO;
        self.device
            .update(|totals| totals.checkpointed = Bytes::ZERO);
    }
}

impl Drop for HeldRoom {
    fn drop(&mut self) {
        self.device.refund(self.bytes);
        self.device.mark_restoring(false);
    }
}
