//! Works out, from one snapshot of the ledger, how much room each job in the queue has under each limit.

use crate::devices::Devices;
use crate::occupancy::{self, DeviceUse, Occupancy};
use crate::{history, procfs};
use cuota_ledger::{
    AccountReport, Cause, GroupReport, Job, MemberReport, Refusal, ReservationRequest, Snapshot,
    Waiter,
};
use cuota_policy::admission::{Applicant, Bound, Candidate};
use cuota_policy::{Bytes, DeviceId};

/// A waiter looks for room several times a second, so one that has not for this long is not running.
const WAITER_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

/// Waiters further back in a lane than this are taken not to start yet, so no room is kept for them.
const WAITERS_PER_LANE: usize = 32;

pub struct Headroom {
    snapshot: Snapshot,
    devices: Vec<DeviceUse>,
    /// The entry of this process's own job.
    own: MemberReport,
}

/// One limit on a job, both as admission sees it and as a refusal would explain it.
struct Constraint {
    bound: Bound,
    refusal: Refusal,
}

impl Headroom {
    /// Returns `None` while the ledger does not show the job, as it may just after its files were deleted.
    pub fn read(job: &Job, devices: &Devices) -> Option<Self> {
        let Occupancy { snapshot, devices } = Occupancy::read(devices, |infos| {
            job.snapshot_with_backlog(infos, WAITERS_PER_LANE)
        });
        let is_own = |member: &&MemberReport| member.is_job && member.group == *job.group();
        let own = snapshot.members.iter().find(is_own)?.clone();
        Some(Self {
            snapshot,
            devices,
            own,
        })
    }

    /// The waiters in front of this job. One that is stopped keeps its place, but no room.
    pub fn ahead(&self) -> Vec<&Waiter> {
        let queue = self.snapshot.queue.iter();
        let ahead = queue.take_while(|waiter| !self.is_own(waiter));
        let mut frozen_lanes = Vec::new();
        let is_running = |waiter: &&Waiter| {
            if waiter.job.pid.is_some_and(procfs::is_stopped) {
                return false;
            }
            // A waiter in another PID namespace, or frozen with its container, can only be seen to stop
            // polling. Those behind it in its lane sleep on.
            if waiter.last_seen.elapsed().unwrap_or_default() > WAITER_TIMEOUT {
                frozen_lanes.push(waiter.lane);
                return false;
            }
            !(waiter.is_asleep && frozen_lanes.contains(&waiter.lane))
        };
        ahead.filter(is_running).collect()
    }

    fn is_own(&self, waiter: &Waiter) -> bool {
        (waiter.job.user, &waiter.job.group) == (self.own.user, &self.own.group)
    }

    /// Whether a job has been charged for a reservation and is still in the queue, so that it counts twice.
    pub fn is_changing(&self) -> bool {
        let queue = self.snapshot.queue.iter();
        let mut accounts = queue.flat_map(|waiter| &waiter.job.accounts);
        accounts.any(|account| account.held > Bytes::ZERO)
    }

    /// The most room that the processes in the group that refused would make, if each gave back `part`.
    pub fn releasable(&self, refusal: &Refusal, part: fn(&AccountReport) -> Bytes) -> Bytes {
        let counts = |device| refusal.cause == Cause::TotalMax || device == refusal.device.id;
        let of_member = |(member, account): (&MemberReport, &AccountReport)| {
            // What another job gives back inside its reservation is still kept for it.
            let is_other_job = |group: &&GroupReport| {
                let name = group.key.path.names().last();
                name.is_some_and(history::is_job)
                    && !group.key.covers(self.own.user, &self.own.group)
            };
            let jobs = self
                .enclosing(member)
                .map(|(_, group)| group)
                .filter(is_other_job);
            let at = self
                .devices
                .iter()
                .position(|on| on.info.id == account.device);
            let uses = jobs.filter_map(|job| Some(job.devices[at?]));
            uses.map(|here| here.current - here.min)
                .fold(part(account), Bytes::min)
        };
        occupancy::accounts(&self.snapshot)
            .filter(|(member, _)| refusal.group.covers(member.user, &member.group))
            .filter(|(_, account)| counts(account.device))
            .map(of_member)
            .sum()
    }

    pub fn own_applicant(&self, request: &ReservationRequest) -> Applicant {
        self.applicant(&self.own, request)
    }

    pub fn applicant(&self, job: &MemberReport, request: &ReservationRequest) -> Applicant {
        let candidate = |&(device, need): &(DeviceId, Bytes)| {
            let limits = self.limits(job, device, need).into_iter();
            let bounds = limits.map(|constraint| constraint.bound);
            Candidate {
                device,
                need,
                bounds: bounds.collect(),
            }
        };
        let candidates = request.candidates.iter().map(candidate).collect();
        Applicant {
            count: request.count as usize,
            candidates,
            lane: None,
        }
    }

    /// The lowest group, or else the device, that has no room for this job.
    pub fn refusal(&self, device: DeviceId, need: Bytes) -> Option<Refusal> {
        let limits = self.limits(&self.own, device, need).into_iter();
        limits
            .map(|constraint| constraint.refusal)
            .find(|refusal| refusal.room < need)
    }

    /// The group around this job with the smallest limit over all devices.
    pub fn tightest_total(&self) -> Option<(&GroupReport, Bytes)> {
        let totals = self
            .enclosing(&self.own)
            .filter_map(|(_, group)| Some((group, group.total_max?)));
        totals.min_by_key(|(_, total)| *total)
    }

    /// Lists the groups that contain the job, from the innermost to the root.
    fn enclosing(&self, job: &MemberReport) -> impl Iterator<Item = (usize, &GroupReport)> {
        let groups = self.snapshot.groups.iter().enumerate().rev();
        groups.filter(|(_, group)| group.key.covers(job.user, &job.group))
    }

    fn limits(&self, job: &MemberReport, device: DeviceId, need: Bytes) -> Vec<Constraint> {
        let Some(at) = self.devices.iter().position(|on| on.info.id == device) else {
            return Vec::new();
        };
        let (device, mut limits) = (self.devices[at].info, Vec::new());
        // The job may draw on the unused guarantees of the groups that it is in.
        let mut drawable = Bytes::ZERO;
        let is_guaranteed = self
            .enclosing(job)
            .any(|(index, _)| self.unused(index, at) >= need.max(Bytes(1)));
        for (index, group) in self.enclosing(job) {
            let here = group.devices[at];
            let unused = self.unused(index, at);
            drawable += unused;
            let all_devices = |figure: fn(&cuota_ledger::GroupUse) -> Bytes| {
                group.devices.iter().map(figure).sum::<Bytes>()
            };
            let ends_here = is_guaranteed && unused >= need;
            let used = here.current + self.devices[at].outside.unwrap_or_default();
            #[rustfmt::skip]
            let ceilings = [
                (Cause::Max, here.max, here.current, here.promised),
                (Cause::TotalMax, group.total_max, all_devices(|on| on.current), all_devices(|on| on.promised)),
                (Cause::Reserved, ends_here.then_some(here.min), here.current, here.promised),
                (Cause::Device, group.parent.is_none().then_some(device.total), used, here.promised),
            ];
            for (kind, (cause, limit, used, promised)) in ceilings.into_iter().enumerate() {
                let Some(limit) = limit else { continue };
                let promised = promised - drawable;
                let room = limit - used - promised;
                let cause = if promised > Bytes::ZERO && cause != Cause::TotalMax {
                    Cause::Reserved
                } else {
                    cause
                };
                limits.push(Constraint {
                    bound: Bound {
                        id: index * ceilings.len() + kind,
                        room,
                        passed: self.passed(job, group, at),
                    },
                    refusal: Refusal {
                        cause,
                        group: group.key.clone(),
                        device,
                        asked: need,
                        limit,
                        used,
                        promised,
                        room,
                        unrecorded: None,
                    },
                });
            }
            // Inside a group's guarantee, nobody outside that group competes.
            if ends_here {
                break;
            }
        }
        limits
    }

    /// What is left of a group's own guarantee.
    fn unused(&self, index: usize, at: usize) -> Bytes {
        let groups = &self.snapshot.groups;
        let children = groups.iter().filter(|group| group.parent == Some(index));
        let here = groups[index].devices[at];
        here.min.min(here.current + here.promised)
            - here.current
            - children.map(|child| child.devices[at].promised).sum()
    }

    /// What is taken inside `group` by jobs that came after `job` and have reservations.
    fn passed(&self, job: &MemberReport, group: &GroupReport, at: usize) -> Bytes {
        let is_later = |other: &&MemberReport| {
            other.is_job
                && other.started > job.started
                && group.key.covers(other.user, &other.group)
        };
        let taken = |other| {
            let mut groups = self.enclosing(other).map(|(_, group)| group);
            let here = groups.find(|own| own.key.path == other.group)?.devices[at];
            (here.min > Bytes::ZERO).then_some(here.min.max(here.current))
        };
        let later = self.snapshot.members.iter().filter(is_later);
        later.filter_map(taken).sum()
    }
}
