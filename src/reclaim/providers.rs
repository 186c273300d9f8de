//! The thread that calls cache providers, and how the rest of the library asks it to.

use super::IDLE_TIMEOUT;
use crate::accounts::Device;
use crate::process;
use crate::process::{log, message};
use crate::shim::Shim;
use crate::shim::providers::Provider;
use cuota_driver::abi::CuContext;
use cuota_driver::{cuda, real};
use cuota_heap::Timeout;
use cuota_policy::Bytes;
pub use cuota_policy::providers::Occasion;
use cuota_policy::providers::{self, Reading};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How long a request waits for the providers. It is less than a neighbour waits for the request.
const ROUND_TIMEOUT: Duration = Duration::from_secs(4);
const WORK_TIMEOUT: Timeout = Timeout::of(Duration::from_secs(1));
const HEARTBEAT: Duration = Duration::from_millis(250);

/// Starts the thread unless it runs already. It calls `prepare` first.
pub fn start(shim: &'static Shim, prepare: impl FnOnce() + Send + 'static) {
    if !shim.settings.frameworks || shim.providers.is_started.swap(true, Relaxed) {
        return;
    }
    let run = move || {
        shim.providers.thread.get_or_init(|| shim.thread());
        shim.mark_as_background();
        prepare();
        while !process::exiting() {
            shim.providers.run_round(|occasion| {
                process::beside_the_program(|| round(shim, occasion)) == Some(true)
            });
        }
    };
    if let Err(error) = process::spawn("cuota-caches", run) {
        message!("the caches of frameworks cannot be given back: {error}");
    }
}

/// Has the providers called, and waits a few seconds for that. Returns whether it was done. No hook may
/// call this, since its thread may hold a lock that a provider needs.
pub fn ask(shim: &Shim, occasion: Occasion) -> bool {
    let (thread, began) = (shim.providers.thread.get(), Instant::now());
    if thread.is_some_and(|thread| std::ptr::eq(*thread, shim.thread())) {
        return false;
    }
    let Some(round) = post(shim, occasion) else {
        return true;
    };
    while began.elapsed() < ROUND_TIMEOUT && !process::must_stop() {
        if let Some(has_succeeded) = shim.providers.await_round(round, HEARTBEAT) {
            return has_succeeded;
        }
        shim.accounts.member.inspect(|member| member.show_life());
    }
    false
}

/// As `ask`, without the wait.
pub fn post(shim: &Shim, occasion: Occasion) -> Option<u64> {
    let frameworks = shim.settings.frameworks;
    frameworks.then(|| shim.providers.post(occasion))?
}

/// The housekeeper's part: keeps the figures current, which also releases an idle process's cache.
pub fn maintain(shim: &Shim, is_over_limit: bool) {
    let period = providers::period(shim.accounts.idle(), is_over_limit);
    if shim.providers.is_due(period) {
        match is_over_limit {
            true => post(shim, Occasion::Needed),
            false => post(shim, Occasion::Routine),
        };
    }
}

/// Any call could ruin a capture, or wake a process that is suspended.
fn may_call(shim: &Shim) -> bool {
    !shim.gate.capturing() && shim.gate.blocker().is_none() && !process::exiting()
}

/// Returns whether every cache that was to be released has been.
fn round(shim: &Shim, occasion: Occasion) -> bool {
    let _no_checkpoint = shim.calls.enter(shim.caller());
    let mut has_succeeded = !shim.gate.capturing();
    for device in shim.accounts.devices() {
        // With a context current, CUDA's runtime creates none on device 0.
        if may_call(shim) && enter_context(device) {
            has_succeeded &= cuda::relaxed(|| visit(shim, device, occasion));
            let _unbound = real::cuCtxSetCurrent(CuContext::default());
        }
    }
    has_succeeded
}

/// False if the process has no context on the device.
fn enter_context(device: &Device) -> bool {
    let _stable = device.lifecycle.read();
    let context = device.accounts.contexts.preferred(device.ordinal);
    context.is_some_and(|context| real::cuCtxSetCurrent(context.handle).succeeded())
}

fn visit(shim: &Shim, device: &Device, occasion: Occasion) -> bool {
    let (providers, ordinal) = (&shim.providers, device.ordinal);
    let live = || device.totals().taken() - shim.heap.report(ordinal, false).cached;
    let (before, mut measured) = (live(), Vec::new());
    for id in providers.ids() {
        if let Some(reading) = measure(shim, id, ordinal) {
            providers.with_cache_of(id, ordinal, |it| it.observe(id, reading, now(shim)));
            measured.push(id);
        }
    }
    let live = before.min(live());
    providers.with_caches(ordinal, |caches| {
        caches.observe_process(live, device.totals().overhead)
    });
    let (idle, idle_after) = (shim.accounts.idle(), shim.settings.framework_idle);
    measured.retain(|id| {
        providers.with_caches(ordinal, |caches| {
            caches.should_release(*id, occasion, idle, idle_after, now(shim))
        })
    });
    let failed = || measured.iter().filter(|id| !release(shim, **id, device));
    measured.is_empty()
        || shim.is_checkpointed()
        || is_at_rest(shim, occasion) && failed().count() == 0
}

/// A release may wait for the work of any device while it holds the framework's lock, so that work
/// must have ended. Without a pool nothing can show that, and only a person may take the risk.
fn is_at_rest(shim: &Shim, occasion: Occasion) -> bool {
    let (began, timeout) = match occasion {
        Occasion::Routine => (Instant::now(), IDLE_TIMEOUT),
        _ => (Instant::now(), WORK_TIMEOUT),
    };
    let has_ended = |device: &Device| {
        let timeout = timeout.remaining_since(began);
        shim.heap.await_work(shim.thread(), device.ordinal, timeout)
    };
    (occasion == Occasion::Asked || !shim.accounts.contexts.any_unpooled())
        && shim.accounts.devices().all(has_ended)
}

fn measure(shim: &Shim, id: u64, device: u32) -> Option<Reading> {
    let may_call = || may_call(shim);
    // It may wait long for the program's locks, and that must not keep a checkpoint from being taken.
    let measure = || {
        shim.providers
            .call(id, false, may_call, |provider| provider.measure(device))
    };
    shim.calls.outside(shim.caller(), measure)?
}

fn release(shim: &Shim, id: u64, on: &Device) -> bool {
    let (providers, may_call, device) = (&shim.providers, || may_call(shim), on.ordinal);
    let release = |provider: &dyn Provider| {
        let has_released = provider.release(device);
        on.trim_reserves();
        has_released
    };
    let has_released = providers.call(id, true, may_call, release) == Some(true);
    let reading = has_released.then(|| measure(shim, id, device)).flatten();
    let released = reading.and_then(|reading| {
        providers.with_cache_of(id, device, |it| it.observe_release(id, reading, now(shim)))
    });
    if let Some(released @ Bytes(1..)) = released {
        log!(
            shim.settings,
            "device {device}: a framework gave back {released} of its cache"
        );
    }
    has_released
}

fn now(shim: &Shim) -> Duration {
    Duration::from_millis(shim.accounts.now_ms())
}
