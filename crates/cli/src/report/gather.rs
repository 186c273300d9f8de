//! Fills in a report from the ledger and the driver.

use super::{
    Device, Gpu, Group, GroupUse, Identity, Need, Outsider, Process, Relocation, Report, Waiter,
    WouldRefuse,
};
use crate::devices::{self, Devices};
use crate::error::Result;
use crate::escapes::Search;
use crate::occupancy::{self, DeviceUse, Occupancy, accounts};
use crate::words::Obstacle;
use crate::{procfs, settings};
use cuota_config::{DeviceInfo, user_name};
use cuota_ledger::{self as ledger, AccountReport, MemberReport, Observer, Snapshot};
use cuota_policy::{Bytes, DeviceId, pressure::Pressure};
use std::time::SystemTime;

pub struct Source {
    pub observer: Observer,
    pub devices: Devices,
    /// Mistakes in the settings, and why there is no driver.
    problems: Vec<String>,
}

fn seconds_since(time: SystemTime) -> f64 {
    time.elapsed().unwrap_or_default().as_millis() as f64 / 1e3
}

impl Source {
    pub fn open() -> Result<Self> {
        Self::with(Devices::find())
    }

    /// Reads the settings afresh, for devices that have been looked for already.
    pub fn with(devices: Result<Devices>) -> Result<Self> {
        let (settings, mut problems) = settings::load();
        let observer = Observer::open(&settings)?;
        let devices = devices.map_err(|error| problems.push(error.message));
        Ok(Self {
            observer,
            devices: devices.unwrap_or_default(),
            problems,
        })
    }

    pub fn report(&self) -> Report {
        let Occupancy { snapshot, devices } =
            Occupancy::read(&self.devices, |infos| self.observer.snapshot(infos));
        let outsiders = occupancy::outsiders(&snapshot, &self.devices);
        let escaped = Search::new(&snapshot, &self.devices, &outsiders).all();
        let jobs = snapshot.members.iter().filter(|member| member.is_job);
        let is_running =
            |job: &&MemberReport| snapshot.queue.iter().all(|waiter| waiter.job.id != job.id);
        let mut problems = self.problems.clone();
        problems.extend(snapshot.problems.iter().map(ToString::to_string));
        problems.extend(escaped.iter().map(|escape| escape.message.clone()));
        problems.extend(
            devices
                .iter()
                .filter_map(|device| device.warning(&self.devices)),
        );
        let (groups, queue) = (snapshot.groups.iter(), (1..).zip(&snapshot.queue));
        Report {
            version: 1,
            shared: snapshot.is_shared,
            devices: devices.iter().map(|device| self.device(device)).collect(),
            groups: groups.map(|group| self.group(&snapshot, group)).collect(),
            jobs: jobs.filter(is_running).map(identity).collect(),
            processes: accounts(&snapshot)
                .map(|(member, account)| self.process(member, account))
                .collect(),
            outside: outsiders
                .iter()
                .map(|outsider| self.outsider(outsider))
                .collect(),
            escaped,
            queue: queue.map(|(place, job)| self.waiter(place, job)).collect(),
            problems,
        }
    }

    fn gpu(&self, id: DeviceId) -> Gpu {
        Gpu {
            gpu: self.devices.get(id).map(|device| device.index),
            uuid: id.to_string(),
        }
    }

    fn device(&self, device: &DeviceUse) -> Device {
        let DeviceInfo { id, total, .. } = device.info;
        let available = total - device.used - device.reserved;
        Device {
            at: self.gpu(id),
            name: self.devices.get(id).map(|device| device.name.clone()),
            total_bytes: total,
            used_bytes: device.used,
            held_bytes: device.held,
            outside_bytes: device.outside,
            unused_reserved_bytes: device.reserved,
            reserved_taken_bytes: device.reserved_taken,
            available_bytes: available,
            pressure: Pressure::of(available, total, false),
            utilisation_percent: self.devices.utilisation(id),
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
            reserved_bytes: here.is_reservation.then_some(here.min),
            would_refuse: WouldRefuse::from(here.history.would_refuse),
        };
        let uses = snapshot.devices.iter().zip(&group.devices);
        let parent = group.parent.map(|parent| &snapshot.groups[parent]);
        Group {
            name: group.name.clone(),
            parent: parent.map(|parent| parent.name.clone()),
            depth: group.depth,
            standing: group.standing.is_some(),
            processes: group.processes,
            total_max_bytes: group.total_max,
            lend: group.standing.as_ref().and_then(|limits| limits.lend) == Some(true),
            expires_in_seconds: group.expires_in().map(|time| time.as_secs()),
            devices: uses.map(use_of).collect(),
        }
    }

    fn process(&self, member: &MemberReport, account: &AccountReport) -> Process {
        let (usage, moves) = (account.usage, account.usage.relocation);
        let obstacle = Obstacle::of(&usage);
        Process {
            who: identity(member),
            at: self.gpu(account.device),
            pool: usage.pool,
            held_bytes: account.held,
            live_bytes: usage.live,
            cached_bytes: usage.cached,
            tensor_bytes: usage.framework.map(|it| it.tensors),
            framework_cached_bytes: usage.framework.map(|it| it.cached),
            framework_problem: Some(usage.framework_problem.as_str().to_owned())
                .filter(|name| !name.is_empty()),
            peak_bytes: usage.peak.max(account.held),
            limit_bytes: usage.limit,
            idle_seconds: usage.last_active.map(seconds_since),
            pressure: usage.pressure,
            refusals: account.refusals,
            calls_served: usage.calls_served,
            driver_calls: usage.driver_calls,
            suspended: usage.suspended,
            evicted_bytes: usage.evicted,
            evictable_bytes: usage.evictable,
            guarded_bytes: usage.guarded,
            checkpointed: usage.checkpointed > Bytes::ZERO,
            swapped_bytes: usage.swapped,
            turn: usage.turn.takes_turns().then(|| super::Turn {
                state: match usage.turn {
                    turn if turn.ticket.is_some() => "waiting",
                    _ if usage.suspended => "moved-out",
                    turn if turn.is_idle() => "idle",
                    _ => "has-gpu",
                },
                slice_left_seconds: usage
                    .turn
                    .slice
                    .saturating_sub(usage.turn.used)
                    .as_secs_f64(),
                needs_bytes: usage.turn.needs,
                waited_seconds: usage.turn.waited.as_secs_f64(),
            }),
            relocation: Relocation {
                moved_bytes: moves.moved,
                returned_bytes: moves.returned,
                sparse_bytes: usage.sparse,
                pauses: moves.pauses,
                pause_seconds: moves.total_pause.as_secs_f64(),
                longest_pause_seconds: moves.longest_pause.as_secs_f64(),
                obstacle: obstacle.as_ref().map(|obstacle| obstacle.name),
                obstacle_reason: obstacle.map(|obstacle| obstacle.reason),
            },
        }
    }

    fn outsider(
        &self,
        &(device, devices::Process { pid, used }): &occupancy::Outsider,
    ) -> Outsider {
        Outsider {
            pid,
            at: self.gpu(device),
            user: procfs::owner(pid).map(user_name),
            command: procfs::command_line(pid),
            used_bytes: used,
        }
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
            gpus: waiter.request.count,
            candidates: waiter.request.candidates.iter().map(need).collect(),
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
        container: member.container.clone(),
        age_seconds: seconds_since(member.started),
    }
}
