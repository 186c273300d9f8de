//! What `cuota run` holds: a group of its own, a place in the queue, and a reservation.

use crate::error::{LedgerError, Result};
use crate::roster::{Neighbour, Own, Refusal, Roster, Sweep};
use crate::snapshot::{self, History, Snapshot};
use crate::{DeviceInfo, GroupPath, Limit, Member, Settings, sys};
use cuota_policy::groups::Tree;
use cuota_policy::{Bytes, DeviceId};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// What a waiting job needs. The order of fields is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wish {
    /// How many devices.
    pub count: u32,
    /// The devices that would do, each with what it needs there.
    #[serde(with = "crate::state::device_ids::Amounts")]
    pub candidates: Vec<(DeviceId, Bytes)>,
}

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

impl Job {
    /// Makes the group, under that of the settings. `max` must have been through [`Limit::bind`].
    pub fn open(settings: &Settings, max: Limit) -> Result<Self> {
        let name = format!(
            "job-{}-{:06x}",
            std::process::id(),
            sys::unique() & 0xff_ffff
        );
        let group = settings.group.join(&name);
        let group = group.map_err(|bad| {
            LedgerError::new(format_args!(
                "no room for a job under \"{}\": {}",
                settings.group, bad.reason
            ))
        })?;
        let mut own = Own::new(settings);
        (own.card.group, own.card.is_job) = (group.clone(), true);
        own.declare_here(max, Limit::default());
        Ok(Self {
            member: Member::join_as(settings, own)?,
            group,
        })
    }

    /// For the program's `CUOTA_GROUP`.
    pub fn group(&self) -> &GroupPath {
        &self.group
    }

    fn amend(&self, change: impl FnOnce(&mut Own)) -> Result<()> {
        let mut core = self
            .member
            .core()
            .ok_or_else(|| LedgerError::new("the job belongs to the parent process"))?;
        core.roster.refresh(Sweep::Never);
        core.roster.own.limit_ms = core.roster.next_limit_ms();
        core.amend(|own| {
            change(own);
            Ok(())
        })
    }

    fn look<T: Default>(&self, read: impl FnOnce(&mut Roster) -> T) -> T {
        self.member.core().map_or_else(T::default, |mut core| {
            core.note_waiting();
            core.roster.refresh(Sweep::Now);
            read(&mut core.roster)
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

    /// Joins the queue, or changes the wish and keeps the place.
    pub fn queue(&self, wish: Wish) -> Result<()> {
        let now_us = self.look(|roster| roster.next_arrival_us());
        self.amend(|own| {
            let since = own.card.wish.take().map_or(now_us, |(_, since)| since);
            own.card.wish = Some((wish, since));
        })?;
        self.member.core().inspect(|core| core.note_waiting());
        Ok(())
    }

    /// Everybody, this job included.
    pub fn snapshot(&self, devices: &[DeviceInfo]) -> Snapshot {
        self.look(|roster| snapshot::take(roster, devices))
    }

    /// The most that could be reserved on the device now.
    pub fn room(&self, device: DeviceInfo, device_free: Option<Bytes>) -> Bytes {
        self.look(|roster| {
            let tree = roster.tree(&device, |_| false);
            roster
                .bounds(&tree, &device, device_free)
                .iter()
                .map(|bound| bound.room)
                .min()
                .unwrap_or_default()
        })
    }

    /// What would refuse `bytes` even with no other process or job, standing reservations counted.
    pub fn never_fits(&self, device: DeviceInfo, bytes: Bytes) -> Option<Refusal> {
        self.look(|roster| {
            let mut groups = roster.layout.groups_on(&device);
            groups
                .iter_mut()
                .for_each(|group| group.reserved = Bytes::ZERO);
            roster.refusal(&Tree::new(groups, device.total), &device, bytes, None)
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
        let seats: Vec<_> = shares
            .iter()
            .map(|share| self.member.seat(share.device))
            .collect::<Result<_>>()?;
        // Held as ordinary charges until the reservation is published, so that there is no gap.
        let mut charged = Vec::new();
        let fits = shares.iter().zip(seats).try_for_each(|(share, seat)| {
            self.member
                .charge(seat, share.bytes, share.device_free)
                .map(|()| charged.push((seat, share.bytes)))
        });
        let reserved = Limit::per_device(shares.iter().map(|share| (share.device.id, share.bytes)));
        let published = match fits {
            Ok(()) => self.amend(|own| {
                own.card.wish = None;
                own.declare_here(Limit::default(), reserved);
            }),
            Err(_) => Ok(()),
        };
        for (seat, bytes) in charged {
            self.member.refund(seat, bytes);
        }
        published.map(|()| fits)
    }

    /// Asks those in the way for their caches. `true` if anything was given back.
    pub fn ask_neighbours(&self, refusal: &Refusal, deadline: Instant) -> bool {
        let seat = self.member.seat(refusal.device);
        seat.is_ok_and(|seat| {
            self.member
                .ask_neighbours(seat, Some(refusal), Bytes::ZERO, deadline)
        })
    }

    /// Those with memory or a reservation on the device, largest first.
    pub fn neighbours(&self, device: DeviceInfo) -> Vec<Neighbour> {
        self.look(|roster| roster.neighbours(&device))
    }

    /// Sleeps while keeping the job in the ledger, should that be deleted. Some thread should
    /// spend its time here. [`Job::wake`] ends it early.
    pub fn wait(&self, timeout: Duration) {
        let start = Instant::now();
        loop {
            // A job holds no memory, so whatever is asked of it is done.
            let mut requests = self.member.wait(timeout.saturating_sub(start.elapsed()));
            if requests.is_empty() {
                return;
            }
            requests.serve(|_| true);
            self.member.answer(requests);
        }
    }

    pub fn wake(&self) {
        self.member.wake();
    }

    /// What the job's processes, living or ended, did on each device that they used.
    pub fn totals(&self) -> Vec<(DeviceId, History)> {
        self.look(|roster| {
            let histories = snapshot::histories(roster).into_iter();
            histories
                .filter(|((node, _), _)| *node == roster.layout.leaf)
                .map(|((_, device), history)| (device.0, history))
                .collect()
        })
    }
}
