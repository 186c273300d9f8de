//! A process's part in the ledger.

mod charge;
mod history;
mod maintenance;
mod observed;
mod reclaim;
mod registration;
mod rest;
mod run;
mod serve;
mod turns;
mod waker;

pub use serve::Requests;
pub use turns::AskedToGiveWay;

use crate::error::{LedgerError, Result};
use crate::format::{MemberId, Replies, Usage, UsageRecord};
use crate::os::{self, Generation, locked};
use crate::replica::{Neighbour, OwnRecords, Peer, Refusal, Replica, Sweep, View};
use crate::storage::events::{self, EventKind};
use crate::storage::{StateDir, groups_file};
use cuota_config::{DeviceInfo, PoolMode, Settings};
use cuota_policy::{Bytes, DeviceId, observed::WouldRefuse};
use history::HistoryWriter;
use registration::Registration;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;
use waker::Waker;

/// Frameworks probe by failing, which must not push everything else out of the events.
const EVENTS_PER_SECOND: u32 = 4;

/// Names a member's account on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccountId(usize);

/// The membership ends when this is dropped, or the process ends or calls `exec`.
///
/// In a forked child it is inert: it has no part in the parent's locks, writes nothing, refuses
/// nothing and never waits.
pub struct Member {
    generation: Generation,
    id: MemberId,
    /// Held during a charge, because an account has room for one claim. It lists other members'
    /// claims that this one has given up waiting for.
    stalled_claims: Mutex<Vec<charge::Rank>>,
    /// Never held while waiting for another process to settle a claim or to reply.
    pub(crate) inner: Mutex<Inner>,
    waker: Waker,
    maintenance: Mutex<maintenance::Schedule>,
    watched: Mutex<rest::Watched>,
}

pub(crate) struct Inner {
    settings: Settings,
    pub replica: Replica,
    registration: Registration,
    /// By `AccountId`.
    figures: Vec<Figures>,
    replies: Replies,
    /// Members that did not reply in time, each with the serial number of its replies then.
    silent: BTreeMap<MemberId, u64>,
    next_rejoin: Instant,
    /// Why the last change to an account could not be written.
    write_error: Option<LedgerError>,
    /// After an eviction the process borrows nothing until this time. `None` during an eviction.
    next_loan: Option<Instant>,
    /// The second of the latest event, and how many events there were in it.
    events: (u64, u32),
    run: Box<run::OwnRun>,
}

/// What is kept beside each account.
#[derive(Default)]
struct Figures {
    published: UsageRecord,
    history: Option<HistoryWriter>,
    /// What was held outside cuota when the device's free memory was last given.
    outside: Bytes,
    holding: run::Holding,
    would_refuse: WouldRefuse,
}

impl Member {
    /// If this fails, [`crate::needs_ledger`] says whether the process may go on.
    pub fn join(settings: &Settings) -> Result<Self> {
        Self::join_as(settings, OwnRecords::new(settings))
    }

    pub(crate) fn join_as(settings: &Settings, own: OwnRecords) -> Result<Self> {
        let (generation, id, now) = (Generation::current(), own.member.id, os::now());
        // Made inside `Inner`'s literal, this would cost the stack a copy of the replica.
        let run = run::OwnRun::new(now);
        let mut replica = Replica::open(settings, own)?;
        replica.adopt_limits();
        let state =
            StateDir::find_or_make(settings.state_path(), replica.uid, replica.state.as_ref())?;
        let registration = Registration::new(state.clone(), &mut replica.own)?;
        (replica.is_member, replica.state) = (true, Some(state));
        replica.rebuild_layout();
        let mut inner = Inner {
            settings: settings.clone(),
            replica,
            registration,
            figures: Vec::new(),
            replies: Replies::default(),
            silent: BTreeMap::new(),
            next_rejoin: now,
            write_error: None,
            next_loan: Some(now),
            events: (0, 0),
            run,
        };
        inner.publish_standing_groups();
        inner.replica.refresh(Sweep::Never);
        Ok(Self {
            generation,
            id,
            stalled_claims: Mutex::default(),
            waker: Waker::new(&inner.registration.state, id),
            maintenance: Mutex::new(maintenance::Schedule::new()),
            watched: Mutex::default(),
            inner: Mutex::new(inner),
        })
    }

    /// `None` in a forked child, where another thread may have held the lock.
    pub(crate) fn lock(&self) -> Option<MutexGuard<'_, Inner>> {
        self.generation.is_current().then(|| locked(&self.inner))
    }

    /// Runs `work` under the lock. `None` in a forked child, or for an id that is not this member's.
    fn with<T>(&self, id: AccountId, work: impl FnOnce(&mut Inner, &DeviceInfo) -> T) -> Option<T> {
        let mut inner = self.lock()?;
        let device = *inner.replica.own.devices.get(id.0)?;
        Some(work(&mut inner, &device))
    }

    /// Reads from the replica, after refreshing it.
    fn read<T: Default>(
        &self,
        id: AccountId,
        sweep: Sweep,
        read: impl FnOnce(&mut Inner, &DeviceInfo) -> T,
    ) -> T {
        let result = self.with(id, |inner, device| {
            inner.replica.refresh(sweep);
            read(inner, device)
        });
        result.unwrap_or_default()
    }

    /// The account for this device, opened if this is its first use.
    pub fn account(&self, device: DeviceInfo) -> Result<AccountId> {
        let Some(mut inner) = self.lock() else {
            return Ok(AccountId(usize::MAX));
        };
        if let Some(index) = inner.replica.own.index_of(&device) {
            return Ok(AccountId(index));
        }
        let index = inner.amend(|own| own.add_device(device))?;
        let mut figures = Figures::default();
        (figures.published.member, figures.history) = (self.id, inner.open_history(&device));
        inner.figures.push(figures);
        if index == 0 {
            inner.begin_run();
        }
        Ok(AccountId(index))
    }

    /// Whether a group's limit covered this process at the last refresh. It makes no system call.
    pub fn is_limited(&self) -> bool {
        self.lock().is_some_and(|inner| inner.replica.has_ceiling())
    }

    /// Whether there is any reservation, without which `charge` has no use for the device's free memory.
    pub fn needs_device_free(&self) -> bool {
        self.lock().is_some_and(|mut inner| {
            inner.replica.refresh(Sweep::Never);
            inner.replica.layout.has_reservations()
        })
    }

    pub fn view(&self, id: AccountId, device_free: Option<Bytes>) -> View {
        let view = self.read(id, Sweep::IfDue, |inner, device| {
            let usage = inner.figures[id.0].published.usage;
            let is_movable = inner.settings.pool == PoolMode::Movable;
            let may_borrow =
                is_movable && !usage.relocation.prevents_eviction() && inner.may_borrow();
            let mut view = inner.replica.view(device, device_free, may_borrow);
            if device_free.is_some() {
                inner.figures[id.0].outside = inner.replica.outside(device, device_free);
            }
            if view.over.min(usage.evictable) > Bytes::ZERO {
                view.to_evict = inner.replica.share_of_excess(device, &usage);
            }
            Some(view)
        });
        view.unwrap_or(View {
            room: device_free.unwrap_or(Bytes::MAX),
            ..View::default()
        })
    }

    /// Every other process with memory or a reservation on the device, largest first.
    pub fn neighbours(&self, id: AccountId) -> Vec<Neighbour> {
        self.read(id, Sweep::Now, |inner, device| {
            inner.replica.neighbours(device)
        })
    }

    /// What each other process on the device holds, and what it last published.
    pub fn others_usage(&self, id: AccountId) -> Vec<(Bytes, Usage)> {
        self.read(id, Sweep::IfDue, |inner, device| {
            let others = inner.replica.processes_on(device.id);
            others
                .map(|(other, usage)| (other.account.held, usage))
                .collect()
        })
    }

    /// This process's reservations on other devices. Empty if it has one on this device.
    pub fn reserved_elsewhere(&self, id: AccountId) -> Vec<(DeviceId, Bytes)> {
        self.read(id, Sweep::IfDue, |Inner { replica, .. }, here| {
            let (devices, leaf) = (replica.devices(&[]), replica.layout.leaf);
            let mut on = |it: &DeviceInfo| Some((it.id, replica.tree(it).reservation(leaf)?));
            match on(here) {
                Some(_) => Vec::new(),
                None => devices.iter().filter_map(on).collect(),
            }
        })
    }

    /// This process, and those on the device that share its smallest group limit (all, if it has none).
    pub fn peers(&self, id: AccountId) -> Vec<Peer> {
        self.read(id, Sweep::IfDue, |inner, device| {
            let (held, usage) = (
                inner.replica.own.accounts[id.0].held,
                inner.figures[id.0].published.usage,
            );
            let own = Peer::new(Some(std::process::id()), held, &usage, true);
            [vec![own], inner.replica.peers(device)].concat()
        })
    }

    /// Writes nothing if nothing has changed.
    pub fn publish(&self, id: AccountId, usage: &Usage) {
        self.with(id, |inner, _| {
            let figures = &mut inner.figures[id.0];
            let turn = figures.published.usage.turn;
            let usage = &Usage { turn, ..*usage };
            let earlier = std::mem::replace(&mut figures.published.usage, *usage);
            if earlier == *usage {
                return;
            }
            inner.registration.write_usage(id.0, figures.published);
            if let Some(history) = &mut figures.history {
                history.count_calls(&inner.registration, &earlier, usage);
            }
            if earlier.evicted != usage.evicted {
                // The member that asked for the eviction is watching for progress.
                inner.publish_replies();
            }
            if earlier.cached != usage.cached {
                inner.update(id, |account| account.cached = usage.cached);
            }
        });
    }

    /// Call when the program is finally refused. `refusal` is `None` if no group was the cause.
    /// `message` is kept for `cuota events`, unless it is empty or there have just been many.
    pub fn count_refusal(&self, id: AccountId, refusal: Option<&Refusal>, message: &str) {
        self.with(id, |inner, _| {
            let (figures, registration) = (&mut inner.figures[id.0], &inner.registration);
            figures.published.refusals += 1;
            registration.write_usage(id.0, figures.published);
            if let Some(history) = &mut figures.history {
                history.count_refusal(registration, refusal.map(|refusal| &refusal.group));
            }
            if !message.is_empty() && inner.may_record_event() {
                let (dir, own) = (&inner.registration.dir, &inner.replica.own.member);
                let kind = EventKind::Refusal;
                _ = events::record(dir, kind, &own.group, &own.command, message, None);
            }
            inner.save_run();
        });
    }
}

impl Inner {
    /// Changes the member's record and publishes it, or else leaves everything as it was.
    pub fn amend<T>(&mut self, change: impl FnOnce(&mut OwnRecords) -> Result<T>) -> Result<T> {
        self.stay_attached();
        let mut own = self.replica.own.clone();
        let result = change(&mut own)?;
        // With the folder gone for good, a process goes on within the limits that it knows.
        if let Err(error) = self.registration.publish(&mut own)
            && self.registration.open_dir().is_ok()
        {
            return Err(error);
        }
        self.replica.own = own;
        self.replica.rebuild_layout();
        Ok(result)
    }

    /// Shows that a queued job is still running and looking for room.
    pub fn note_waiting(&self) {
        let (own, mut record) = (&self.replica.own.member, UsageRecord::default());
        if own.queued.is_some() {
            (record.member, record.usage.last_active) = (own.id, Some(os::wall_clock()));
            self.registration.write_usage(0, record);
        }
    }

    /// Counts an event. `false` if there have been too many in this second.
    fn may_record_event(&mut self) -> bool {
        let ((latest, count), second) = (self.events, os::since_epoch().as_secs());
        let count = if latest == second { count } else { 0 };
        self.events = (second, count.saturating_add(1));
        count < EVENTS_PER_SECOND
    }

    fn open_history(&self, device: &DeviceInfo) -> Option<HistoryWriter> {
        let own = &self.replica.own.member;
        (!own.is_job).then(|| HistoryWriter::open(&self.registration, &own.group, device).ok())?
    }

    /// Makes sure that the user's standing groups are in the folder, for other members to read.
    fn publish_standing_groups(&self) {
        let (Registration { state, dir, .. }, standing) =
            (&self.registration, &self.replica.standing);
        _ = groups_file::restore(state, dir, standing.stored(standing.uid));
        _ = groups_file::publish_configured(state, dir, &standing.user.groups);
    }
}
