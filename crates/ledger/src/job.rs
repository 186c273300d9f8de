//! What `cuota run` holds: a group of its own, a place in the queue, and a reservation.

use crate::error::{LedgerError, Result};
use crate::format::ReservationRequest;
use crate::member::Member;
use crate::os;
use crate::replica::{Neighbour, OwnRecords, Refusal, Replica, Sweep};
use crate::runs::ticket;
use crate::snapshot::{self, History, Snapshot};
use crate::storage::Doorbell;
use cuota_config::{DeviceInfo, GroupPath, Limit, Settings};
use cuota_policy::groups::Tree;
use cuota_policy::{Bytes, DeviceId};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// One device's part of a reservation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub device: DeviceInfo,
    pub bytes: Bytes,
    /// As measured just now. With it, memory held outside cuota counts as taken.
    pub device_free: Option<Bytes>,
}

/// A fresh group. Its limit and reservation last as long as this, or any CUDA process in it, lives.
pub struct Job {
    member: Member,
    group: GroupPath,
}

/// The other members that are in the queue.
fn waiters(replica: &Replica) -> Vec<u64> {
    let queued = replica.others().filter(|it| it.member.queued.is_some());
    queued.map(|other| other.member.id).collect()
}

impl Job {
    /// Makes the group, under that of the settings. `max` must have been through [`Limit::bind`].
    pub fn open(settings: &Settings, max: Limit) -> Result<Self> {
        let (parent, pid, suffix) = (
            &settings.group,
            std::process::id(),
            os::unique() & 0xff_ffff,
        );
        let group = parent
            .join(&format!("job-{pid}-{suffix:06x}"))
            .map_err(|bad| {
                LedgerError::new(&format!(
                    "no room for a job under \"{parent}\": {}",
                    bad.reason
                ))
            })?;
        Self::open_group(settings, group, max)
    }

    /// Joins again, with the group of a job that this process has closed.
    pub fn reopen(settings: &Settings, group: GroupPath) -> Result<Self> {
        Self::open_group(settings, group, Limit::default())
    }

    fn open_group(settings: &Settings, group: GroupPath, max: Limit) -> Result<Self> {
        let mut own = OwnRecords::new(settings);
        (own.member.group, own.member.is_job) = (group.clone(), true);
        own.declare_here(max, Limit::default());
        let member = Member::join_as(settings, own)?;
        Ok(Self { member, group })
    }

    /// For the program's `CUOTA_GROUP`.
    pub fn group(&self) -> &GroupPath {
        &self.group
    }

    fn amend(&self, change: impl FnOnce(&mut OwnRecords)) -> Result<()> {
        let in_child = || LedgerError::new("the job belongs to the parent process");
        let mut inner = self.member.lock().ok_or_else(in_child)?;
        inner.replica.refresh(Sweep::Never);
        inner.replica.own.limit_ms = inner.replica.next_limit_ms();
        inner.amend(|own| {
            change(own);
            Ok(())
        })?;
        inner.note_waiting();
        Ok(())
    }

    fn read<T: Default>(&self, read: impl FnOnce(&mut Replica) -> T) -> T {
        self.member.lock().map_or_else(T::default, |mut inner| {
            inner.note_waiting();
            inner.replica.refresh(Sweep::Now);
            read(&mut inner.replica)
        })
    }

    /// Adds a limit, for when it depends on what was reserved. The smallest holds.
    pub fn limit(&self, max: Limit) -> Result<()> {
        self.amend(|own| own.declare_here(max, Limit::default()))
    }

    /// Lets processes on the movable pool use the reservation while the job does not. Call it first.
    pub fn lend(&self) -> Result<()> {
        self.amend(|own| own.lends = true)
    }

    /// Joins the queue, or changes the request and keeps the place.
    pub fn queue(&self, request: ReservationRequest) -> Result<()> {
        let now_us = self.read(|replica| replica.next_arrival_us());
        self.amend(|own| {
            let since_us = own.member.queued.as_ref().map_or(now_us, |queued| queued.1);
            own.member.queued = Some((request, since_us));
        })
    }

    /// The time to put on a place in the queue: later than every other job's, awake or asleep.
    pub fn arrival_us(&self) -> u64 {
        self.read(|replica| {
            // Starts are compared in milliseconds.
            let after_sleepers = ticket::latest_arrival_us(&replica.user_dirs).saturating_add(1000);
            replica.next_arrival_us().max(after_sleepers)
        })
    }

    /// Joins the queue as a job that came at `arrival_us`.
    pub fn queue_since(&self, request: ReservationRequest, arrival_us: u64) -> Result<()> {
        self.amend(|own| {
            own.member.started_ms = arrival_us / 1000;
            own.member.queued = Some((request, arrival_us));
        })
    }

    /// Returns a function that has the jobs which are looking for room look again. Call that once
    /// this job has left the queue, or has been dropped.
    pub fn waker_of_queue(&self) -> impl FnOnce() + use<> {
        let (doorbell, waiters) = self.read(|replica| {
            let waiters = waiters(replica);
            let state = replica.state.as_ref().filter(|_| !waiters.is_empty());
            (state.and_then(Doorbell::open), waiters)
        });
        move || {
            if let Some(doorbell) = doorbell {
                waiters.into_iter().for_each(|id| _ = doorbell.ring(id));
            }
        }
    }

    /// As [`Job::snapshot`], with the first `per_lane` waiters of every lane in its queue.
    pub fn snapshot_with_backlog(&self, devices: &[DeviceInfo], per_lane: usize) -> Snapshot {
        self.read(|replica| snapshot::take_with_backlog(replica, devices, per_lane))
    }

    /// The whole ledger, this job included. Its queue has only the waiters that look for room.
    pub fn snapshot(&self, devices: &[DeviceInfo]) -> Snapshot {
        self.read(|replica| snapshot::take(replica, devices))
    }

    /// The most that could be reserved on the device now.
    pub fn room(&self, device: DeviceInfo, device_free: Option<Bytes>) -> Bytes {
        let (rooms, _) = self.glance(&[(device, device_free)]);
        rooms.first().copied().unwrap_or_default()
    }

    /// The room on several devices, each given with its free memory, and the ids of the other members
    /// that are in the queue. This costs far less than a snapshot.
    pub fn glance(&self, devices: &[(DeviceInfo, Option<Bytes>)]) -> (Vec<Bytes>, Vec<u64>) {
        self.read(|replica| {
            let room = |(device, free): &(DeviceInfo, Option<Bytes>)| {
                let tree = replica.tree(device);
                let bounds = replica.bounds(&tree, device, *free);
                bounds.iter().map(|it| it.room).min().unwrap_or_default()
            };
            (devices.iter().map(room).collect(), waiters(replica))
        })
    }

    /// The smallest limit on the job on each device that a member uses or has used.
    pub fn limits(&self, settings: &Settings) -> Vec<(DeviceId, Bytes)> {
        self.read(|replica| {
            let mut sizes = BTreeMap::from_iter(replica.layout.devices.iter().copied());
            let remembered = snapshot::histories(replica).into_iter();
            sizes.extend(remembered.map(|((_, id), (total, _))| (id, total)));
            let limit = |(id, total)| {
                let ordinal = None;
                let device = DeviceInfo { id, total, ordinal };
                let of_groups = replica.tree(&device).tightest(replica.layout.leaf);
                let limits = of_groups.map(|(_, limit)| limit).into_iter();
                Some((id, limits.chain(settings.max.for_device(&device)).min()?))
            };
            sizes.into_iter().filter_map(limit).collect()
        })
    }

    /// What would refuse `bytes` even with no other process or job, standing reservations counted.
    pub fn never_fits(&self, device: DeviceInfo, bytes: Bytes) -> Option<Refusal> {
        self.read(|replica| {
            let mut groups = replica.layout.groups_on(&device);
            groups.iter_mut().for_each(|it| it.reserved = Bytes::ZERO);
            replica.refusal(&Tree::new(groups, device.total), &device, bytes, None)
        })
    }

    /// The most that could ever be reserved on the device.
    pub fn capacity(&self, device: DeviceInfo) -> Bytes {
        let mut most = device.total;
        while let Some(refusal) = self.never_fits(device, most) {
            most = refusal.room;
        }
        most
    }

    /// Reserves all of `shares` or none, whoever races for them, and leaves the queue. Call it
    /// until it succeeds once. The outer error is trouble with the state.
    pub fn reserve(&self, shares: &[Share]) -> Result<std::result::Result<(), Refusal>> {
        // In one order, so that two jobs cannot each take half of what both need.
        let mut shares = shares.to_vec();
        shares.sort_by_key(|share| share.device.id);
        let accounts = shares.iter().map(|share| self.member.account(share.device));
        let accounts: Vec<_> = accounts.collect::<Result<_>>()?;
        // The shares are ordinary charges until the reservation is published, so that there is no gap.
        let mut charged = Vec::new();
        let fits = shares.iter().zip(accounts).try_for_each(|(share, id)| {
            let verdict = self.member.charge(id, share.bytes, share.device_free);
            verdict.map(|()| charged.push((id, share.bytes)))
        });
        let reserved = Limit::per_device(shares.iter().map(|share| (share.device.id, share.bytes)));
        let published = match fits {
            Ok(()) => self.amend(|own| {
                own.member.queued = None;
                own.declare_here(Limit::default(), reserved);
            }),
            Err(_) => Ok(()),
        };
        for (id, bytes) in charged {
            self.member.refund(id, bytes);
        }
        published.map(|()| fits)
    }

    /// Asks the processes in the way for their caches. `true` if anything was given back.
    pub fn ask_neighbours(&self, refusal: &Refusal, deadline: Instant) -> bool {
        let ask = |id| {
            self.member
                .ask_neighbours(id, Some(refusal), Bytes::ZERO, deadline)
        };
        self.member.account(refusal.device).is_ok_and(ask)
    }

    /// The processes with memory or a reservation on the device, largest first.
    pub fn neighbours(&self, device: DeviceInfo) -> Vec<Neighbour> {
        self.read(|replica| replica.neighbours(&device))
    }

    /// Sleeps while keeping the job in the ledger, should that be deleted. Some thread should
    /// spend its time here. [`Job::wake`] ends it early.
    pub fn wait(&self, timeout: Duration) {
        self.sleep(timeout, false);
    }

    /// As [`Job::wait`], but it also ends when another job leaves the queue or ends.
    pub fn wait_for_change(&self, timeout: Duration) {
        self.sleep(timeout, true);
    }

    fn sleep(&self, timeout: Duration, ends_at_ring: bool) {
        let start = os::now();
        loop {
            let left = timeout.saturating_sub(os::now() - start);
            let mut requests = self.member.wait_until(left, ends_at_ring);
            if requests.is_empty() {
                return;
            }
            // A job holds no memory, so there is nothing to do for any request.
            requests.serve(|_| true);
            self.member.answer(requests);
        }
    }

    pub fn wake(&self) {
        self.member.wake();
    }

    /// What the job's processes, running or exited, did on each device that they used.
    pub fn totals(&self) -> Vec<(DeviceId, History)> {
        self.read(|replica| {
            let mut histories = snapshot::histories(replica);
            histories.retain(|(node, _), _| *node == replica.layout.leaf);
            histories
                .into_iter()
                .map(|((_, id), (_, history))| (id, history))
                .collect()
        })
    }
}
