//! How much of a device's memory host-backed pages may stand in for.

use super::Shim;
use crate::accounts::Device;
use crate::process::message;
use cuota_config::PoolMode;
use cuota_policy::Bytes;
use cuota_policy::alloc::GRANULE;

impl Shim {
    /// The first call finds out whether the setting can work on this device, and says so if it cannot.
    pub fn swap(&self, device: &Device) -> Bytes {
        if self.settings.swap_max == Bytes::ZERO || self.is_checkpointed() {
            return device.swap.get().copied().unwrap_or_default();
        }
        *device.swap.get_or_init(|| {
            let reason = if device.pool_mode() != PoolMode::Movable {
                "it needs CUOTA_POOL=movable"
            } else if self.settings.swap_max < GRANULE {
                "CUOTA_SWAP_MAX is less than one page; a size takes a unit, as in 8GiB"
            } else if !self.settings.host_pages {
                "CUOTA_HOST_PAGES is off"
            } else if !self.heap.driver.can_swap(device) {
                "the driver makes no host-backed pages for it (they take CUDA 12.2, and a GPU with memory of its own)"
            } else {
                return self.settings.swap_max;
            };
            message!("device {} has no swap, because {reason}", device.ordinal);
            Bytes::ZERO
        })
    }
}
