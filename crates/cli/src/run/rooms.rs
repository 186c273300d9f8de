//! Reads from one snapshot of the ledger what admission needs to know of each job in the queue.

use crate::devices::Devices;
use crate::occupancy::Occupancy;
use crate::procfs;
use cuota_ledger::{Cause, GroupReport, Job, MemberReport, Refusal, Snapshot, Waiter, Wish};
use cuota_policy::admission::{Applicant, Bound, Candidate};
use cuota_policy::{Bytes, DeviceId};

/// A waiter looks for room several times a second, so one that has not for this long is not running.
const SILENCE: std::time::Duration = std::time::Duration::from_secs(10);

pub struct Rooms {
    snapshot: Snapshot,
    /// What programs outside cuota hold, on each of the snapshot's devices.
    outside: Vec<Bytes>,
    /// This job.
    own: MemberReport,
}

/// A bound, and the same in the words of a refusal.
struct Limited {
    bound: Bound,
    refusal: Refusal,
}

impl Rooms {
    /// `None` while the ledger does not show the job, as just after it was deleted.
    pub fn look(job: &Job, devices: &Devices) -> Option<Self> {
        let Occupancy { snapshot, devices } = Occupancy::read(devices, |infos| job.snapshot(infos));
        let outside = devices
            .iter()
            .map(|device| device.outside.unwrap_or_default())
            .collect();
        let is_own = |member: &&MemberReport| member.is_job && member.group == *job.group();
        let own = snapshot.members.iter().find(is_own)?.clone();
        Some(Self {
            snapshot,
            outside,
            own,
        })
    }

    /// The waiters in front of this job. One that is stopped keeps its place, but no room.
    pub fn ahead(&self) -> Vec<&Waiter> {
        let ahead = self
            .snapshot
            .queue
            .iter()
            .take_while(|waiter| waiter.job.id != self.own.id);
        // In another PID namespace, or frozen with its container, it shows only by falling silent.
        let is_silent = |waiter: &Waiter| {
            waiter
                .last_seen
                .elapsed()
                .is_ok_and(|since| since > SILENCE)
        };
        ahead
            .filter(|waiter| !waiter.job.pid.is_some_and(procfs::is_stopped) && !is_silent(waiter))
            .collect()
    }

    /// Whether a job has been charged for a reservation and has not left the queue, so shows twice.
    pub fn is_changing(&self) -> bool {
        let mut seats = self
            .snapshot
            .queue
            .iter()
            .flat_map(|waiter| &waiter.job.seats);
        seats.any(|seat| seat.held > Bytes::ZERO)
    }

    /// What those inside the group that refused have published of their caches.
    pub fn cached(&self, refusal: &Refusal) -> Bytes {
        let members = self.snapshot.members.iter();
        members
            .filter(|member| refusal.group.covers(member.user, &member.group))
            .flat_map(|member| &member.seats)
            .filter(|seat| seat.device == refusal.device.id)
            .map(|seat| seat.usage.cached)
            .sum()
    }

    pub fn own_applicant(&self, wish: &Wish) -> Applicant {
        self.applicant(&self.own, wish)
    }

    pub fn applicant(&self, job: &MemberReport, wish: &Wish) -> Applicant {
        let candidate = |&(device, need): &(DeviceId, Bytes)| {
            let bounds = self
                .limits(job, device, need)
                .into_iter()
                .map(|limited| limited.bound);
            Candidate {
                device,
                need,
                bounds: bounds.collect(),
            }
        };
        let candidates = wish.candidates.iter().map(candidate).collect();
        Applicant {
            count: wish.count as usize,
            candidates,
        }
    }

    /// The lowest group, or else the device, that has no room for this job.
    pub fn refusal(&self, device: DeviceId, need: Bytes) -> Option<Refusal> {
        let limits = self.limits(&self.own, device, need).into_iter();
        limits
            .map(|limited| limited.refusal)
            .find(|refusal| refusal.room < need)
    }

    /// The group around this job with the smallest limit over all devices.
    pub fn tightest_total(&self) -> Option<(&GroupReport, Bytes)> {
        let totals = self
            .around(&self.own)
            .filter_map(|(_, group)| Some((group, group.total_max?)));
        totals.min_by_key(|(_, total)| *total)
    }

    /// From the lowest group up.
    fn around(&self, job: &MemberReport) -> impl Iterator<Item = (usize, &GroupReport)> {
        let groups = self.snapshot.groups.iter().enumerate().rev();
        groups.filter(|(_, group)| group.key.covers(job.user, &job.group))
    }

    fn limits(&self, job: &MemberReport, device: DeviceId, need: Bytes) -> Vec<Limited> {
        let Some(at) = self
            .snapshot
            .devices
            .iter()
            .position(|known| known.id == device)
        else {
            return Vec::new();
        };
        let (device, mut limits, mut drawable) =
            (self.snapshot.devices[at], Vec::new(), Bytes::ZERO);
        let is_guaranteed = self
            .around(job)
            .any(|(index, _)| self.unused(index, at) >= need.max(Bytes(1)));
        for (index, group) in self.around(job) {
            let here = group.devices[at];
            let unused = self.unused(index, at);
            drawable += unused;
            let all_devices = |figure: fn(&cuota_ledger::GroupUse) -> Bytes| {
                group.devices.iter().map(figure).sum::<Bytes>()
            };
            let ends_here = is_guaranteed && unused >= need;
            let ceilings = [
                (Cause::Max, here.max, here.current, here.promised),
                (
                    Cause::TotalMax,
                    group.total_max,
                    all_devices(|on| on.current),
                    all_devices(|on| on.promised),
                ),
                (
                    Cause::Reserved,
                    ends_here.then_some(here.min),
                    here.current,
                    here.promised,
                ),
                (
                    Cause::Device,
                    group.parent.is_none().then_some(device.total),
                    here.current + self.outside[at],
                    here.promised,
                ),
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
                limits.push(Limited {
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
            let here = self
                .around(other)
                .find(|(_, own)| own.key.path == other.group)?
                .1
                .devices[at];
            (here.min > Bytes::ZERO).then_some(here.min.max(here.current))
        };
        self.snapshot
            .members
            .iter()
            .filter(is_later)
            .filter_map(taken)
            .sum()
    }
}
