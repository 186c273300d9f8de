//! Devices as NVML describes them. It sees them all, and needs no context.

use super::loader::{Failure, Library, call, text};
use super::{Device, Process};
use cuota_policy::{Bytes, DeviceId};
use std::ffi::c_void;

type Handle = *mut c_void;

const INSUFFICIENT_SIZE: u32 = 7;
const NOT_AVAILABLE: u64 = u64::MAX;

/// `nvmlMemory_v2_t`
#[repr(C)]
#[derive(Default)]
struct Memory {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

/// `nvmlProcessInfo_v2_t`
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct ProcessInfo {
    pid: u32,
    used: u64,
    instances: [u32; 2],
}

pub struct Nvml {
    library: Library,
    handles: Vec<(DeviceId, Handle)>,
}

impl Nvml {
    /// Fails unless it can tell the memory of every device that CUDA would use.
    pub fn open() -> Result<(Self, Vec<Device>), String> {
        let library = Library::open(&crate::simulator::locate("libnvidia-ml.so.1"))?;
        let mut count = 0;
        // SAFETY: the types are those of nvml.h.
        unsafe {
            call!(library, c"nvmlInit_v2")?;
            call!(library, c"nvmlDeviceGetCount_v2", &mut count => *mut u32)?;
        }
        let mut nvml = Self {
            library,
            handles: Vec::new(),
        };
        let devices = (0..count)
            .map(|index| nvml.add(index))
            .collect::<Result<_, _>>()?;
        Ok((nvml, devices))
    }

    fn add(&mut self, index: u32) -> Result<Device, String> {
        let (library, mut handle) = (&self.library, std::ptr::null_mut());
        let (mut uuid, mut name, mut mig, mut pending) = ([0; 96], [0; 96], 0, 0);
        // SAFETY: the types are those of nvml.h, and each buffer has the length given.
        unsafe {
            call!(library, c"nvmlDeviceGetHandleByIndex_v2", index => u32, &mut handle => *mut Handle)?;
            call!(library, c"nvmlDeviceGetUUID", handle => Handle, uuid.as_mut_ptr() => *mut u8, 96 => u32)?;
            call!(library, c"nvmlDeviceGetName", handle => Handle, name.as_mut_ptr() => *mut u8, 96 => u32)?;
            _ = call!(library, c"nvmlDeviceGetMigMode", handle => Handle, &mut mig => *mut u32, &mut pending => *mut u32);
        }
        if mig != 0 {
            return Err(format!("GPU {index} is divided by MIG"));
        }
        let id = DeviceId::parse(&text(&uuid)).ok_or("NVML gave an unreadable UUID")?;
        let memory = self.memory(handle)?;
        if memory.total == 0 {
            return Err(format!("NVML has no memory figures for GPU {index}"));
        }
        self.handles.push((id, handle));
        // What the driver keeps for itself is not in CUDA's total either.
        let total = Bytes(memory.total) - Bytes(memory.reserved);
        Ok(Device {
            index,
            id,
            name: text(&name),
            total,
        })
    }

    fn memory(&self, handle: Handle) -> Result<Memory, Failure> {
        let version = 2 << 24 | size_of::<Memory>() as u32;
        let mut memory = Memory {
            version,
            ..Memory::default()
        };
        // SAFETY: the types are those of nvml.h.
        unsafe {
            call!(self.library, c"nvmlDeviceGetMemoryInfo_v2", handle => Handle, &mut memory => *mut Memory)
        }?;
        Ok(memory)
    }

    fn handle(&self, device: DeviceId) -> Option<Handle> {
        Some(self.handles.iter().find(|(id, _)| *id == device)?.1)
    }

    pub fn free(&self, device: DeviceId) -> Option<Bytes> {
        Some(Bytes(self.memory(self.handle(device)?).ok()?.free))
    }

    /// Compute and graphics processes, each once.
    pub fn processes(&self, device: DeviceId) -> Vec<Process> {
        let Some(handle) = self.handle(device) else {
            return Vec::new();
        };
        let library = &self.library;
        let mut all = listed(|count, list| {
            // SAFETY: the types are those of nvml.h, and the list has room for `count`.
            unsafe {
                call!(library, c"nvmlDeviceGetComputeRunningProcesses_v3", handle => Handle, count => *mut u32, list => *mut ProcessInfo)
            }
        });
        all.extend(listed(|count, list| {
            // SAFETY: as above.
            unsafe { call!(library, c"nvmlDeviceGetGraphicsRunningProcesses_v3", handle => Handle, count => *mut u32, list => *mut ProcessInfo) }
        }));
        all.sort_by_key(|info| info.pid);
        all.dedup_by_key(|info| info.pid);
        let process = |ProcessInfo { pid, used, .. }| Process {
            pid,
            used: (used != NOT_AVAILABLE).then_some(Bytes(used)),
        };
        all.into_iter().map(process).collect()
    }
}

fn listed(fill: impl Fn(&mut u32, *mut ProcessInfo) -> Result<(), Failure>) -> Vec<ProcessInfo> {
    for room in [64, 4096] {
        let (mut list, mut count) = (vec![ProcessInfo::default(); room as usize], room);
        match fill(&mut count, list.as_mut_ptr()) {
            Ok(()) => {
                list.truncate(count as usize);
                return list;
            }
            Err(failure) if failure.code == Some(INSUFFICIENT_SIZE) => {}
            Err(_) => break,
        }
    }
    Vec::new()
}
