//! Joins the ledger's view with the driver's.

use super::{
    Device, Gpu, Group, GroupUse, Identity, Need, Outsider, Process, Relocation, Report, Waiter,
};
use crate::devices::{self, Devices};
use crate::error::Result;
use crate::procfs;
use crate::words::Obstacle;
use cuota_ledger::{
    self as ledger, DeviceInfo, MemberReport, Observer, SeatReport, Settings, Snapshot, user_name,
};
use cuota_policy::{Bytes, DeviceId, pressure::Pressure};
use std::time::SystemTime;

pub struct Source {
    observer: Observer,
    devices: Devices,
    /// Why there are no devices but those that the ledger knows.
    driver_problem: Option<String>,
}

/// By CUDA processes. A job's own entry holds memory only for the moment in which it reserves.
pub fn held_on(snapshot: &Snapshot, device: DeviceId) -> Bytes {
    seats(snapshot)
        .filter(|(_, seat)| seat.device == device)
        .map(|(_, seat)| seat.held)
        .sum()
}

/// The processes that the driver lists on the device and the ledger does not.
pub fn outsiders(
    snapshot: &Snapshot,
    devices: &Devices,
    device: DeviceId,
) -> Vec<devices::Process> {
    let is_member = |pid| {
        let is_it = |(member, seat): (&MemberReport, &SeatReport)| {
            [member.pid, seat.usage.nvml_pid].contains(&Some(pid))
        };
        seats(snapshot).any(is_it)
    };
    let mut listed = devices.processes(device);
    listed.retain(|process| !is_member(process.pid));
    listed
}

fn seats(snapshot: &Snapshot) -> impl Iterator<Item = (&MemberReport, &SeatReport)> {
    let processes = snapshot.members.iter().filter(|member| !member.is_job);
    processes.flat_map(|member| member.seats.iter().map(move |seat| (member, seat)))
}

fn seconds_since(time: SystemTime) -> f64 {
    time.elapsed().unwrap_or_default().as_millis() as f64 / 1e3
}

impl Source {
    /// Works whatever is wrong with the settings, since that is when people look.
    pub fn open() -> Result<Self> {
        let observer = Observer::open(&Settings::load_leniently())?;
        let (devices, driver_problem) = match Devices::find() {
            Ok(devices) => (devices, None),
            Err(error) => (Devices::default(), Some(error.message)),
        };
        Ok(Self {
            observer,
            devices,
            driver_problem,
        })
    }

    pub fn report(&self) -> Report {
        let snapshot = self.observer.snapshot(&self.devices.infos());
        let devices = snapshot.devices.iter().enumerate();
        let jobs = snapshot.members.iter().filter(|member| member.is_job);
        let is_running =
            |job: &&MemberReport| snapshot.queue.iter().all(|waiter| waiter.job.id != job.id);
        let problems = snapshot.problems.iter().map(ToString::to_string);
        Report {
            version: 1,
            shared: snapshot.is_shared,
            devices: devices
                .map(|(at, device)| self.device(&snapshot, at, device))
                .collect(),
            groups: snapshot
                .groups
                .iter()
                .map(|group| self.group(&snapshot, group))
                .collect(),
            jobs: jobs.filter(is_running).map(identity).collect(),
            processes: seats(&snapshot)
                .map(|(member, seat)| self.process(member, seat))
                .collect(),
            outside: snapshot
                .devices
                .iter()
                .flat_map(|device| self.outside(&snapshot, device.id))
                .collect(),
            queue: (1..)
                .zip(&snapshot.queue)
                .map(|(place, waiter)| self.waiter(place, waiter))
                .collect(),
            problems: self
                .driver_problem
                .iter()
                .cloned()
                .chain(problems)
                .collect(),
        }
    }

    fn gpu(&self, id: DeviceId) -> Gpu {
        Gpu {
            gpu: self.devices.get(id).map(|device| device.index),
            uuid: id.to_string(),
        }
    }

    fn device(
        &self,
        snapshot: &Snapshot,
        at: usize,
        &DeviceInfo { id, total, .. }: &DeviceInfo,
    ) -> Device {
        let held = held_on(snapshot, id);
        let measured = self.devices.free(id).map(|free| total - free);
        let reserved = snapshot
            .groups
            .first()
            .map_or(Bytes::ZERO, |root| root.devices[at].promised);
        let used = measured.unwrap_or(held);
        let available = total - used - reserved;
        Device {
            at: self.gpu(id),
            name: self.devices.get(id).map(|device| device.name.clone()),
            total_bytes: total,
            used_bytes: used,
            held_bytes: held,
            outside_bytes: measured.map(|used| used - held),
            unused_reserved_bytes: reserved,
            available_bytes: available,
            pressure: Pressure::of(available, total, false),
        }
    }

    fn group(&self, snapshot: &Snapshot, group: &ledger::GroupReport) -> Group {
        let use_of = |(device, here): (&DeviceInfo, &ledger::GroupUse)| GroupUse {
            at: self.gpu(device.id),
            capacity_bytes: here.capacity,
            current_bytes: here.current,
            peak_bytes: here.history.peak,
            max_bytes: here.max,
            min_bytes: here.min,
            low_bytes: here.low,
            refusals: here.history.refusals,
            limit_hits: here.history.refused,
        };
        Group {
            name: group.name.clone(),
            parent: group
                .parent
                .map(|parent| snapshot.groups[parent].name.clone()),
            depth: group.depth,
            standing: group.standing.is_some(),
            processes: group.processes,
            total_max_bytes: group.total_max,
            lend: group
                .standing
                .as_ref()
                .is_some_and(|limits| limits.lend == Some(true)),
            devices: snapshot
                .devices
                .iter()
                .zip(&group.devices)
                .map(use_of)
                .collect(),
        }
    }

    fn process(&self, member: &MemberReport, seat: &SeatReport) -> Process {
        let (usage, moves, obstacle) =
            (seat.usage, seat.usage.relocation, Obstacle::of(&seat.usage));
        Process {
            who: identity(member),
            at: self.gpu(seat.device),
            pool: usage.pool,
            held_bytes: seat.held,
            live_bytes: usage.live,
            cached_bytes: usage.cached,
            peak_bytes: usage.peak.max(seat.held),
            limit_bytes: usage.limit,
            idle_seconds: usage.last_active.map(seconds_since),
            pressure: usage.pressure,
            refusals: seat.refusals,
            calls_served: usage.calls_served,
            driver_calls: usage.driver_calls,
            suspended: usage.suspended,
            evicted_bytes: usage.evicted,
            evictable_bytes: usage.evictable,
            guarded_bytes: usage.guarded,
            relocation: Relocation {
                moved_bytes: moves.moved,
                returned_bytes: moves.returned,
                sparse_bytes: usage.sparse,
                pauses: moves.pauses,
                pause_seconds: moves.total_pause.as_secs_f64(),
                longest_pause_seconds: moves.longest_pause.as_secs_f64(),
                obstacle: obstacle.map(|obstacle| obstacle.name),
                obstacle_reason: obstacle.map(|obstacle| obstacle.reason),
            },
        }
    }

    fn outside(&self, snapshot: &Snapshot, device: DeviceId) -> Vec<Outsider> {
        let outsider = |devices::Process { pid, used }| Outsider {
            pid,
            at: self.gpu(device),
            user: procfs::owner(pid).map(user_name),
            command: procfs::command_line(pid),
            used_bytes: used,
        };
        outsiders(snapshot, &self.devices, device)
            .into_iter()
            .map(outsider)
            .collect()
    }

    fn waiter(&self, place: usize, waiter: &ledger::Waiter) -> Waiter {
        let need = |&(device, bytes): &(DeviceId, Bytes)| Need {
            at: self.gpu(device),
            bytes,
        };
        Waiter {
            place,
            who: identity(&waiter.job),
            waited_seconds: seconds_since(waiter.since),
            gpus: waiter.wish.count,
            candidates: waiter.wish.candidates.iter().map(need).collect(),
        }
    }
}

fn identity(member: &MemberReport) -> Identity {
    Identity {
        id: format!("{:016x}", member.id),
        pid: member.pid,
        user: user_name(member.user),
        group: member.group.to_string(),
        command: member.command.clone(),
        age_seconds: seconds_since(member.started),
    }
}
