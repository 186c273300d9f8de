//! Trimming and compacting every device, when the program or a neighbour asks.

use crate::accounts::Refresh;
use crate::process::log;
use crate::shim::Shim;
use cuota_heap::Timeout;
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use cuota_policy::alloc::relocation::Occasion;
use std::time::Instant;

/// Gives back every cache of the process, the driver's own pools included.
pub fn trim_all(shim: &Shim, timeout: Timeout) -> Bytes {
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
