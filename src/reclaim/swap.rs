//! Overflow to the host: the last thing that is tried before a refusal.

use super::{AllocRequest, suspension};
use crate::accounts::{Device, Failure, Shortage};
use crate::shim::{OWN_WORK_TIMEOUT, Shim};
use cuota_driver::abi::Outcome;
use cuota_heap::{Eviction, PoolId};
use cuota_policy::alloc::GRANULE;
use cuota_policy::{Bytes, DeviceAddr, residence};

/// What is moved at a time for a call whose need is not known, such as the loading of code.
const BLIND_STEP: Bytes = Bytes::mib(32);

impl AllocRequest {
    /// Allocates from a pool, whose new pages go to the host if the device has no room for them.
    pub fn alloc_pooled(self, pool: PoolId) -> Outcome<Option<DeviceAddr>> {
        let Self {
            shim,
            device,
            bytes,
            ..
        } = self;
        self.answer(|| {
            let outcome = self.retry_with_reclaim(|| shim.heap.alloc(shim.thread(), pool, bytes));
            outcome.or_else(|failure| match (&failure, shim.swap(device)) {
                (Failure::Short(_), swap @ Bytes(1..)) => {
                    let outcome =
                        shim.heap
                            .alloc_with_swap(shim.thread(), pool, device.ordinal, bytes, swap);
                    shim.publish(device);
                    outcome
                }
                _ => Err(failure),
            })
        })
    }

    /// For memory that must be on the device: moves pooled pages to the host until `attempt` succeeds.
    pub(super) fn retry_with_swap<T>(
        self,
        mut shortage: Shortage,
        mut attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        while self.swap_out() {
            shortage = match attempt() {
                Err(Failure::Short(shortage)) => shortage,
                outcome => return outcome,
            };
        }
        Err(shortage.into())
    }

    /// Returns whether anything moved. Nothing does for a request that would still not fit.
    fn swap_out(self) -> bool {
        let Self { shim, device, .. } = self;
        let swap = shim.swap(device);
        if swap == Bytes::ZERO || !shim.movable().can_run_from_host(device.ordinal) {
            return false;
        }
        let (before, missing) = (
            shim.report(device),
            self.bytes.round_up(GRANULE) - device.room(),
        );
        let most = swap - before.away;
        if missing > most.min(before.evictable) {
            return false;
        }
        let bytes = if missing == Bytes::ZERO {
            BLIND_STEP
        } else {
            missing
        };
        let eviction = Eviction::Swap {
            device: device.ordinal,
            bytes,
            most,
        };
        let _partly = suspension::evict(shim, eviction, OWN_WORK_TIMEOUT);
        shim.report(device).away > before.away
    }
}

/// Brings back as much of the device's swap as there is room for. False if that was tried and failed.
pub fn bring_back(shim: &Shim, device: &Device) -> bool {
    let away = shim.movable().evicted_in_use(Some(device.ordinal));
    let part = match away {
        Bytes::ZERO => Bytes::ZERO,
        away => residence::part_to_return(device.room(), away),
    };
    if part == Bytes::ZERO {
        return true;
    }
    let _seen_below =
        shim.movable()
            .restore_part(shim.thread(), device.ordinal, part, OWN_WORK_TIMEOUT);
    shim.movable().evicted_in_use(Some(device.ordinal)) < away
}
