//! Devices as NVML describes them. It sees them all, and needs no context.

use super::{Device, Process, failed, load};
use cuota_driver::abi::nvml::{NOT_AVAILABLE, ProcessV2};
use cuota_driver::abi::{NvmlDevice, ask};
use cuota_driver::{Library, nvml, real, table};
use cuota_policy::{Bytes, DeviceId};

pub struct Nvml {
    handles: Vec<(DeviceId, NvmlDevice)>,
}

impl Nvml {
    /// Fails unless it can tell the memory of every device that CUDA would use.
    pub fn open() -> Result<(Self, Vec<Device>), String> {
        let path = crate::simulator::locate(Library::Nvml.file_name());
        table::use_directly(Library::Nvml, load(&path)?);
        real::nvmlInit_v2().ok().map_err(failed("nvmlInit_v2"))?;
        let count = ask(real::nvmlDeviceGetCount_v2).map_err(failed("nvmlDeviceGetCount_v2"))?;
        let (handles, devices) = (0..count).map(describe).collect::<Result<_, _>>()?;
        Ok((Self { handles }, devices))
    }

    fn handle(&self, device: DeviceId) -> Option<NvmlDevice> {
        Some(self.handles.iter().find(|(id, _)| *id == device)?.1)
    }

    pub fn free(&self, device: DeviceId) -> Option<Bytes> {
        Some(nvml::memory(self.handle(device)?)?.0)
    }

    pub fn utilisation(&self, device: DeviceId) -> Option<u32> {
        let handle = self.handle(device)?;
        let [kernels, _memory] =
            ask(|out| real::nvmlDeviceGetUtilizationRates(handle, out)).ok()?;
        Some(kernels)
    }

    /// Compute and graphics processes, each once.
    pub fn processes(&self, device: DeviceId) -> Vec<Process> {
        let lists = [nvml::compute_processes, nvml::graphics_processes];
        let lists = lists.map(|list| self.handle(device).and_then(list).unwrap_or_default());
        let mut all = lists.concat();
        all.sort_by_key(|info| info.pid);
        all.dedup_by_key(|info| info.pid);
        let process = |ProcessV2 { pid, used, .. }| Process {
            pid,
            used: (used != NOT_AVAILABLE).then_some(Bytes(used)),
        };
        all.into_iter().map(process).collect()
    }
}

fn describe(index: u32) -> Result<((DeviceId, NvmlDevice), Device), String> {
    let handle = ask(|out| real::nvmlDeviceGetHandleByIndex_v2(index, out));
    let handle = handle.map_err(failed("nvmlDeviceGetHandleByIndex_v2"))?;
    let mig = ask(|current| real::nvmlDeviceGetMigMode(handle, current, (&mut 0).into()));
    if mig.is_ok_and(|mode| mode != 0) {
        return Err(format!("GPU {index} is divided by MIG"));
    }
    let id = nvml::uuid(handle).ok_or("NVML gave no readable UUID")?;
    let name = nvml::name(handle).map_err(failed("nvmlDeviceGetName"))?;
    let no_figures = || format!("NVML has no memory figures for GPU {index}");
    let (_, total) = nvml::memory(handle).ok_or_else(no_figures)?;
    Ok((
        (id, handle),
        Device {
            index,
            id,
            name,
            total,
        },
    ))
}
