//! The thread that trims idle cache, keeps the accounts current, and answers neighbours.

use super::providers::{self, Occasion};
use super::rest::Stillness;
use super::{IDLE_TIMEOUT, checkpoint, suspension, trim, turns};
use crate::accounts::trace::Trace;
use crate::accounts::{Device, Refresh};
use crate::process;
use crate::process::{log, message};
use crate::shim::Shim;
use cuota_heap::Timeout;
use cuota_ledger::Request;
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::{Duration, Instant};

const USUAL_PERIOD: Duration = Duration::from_millis(250);
/// A neighbour stops waiting soon after this.
const NEIGHBOUR_TIMEOUT: Timeout = Timeout::of(Duration::from_secs(1));
/// An eviction that has moved nothing for this long is hung, and nobody should wait for it.
const LONGEST_STEP: Duration = Duration::from_secs(15);

pub fn start(shim: &'static Shim) {
    turns::start(shim);
    if let Err(error) = process::spawn("cuota", move || run(shim)) {
        message!("no housekeeper, so the cache is trimmed only when memory is short: {error}");
    }
}

fn run(shim: &'static Shim) {
    shim.gate.enable_fast_path();
    shim.calls.enable_fast_path();
    shim.mark_as_background();
    let (mut period, mut traffic) = (USUAL_PERIOD, [0; 2]);
    let mut stillness = Stillness::default();
    while !process::exiting() {
        let wait = || shim.accounts.member.map(|member| member.wait(period));
        let mut requests = stillness.rest(shim).or_else(wait);
        if requests.is_none() {
            std::thread::sleep(period);
        }
        shim.heap.set_time(shim.accounts.now_ms());
        let _inside = shim.calls.enter(shim.caller());
        if let Some(requests) = &mut requests {
            let occasion = match requests.includes_a_command() {
                true => Occasion::Asked,
                false => Occasion::Needed,
            };
            // A request that exit cuts off, or that panics, has failed.
            requests.serve(|request| {
                process::in_background(|| serve(shim, request, occasion)) == Some(true)
            });
        }
        period = process::in_background(|| tick(shim, &mut traffic)).unwrap_or(USUAL_PERIOD);
        if let (Some(member), Some(requests)) = (shim.accounts.member, requests) {
            member.answer(requests);
        }
    }
}

/// Until the result is dropped, tells an asker that this process is slow rather than stopped: queued
/// work or one large page can outlast its timeout.
fn heartbeat(device: &'static Device) -> mpsc::Sender<()> {
    let (at_work, ended) = mpsc::channel();
    let _best_effort = process::spawn("cuota-beat", move || {
        let (mut taken, mut since) = (device.totals().taken(), Instant::now());
        while ended.recv_timeout(USUAL_PERIOD) == Err(mpsc::RecvTimeoutError::Timeout) {
            let now = device.totals().taken();
            if std::mem::replace(&mut taken, now) != now {
                since = Instant::now();
            }
            if since.elapsed() < LONGEST_STEP {
                device.accounts.member.inspect(|member| member.show_life());
            }
        }
    });
    at_work
}

/// Returns whether the request was carried out.
fn serve(shim: &'static Shim, request: Request, occasion: Occasion) -> bool {
    shim.complete_nested_frees();
    let in_use = |id| shim.accounts.devices().find(|known| known.info.id == id);
    match request {
        Request::Trim | Request::Evict { .. } if shim.is_checkpointed() => true,
        Request::Trim => {
            let cached = |device: &Device| shim.heap.report(device.ordinal, false).cached;
            let providers_did = providers::ask(shim, occasion);
            let has_trimmed = trim::trim_all(shim, NEIGHBOUR_TIMEOUT) > Bytes::ZERO
                || shim
                    .accounts
                    .devices()
                    .all(|device| cached(device) == Bytes::ZERO);
            providers_did && has_trimmed
        }
        Request::Compact => {
            // A neighbour has just asked for a trim.
            if occasion == Occasion::Asked {
                providers::ask(shim, occasion);
            }
            trim::compact_all(shim, NEIGHBOUR_TIMEOUT).1
        }
        Request::Suspend => suspension::suspend(shim).is_ok(),
        Request::Resume => suspension::resume(shim).is_ok(),
        Request::GiveWay {
            device,
            bytes,
            ticket,
        } => in_use(device).is_some_and(|device| turns::give_way(shim, device, bytes, ticket)),
        Request::Evict { device, bytes } => in_use(device).is_some_and(|device| {
            let _heartbeat = heartbeat(device);
            suspension::yield_room(shim, device, bytes)
        }),
    }
}

/// One round of upkeep. Returns the time until the next.
fn tick(shim: &'static Shim, last_traffic: &mut [u64; 2]) -> Duration {
    if shim.is_checkpointed() {
        shim.publish_all();
        return USUAL_PERIOD;
    }
    shim.complete_nested_frees();
    let traffic = [shim.gate.traffic(), checkpoint::calls_made(shim)];
    let [last_work, last_calls] = std::mem::replace(last_traffic, traffic);
    let quiet = last_work == traffic[0];
    if last_calls != traffic[1] {
        shim.checkpoint
            .last_call_ms
            .store(shim.accounts.now_ms(), Relaxed);
    }
    let timeout = Timeout {
        may_wait: quiet,
        ..IDLE_TIMEOUT
    };
    shim.heap.collect_deferred(shim.thread());
    shim.ipc.notice_dead_exporters();
    shim.unmap_closed_imports(timeout);
    let mut period = USUAL_PERIOD;
    for device in shim.accounts.devices() {
        if device.totals().charged > Bytes::ZERO {
            if !quiet {
                device.mark_active();
            }
            device.refresh(if quiet { Refresh::Idle } else { Refresh::Cheap });
            device.warn_of_stuck_loan();
            period = period.min(trim_device(shim, device, timeout));
        }
    }
    providers::maintain(shim, false);
    turns::maintain(shim);
    suspension::maintain(shim);
    shim.publish_all();
    shim.accounts.trace.iter().for_each(Trace::flush);
    period
}

/// Trims the cache as the pressure requires. Returns the time until the next tick.
fn trim_device(shim: &Shim, device: &Device, timeout: Timeout) -> Duration {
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
            idle_since_ms: shim.accounts.now_ms().checked_sub(idle_ms),
        },
    };
    let released = shim.heap.trim(shim.thread(), device.ordinal, trim, timeout);
    if let Some(released @ Bytes(1..)) = released {
        let (ordinal, pressure) = (device.ordinal, pressure.name());
        log!(
            shim.settings,
            "device {ordinal}: trimmed {released} at {pressure} pressure"
        );
    }
    if let Some(view) = over() {
        providers::maintain(shim, true);
        device.trim_reserves();
        suspension::meet_lowered_limit(shim, device, view.to_evict);
    }
    upkeep.period
}
