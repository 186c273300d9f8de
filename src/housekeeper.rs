//! The one standing thread: it trims idle cache, keeps the accounts current, and answers neighbours.

use crate::account::{Device, Look};
use crate::say::{self, log};
use crate::shim::{GATE, Shim};
use crate::{eviction, lifecycle, tls, usage};
use cuota_heap::{Patience, Thread};
use cuota_ledger::{Member, Request};
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use cuota_policy::alloc::relocation::Occasion;
use std::sync::mpsc;
use std::time::{Duration, Instant};

const USUAL_PERIOD: Duration = Duration::from_millis(250);
/// Nobody is waiting for upkeep, so it barely holds the program up. Even on an idle GPU, a fence
/// takes a moment to pass.
pub const IDLE_PATIENCE: Duration = Duration::from_millis(2);
/// A neighbour stops waiting soon after this.
const NEIGHBOUR_PATIENCE: Patience = Patience::of(Duration::from_secs(1));
/// An eviction that has moved nothing for this long is hung, and nobody should wait for it.
const LONGEST_STEP: Duration = Duration::from_secs(15);

struct Housekeeper {
    shim: &'static Shim,
    thread: &'static Thread,
    traffic: u64,
}

pub fn start(shim: &'static Shim) {
    if let Err(error) = lifecycle::spawn("cuota", move || run(shim)) {
        say::line(format_args!(
            "no housekeeper, so the cache is trimmed only when memory is short: {error}"
        ));
    }
}

fn run(shim: &'static Shim) {
    GATE.expedite();
    let mut housekeeper = Housekeeper {
        shim,
        thread: tls::local().thread(),
        traffic: 0,
    };
    let mut period = USUAL_PERIOD;
    while !lifecycle::exiting() {
        let mut requests = shim.member.as_ref().map(|member| member.wait(period));
        if requests.is_none() {
            std::thread::sleep(period);
        }
        shim.heap.set_time(shim.now_ms());
        if let Some(requests) = &mut requests {
            // A request that exit cuts off, or that panics, has failed.
            requests.serve(|request| {
                lifecycle::in_background(|| housekeeper.serve(request)) == Some(true)
            });
        }
        let looked = lifecycle::in_background(|| housekeeper.look());
        period = looked.unwrap_or(USUAL_PERIOD);
        if let (Some(member), Some(requests)) = (&shim.member, requests) {
            member.answer(requests);
        }
    }
}

/// Gives back every cache of the process, the driver's own pools included.
pub fn trim_all(shim: &Shim, thread: &Thread, patience: Patience) -> Bytes {
    let began = Instant::now();
    let each = shim.devices().map(|device| {
        let (before, patience) = (device.totals().taken(), patience.left_since(began));
        shim.heap.trim(thread, device.ordinal, Trim::ALL, patience);
        device.trim_reserves();
        device.refresh(Look::Careful);
        before - device.totals().taken()
    });
    each.sum()
}

/// Returns the bytes that went back to the driver, and whether nothing stood in the way.
pub fn compact_all(shim: &Shim, thread: &Thread, patience: Patience) -> (Bytes, bool) {
    let began = Instant::now();
    let mut returned = trim_all(shim, thread, patience);
    let mut unhindered = true;
    for device in shim.devices() {
        let patience = patience.left_since(began);
        let done = shim
            .heap
            .relocate(thread, device.ordinal, Occasion::Asked, patience);
        log!(
            shim.settings,
            "device {}: moved {} and gave back {}",
            device.ordinal,
            done.moved,
            done.returned
        );
        returned += done.returned;
        unhindered &= done.obstacle.is_none();
    }
    (returned, unhindered)
}

/// Until the result is dropped, tells an asker that this process is slow rather than stopped: queued
/// work or one large page can outlast its patience.
fn heartbeat(device: &'static Device) -> mpsc::Sender<()> {
    let (at_work, ended) = mpsc::channel();
    let _best_effort = lifecycle::spawn("cuota-beat", move || {
        let (mut taken, mut since) = (device.totals().taken(), Instant::now());
        while ended.recv_timeout(USUAL_PERIOD) == Err(mpsc::RecvTimeoutError::Timeout) {
            let now = device.totals().taken();
            if std::mem::replace(&mut taken, now) != now {
                since = Instant::now();
            }
            if since.elapsed() < LONGEST_STEP {
                device.shim.member.iter().for_each(Member::show_life);
            }
        }
    });
    at_work
}

impl Housekeeper {
    /// Returns whether the request was carried out.
    fn serve(&self, request: Request) -> bool {
        let Self { shim, thread, .. } = *self;
        match request {
            Request::Trim => {
                let cached = |device: &Device| shim.heap.report(device.ordinal, false).cached;
                trim_all(shim, thread, NEIGHBOUR_PATIENCE) > Bytes::ZERO
                    || shim.devices().all(|device| cached(device) == Bytes::ZERO)
            }
            Request::Compact => compact_all(shim, thread, NEIGHBOUR_PATIENCE).1,
            Request::Suspend => eviction::suspend(shim, thread).is_ok(),
            Request::Resume => eviction::resume(shim, thread).is_ok(),
            Request::Evict { device, bytes } => {
                let device = shim.devices().find(|known| known.info.id == device);
                device.is_some_and(|device| {
                    let _heartbeat = heartbeat(device);
                    eviction::yield_room(device, thread, bytes)
                })
            }
        }
    }

    /// Returns the time until the next look.
    fn look(&mut self) -> Duration {
        let Self { shim, thread, .. } = *self;
        let now_ms = shim.now_ms();
        let traffic = GATE.traffic(thread);
        let quiet = std::mem::replace(&mut self.traffic, traffic) == traffic;
        shim.heap.collect_parked(thread);
        shim.sharing.notice_dead_exporters();
        shim.unmap_closed_imports(
            thread,
            Patience {
                limit: IDLE_PATIENCE,
                may_wait: quiet,
            },
        );
        let mut period = USUAL_PERIOD;
        for device in shim.devices() {
            if device.totals().charged > Bytes::ZERO {
                if !quiet {
                    device.activity.counts().last_active_ms = now_ms;
                }
                device.refresh(if quiet { Look::Idle } else { Look::Cheap });
                device.warn_of_stuck_loan();
                period = period.min(self.tend(device, quiet));
            }
        }
        eviction::tend(shim, thread);
        shim.devices().for_each(|device| _ = usage::publish(device));
        shim.trace.iter().for_each(crate::trace::Trace::flush);
        period
    }

    fn tend(&self, device: &Device, quiet: bool) -> Duration {
        let Self { shim, thread, .. } = *self;
        let (pressure, capacity) = device.assess();
        let upkeep = pressure.upkeep(capacity, shim.settings.idle_trim);
        let idle_ms = u64::try_from(upkeep.idle.as_millis()).unwrap_or(u64::MAX);
        let over = || {
            device
                .group_view(None)
                .filter(|view| view.over > Bytes::ZERO)
        };
        let trim = match over() {
            Some(_) => Trim::ALL,
            None => Trim {
                keep: upkeep.keep,
                idle_since_ms: shim.now_ms().checked_sub(idle_ms),
            },
        };
        let patience = Patience {
            limit: IDLE_PATIENCE,
            may_wait: quiet,
        };
        if let Some(released) = shim
            .heap
            .trim(thread, device.ordinal, trim, patience)
            .filter(|bytes| *bytes > Bytes::ZERO)
        {
            log!(
                shim.settings,
                "device {}: trimmed {released} at {} pressure",
                device.ordinal,
                pressure.name()
            );
        }
        if let Some(view) = over() {
            device.trim_reserves();
            eviction::meet_lowered_limit(device, thread, view.to_evict);
        }
        upkeep.period
    }
}
