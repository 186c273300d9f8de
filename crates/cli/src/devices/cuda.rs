//! Devices as CUDA describes them, without a context.
//!
//! CUDA reads its variables once and cannot be unloaded, so each listing is a process of its own.

use super::{Device, ORDER, VISIBLE, failed, load};
use crate::error::{Error, Result};
use crate::output;
use cuota_driver::abi::{Status, ask};
use cuota_driver::{Library, cuda, real, table};
use cuota_policy::Bytes;
use std::path::Path;
use std::process::{Command, Stdio};

pub const LIBRARY: &str = "libcuda.so.1";

type Listing = std::result::Result<Vec<Device>, String>;

/// The hidden subcommand that makes one listing.
#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result {
        output::json(&ask_driver())
    }
}

fn ask_driver() -> Listing {
    table::use_directly(Library::Cuda, load(Path::new(LIBRARY))?);
    match real::cuInit(0) {
        Status::NO_DEVICE => return Ok(Vec::new()),
        started => started.ok().map_err(failed("cuInit"))?,
    }
    let count = ask(real::cuDeviceGetCount).map_err(failed("cuDeviceGetCount"))?;
    let describe = |ordinal| {
        let device = ask(|out| real::cuDeviceGet(out, ordinal)).map_err(failed("cuDeviceGet"))?;
        let total = ask(|out| real::cuDeviceTotalMem_v2(out, device));
        Ok(Device {
            index: ordinal as u32,
            id: cuda::uuid(device).map_err(failed("cuDeviceGetUuid"))?,
            name: cuda::name(device).map_err(failed("cuDeviceGetName"))?,
            total: Bytes(total.map_err(failed("cuDeviceTotalMem_v2"))?),
        })
    };
    (0..count).map(describe).collect()
}

/// What a program started from here would see, in its order.
pub fn visible() -> Result<Vec<Device>> {
    list(|command| command)
}

/// Every device, in the order of the PCI bus.
pub fn all() -> Result<Vec<Device>> {
    list(|command| command.env_remove(VISIBLE).env(ORDER.0, ORDER.1))
}

fn list(prepare: impl FnOnce(&mut Command) -> &mut Command) -> Result<Vec<Device>> {
    let mut command = Command::new(std::env::current_exe()?);
    let child = prepare(command.arg("list-cuda-devices"))
        .stderr(Stdio::inherit())
        .output()?;
    let listing: Listing = serde_json::from_slice(&child.stdout)
        .map_err(|_| Error::new(format_args!("asking CUDA ended with {}", child.status)))?;
    listing.map_err(Error::new)
}
