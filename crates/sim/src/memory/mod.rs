//! Memory: `physical` is what it costs and holds, `region` where it appears, and the rest are the allocators.

pub mod array;
mod holes;
mod host;
mod ipc;
mod legacy;
pub mod linear;
pub mod location;
pub mod physical;
mod pointer;
pub mod pool;
mod pool_api;
pub mod region;
pub mod space;
pub mod vmm;
mod vmm_mapping;

use crate::prelude::*;
use cuota_sim_machine::settings::LARGEST_SIZE;

/// The unit in which the driver takes device memory.
pub const PAGE: u64 = 2 * MIB;
pub const ALIGNMENT: u64 = 512;
pub const HOST_PAGE: u64 = 4 * KIB;

/// Refuses sizes that no device has, so that later sums cannot overflow.
pub fn round_up(size: u64, unit: u64) -> Result<u64> {
    ensure(size <= 8 * LARGEST_SIZE, Error::OUT_OF_MEMORY)?;
    Ok(size.next_multiple_of(unit))
}
