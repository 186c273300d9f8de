//! The state of a process that has initialised CUDA, and how it comes to be.

use crate::abi::{Outcome, Status};
use crate::account::Device;
use crate::backend::Backend;
use crate::contexts::Contexts;
use crate::dispatch::Request;
use crate::hooks::{
    capture::Captures, direct::DirectBlocks, graphs::Graphs, pools::Pools, vmm::Handles,
};
use crate::interpose::Library;
use crate::notes::Notes;
use crate::say::{self, log};
use crate::table::{self, real};
use crate::trace::Trace;
use crate::{boundary, cuda, eviction, housekeeper, ipc, lifecycle, nvml, refusal, usage};
use cuota_heap::{Gate, Heap, Options};
use cuota_ledger::{FreeMode, Member, PoolMode, Settings, record_startup_failure};
use once_cell::race::OnceBox;
use once_cell::sync::OnceCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::time::Instant;

pub static GATE: Gate = Gate::new();
static SHIM: OnceCell<&Shim> = OnceCell::new();
/// The heap, while allocations and frees may go straight to it.
static FAST_PATH: AtomicPtr<Heap<Backend>> = AtomicPtr::new(std::ptr::null_mut());

pub struct Shim {
    pub settings: Settings,
    /// `None` if the shared state cannot be used, and no group limit applies.
    pub member: Option<Member>,
    pub heap: Heap<Backend>,
    pub driver_version: i32,
    pub started: Instant,
    devices: Box<[OnceCell<Device>]>,
    pub contexts: Contexts,
    pub captures: Captures,
    pub notes: Notes,
    pub direct: DirectBlocks,
    pub pools: Pools,
    pub graphs: Graphs,
    pub handles: Handles,
    pub sharing: ipc::Sharing,
    pub sleep: eviction::Sleep,
    pub refusals: refusal::Explained,
    /// Set where `SYNC_MEMOPS` was asked for and the driver cannot provide it.
    pub sync_memops: AtomicBool,
    pub trace: Option<Trace>,
}

#[inline]
pub fn fast_path() -> Option<&'static Heap<Backend>> {
    // SAFETY: the pointer is null or points into `SHIM`.
    unsafe { FAST_PATH.load(Acquire).as_ref() }
}

pub fn close_fast_path() {
    FAST_PATH.store(std::ptr::null_mut(), Release);
}

/// The settings, or `None` after saying what is wrong with them. No lock is taken, since a `fork` may
/// come at any moment before the driver is initialised.
pub fn settings() -> Option<&'static Settings> {
    static SETTINGS: OnceBox<Settings> = OnceBox::new();
    static WARNED: AtomicBool = AtomicBool::new(false);
    match SETTINGS.get_or_try_init(|| Settings::load().map(Box::new)) {
        Ok(settings) => {
            if !WARNED.swap(true, Relaxed) {
                settings
                    .warnings
                    .iter()
                    .for_each(|warning| say::line(format_args!("{warning}")));
            }
            Some(settings)
        }
        Err(error) => {
            fail(&error.to_string());
            None
        }
    }
}

/// Programs retry, so the reason is given once.
fn fail(reason: &str) {
    static SAID: AtomicBool = AtomicBool::new(false);
    if !SAID.swap(true, Relaxed) {
        say::line(format_args!("{reason}"));
        record_startup_failure(reason);
    }
}

/// `cuInit`. With bad settings the driver is left uninitialised: a typo must not mean "unlimited".
pub fn initialise(request: &Request) -> Outcome {
    if lifecycle::forked() {
        return request.forward();
    }
    settings().ok_or(Status::INVALID_VALUE)?;
    request.forward()?;
    Shim::get_or_start()
        .map(drop)
        .map_err(|_| Status::OPERATING_SYSTEM)
}

impl Shim {
    pub fn get() -> Option<&'static Self> {
        SHIM.get().copied().filter(|_| !lifecycle::forked())
    }

    /// `None` while the driver is not initialised. It may have been by a route that has no hook.
    pub fn get_or_start() -> Outcome<Option<&'static Self>> {
        SHIM.get().map_or_else(Self::start, |shim| Ok(Some(*shim)))
    }

    /// The caller's stack may be small. So this and the steps below are kept out of line, and pass
    /// large values in boxes: no frame holds the locals of two of them.
    #[cold]
    #[inline(never)]
    fn start() -> Outcome<Option<&'static Self>> {
        let Ok(device_count) = cuda::ask(real::cuDeviceGetCount) else {
            return Ok(None);
        };
        table::look_up_all(Library::Cuda);
        lifecycle::watch();
        cuota_policy::on_underflow(|underflow| say::line(format_args!("{underflow}")));
        let mut settings = Box::new(settings().ok_or(Status::NOT_INITIALIZED)?.clone());
        if settings.wants_device_list() && nvml::start() {
            settings.set_device_list(&nvml::all_devices());
        }
        let mut first = false;
        let shim = *SHIM.get_or_try_init(|| {
            let member = Self::join_ledger(&settings)?;
            first = true;
            Outcome::Ok(Self::new(&settings, member, device_count))
        })?;
        if first {
            boundary::guard_fork_handlers();
            housekeeper::start(shim);
            shim.arrange_final_report();
            if shim.trace.is_none() && shim.pools_memory() {
                FAST_PATH.store(std::ptr::from_ref(&shim.heap).cast_mut(), Release);
            }
        }
        Ok(Some(shim))
    }

    #[inline(never)]
    fn join_ledger(settings: &Settings) -> Outcome<Option<Box<Member>>> {
        match Member::join(settings) {
            Ok(member) => Ok(Some(Box::new(member))),
            Err(error) if cuota_ledger::needs_ledger(settings) => {
                fail(&format!("the group's limit cannot be enforced: {error}"));
                Err(Status::NOT_INITIALIZED)
            }
            Err(error) => {
                say::line(format_args!(
                    "going on with this process's own limits only: {error}"
                ));
                Ok(None)
            }
        }
    }

    #[inline(never)]
    fn new(settings: &Settings, member: Option<Box<Member>>, device_count: i32) -> &'static Self {
        let options = Options {
            movable: settings.pool == PoolMode::Movable,
            deferred: settings.free == FreeMode::Deferred,
            poison: settings.poison,
        };
        let driver_version = cuda::driver_version();
        log!(
            settings,
            "version {}, driver {driver_version}, pool {:?}",
            env!("CARGO_PKG_VERSION"),
            settings.pool
        );
        Box::leak(Box::new(Self {
            member: member.map(|member| *member),
            heap: Heap::new(Backend::default(), &GATE, options),
            driver_version,
            started: Instant::now(),
            devices: (0..device_count).map(|_| OnceCell::new()).collect(),
            contexts: Contexts::default(),
            captures: Captures::default(),
            notes: Notes::default(),
            direct: DirectBlocks::default(),
            pools: Pools::default(),
            graphs: Graphs::default(),
            handles: Handles::default(),
            sharing: ipc::Sharing::default(),
            sleep: eviction::Sleep::default(),
            refusals: refusal::Explained::default(),
            sync_memops: AtomicBool::new(false),
            trace: settings.trace.clone().map(Trace::new),
            settings: settings.clone(),
        }))
    }

    pub fn pools_memory(&self) -> bool {
        self.settings.pool != PoolMode::Off && !crate::interpose::saw_unknown_abi()
    }

    /// The device with this ordinal, set up on first use.
    pub fn device(&'static self, ordinal: i32) -> Outcome<&'static Device> {
        let cell = usize::try_from(ordinal)
            .ok()
            .and_then(|index| self.devices.get(index));
        let cell = cell.ok_or(Status::INVALID_DEVICE)?;
        if let Some(device) = cell.get() {
            return Ok(device);
        }
        let has_nvml = nvml::start();
        cell.get_or_try_init(|| Device::new(self, ordinal as u32, has_nvml))
    }

    pub fn device_count(&self) -> i32 {
        self.devices.len() as i32
    }

    /// The devices that have been set up.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.devices.iter().filter_map(OnceCell::get)
    }

    pub fn now_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    fn arrange_final_report(&'static self) {
        let write_trace = || self.trace.iter().for_each(Trace::flush);
        if let Err(error) = lifecycle::report_at_exit(write_trace, || self.publish_final_usage()) {
            log!(self.settings, "no figures will be written at exit: {error}");
        }
    }

    /// This makes no driver call.
    fn publish_final_usage(&'static self) {
        for device in self.devices() {
            let usage = usage::publish(device);
            log!(
                self.settings,
                "device {}: peak {}; allocations and frees: {}; driver calls for them: {}",
                device.ordinal,
                usage.peak,
                usage.calls_served,
                usage.driver_calls
            );
        }
    }
}
