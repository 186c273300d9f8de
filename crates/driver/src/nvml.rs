//! Safe calls to NVML, which may be missing or have no figures.

use crate::abi::nvml::{MemoryV2, Process, ProcessV2};
use crate::abi::{NvmlDevice, Outcome, Ptr, Status, ask, ask_text};
use crate::library::Library;
use crate::table::{self, real};
use cuota_policy::{Bytes, DeviceId};

/// NVML's handle for a GPU or a MIG instance. Starts NVML if it is not running.
pub fn device(id: DeviceId) -> Option<NvmlDevice> {
    let by_name = |prefix| {
        let mut name = format!("{id}\0").replacen("GPU", prefix, 1).into_bytes();
        // SAFETY: the name is a C string.
        ask(|out| unsafe { real::nvmlDeviceGetHandleByUUID(Ptr::to_first(&mut name), out) })
    };
    let found = match by_name("GPU") {
        Err(Status::NVML_UNINITIALIZED) if real::nvmlInit_v2().succeeded() => by_name("GPU"),
        found => found,
    };
    found.or_else(|_| by_name("MIG")).ok()
}

/// Takes a reference of cuota's own, so that the program's `nvmlShutdown` does not stop NVML under it.
/// Call it with no lock held: it waits for the loader, and so for any constructor that is using CUDA.
pub fn start() -> bool {
    let started = real::nvmlInit_v2().succeeded();
    table::look_up_all(Library::Nvml);
    started
}

pub fn uuid(device: NvmlDevice) -> Option<DeviceId> {
    // SAFETY: the buffer has this size.
    DeviceId::parse(
        &ask_text(|out, size| unsafe { real::nvmlDeviceGetUUID(device, out, size) }).ok()?,
    )
}

pub fn name(device: NvmlDevice) -> Outcome<String> {
    // SAFETY: the buffer has this size.
    ask_text(|out, size| unsafe { real::nvmlDeviceGetName(device, out, size) })
}

/// Every GPU, in NVML's order.
pub fn all_devices() -> Vec<DeviceId> {
    let handles =
        (0..).map_while(|index| ask(|out| real::nvmlDeviceGetHandleByIndex_v2(index, out)).ok());
    handles
        .map(|handle| uuid(handle).unwrap_or_default())
        .collect()
}

/// Free and total memory, as CUDA counts them: without what the driver reserves.
pub fn memory(device: NvmlDevice) -> Option<(Bytes, Bytes)> {
    let mut v2 = MemoryV2 {
        version: MemoryV2::VERSION,
        ..MemoryV2::default()
    };
    let (free, total) = match real::nvmlDeviceGetMemoryInfo_v2(device, (&mut v2).into()).ok() {
        Ok(()) => (Bytes(v2.free), Bytes(v2.total) - Bytes(v2.reserved)),
        Err(_) => ask(|out| real::nvmlDeviceGetMemoryInfo(device, out))
            .map(|v1| (Bytes(v1.free), Bytes(v1.total)))
            .ok()?,
    };
    (total > Bytes::ZERO).then_some((free, total))
}

/// A whole process list, which may grow between the question about its size and the next.
pub fn list<const N: usize>(
    mut query: impl FnMut(Ptr<u32>, Ptr<Process<N>>) -> Status,
) -> Outcome<Vec<Process<N>>> {
    let mut count: u32 = 32;
    for _ in 0..8 {
        count = count.saturating_mul(2).min(1 << 16);
        let mut entries = vec![Process::default(); count as usize];
        match query((&mut count).into(), Ptr::to_first(&mut entries)).ok() {
            Ok(()) => {
                entries.truncate(count as usize);
                return Ok(entries);
            }
            Err(Status::NVML_INSUFFICIENT_SIZE) => count = count.max(entries.len() as u32),
            Err(status) => return Err(status),
        }
    }
    Err(Status::NVML_INSUFFICIENT_SIZE)
}

/// The lists below use version 2, because drivers 535.54 to 535.98 write larger entries through version 3.
type ListV2 = unsafe fn(NvmlDevice, Ptr<u32>, Ptr<ProcessV2>) -> Status;

fn list_v2(device: NvmlDevice, query: ListV2) -> Option<Vec<ProcessV2>> {
    // SAFETY: `list` passes room for as many entries as it says.
    list(|count, out| unsafe { query(device, count, out) }).ok()
}

pub fn compute_processes(device: NvmlDevice) -> Option<Vec<ProcessV2>> {
    list_v2(device, real::nvmlDeviceGetComputeRunningProcesses_v2)
}

pub fn graphics_processes(device: NvmlDevice) -> Option<Vec<ProcessV2>> {
    list_v2(device, real::nvmlDeviceGetGraphicsRunningProcesses_v2)
}

/// Under MPS, the process that NVML lists is the server, which holds every client's memory.
pub fn has_mps_clients(device: NvmlDevice) -> bool {
    let clients = list_v2(device, real::nvmlDeviceGetMPSComputeRunningProcesses_v2);
    clients.is_some_and(|clients| !clients.is_empty())
}
