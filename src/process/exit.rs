//! The exit handler.
//!
//! `exit` may be called from a signal handler, on a thread that holds one of the library's locks or is
//! inside `malloc` or the driver. So the exiting thread takes no lock, allocates nothing and makes no
//! driver call. It tells other threads what to do, and waits for them until a deadline.

use super::{boundary, tls};
use rustix::thread::futex::{self, Flags, Timespec};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::time::{Duration, Instant};

static EXITING: AtomicBool = AtomicBool::new(false);
static STATUS: AtomicU8 = AtomicU8::new(0);
/// How many of the library's own threads may be calling the driver.
pub(super) static AT_WORK: AtomicU32 = AtomicU32::new(0);
/// How many of them may be running a cache provider.
pub(super) static IN_PROGRAM: AtomicU32 = AtomicU32::new(0);
/// The process that has a thread for the final report. A child has only a copy of this.
static REPORTING_PID: AtomicU32 = AtomicU32::new(0);
static REPORT_STAGE: AtomicU32 = AtomicU32::new(0);

const ASKED: u32 = 1;
const TRACE_WRITTEN: u32 = 2;
const USAGE_PUBLISHED: u32 = 3;

/// A provider may be waiting for a lock that the exiting thread holds, such as Python's.
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(1);

/// How long exit waits for each step.
struct Timeouts {
    background_work: Duration,
    trace: Duration,
    usage: Duration,
}

const USUAL: Timeouts = Timeouts {
    background_work: Duration::from_secs(5),
    trace: Duration::from_secs(5),
    usage: Duration::from_secs(2),
};
/// For a thread that was interrupted inside the library, and may hold what the others are waiting for.
const INTERRUPTED: Timeouts = Timeouts {
    background_work: Duration::from_secs(1),
    trace: Duration::from_secs(1),
    usage: Duration::from_millis(20),
};

pub fn exiting() -> bool {
    EXITING.load(SeqCst)
}

/// Runs `work`, which must not unwind, unless exit has begun. Exit waits for `count` to be zero.
pub(super) fn unless_exiting<T>(count: &AtomicU32, work: impl FnOnce() -> T) -> Option<T> {
    count.fetch_add(1, SeqCst);
    let result = (!exiting()).then(work);
    count.fetch_sub(1, SeqCst);
    if exiting() {
        wake(count);
    }
    result
}

/// Starts the thread that sleeps until exit and then does these two things. It cannot be started then,
/// because starting a thread allocates.
pub fn report_at_exit(
    write_trace: impl FnOnce() + Send + 'static,
    publish_usage: impl FnOnce() + Send + 'static,
) -> std::io::Result<()> {
    super::spawn("cuota-exit", || {
        while REPORT_STAGE.load(SeqCst) < ASKED {
            let _woken = futex::wait(&REPORT_STAGE, Flags::PRIVATE, 0, None);
        }
        write_trace();
        advance_to(TRACE_WRITTEN);
        publish_usage();
        advance_to(USAGE_PUBLISHED);
    })?;
    REPORTING_PID.store(std::process::id(), SeqCst);
    Ok(())
}

/// What the program passed to `exit`, once that has begun.
pub fn exit_status() -> u8 {
    STATUS.load(SeqCst)
}

pub(super) extern "C" fn at_exit(status: std::ffi::c_int, _: *mut std::ffi::c_void) {
    if super::forked() {
        return;
    }
    STATUS.store(status as u8, SeqCst);
    let local = tls::local();
    let interrupted = local.busy.get() || local.is_in_driver();
    if interrupted {
        // The interrupted call will never go on, so the calls of later exit handlers are not its own.
        local.busy.set(true);
        local.forwarding.set(false);
    }
    let timeouts = if interrupted { INTERRUPTED } else { USUAL };
    EXITING.store(true, SeqCst);
    boundary::without_cancellation(|| {
        wait_for(&AT_WORK, timeouts.background_work, |count| count == 0);
        wait_for(&IN_PROGRAM, PROVIDER_TIMEOUT, |count| count == 0);
        if REPORTING_PID.load(SeqCst) == std::process::id() {
            advance_to(ASKED);
            wait_for(&REPORT_STAGE, timeouts.trace, |at| at >= TRACE_WRITTEN);
            wait_for(&REPORT_STAGE, timeouts.usage, |at| at >= USAGE_PUBLISHED);
        }
    });
}

fn advance_to(stage: u32) {
    REPORT_STAGE.store(stage, SeqCst);
    wake(&REPORT_STAGE);
}

fn wake(word: &AtomicU32) {
    let _woken = futex::wake(word, Flags::PRIVATE, i32::MAX as u32);
}

fn wait_for(word: &AtomicU32, timeout: Duration, is_done: impl Fn(u32) -> bool) {
    let began = Instant::now();
    loop {
        let value = word.load(SeqCst);
        let left = timeout.checked_sub(began.elapsed());
        match left.and_then(|left| Timespec::try_from(left).ok()) {
            Some(left) if !is_done(value) => {
                let _woken = futex::wait(word, Flags::PRIVATE, value, Some(&left));
            }
            _ => return,
        }
    }
}
