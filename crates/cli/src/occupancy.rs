//! Who occupies each device: the ledger's figures beside the driver's.

use crate::devices::{self, Devices};
use cuota_config::DeviceInfo;
use cuota_ledger::{AccountReport, GroupReport, MemberReport, Snapshot};
use cuota_policy::{Bytes, DeviceId};

/// An idle driver or an X server holds up to this much, which is not worth a wait or a warning.
pub const IDLE_USE: Bytes = Bytes::mib(32);

pub struct Occupancy {
    pub snapshot: Snapshot,
    /// One for each of the snapshot's devices.
    pub devices: Vec<DeviceUse>,
}

pub struct DeviceUse {
    pub info: DeviceInfo,
    pub used: Bytes,
    /// What processes under cuota hold.
    pub held: Bytes,
    /// What other programs hold. It is `None` where NVML cannot tell.
    pub outside: Option<Bytes>,
    /// What is reserved and not yet in use.
    pub reserved: Bytes,
    /// The part of `reserved` that programs outside cuota have taken.
    pub reserved_taken: Bytes,
}

impl Occupancy {
    /// This does not ask NVML for its list of processes, which is costly.
    pub fn read(devices: &Devices, snapshot: impl FnOnce(&[DeviceInfo]) -> Snapshot) -> Self {
        let infos = devices.infos();
        let free = || Vec::from_iter(infos.iter().map(|info| devices.free(info.id)));
        let (before, snapshot, after) = (free(), snapshot(&infos), free());
        // With only one reading, memory that changed hands meanwhile would pass for an outsider's.
        let larger = |at| before.get(at).max(after.get(at)).copied().flatten();
        let devices =
            (0..snapshot.devices.len()).map(|at| DeviceUse::of(&snapshot, at, larger(at)));
        Self {
            devices: devices.collect(),
            snapshot,
        }
    }
}

impl DeviceUse {
    fn of(snapshot: &Snapshot, at: usize, free: Option<Bytes>) -> Self {
        let info = snapshot.devices[at];
        let here = || accounts(snapshot).filter(|(_, account)| account.device == info.id);
        let held = here().map(|(_, account)| account.held).sum();
        let used = free.map_or(held, |free| info.total - free);
        let root = snapshot.groups.first();
        let reserved = root.map_or(Bytes::ZERO, |root| root.devices[at].promised);
        let is_guaranteed = |member: &MemberReport| {
            let has_min = |group: &&GroupReport| {
                !group.key.path.is_root() && group.devices[at].min > Bytes::ZERO
            };
            let mut groups = snapshot.groups.iter().filter(has_min);
            groups.any(|group| group.key.covers(member.user, &member.group))
        };
        // The owner of a reservation can get these back, so they do not count as lost.
        let reclaimable = here()
            .filter(|(member, _)| !is_guaranteed(member))
            .map(|(_, account)| account.usage.cached + account.usage.evictable)
            .sum();
        let taken = (reserved - (info.total - used) - reclaimable).min(used - held);
        Self {
            info,
            used,
            held,
            outside: free.map(|_| used - held),
            reserved,
            reserved_taken: if taken > IDLE_USE { taken } else { Bytes::ZERO },
        }
    }

    pub fn warning(&self, devices: &Devices) -> Option<String> {
        (self.reserved_taken > Bytes::ZERO).then(|| {
            format!(
                "programs outside cuota have taken {} of the memory reserved on {}, so a job can be refused within its reservation; `cuota status` lists them",
                self.reserved_taken,
                devices.label(self.info.id)
            )
        })
    }
}

/// Each CUDA process's account on each device. A job's own entry is left out, because it holds
/// memory only for the moment in which it reserves.
pub fn accounts(snapshot: &Snapshot) -> impl Iterator<Item = (&MemberReport, &AccountReport)> {
    let processes = snapshot.members.iter().filter(|member| !member.is_job);
    processes.flat_map(|member| member.accounts.iter().map(move |account| (member, account)))
}

/// A process that the driver lists on a device, and the ledger does not.
pub type Outsider = (DeviceId, devices::Process);

/// Asks NVML for its list of processes, which holds up every program on the machine's GPUs.
pub fn outsiders(snapshot: &Snapshot, devices: &Devices) -> Vec<Outsider> {
    let known =
        |(member, account): (&MemberReport, &AccountReport)| [member.pid, account.usage.nvml_pid];
    let members: Vec<_> = accounts(snapshot).flat_map(known).flatten().collect();
    let listed = |device: &DeviceInfo| {
        let id = device.id;
        devices
            .processes(id)
            .into_iter()
            .map(move |process| (id, process))
    };
    let all = snapshot.devices.iter().flat_map(listed);
    all.filter(|(_, process)| !members.contains(&process.pid))
        .collect()
}
