//! Charges that refund themselves.

use super::{ChargeKind, Device, NvmlScope, Shortage};
use crate::accounts::trace::Allocator;
use cuota_policy::Bytes;
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock};

/// Room that has been charged for a driver call that is about to be made.
#[must_use]
pub struct Claim {
    device: &'static Device,
    bytes: Bytes,
}

/// Memory that the driver has given. Drop it after the driver has taken that back, within `changing`.
pub struct Holding {
    pub device: &'static Device,
    bytes: Bytes,
    /// Unset for memory whose blocks have rows of their own in the trace.
    traced_as: OnceLock<Allocator>,
    scope: Mutex<NvmlScope>,
}

impl Device {
    pub fn claim(&'static self, bytes: Bytes, kind: ChargeKind) -> Result<Claim, Shortage> {
        self.charge(bytes, kind)?;
        Ok(Claim {
            device: self,
            bytes,
        })
    }

    pub(super) fn trace(&self, allocator: Allocator, given: Bytes, taken_back: Bytes) {
        if let Some(trace) = &self.accounts.trace {
            trace.resize(self.ordinal, allocator, given, taken_back);
        }
    }

    pub fn no_claim(&'static self) -> Claim {
        Claim {
            device: self,
            bytes: Bytes::ZERO,
        }
    }
}

impl Claim {
    pub fn bytes(&self) -> Bytes {
        self.bytes
    }

    /// The driver took `bytes`, whether that is more or less than was claimed.
    pub fn hold(self, bytes: Bytes, scope: NvmlScope) -> Arc<Holding> {
        let device = self.device;
        device.adjust_charge(bytes, self.spend());
        device.record(scope, bytes, Bytes::ZERO);
        Holding::of_recorded(device, bytes, scope)
    }

    /// Leaves the charge standing, for the caller to account for.
    pub(super) fn spend(mut self) -> Bytes {
        std::mem::take(&mut self.bytes)
    }
}

impl Holding {
    pub fn bytes(&self) -> Bytes {
        self.bytes
    }

    /// Counts this memory as `allocator`'s in the trace, until it is dropped.
    pub fn traced(self: Arc<Self>, allocator: Allocator) -> Arc<Self> {
        if self.traced_as.set(allocator).is_ok() {
            self.device.trace(allocator, self.bytes, Bytes::ZERO);
        }
        self
    }

    pub fn is_of(&self, device: &Device, scope: NvmlScope) -> bool {
        (self.device.ordinal, *self.scope.lock()) == (device.ordinal, scope)
    }

    /// The memory has left NVML's figure for this process, and stays charged. Call within `changing`.
    pub fn exclude_from_nvml(&self) {
        if std::mem::replace(&mut *self.scope.lock(), NvmlScope::Excluded) == NvmlScope::Included {
            self.device.update(|totals| {
                totals.in_nvml.debit(self.bytes);
                totals.outside_nvml += self.bytes;
            });
        }
    }

    /// Takes over memory that has been charged and recorded already.
    pub(super) fn of_recorded(
        device: &'static Device,
        bytes: Bytes,
        scope: NvmlScope,
    ) -> Arc<Self> {
        Arc::new(Self {
            device,
            bytes,
            traced_as: OnceLock::new(),
            scope: Mutex::new(scope),
        })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.device.refund(self.bytes);
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        if let Some(allocator) = self.traced_as.get() {
            self.device.trace(*allocator, Bytes::ZERO, self.bytes);
        }
        self.device
            .record(*self.scope.get_mut(), Bytes::ZERO, self.bytes);
        self.device.refund(self.bytes);
    }
}
