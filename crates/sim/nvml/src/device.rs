//! Finding devices, and what they are called.

use crate::{Error, Result, set_text};
use cuota_sim_machine::abi::{In, Out};
use cuota_sim_machine::{identity, settings::settings};
use std::ffi::c_char;

/// An `nvmlDevice_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Device(usize);

impl Device {
    const FIRST: usize = 0x1000;

    fn find(is_wanted: impl Fn(usize) -> bool) -> Option<Self> {
        (0..settings().devices.len())
            .find(|index| is_wanted(*index))
            .map(|index| Self(Self::FIRST + index))
    }

    pub fn index(self) -> Result<usize> {
        let index = self.0.wrapping_sub(Self::FIRST);
        (index < settings().devices.len())
            .then_some(index)
            .ok_or(Error::InvalidArgument)
    }
}

/// The part of `nvmlPciInfo_t` that all its versions have.
#[derive(Default)]
#[repr(C)]
struct Pci {
    legacy_bus_id: [u8; 16],
    domain: u32,
    bus: u32,
    device: u32,
    device_id: u32,
    subsystem_id: u32,
}

fn set_pci(device: Device, out: &Out<Pci>) -> Result {
    let index = device.index()?;
    out.set::<Error>(Pci {
        bus: identity::pci_bus(index),
        ..Pci::default()
    })?;
    out.cast().set_text(&identity::pci_bus_id(index), 16)
}

entries! {
    [nvmlDeviceGetCount, nvmlDeviceGetCount_v2] fn(out: Out<u32>) {
        out.set(settings().devices.len() as u32)
    }

    [nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2] fn(wanted: u32, out: Out<Device>) {
        out.set(Device::find(|index| index == wanted as usize).ok_or(Error::InvalidArgument)?)
    }

    [nvmlDeviceGetHandleByUUID] fn(uuid: In<c_char>, out: Out<Device>) {
        let uuid = uuid.text()?;
        out.set(Device::find(|index| identity::uuid_text(index) == uuid).ok_or(Error::NotFound)?)
    }

    [nvmlDeviceGetHandleByPciBusId, nvmlDeviceGetHandleByPciBusId_v2] fn(bus_id: In<c_char>, out: Out<Device>) {
        let bus_id = bus_id.text()?;
        out.set(Device::find(|index| identity::is_at_pci_bus_id(index, &bus_id)).ok_or(Error::NotFound)?)
    }

    [nvmlDeviceGetIndex, nvmlDeviceGetMinorNumber] fn(device: Device, out: Out<u32>) {
        out.set(device.index()? as u32)
    }

    [nvmlDeviceGetName] fn(device: Device, out: Out<u8>, room: u32) {
        device.index()?;
        set_text(out, identity::NAME, room)
    }

    [nvmlDeviceGetUUID] fn(device: Device, out: Out<u8>, room: u32) {
        set_text(out, &identity::uuid_text(device.index()?), room)
    }

    [nvmlDeviceGetPciInfo, nvmlDeviceGetPciInfo_v2] fn(device: Device, out: Out<Pci>) {
        set_pci(device, &out)
    }

    [nvmlDeviceGetPciInfo_v3] fn(device: Device, out: Out<Pci>) {
        set_pci(device, &out)?;
        set_text(out.at(1).cast(), &format!("0000{}", identity::pci_bus_id(device.index()?)), 32)
    }

    [nvmlDeviceGetCudaComputeCapability] fn(device: Device, major: Out<i32>, minor: Out<i32>) {
        device.index()?;
        major.set::<Error>(identity::COMPUTE_CAPABILITY.0)?;
        minor.set(identity::COMPUTE_CAPABILITY.1)
    }

    // The default compute mode, no persistence, no MIG instance.
    [nvmlDeviceGetComputeMode, nvmlDeviceGetPersistenceMode, nvmlDeviceIsMigDeviceHandle]
    fn(device: Device, out: Out<u32>) {
        device.index()?;
        out.set(0)
    }
}
