//! What this process holds on each device, by allocator, and the limits on it.

mod activity;
mod block_info;
mod bounds;
pub mod captures;
mod checkpoint;
mod contexts;
mod device;
mod direct;
mod failure;
mod graphs;
mod holding;
pub mod host;
mod identity;
mod meter;
mod obstacles;
mod pinning;
mod pools;
mod reserves;
mod totals;
pub mod trace;
mod vmm;

pub use block_info::BlockInfo;
pub use bounds::shared_bounds;
pub use checkpoint::HeldRoom;
pub use contexts::{Context, Origin};
pub use device::{ChargeKind, Device};
pub use failure::{Failure, Shortage};
pub use graphs::GraphNeed;
pub use holding::{Claim, Holding};
pub use meter::Refresh;
pub use reserves::Source;
pub use totals::{NvmlScope, Totals};

use crate::process::{Coverage, log};
use cuota_config::{PoolMode, Settings};
use cuota_driver::abi::{Outcome, Status};
use cuota_driver::{cuda, nvml};
use cuota_ledger::Member;
use cuota_policy::DeviceId;
use once_cell::sync::OnceCell;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

pub struct Accounts {
    pub settings: &'static Settings,
    /// `None` if the ledger cannot be used, and no group limit applies.
    pub member: Option<&'static Member>,
    pub coverage: &'static Coverage,
    pub driver_version: i32,
    started: Instant,
    /// The PID under which NVML lists this process, once that is known on any device.
    nvml_pid: OnceLock<u32>,
    devices: Box<[OnceCell<Device>]>,
    pub host: host::Budget,
    pub contexts: contexts::Contexts,
    pub captures: captures::Captures,
    pub block_info: block_info::BlockTable,
    pub direct: direct::DirectBlocks,
    pub pools: pools::Pools,
    pub graphs: graphs::Graphs,
    pub handles: vmm::Handles,
    pub open_devices: pinning::OpenDevices,
    pub trace: Option<trace::Trace>,
}

impl Accounts {
    #[inline(never)]
    pub fn new(
        settings: &'static Settings,
        member: Option<&'static Member>,
        coverage: &'static Coverage,
        device_count: i32,
    ) -> &'static Self {
        let (version, driver_version) = (env!("CARGO_PKG_VERSION"), cuda::driver_version());
        log!(
            settings,
            "version {version}, driver {driver_version}, pool {:?}",
            settings.pool
        );
        Box::leak(Box::new(Self {
            settings,
            member,
            coverage,
            driver_version,
            started: Instant::now(),
            nvml_pid: OnceLock::new(),
            devices: (0..device_count).map(|_| OnceCell::new()).collect(),
            host: host::Budget::new(settings.host_max),
            contexts: Default::default(),
            captures: Default::default(),
            block_info: Default::default(),
            direct: Default::default(),
            pools: Default::default(),
            graphs: Default::default(),
            handles: Default::default(),
            open_devices: Default::default(),
            trace: settings.trace.clone().map(trace::Trace::new),
        }))
    }

    pub fn pools_memory(&self) -> bool {
        self.settings.pool != PoolMode::Off && self.coverage.knows_all_abis()
    }

    /// The device with this ordinal, set up on first use.
    pub fn device(&'static self, ordinal: i32) -> Outcome<&'static Device> {
        let cell = self
            .devices
            .get(ordinal as usize)
            .ok_or(Status::INVALID_DEVICE)?;
        if let Some(device) = cell.get() {
            return Ok(device);
        }
        let has_nvml = nvml::start();
        cell.get_or_try_init(|| Device::new(self, ordinal as u32, has_nvml))
    }

    /// Returns `None` if CUDA does not show the device to this process.
    pub fn device_with_id(&'static self, id: DeviceId) -> Option<&'static Device> {
        let ordinal = (0..self.device_count()).find(|ordinal| cuda::uuid(*ordinal) == Ok(id))?;
        self.device(ordinal).ok()
    }

    pub fn device_count(&self) -> i32 {
        self.devices.len() as i32
    }

    /// The devices that have been set up.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.devices.iter().filter_map(OnceCell::get)
    }

    /// The time since the process last submitted work or allocated, on any device.
    pub fn idle(&self) -> Duration {
        let each = self.devices().map(|it| it.activity.counts().last_active_ms);
        Duration::from_millis(self.now_ms().saturating_sub(each.max().unwrap_or_default()))
    }

    pub fn now_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }
}
