//! `cuCheckpointProcess*`, for the calling process. It follows `cuda.h` and the README of NVIDIA's
//! `cuda-checkpoint`, and takes the harshest reading where they leave a choice.

use crate::gate::{self, own_account};
use crate::memory::physical::Charge;
use crate::memory::region::Kind;
use crate::prelude::*;
use cuota_sim_machine::link::{self, Direction};
use std::time::{Duration, Instant};

/// `CUprocessState`.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(u32)]
enum ProcessState {
    #[default]
    Running,
    Locked,
    Checkpointed,
    Failed,
}

#[derive(Default)]
pub struct Checkpoint {
    state: ProcessState,
    /// Whether a lock is waiting for pending work.
    is_locking: bool,
    /// What the process held on each device, and its number of contexts there.
    devices: Vec<(u64, u32)>,
    on_host: Option<Charge>,
    /// A restore has found no room. On driver 580 every later one fails (NVIDIA/cuda-checkpoint#44).
    is_lost: bool,
    /// Set once an event has been shared with another process.
    pub has_shared_event: bool,
}

impl Checkpoint {
    pub fn is_running(&self) -> bool {
        self.state == ProcessState::Running
    }
}

/// All the argument structures have 64 bytes, of which only the lock's first four may be set here.
fn first_word(arguments: In<[u32; 16]>) -> Result<u32> {
    let words = arguments.get().unwrap_or_default();
    ensure(words[1..] == [0; 15], Error::INVALID_VALUE)?;
    Ok(words[0])
}

fn wait_for_link(devices: &[(u64, u32)], direction: Direction) {
    let each = devices.iter().enumerate();
    let ends = each.filter_map(|(device, (bytes, _))| link::book(device, direction, *bytes));
    if let Some(end) = ends.max() {
        std::thread::sleep(end.saturating_duration_since(Instant::now()));
    }
}

impl State {
    fn expect(&self, pid: i32, state: ProcessState) -> Result {
        check_process(pid)?;
        let is_right = self.checkpoint.state == state && !self.checkpoint.is_locking;
        ensure(is_right, Error::ILLEGAL_STATE)
    }

    fn has_managed_or_shared_memory(&self) -> bool {
        let mut regions = self.regions.by_base.values();
        self.checkpoint.has_shared_event
            || self.vmm.has_shared_handles()
            || regions.any(|region| {
                region.is_managed()
                    || matches!(region.kind, Kind::Imported { .. })
                    || region.block.memory.is_shared()
            })
    }

    fn fail_for_good(&mut self, error: Error) -> Result {
        self.checkpoint.state = ProcessState::Failed;
        gate::break_process();
        Err(error)
    }
}

fn check_process(pid: i32) -> Result {
    ensure(pid > 0, Error::INVALID_VALUE)?;
    let is_own = pid as u32 == std::process::id();
    ensure(is_own && !settings().integrated, Error::NOT_SUPPORTED)
}

entries! { checkpointing:
    [cuCheckpointProcessGetState 12080] fn(driver, pid: i32, out: Out<ProcessState>) {
        check_process(pid)?;
        out.set(driver.checkpoint.state)
    }

    [cuCheckpointProcessLock 12080] fn(driver, pid: i32, arguments: In<[u32; 16]>) {
        let timeout = Duration::from_millis(first_word(arguments)?.into());
        driver.expect(pid, ProcessState::Running)?;
        let began = Instant::now();
        gate::set_locked(true);
        driver.checkpoint.is_locking = true;
        let is_idle = loop {
            let marks = driver.marks(|_, _| true);
            let is_idle = driver.finish(&marks);
            if is_idle || (!timeout.is_zero() && began.elapsed() >= timeout) {
                break is_idle;
            }
            driver.sleep(Duration::from_micros(200));
        };
        driver.checkpoint.is_locking = false;
        gate::set_locked(is_idle);
        ensure(is_idle, Error::NOT_READY)?;
        driver.checkpoint.state = ProcessState::Locked;
        Ok(())
    }

    [cuCheckpointProcessCheckpoint 12080] fn(driver, pid: i32, arguments: In<[u32; 16]>) {
        ensure(first_word(arguments)? == 0, Error::INVALID_VALUE)?;
        driver.expect(pid, ProcessState::Locked)?;
        if driver.has_managed_or_shared_memory() {
            return driver.fail_for_good(Error::NOT_SUPPORTED);
        }
        let (account, places) = (own_account(), 0..settings().devices.len());
        let devices: Vec<_> = places.map(|device| (account.held(device), account.contexts(device).load(Relaxed))).collect();
        let Ok(on_host) = Charge::of(HOST, devices.iter().map(|(bytes, _)| bytes).sum()) else {
            return driver.fail_for_good(Error::OUT_OF_MEMORY);
        };
        wait_for_link(&devices, Direction::ToHost);
        for (device, (bytes, _)) in devices.iter().enumerate() {
            account.refund(device, *bytes);
            account.contexts(device).store(0, Relaxed);
        }
        let checkpoint = &mut driver.checkpoint;
        (checkpoint.state, checkpoint.devices, checkpoint.on_host) = (ProcessState::Checkpointed, devices, Some(on_host));
        Ok(())
    }

    [cuCheckpointProcessRestore 12080] fn(driver, pid: i32, arguments: In<[u32; 16]>) {
        ensure(first_word(arguments)? == 0, Error::INVALID_VALUE)?;
        driver.expect(pid, ProcessState::Checkpointed)?;
        let (account, checkpoint) = (own_account(), &mut driver.checkpoint);
        ensure(!checkpoint.is_lost, Error::OPERATING_SYSTEM)?;
        let devices = || checkpoint.devices.iter().enumerate();
        if let Some(full) = devices().position(|(device, (bytes, _))| !account.charge(device, *bytes)) {
            devices().take(full).for_each(|(device, (bytes, _))| account.refund(device, *bytes));
            checkpoint.is_lost = true;
            return Err(Error::OUT_OF_MEMORY);
        }
        devices().for_each(|(device, (_, contexts))| account.contexts(device).store(*contexts, Relaxed));
        wait_for_link(&checkpoint.devices, Direction::ToDevice);
        (checkpoint.state, checkpoint.on_host) = (ProcessState::Locked, None);
        Ok(())
    }

    [cuCheckpointProcessUnlock 12080] fn(driver, pid: i32, arguments: In<[u32; 16]>) {
        ensure(first_word(arguments)? == 0, Error::INVALID_VALUE)?;
        driver.expect(pid, ProcessState::Locked)?;
        driver.checkpoint.state = ProcessState::Running;
        gate::set_locked(false);
        Ok(())
    }
}
