//! What every call passes first: counting, the driver's life cycle, its version, injected failures.

use crate::entry::{self, Entry};
use crate::prelude::*;
use crate::thread::{Thread, thread};
use cuota_sim_machine::accounts::{Member, accounts};
use cuota_sim_machine::rules::{RuleSet, Rules};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::sync::{LazyLock, OnceLock};

const OLDEST_DRIVER: i32 = 11080;

const UNSTARTED: u32 = 1;
const FORKED: u32 = 2;
const EXITED: u32 = 4;
const HAS_RULES: u32 = 8;
/// By `cuCheckpointProcessLock`.
const LOCKED: u32 = 16;
/// By a checkpoint that failed.
const BROKEN: u32 = 32;

/// Reasons to look at a call more closely. Usually none.
static OBSTACLES: AtomicU32 = AtomicU32::new(UNSTARTED);
/// The driver's version from `cuInit` on, where it costs less to read than in the settings.
static VERSION: AtomicI32 = AtomicI32::new(0);
pub static EMPTY_LAUNCH: AtomicBool = AtomicBool::new(false);
static MEMBER: OnceLock<Member> = OnceLock::new();

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let rules = Rules::from_environment(symbols(), "nvml");
    note_rules(&rules.lock());
    rules
});

pub fn symbols() -> impl Iterator<Item = &'static str> + Clone {
    entry::all().iter().map(|entry| entry.symbol)
}

fn note_rules(rules: &RuleSet) {
    match rules.is_empty() {
        true => OBSTACLES.fetch_and(!HAS_RULES, Release),
        false => OBSTACLES.fetch_or(HAS_RULES, Release),
    };
}

pub fn with_rules<T>(change: impl FnOnce(&mut RuleSet) -> T) -> T {
    let mut rules = RULES.lock();
    let result = change(&mut rules);
    note_rules(&rules);
    result
}

pub fn set_locked(locked: bool) {
    match locked {
        true => OBSTACLES.fetch_or(LOCKED, Release),
        false => OBSTACLES.fetch_and(!LOCKED, Release),
    };
}

pub fn break_process() {
    OBSTACLES.fetch_or(BROKEN, Release);
}

pub fn is_broken() -> bool {
    OBSTACLES.load(Acquire) & BROKEN != 0
}

/// This process's account, once `cuInit` has succeeded in this very process.
pub fn member() -> Option<Member> {
    MEMBER
        .get()
        .copied()
        .filter(|_| OBSTACLES.load(Acquire) & FORKED == 0)
}

/// The account of a process that is known to have started the driver.
pub fn own_account() -> Member {
    *MEMBER
        .get()
        .expect("the gate admits no such call before cuInit")
}

/// `refused_by` holds the obstacles that make this call fail.
#[inline(always)]
fn admit(entry: &Entry, refused_by: u32) -> Result<&'static Thread> {
    let thread = thread();
    thread.count_call(entry.index());
    let is_too_new = entry.version > OLDEST_DRIVER && entry.version > VERSION.load(Relaxed);
    if OBSTACLES.load(Acquire) != 0 || is_too_new {
        examine(entry, refused_by)?;
    }
    Ok(thread)
}

#[cold]
fn examine(entry: &Entry, refused_by: u32) -> Result {
    let obstacles = OBSTACLES.load(Acquire);
    ensure(
        obstacles & refused_by & (UNSTARTED | FORKED) == 0,
        Error::NOT_INITIALIZED,
    )?;
    ensure(obstacles & refused_by & EXITED == 0, Error::DEINITIALIZED)?;
    ensure(
        entry.version <= settings().driver_version,
        Error::NOT_SUPPORTED,
    )?;
    // In a child, the rules' lock may belong to a thread that was not copied.
    if obstacles & FORKED != 0 {
        return Ok(());
    }
    if obstacles & LOCKED != 0 && !entry.symbol.starts_with("cuCheckpoint") {
        while OBSTACLES.load(Acquire) & (LOCKED | BROKEN) == LOCKED {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        ensure(!is_broken(), Error::ILLEGAL_STATE)?;
    }
    match RULES.apply(entry.symbol) {
        None => Ok(()),
        Some(0) if takes_memory(entry.symbol) => Err(Error::OUT_OF_MEMORY),
        Some(0) => Err(Error::UNKNOWN),
        Some(code) => Err(Error(code)),
    }
}

fn takes_memory(symbol: &str) -> bool {
    let words = [
        "MemAlloc",
        "HostAlloc",
        "Create",
        "Load",
        "Reserve",
        "CtxRetain",
        "MemMap",
        "SetAccess",
    ];
    !symbol.contains("Get") && words.iter().any(|word| symbol.contains(word))
}

/// For calls that work before `cuInit`, in a child and during exit.
pub fn anytime(entry: &Entry, body: impl FnOnce(()) -> Result) -> Result {
    admit(entry, 0)?;
    body(())
}

/// For `cuInit`.
pub fn starting(entry: &Entry, body: impl FnOnce(&mut Driver) -> Result) -> Result {
    admit(entry, FORKED | EXITED)?;
    body(&mut Driver::lock())
}

/// For calls that benchmarks run through.
#[inline(always)]
pub fn unlocked(entry: &Entry, body: impl FnOnce(&Thread) -> Result) -> Result {
    body(admit(entry, UNSTARTED | FORKED | EXITED)?)
}

#[inline(never)]
fn admit_and_lock(entry: &Entry) -> Result<Driver> {
    let thread = admit(entry, UNSTARTED | FORKED | EXITED)?;
    ensure(!thread.in_host_function.get(), Error::NOT_PERMITTED)?;
    thread.per_thread_call.set(entry.per_thread);
    let mut driver = Driver::lock();
    driver.wait_until_running();
    Ok(driver)
}

/// For the calls that work while the process is locked.
pub fn checkpointing(entry: &Entry, body: impl FnOnce(&mut Driver) -> Result) -> Result {
    admit(entry, UNSTARTED | FORKED | EXITED)?;
    body(&mut Driver::lock())
}

#[inline(never)]
pub fn locked(entry: &Entry, body: impl FnOnce(&mut Driver) -> Result) -> Result {
    body(&mut admit_and_lock(entry)?)
}

/// For the many entry points that only exist. It is not generic, to keep them small.
pub fn unsupported(entry: &Entry, body: fn(()) -> Result) -> Result {
    admit(entry, UNSTARTED | FORKED | EXITED)?;
    body(())
}

extern "C" fn after_fork() {
    OBSTACLES.fetch_or(FORKED, Release);
}

extern "C" fn at_exit() {
    OBSTACLES.fetch_or(EXITED, Release);
    if let Some(member) = member() {
        crate::control::write_report(member);
    }
}

entries! { starting:
    [cuInit 2000] fn(driver, flags: u32) {
        ensure(flags == 0, Error::INVALID_VALUE)?;
        if MEMBER.get().is_none() {
            driver.visible = crate::device::visible_devices();
            ensure(!driver.visible.is_empty(), Error::NO_DEVICE)?;
            // SAFETY: the handlers stay valid, because the library is never unloaded.
            unsafe {
                libc::pthread_atfork(None, None, Some(after_fork));
                libc::atexit(at_exit);
            }
            MEMBER.get_or_init(|| accounts().join());
            VERSION.store(settings().driver_version, Relaxed);
            EMPTY_LAUNCH.fetch_or(settings().empty_launch, Relaxed);
            OBSTACLES.fetch_and(!UNSTARTED, Release);
        }
        Ok(())
    }
}
