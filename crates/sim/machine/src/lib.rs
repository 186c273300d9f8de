//! The simulated machine, which the simulated driver and NVML both describe.

pub mod abi;
pub mod accounts;
pub mod identity;
pub mod link;
pub mod liveness;
pub mod mapping;
mod profile;
pub mod rules;
pub mod settings;
pub mod shares;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

pub const MAX_DEVICES: usize = 16;
/// Memory lives in a *place*: a device's position in `CUSIM_DEVICES`, or the host.
pub const HOST: usize = MAX_DEVICES;
pub const PLACES: usize = MAX_DEVICES + 1;

/// Ends the process over a mistake in the test's set-up, or a fault.
pub fn abort(message: std::fmt::Arguments) -> ! {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("cusim: {message}\n").as_bytes());
    std::process::abort()
}
