//! Devices as CUDA describes them, without a context.
//!
//! CUDA reads its variables once and cannot be unloaded, so each listing is a process of its own.

use super::loader::{Library, call, text};
use super::{Device, ORDER, VISIBLE};
use crate::error::{Error, Result};
use crate::output;
use cuota_policy::{Bytes, DeviceId};
use std::path::Path;
use std::process::{Command, Stdio};

pub const LIBRARY: &str = "libcuda.so.1";
const NO_DEVICE: u32 = 100;

/// A device's UUID, name and size.
type Entry = ([u8; 16], String, Bytes);
type Listing = std::result::Result<Vec<Entry>, String>;

/// The hidden subcommand that makes one listing.
#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result {
        output::json(&ask_driver())
    }
}

fn ask_driver() -> Listing {
    let cuda = Library::open(Path::new(LIBRARY))?;
    let mut count = 0;
    // SAFETY: the types are those of cuda.h.
    unsafe {
        match call!(cuda, c"cuInit", 0 => u32) {
            Err(failure) if failure.code == Some(NO_DEVICE) => return Ok(Vec::new()),
            started => started?,
        }
        call!(cuda, c"cuDeviceGetCount", &mut count => *mut i32)?;
    }
    let describe = |ordinal| {
        let (mut device, mut uuid, mut name, mut total) = (0, [0; 16], [0; 256], 0);
        // SAFETY: the types are those of cuda.h, and the name's buffer has the length given.
        unsafe {
            call!(cuda, c"cuDeviceGet", &mut device => *mut i32, ordinal => i32)?;
            call!(cuda, c"cuDeviceGetUuid_v2", &mut uuid => *mut [u8; 16], device => i32)?;
            call!(cuda, c"cuDeviceGetName", name.as_mut_ptr() => *mut u8, 256 => i32, device => i32)?;
            call!(cuda, c"cuDeviceTotalMem_v2", &mut total => *mut usize, device => i32)?;
        }
        Ok((uuid, text(&name), Bytes(total as u64)))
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
    let device = |(index, (uuid, name, total))| Device {
        index,
        id: DeviceId(uuid),
        name,
        total,
    };
    Ok((0..)
        .zip(listing.map_err(Error::new)?)
        .map(device)
        .collect())
}
