//! Trimming and compacting every device, when the program or a neighbour asks.

use super::providers;
use crate::accounts::Refresh;
use crate::process::log;
use crate::shim::Shim;
use cuota_heap::Timeout;
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use cuota_policy::alloc::relocation::Occasion;
use std::time::Instant;

/// Has the providers release their caches, and returns what went straight to the driver. The rest is
/// now cuota's own cache.
pub fn trim_providers(shim: &Shim) -> Bytes {
    let taken = || -> Bytes { shim.accounts.devices().map(|it| it.totals().taken()).sum() };
    let before = taken();
    providers::ask(shim, providers::Occasion::Asked);
    before - taken()
}

/// Gives back cuota's own cache, and what the driver's pools do not use.
pub fn trim_all(shim: &Shim, timeout: Timeout) -> Bytes {
    if shim.is_checkpointed() {
        return Bytes::ZERO;
    }
    let began = Instant::now();
    let each = shim.accounts.devices().map(|device| {
        let (before, timeout) = (device.totals().taken(), timeout.remaining_since(began));
        shim.heap
            .trim(shim.thread(), device.ordinal, Trim::ALL, timeout);
        device.trim_reserves();
        device.refresh(Refresh::Careful);
        before - device.totals().taken()
    });
    each.sum()
}

/// Returns the bytes that went back to the driver, and whether nothing stood in the way.
pub fn compact_all(shim: &Shim, timeout: Timeout) -> (Bytes, bool) {
    if shim.is_checkpointed() {
        return (Bytes::ZERO, true);
    }
    let began = Instant::now();
    let mut returned = trim_all(shim, timeout);
    let mut unhindered = true;
    for device in shim.accounts.devices() {
        let timeout = timeout.remaining_since(began);
        let done = shim
            .movable()
            .relocate(shim.thread(), device.ordinal, Occasion::Asked, timeout);
        log!(
            shim.settings,
            "device {}: moved {} and gave back {}",
            device.ordinal,
            done.moved,
            done.returned
        );
        returned += done.returned;
        unhindered &= done.obstacle.is_none();
    }
    (returned, unhindered)
}
