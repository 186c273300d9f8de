//! A process's part in the ledger.

mod alarm;
mod ask;
mod charge;
mod history;
mod listen;
mod presence;
mod upkeep;

pub use listen::Requests;

use crate::error::Result;
use crate::roster::{Neighbour, Own, Peer, Refusal, Roster, Sweep, View};
use crate::state::events::{self, EventKind};
use crate::state::records::{Answers, Report, Token};
use crate::state::store;
use crate::sys::{self, fork::Generation};
use crate::{DeviceInfo, PoolMode, Settings, Usage};
use alarm::Alarm;
use cuota_policy::Bytes;
use history::Scribe;
use presence::Presence;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

/// Frameworks probe by failing, which must not push everything else out of the events.
const EVENTS_PER_SECOND: u32 = 4;

/// A member's account on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat(usize);

/// The membership ends when this is dropped, or the process ends or calls `exec`.
///
/// In a forked child it is inert: it has no part in the parent's locks, writes nothing, refuses
/// nothing and never waits.
pub struct Member {
    generation: Generation,
    token: Token,
    /// An account has room for one claim, so threads take turns.
    claiming: Mutex<charge::Stalled>,
    /// Never held while waiting for another process to settle a claim or answer.
    core: Mutex<Core>,
    alarm: Alarm,
    clock: Mutex<upkeep::Clock>,
}

pub(crate) struct Core {
    settings: Settings,
    pub roster: Roster,
    presence: Presence,
    /// By seat.
    seats: Vec<Figures>,
    answers: Answers,
    /// Members that did not answer in time, each with the serial number of its answers then.
    silent: Vec<(Token, u64)>,
    next_rejoin: Instant,
    /// Why the last change to an account could not be written.
    write_error: Option<crate::LedgerError>,
    /// After an eviction it borrows nothing until then.
    /// `None` during an eviction, however long that takes.
    next_loan: Option<Instant>,
    /// The second of the latest event, and how many there were in it.
    events: (u64, u32),
}

struct Figures {
    report: Report,
    scribe: Option<Scribe>,
    /// What was held outside cuota when the device's free memory was last given.
    outside: Bytes,
}

/// Nothing here is left half-changed by a panic, and the program must go on.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Member {
    /// If this fails, [`crate::needs_ledger`] says whether the process may go on.
    pub fn join(settings: &Settings) -> Result<Self> {
        Self::join_as(settings, Own::new(settings))
    }

    pub(crate) fn join_as(settings: &Settings, own: Own) -> Result<Self> {
        let generation = Generation::current();
        let path = settings.state_path();
        let mut roster = Roster::open(settings, path, own)?;
        roster.adopt();
        let presence = Presence::establish(path, roster.rules.uid, &mut roster.own)?;
        roster.is_member = true;
        roster.reshape();
        let token = roster.own.card.token;
        let mut core = Core {
            settings: settings.clone(),
            roster,
            presence,
            seats: Vec::new(),
            answers: Answers {
                token,
                ..Answers::default()
            },
            silent: Vec::new(),
            next_rejoin: Instant::now(),
            write_error: None,
            next_loan: Some(Instant::now()),
            events: (0, 0),
        };
        core.share_rules();
        core.roster.refresh(Sweep::Never);
        Ok(Self {
            generation,
            token,
            claiming: Mutex::default(),
            alarm: Alarm::new(&core.presence.state, token),
            clock: Mutex::new(upkeep::Clock::new()),
            core: Mutex::new(core),
        })
    }

    /// `None` in a forked child, where another thread may have held the lock.
    pub(crate) fn core(&self) -> Option<MutexGuard<'_, Core>> {
        self.generation.is_current().then(|| locked(&self.core))
    }

    /// `None` also for a seat of some other member.
    fn core_at(&self, seat: Seat) -> Option<(MutexGuard<'_, Core>, DeviceInfo)> {
        let core = self.core()?;
        let device = *core.roster.own.devices.get(seat.0)?;
        Some((core, device))
    }

    /// The account for this device, opened if it is the first use.
    pub fn seat(&self, device: DeviceInfo) -> Result<Seat> {
        let Some(mut core) = self.core() else {
            return Ok(Seat(usize::MAX));
        };
        if let Some(seat) = core.roster.own.seat_of(&device) {
            return Ok(Seat(seat));
        }
        let seat = core.amend(|own| own.add_device(device))?;
        let scribe = core.new_scribe(&device);
        core.seats.push(Figures {
            report: Report {
                token: self.token,
                ..Report::default()
            },
            scribe,
            outside: Bytes::ZERO,
        });
        Ok(Seat(seat))
    }

    /// Whether a group's limit covered this process at the last look. It makes no system call.
    pub fn is_limited(&self) -> bool {
        self.core().is_some_and(|core| core.roster.has_ceiling())
    }

    /// Whether there is any reservation, without which `charge` has no use for the device's free memory.
    pub fn needs_device_free(&self) -> bool {
        self.core().is_some_and(|mut core| {
            core.roster.refresh(Sweep::Never);
            core.roster.layout.has_reservations()
        })
    }

    fn look<T>(
        &self,
        seat: Seat,
        sweep: Sweep,
        read: impl FnOnce(&mut Core, &DeviceInfo) -> T,
    ) -> Option<T> {
        let (mut core, device) = self.core_at(seat)?;
        core.roster.refresh(sweep);
        Some(read(&mut core, &device))
    }

    pub fn view(&self, seat: Seat, device_free: Option<Bytes>) -> View {
        let view = self.look(seat, Sweep::IfDue, |core, device| {
            let lent = core.lent(
                core.settings.pool == PoolMode::Movable
                    && !core.seats[seat.0]
                        .report
                        .usage
                        .relocation
                        .prevents_eviction(),
            );
            let (roster, figures) = (&mut core.roster, &mut core.seats[seat.0]);
            let mut view = roster.view(device, device_free, lent);
            if device_free.is_some() {
                figures.outside = roster.outside(device, device_free);
            }
            if view.over.min(figures.report.usage.evictable) > Bytes::ZERO {
                view.to_evict = roster.share_of_excess(device, &figures.report.usage);
            }
            view
        });
        view.unwrap_or(View {
            room: device_free.unwrap_or(Bytes::MAX),
            ..View::default()
        })
    }

    /// Everybody else with memory on the device, largest first.
    pub fn neighbours(&self, seat: Seat) -> Vec<Neighbour> {
        self.look(seat, Sweep::Now, |core, device| {
            core.roster.neighbours(device)
        })
        .unwrap_or_default()
    }

    /// What each other process on the device holds, and what it last published.
    pub fn others_usage(&self, seat: Seat) -> Vec<(Bytes, Usage)> {
        self.look(seat, Sweep::IfDue, |core, device| {
            core.roster.others_usage(device)
        })
        .unwrap_or_default()
    }

    /// This process's reservations on other devices. Empty if it has one on this device.
    pub fn reserved_elsewhere(&self, seat: Seat) -> Vec<(cuota_policy::DeviceId, Bytes)> {
        let reserved = self.look(seat, Sweep::IfDue, |Core { roster, .. }, here| {
            let devices = roster.devices(None);
            let on = |device: DeviceInfo| {
                Some((
                    device.id,
                    roster
                        .tree(&device, |_| false)
                        .reservation(roster.layout.leaf)?,
                ))
            };
            let all: Vec<_> = devices.into_iter().filter_map(on).collect();
            all.iter().all(|(id, _)| *id != here.id).then_some(all)
        });
        reserved.flatten().unwrap_or_default()
    }

    /// This process, and those on the device that share its smallest group limit (all, if it has none).
    pub fn peers(&self, seat: Seat) -> Vec<Peer> {
        let peers = self.look(seat, Sweep::IfDue, |core, device| {
            let (held, usage) = (
                core.roster.own.accounts[seat.0].held,
                core.seats[seat.0].report.usage,
            );
            let own = Peer::new(Some(std::process::id()), held, &usage, true);
            [own].into_iter().chain(core.roster.peers(device)).collect()
        });
        peers.unwrap_or_default()
    }

    /// Writes nothing if nothing has changed.
    pub fn publish(&self, seat: Seat, usage: &Usage) {
        let Some((mut core, _)) = self.core_at(seat) else {
            return;
        };
        let Core {
            seats, presence, ..
        } = &mut *core;
        let Figures { report, scribe, .. } = &mut seats[seat.0];
        let earlier = report.usage;
        if earlier
            == (Usage {
                boot_time_ms: earlier.boot_time_ms,
                ..*usage
            })
        {
            return;
        }
        report.usage = Usage {
            boot_time_ms: sys::boot_time_ms(),
            ..*usage
        };
        _ = presence.write_beside(seat.0, report);
        let has_evicted = earlier.evicted != usage.evicted;
        let served = usage.calls_served.saturating_sub(earlier.calls_served);
        let driver = usage.driver_calls.saturating_sub(earlier.driver_calls);
        if let Some(scribe) = scribe.as_mut().filter(|_| served > 0 || driver > 0) {
            scribe.tally.calls_served = scribe.tally.calls_served.saturating_add(served);
            scribe.tally.driver_calls = scribe.tally.driver_calls.saturating_add(driver);
            scribe.save(presence);
        }
        if has_evicted {
            // Whoever asked for it is watching for progress.
            core.publish_answers();
        }
        if earlier.cached != usage.cached {
            core.update(seat, |account| account.cached = usage.cached);
        }
    }

    /// Call when the program is finally refused. `refusal` is `None` if no group was the cause.
    /// `message` is kept for `cuota events`, unless it is empty or there have just been many.
    pub fn count_refusal(&self, seat: Seat, refusal: Option<&Refusal>, message: &str) {
        let Some((mut core, _)) = self.core_at(seat) else {
            return;
        };
        let Core {
            seats,
            presence,
            roster,
            events,
            ..
        } = &mut *core;
        let Figures { report, scribe, .. } = &mut seats[seat.0];
        report.refusals += 1;
        _ = presence.write_beside(seat.0, report);
        if let Some(scribe) = scribe {
            scribe.tally.refusals = scribe.tally.refusals.saturating_add(1);
            if let Some(level) = refusal.map(|refusal| scribe.level(&refusal.group)) {
                level.refused = level.refused.saturating_add(1);
            }
            scribe.save(presence);
        }
        let second = sys::since_epoch().as_secs();
        let earlier = if events.0 == second { events.1 } else { 0 };
        if !message.is_empty() && earlier < EVENTS_PER_SECOND {
            *events = (second, earlier + 1);
            let card = &roster.own.card;
            _ = events::record(
                &presence.desk,
                EventKind::Refusal,
                &card.group,
                &card.command,
                message,
            );
        }
    }
}

impl Core {
    /// Changes the card and publishes it, or else leaves everything as it was.
    pub fn amend<T>(&mut self, change: impl FnOnce(&mut Own) -> Result<T>) -> Result<T> {
        self.stay_attached();
        let mut own = self.roster.own.clone();
        let result = change(&mut own)?;
        // With the folder gone for good, a process goes on within the limits that it knows.
        if let Err(error) = self.presence.publish(&mut own)
            && self.presence.folder().is_ok()
        {
            return Err(error);
        }
        self.roster.own = own;
        self.roster.reshape();
        Ok(result)
    }

    /// Shows that a waiting job is still looking.
    pub fn note_waiting(&self) {
        let card = &self.roster.own.card;
        if card.wish.is_some() {
            let usage = Usage {
                last_active: Some(std::time::SystemTime::now()),
                boot_time_ms: sys::boot_time_ms(),
                ..Usage::default()
            };
            _ = self.presence.write_beside(
                0,
                &Report {
                    token: card.token,
                    refusals: 0,
                    usage,
                },
            );
        }
    }

    fn new_scribe(&self, device: &DeviceInfo) -> Option<Scribe> {
        let card = &self.roster.own.card;
        (!card.is_job).then(|| Scribe::take(&self.presence, &card.group, device).ok())?
    }

    /// Sees to it that the user's standing groups are in the folder, for other members to read.
    fn share_rules(&self) {
        let Presence { state, desk, .. } = &self.presence;
        let rules = &self.roster.rules;
        _ = store::restore(state, desk, rules.stored(rules.uid));
        _ = store::publish_configured(state, desk, &rules.user.groups);
    }
}
