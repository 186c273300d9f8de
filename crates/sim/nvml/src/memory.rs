//! Memory figures, by device and by process.

use crate::{Error, Result, device::Device};
use cuota_sim_machine::{abi::Out, accounts::accounts, settings::settings};
use std::sync::atomic::Ordering::SeqCst;

const NOT_AVAILABLE: u64 = u64::MAX;
const NO_INSTANCE: u32 = u32::MAX;
const COMPUTE_MODE: u32 = 0;

/// The `version` field of a versioned structure.
const fn version_of<T>(number: u32) -> u32 {
    size_of::<T>() as u32 | number << 24
}

#[repr(C)]
struct MemoryV2 {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

fn memory(device: Device) -> Result<MemoryV2> {
    let index = device.index()?;
    if settings().integrated {
        return Err(Error::NotSupported);
    }
    let (total, capacity) = (settings().devices[index], settings().capacity(index));
    let used = accounts().used(index).min(capacity);
    let version = version_of::<MemoryV2>(2);
    Ok(MemoryV2 {
        version,
        total,
        reserved: total - capacity,
        free: capacity - used,
        used,
    })
}

#[repr(C)]
struct ProcessV1 {
    pid: u32,
    used: u64,
}

#[repr(C)]
struct ProcessV2 {
    process: ProcessV1,
    instances: [u32; 2],
}

#[repr(C)]
struct ProcessDetail {
    process: ProcessV2,
    protected_bytes: u64,
}

#[repr(C)]
struct DetailList {
    version: u32,
    mode: u32,
    count: u32,
    processes: Out<ProcessDetail>,
}

/// The processes that use a device. As on real cards, their figures leave managed memory out.
fn processes(device: Device) -> Result<Vec<ProcessV2>> {
    let index = device.index()?;
    let listed = accounts().members().filter_map(|member| {
        let held = member.used(index);
        let unmanaged = held.saturating_sub(member.managed(index).load(SeqCst));
        let used = if settings().integrated {
            NOT_AVAILABLE
        } else {
            unmanaged
        };
        let process = ProcessV1 {
            pid: member.pid().wrapping_add(settings().pid_offset),
            used,
        };
        let is_user = held > 0 || member.contexts(index).load(SeqCst) > 0;
        is_user.then_some(ProcessV2 {
            process,
            instances: [NO_INSTANCE; 2],
        })
    });
    Ok(listed.collect())
}

/// `count` holds the room in `out`, and receives the number of entries whether or not they fit.
fn set_list<T>(
    entries: impl ExactSizeIterator<Item = T>,
    count: &Out<u32>,
    out: &Out<T>,
) -> Result {
    let room = count.get()? as usize;
    count.offer(entries.len() as u32);
    if entries.len() > room {
        return Err(Error::InsufficientSize);
    }
    entries
        .enumerate()
        .try_for_each(|(index, entry)| out.at(index).set(entry))
}

entries! {
    [nvmlDeviceGetMemoryInfo] fn(device: Device, out: Out<[u64; 3]>) {
        let memory = memory(device)?;
        out.set([memory.total, memory.free, memory.used + memory.reserved])
    }

    [nvmlDeviceGetMemoryInfo_v2] fn(device: Device, out: Out<MemoryV2>) {
        if out.cast::<u32>().get()? != version_of::<MemoryV2>(2) {
            return Err(Error::ArgumentVersionMismatch);
        }
        out.set(memory(device)?)
    }

    [nvmlDeviceGetComputeRunningProcesses] fn(device: Device, count: Out<u32>, out: Out<ProcessV1>) {
        set_list(processes(device)?.into_iter().map(|entry| entry.process), &count, &out)
    }

    [nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetComputeRunningProcesses_v3]
    fn(device: Device, count: Out<u32>, out: Out<ProcessV2>) {
        set_list(processes(device)?.into_iter(), &count, &out)
    }

    [
        nvmlDeviceGetGraphicsRunningProcesses,
        nvmlDeviceGetGraphicsRunningProcesses_v2,
        nvmlDeviceGetGraphicsRunningProcesses_v3,
        nvmlDeviceGetMPSComputeRunningProcesses,
        nvmlDeviceGetMPSComputeRunningProcesses_v2,
        nvmlDeviceGetMPSComputeRunningProcesses_v3
    ] fn(device: Device, count: Out<u32>) {
        device.index()?;
        count.set(0)
    }

    [nvmlDeviceGetRunningProcessDetailList] fn(device: Device, list: Out<u32>) {
        if list.get()? != version_of::<DetailList>(1) {
            return Err(Error::ArgumentVersionMismatch);
        }
        let request = list.cast::<DetailList>().get()?;
        let mut processes = processes(device)?;
        match request.mode {
            COMPUTE_MODE => {}
            1 | 2 => processes.clear(),
            _ => return Err(Error::InvalidArgument),
        }
        let details = processes.into_iter().map(|process| ProcessDetail { process, protected_bytes: 0 });
        set_list(details, &list.at(2), &request.processes)
    }
}
