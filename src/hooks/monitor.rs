//! What NVML says about memory and processes: the same as CUDA, also in a process that has no CUDA.

use super::EarlyCall;
use crate::accounts::{Device, Refresh, shared_bounds};
use crate::process;
use crate::shim::Shim;
use cuota_config::{DeviceInfo, Settings, current_user};
use cuota_driver::abi::nvml::{
    Memory, MemoryV2, Process, ProcessDetail, ProcessDetails, ProcessV2,
};
use cuota_driver::abi::{NvmlDevice, Outcome, Ptr, Status, ask_text};
use cuota_driver::dl::Function;
use cuota_driver::table::Entry;
use cuota_driver::{nvml, real};
use cuota_ledger::{Observer, Peer};
use cuota_policy::view::Bounds;
use cuota_policy::{Bytes, DeviceId, visible};

/// A device as this process is allowed to see it.
struct DeviceView {
    bounds: Bounds,
    reclaimable: Bytes,
    /// Who uses the memory that counts against the smallest limit.
    users: Vec<Peer>,
}

/// `None` leaves NVML's answer as it is.
fn device_view(call: &EarlyCall, handle: NvmlDevice) -> Option<DeviceView> {
    let settings = (call.load_settings)()
        .filter(|settings| settings.nvml_real != Some(true) && !settings.observe_only)?;
    let id = nvml::uuid(handle)?;
    let shim = call.shim.filter(|_| !process::exiting());
    match shim.and_then(|shim| Some((shim, shim.accounts.device_with_id(id)?))) {
        Some((shim, device)) => view_with_account(shim, device, handle),
        None => {
            let mut view = view_without_account(settings, handle, id, shim.is_some())?;
            // The machine's monitor is shown no limit, and still gets the PIDs of its own namespace.
            if call.shim.is_none() && settings.watches_the_machine(current_user()) {
                view.bounds =
                    shared_bounds(view.bounds.device_total, view.bounds.device_free, None);
            }
            Some(view)
        }
    }
}

/// This and the next function are kept out of line, so that a small stack never holds the locals of both.
#[inline(never)]
fn view_with_account(shim: &Shim, device: &Device, handle: NvmlDevice) -> Option<DeviceView> {
    device.refresh(Refresh::Careful);
    let memory = || nvml::memory(handle).ok_or(Status::UNKNOWN);
    let (bounds, reclaimable) = shim.reported_bounds(device, memory).ok()?;
    let peers = device.ledger.map(|(member, account)| member.peers(account));
    let own = Peer {
        pid: Some(std::process::id()),
        nvml_pid: device.nvml_pid(),
        held: bounds.charged,
        live: bounds.charged - reclaimable,
        cached: reclaimable,
        is_self: true,
    };
    let others = peers.into_iter().flatten().filter(|peer| !peer.is_self);
    let users = others.chain([own]).collect();
    Some(DeviceView {
        bounds,
        reclaimable,
        users,
    })
}

/// For a device on which this process has no account. `hidden` says that CUDA does not show it.
#[inline(never)]
fn view_without_account(
    settings: &Settings,
    handle: NvmlDevice,
    id: DeviceId,
    hidden: bool,
) -> Option<DeviceView> {
    let mut settings = Box::new(settings.clone());
    let all = nvml::all_devices();
    if settings.wants_device_list() {
        settings.set_device_list(&all);
    }
    let (free, total) = nvml::memory(handle)?;
    let listed = std::env::var("CUDA_VISIBLE_DEVICES").ok();
    let ordinal = visible::ordinal(&all, listed.as_deref(), id).filter(|_| !hidden);
    let info = DeviceInfo { id, ordinal, total };
    let observer = Observer::open(&settings).ok().map(Box::new);
    let view = observer
        .as_ref()
        .map(|observer| observer.view(info, Some(free)));
    let bounds = Bounds {
        floor: settings.floor.resolve(total, free),
        limit: settings.max.for_device(&info),
        ..shared_bounds(total, Some(free), view)
    };
    let users = observer
        .map(|observer| observer.peers(info))
        .unwrap_or_default();
    Some(DeviceView {
        bounds,
        reclaimable: Bytes::ZERO,
        users,
    })
}

impl DeviceView {
    /// A limit at or above the device hides no memory and no process.
    fn is_narrowed(&self) -> bool {
        self.bounds.total() < self.bounds.device_total
    }

    /// Total and free, given NVML's own total, which includes what the driver reserves.
    fn figures(&self, total: u64) -> (u64, u64) {
        let total = if self.is_narrowed() {
            self.bounds.told_total().0
        } else {
            total.saturating_add(self.bounds.swap.0)
        };
        (total, self.bounds.told_free(self.reclaimable).0.min(total))
    }

    /// Under a limit, only those who share it are listed. PIDs are those of the caller's namespace.
    /// A cache counts as free, so not as anyone's use.
    fn filter<const N: usize>(&self, listed: Vec<Process<N>>, is_compute: bool) -> Vec<Process<N>> {
        let is = |peer: &Peer, entry: &Process<N>| peer.nvml_pid.or(peer.pid) == Some(entry.pid);
        let in_use = |peer: &Peer| match peer.is_self {
            true => (peer.held - peer.cached).0,
            false => peer.held.0,
        };
        if !self.is_narrowed() {
            let visible = self.users.iter().filter(|peer| peer.pid.is_some());
            // A sandbox's one entry stands for all of its processes.
            let own_entries = |entry: Process<N>| {
                let users: Vec<_> = visible.clone().filter(|peer| is(peer, &entry)).collect();
                let each = users.iter().map(|peer| {
                    let is_exact = users.len() == 1 && !peer.is_self;
                    let mut own = if is_exact {
                        entry
                    } else {
                        entry.using(in_use(peer))
                    };
                    own.pid = peer.pid.unwrap_or(entry.pid);
                    own
                });
                let unknown = users.is_empty().then_some(entry);
                each.chain(unknown).collect::<Vec<_>>()
            };
            return listed.into_iter().flat_map(own_entries).collect();
        }
        let alone = self.bounds.limit == Some(self.bounds.total())
            && self.bounds.limit != self.bounds.group_limit;
        let sharing = self
            .users
            .iter()
            .filter(|peer| (peer.is_self || !alone) && peer.held > Bytes::ZERO);
        let entries = sharing.filter_map(|peer| {
            let known = listed.iter().find(|entry| is(peer, entry)).copied();
            let mut entry = known
                .or(is_compute.then(Process::default))?
                .using(in_use(peer));
            entry.pid = peer.pid.or(peer.nvml_pid)?;
            Some(entry)
        });
        entries.collect()
    }
}

pub fn memory(call: &EarlyCall, device: NvmlDevice, out: Ptr<Memory>) -> Outcome {
    call.forward()?;
    if let (Some(real), Some(view)) = (out.get(), device_view(call, device)) {
        let (total, free) = view.figures(real.total);
        out.set(Memory {
            total,
            free,
            used: total - free,
        });
    }
    Ok(())
}

pub fn memory_v2(call: &EarlyCall, device: NvmlDevice, out: Ptr<MemoryV2>) -> Outcome {
    call.forward()?;
    if let (Some(real), Some(view)) = (out.get(), device_view(call, device)) {
        let (total, free) = view.figures(real.total);
        let reserved = real.reserved * u64::from(!view.is_narrowed());
        let used = (total - free).saturating_sub(reserved);
        out.set(MemoryV2 {
            total,
            reserved,
            free,
            used,
            ..real
        });
    }
    Ok(())
}

/// Follows NVML's protocol: the count is always written, and a list that is too short is an error.
fn deliver<const N: usize>(
    entries: &[Process<N>],
    count: Ptr<u32>,
    out: Ptr<Process<N>>,
) -> Outcome {
    let room = count.get().unwrap_or_default() as usize;
    if entries.len() <= room && !entries.is_empty() && out.is_null() {
        return Err(Status::NVML_INVALID_ARGUMENT);
    }
    count.set(entries.len() as u32);
    if entries.len() > room {
        return Err(Status::NVML_INSUFFICIENT_SIZE);
    }
    // SAFETY: the caller has said that there is room for this many.
    unsafe { out.items(entries.len()) }
        .zip(entries)
        .for_each(|(slot, entry)| slot.set(*entry));
    Ok(())
}

pub fn processes<const N: usize>(
    call: &EarlyCall,
    device: NvmlDevice,
    count: Ptr<u32>,
    out: Ptr<Process<N>>,
) -> Outcome {
    let Some(view) = device_view(call, device).filter(|_| !count.is_null()) else {
        return call.forward();
    };
    let listed = nvml::list(|count, out| list_through(call.entry, device, count, out))?;
    let is_compute = call.entry.name() == "nvmlDeviceGetComputeRunningProcesses";
    deliver(&view.filter(listed, is_compute), count, out)
}

/// A `_v3` list. Drivers 535.43 to 535.98 give it the longer entries of the detailed list.
pub fn processes_v3(
    call: &EarlyCall,
    device: NvmlDevice,
    count: Ptr<u32>,
    out: Ptr<ProcessV2>,
) -> Outcome {
    if !has_long_entries() {
        return processes(call, device, count, out);
    }
    // SAFETY: the driver would write entries of this size, so the caller has room for them.
    processes(call, device, count, unsafe { out.cast::<ProcessDetail>() })
}

fn has_long_entries() -> bool {
    // SAFETY: the buffer has this size.
    let release = ask_text(|out, size| unsafe { real::nvmlSystemGetDriverVersion(out, size) });
    let release = release.unwrap_or_default();
    let mut numbers = release.split('.').map(str::parse::<u32>);
    matches!(
        (numbers.next(), numbers.next()),
        (Some(Ok(535)), Some(Ok(43..=98)))
    )
}

fn list_through<const N: usize>(
    entry: Entry,
    device: NvmlDevice,
    count: Ptr<u32>,
    out: Ptr<Process<N>>,
) -> Status {
    type Signature<const N: usize> =
        unsafe extern "C" fn(NvmlDevice, Ptr<u32>, Ptr<Process<N>>) -> Status;
    // SAFETY: this is the signature with which the program has just called that entry point.
    entry.invoke(|function| unsafe {
        std::mem::transmute::<Function, Signature<N>>(function)(device, count, out)
    })
}

pub fn process_details(call: &EarlyCall, device: NvmlDevice, list: Ptr<ProcessDetails>) -> Outcome {
    let (Some(mut asked), Some(view)) = (list.get(), device_view(call, device)) else {
        return call.forward();
    };
    let listed = nvml::list(|count, entries| {
        let mut own = ProcessDetails {
            version: asked.version,
            mode: asked.mode,
            count: count.get().unwrap_or_default(),
            entries,
        };
        // SAFETY: `nvml::list` passes room for as many entries as it says.
        let status =
            unsafe { real::nvmlDeviceGetRunningProcessDetailList(device, (&mut own).into()) };
        count.set(own.count);
        status
    })?;
    let entries = view.filter(listed, asked.mode == 0);
    let outcome = deliver(&entries, (&mut asked.count).into(), asked.entries);
    list.set(asked);
    outcome
}
