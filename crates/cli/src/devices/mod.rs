//! The machine's physical devices: from NVML, or from CUDA where NVML cannot tell.

pub mod cuda;
mod nvml;

use crate::error::{Error, Result};
use cuota_config::{DeviceInfo, Limit};
use cuota_driver::abi::Status;
use cuota_driver::dl::SharedLibrary;
use cuota_policy::{Bytes, DeviceId, visible};
use nvml::Nvml;
use serde::{Deserialize, Serialize};
use std::ffi::CString;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";
/// Makes CUDA number devices as NVML and `nvidia-smi` do.
const ORDER: (&str, &str) = ("CUDA_DEVICE_ORDER", "PCI_BUS_ID");

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    /// The number that `nvidia-smi` gives it.
    pub index: u32,
    #[serde(with = "Uuid")]
    pub id: DeviceId,
    pub name: String,
    pub total: Bytes,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "DeviceId")]
struct Uuid([u8; 16]);

impl Device {
    pub fn info(&self) -> DeviceInfo {
        DeviceInfo {
            id: self.id,
            ordinal: Some(self.index),
            total: self.total,
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {}", self.index)
    }
}

/// A process as the driver lists it. In a container the PID may be the host's.
#[derive(Clone, Copy, Debug)]
pub struct Process {
    pub pid: u32,
    pub used: Option<Bytes>,
}

pub struct Devices {
    pub all: Vec<Device>,
    /// NVML, or the reason why it is not used.
    nvml: std::result::Result<Nvml, String>,
}

/// No devices, for commands that can do without them: the ledger knows the devices that its members use.
impl Default for Devices {
    fn default() -> Self {
        Self::without_driver(Vec::new())
    }
}

impl Devices {
    /// Devices that are known from earlier, and about which the driver is asked nothing.
    pub fn without_driver(all: Vec<Device>) -> Self {
        let nvml = Err("there is no driver".into());
        Self { all, nvml }
    }

    pub fn find() -> Result<Self> {
        let nvml = match Nvml::open() {
            Ok((nvml, all)) => {
                return Ok(Self {
                    all,
                    nvml: Ok(nvml),
                });
            }
            Err(reason) => Err(reason),
        };
        let listed = if names_mig_instances() {
            cuda::visible()
        } else {
            cuda::all()
        };
        let all = listed.map_err(|error| {
            Error::new(format_args!(
                "no NVIDIA driver can be used: {}{}",
                error.message,
                crate::simulator::hint()
            ))
        })?;
        Ok(Self { all, nvml })
    }

    /// Why free memory and programs outside cuota cannot be seen, if they cannot.
    pub fn blindness(&self) -> Option<&str> {
        self.nvml.as_ref().err().map(String::as_str)
    }

    pub fn infos(&self) -> Vec<DeviceInfo> {
        self.all.iter().map(Device::info).collect()
    }

    pub fn get(&self, id: DeviceId) -> Option<&Device> {
        self.all.iter().find(|device| device.id == id)
    }

    /// `GPU 0`, or the UUID of a device that is not here.
    pub fn label(&self, id: DeviceId) -> String {
        self.get(id)
            .map_or_else(|| id.to_string(), ToString::to_string)
    }

    /// The free memory of a device, measured now.
    pub fn free(&self, id: DeviceId) -> Option<Bytes> {
        self.nvml.as_ref().ok()?.free(id)
    }

    /// The percentage of the driver's last sample in which a kernel was running.
    pub fn utilisation(&self, id: DeviceId) -> Option<u32> {
        self.nvml.as_ref().ok()?.utilisation(id)
    }

    pub fn processes(&self, id: DeviceId) -> Vec<Process> {
        self.nvml
            .as_ref()
            .map_or_else(|_| Vec::new(), |nvml| nvml.processes(id))
    }

    /// The device with this number or start of a UUID.
    pub fn named(&self, typed: &str) -> Option<&Device> {
        self.listed(Some(&typed.to_uppercase())).pop()
    }

    fn listed(&self, list: Option<&str>) -> Vec<&Device> {
        let ids: Vec<_> = self.all.iter().map(|device| device.id).collect();
        let mut found = Vec::new();
        for device in visible::positions(&ids, list)
            .into_iter()
            .map(|at| &self.all[at])
        {
            if !found.contains(&device) {
                found.push(device);
            }
        }
        found
    }

    /// The devices that a program started from here would see, in its order.
    pub fn visible(&self) -> Result<Vec<&Device>> {
        let is_alike =
            |pair: &[Device]| pair[0].name == pair[1].name && pair[0].total == pair[1].total;
        let is_in_bus_order = std::env::var(ORDER.0).is_ok_and(|order| order == ORDER.1)
            || self.all.windows(2).all(is_alike);
        if !is_in_bus_order || names_mig_instances() {
            // Only CUDA knows which it takes to be the fastest.
            let seen = cuda::visible()?;
            return Ok(seen
                .iter()
                .filter_map(|device| self.get(device.id))
                .collect());
        }
        Ok(self.listed(std::env::var(VISIBLE).ok().as_deref()))
    }
}

/// Has `command` see only `chosen`. They go by number, because some programs crash on UUIDs.
pub fn show_only(chosen: &[&Device], command: &mut Command) {
    let name = |device: &&Device| match names_mig_instances() {
        true => device.id.to_string().replace("GPU-", "MIG-"),
        false => device.index.to_string(),
    };
    let names: Vec<_> = chosen.iter().map(name).collect();
    command.env(VISIBLE, names.join(",")).env(ORDER.0, ORDER.1);
}

/// `limit` with UUIDs in place of numbers, which mean different devices to different programs.
pub fn bind(limit: Limit, flag: &str, known: &[DeviceInfo]) -> Result<Limit> {
    limit.bind(known).map_err(|number| {
        let numbers: Vec<_> = known.iter().filter_map(|device| device.ordinal).collect();
        Error::new(format_args!(
            "{flag} names device {number}, but the devices are {numbers:?}"
        ))
    })
}

/// Loads the driver or NVML. The command does not link them, so that it starts where there are none.
pub fn load(path: &Path) -> std::result::Result<SharedLibrary, String> {
    let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: the library is one that is meant to be loaded.
    unsafe { SharedLibrary::load(&path) }
}

/// Makes the message for a call of `function` that did not succeed.
pub fn failed(function: &str) -> impl Fn(Status) -> String {
    move |Status(code)| format!("{function} failed with error {code}")
}

/// A MIG instance has no number of its own.
fn names_mig_instances() -> bool {
    std::env::var(VISIBLE).is_ok_and(|list| list.contains("MIG-"))
}
