//! Memory figures, by device and by process.

use crate::{Error, Result, device::Device};
use cuota_sim_machine::{HOST, abi::Out, accounts::accounts, settings::settings};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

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

static LISTS: AtomicU64 = AtomicU64::new(0);

/// How many times this process has asked for a list of compute processes.
#[unsafe(no_mangle)]
extern "C" fn cusim_process_lists() -> u64 {
    LISTS.load(SeqCst)
}

/// The processes that use a device. As on real cards, their figures leave out managed memory, and
/// exported memory that they have released. As on GB10, an integrated device's include pinned memory.
fn processes(device: Device) -> Result<Vec<ProcessV2>> {
    let index = device.index()?;
    LISTS.fetch_add(1, SeqCst);
    let listed = accounts().members().filter_map(|member| {
        let held = member.held(index);
        let mut used = held.saturating_sub(member.managed(index).load(SeqCst));
        if settings().integrated {
            used += member.held(HOST);
        }
        let pid = member.pid().wrapping_add(settings().pid_offset);
        let is_user = held > 0 || member.contexts(index).load(SeqCst) > 0;
        is_user.then_some(ProcessV1 { pid, used })
    });
    let mut listed: Vec<_> = listed.collect();
    if settings().sandbox && !listed.is_empty() {
        let used = listed.iter().map(|process| process.used).sum();
        listed = vec![ProcessV1 { pid: 1, used }];
    }
    let outside_mig = |process| ProcessV2 {
        process,
        instances: [NO_INSTANCE; 2],
    };
    Ok(listed.into_iter().map(outside_mig).collect())
}

fn with_details(processes: Vec<ProcessV2>) -> impl ExactSizeIterator<Item = ProcessDetail> {
    processes.into_iter().map(|process| ProcessDetail {
        process,
        protected_bytes: 0,
    })
}

/// Whether the release is one of those whose `_v3` lists had the entries of the detailed list.
fn has_wide_entries() -> bool {
    let release = settings().driver_release.as_deref().unwrap_or_default();
    let minor = release
        .strip_prefix("535.")
        .and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    minor.is_some_and(|minor| (43..=98).contains(&minor))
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

    [nvmlDeviceGetComputeRunningProcesses_v2] fn(device: Device, count: Out<u32>, out: Out<ProcessV2>) {
        set_list(processes(device)?.into_iter(), &count, &out)
    }

    [nvmlDeviceGetComputeRunningProcesses_v3] fn(device: Device, count: Out<u32>, out: Out<ProcessV2>) {
        match has_wide_entries() {
            true => set_list(with_details(processes(device)?), &count, &out.cast()),
            false => set_list(processes(device)?.into_iter(), &count, &out),
        }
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
        set_list(with_details(processes), &list.at(2), &request.processes)
    }
}
