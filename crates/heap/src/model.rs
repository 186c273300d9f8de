//! A modelled driver: it keeps accounts and counts calls, holds no bytes, and is always idle.

use crate::{Context, CopyAddr, Driver, Heap, MovablePools, Obstacle, PoolId, Thread, Timeout};
use cuota_policy::alloc::movable::Place;
use cuota_policy::alloc::relocation::Occasion;
use cuota_policy::alloc::{Block, Trim};
use cuota_policy::{Bytes, DeviceAddr};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::time::{Duration, Instant};

const FIRST_ADDRESS: DeviceAddr = DeviceAddr(1 << 40);

/// What the modelled machine has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    /// Device memory that may be charged, over all devices.
    pub limit: Bytes,
    pub host_limit: Bytes,
    pub fences: bool,
    pub virtual_memory: bool,
    pub host_pages: bool,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            limit: Bytes::MAX,
            host_limit: Bytes::MAX,
            fences: true,
            virtual_memory: true,
            host_pages: true,
        }
    }
}

/// The use of device memory, or of host memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Account {
    pub charged: Bytes,
    /// What the driver really holds.
    pub used: Bytes,
    pub peak: Bytes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub device: Account,
    pub host: Account,
    /// Calls that allocate, free, reserve, create, map, set access, unmap or release.
    pub memory_calls: u64,
    pub copied: Bytes,
}

impl Usage {
    fn at(&mut self, place: Place) -> &mut Account {
        match place {
            Place::Device => &mut self.device,
            Place::Host | Place::Buffer => &mut self.host,
        }
    }

    fn grow(&mut self, len: Bytes, place: Place) {
        let account = self.at(place);
        account.used += len;
        account.peak = account.peak.max(account.used);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Shortage,
    /// Any other error. Only tests inject it.
    Broken,
}

#[derive(Debug, Default)]
struct State {
    usage: Usage,
    addresses_used: Bytes,
    /// Ranges that were given back, by length, so that a long run does not run out of addresses.
    vacated: HashMap<Bytes, Vec<DeviceAddr>>,
    handles: u64,
}

impl State {
    fn addresses(&mut self, len: Bytes) -> DeviceAddr {
        let vacated = self.vacated.get_mut(&len).and_then(Vec::pop);
        vacated.unwrap_or_else(|| {
            let base = FIRST_ADDRESS + self.addresses_used;
            self.addresses_used += len;
            base
        })
    }

    fn vacate(&mut self, base: DeviceAddr, len: Bytes) {
        self.vacated.entry(len).or_default().push(base);
    }
}

#[derive(Debug, Default)]
pub struct Model {
    pub machine: Machine,
    state: Mutex<State>,
}

impl Model {
    /// The length of the address range that a movable pool reserves.
    pub const ADDRESSES: Bytes = Bytes::gib(4096);

    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            state: Mutex::default(),
        }
    }

    pub fn usage(&self) -> Usage {
        self.state.lock().usage
    }

    fn memory_call<T>(&self, effect: impl FnOnce(&mut State) -> T) -> Result<T, Failure> {
        let mut state = self.state.lock();
        state.usage.memory_calls += 1;
        Ok(effect(&mut state))
    }
}

impl Driver for Model {
    type Context = Context;
    type Error = Failure;

    fn is_shortage(error: &Failure) -> bool {
        *error == Failure::Shortage
    }

    fn charge(&self, _: Context, len: Bytes, place: Place) -> Result<(), Failure> {
        let limit = match place {
            Place::Device => self.machine.limit,
            Place::Host | Place::Buffer => self.machine.host_limit,
        };
        let mut state = self.state.lock();
        let account = state.usage.at(place);
        if len > limit - account.charged {
            return Err(Failure::Shortage);
        }
        account.charged += len;
        Ok(())
    }

    fn refund(&self, _: Context, len: Bytes, place: Place) {
        self.state.lock().usage.at(place).charged.debit(len);
    }

    fn room(&self, _: Context) -> Bytes {
        self.machine.limit - self.usage().device.charged
    }

    fn alloc(&self, _: Context, len: Bytes) -> Result<DeviceAddr, Failure> {
        self.memory_call(|state| {
            state.usage.grow(len, Place::Device);
            state.addresses(len)
        })
    }

    fn free(&self, _: Context, base: DeviceAddr, len: Bytes) -> Result<(), Failure> {
        self.memory_call(|state| {
            state.usage.device.used.debit(len);
            state.vacate(base, len);
        })
    }

    fn freed_with_context(&self, _: Context, len: Bytes) {
        self.state.lock().usage.device.used.debit(len);
    }

    fn poison(&self, _: Context, _: DeviceAddr, _: Bytes) -> Result<(), Failure> {
        Ok(())
    }

    fn wait(&self, _: Context) -> Result<(), Failure> {
        Ok(())
    }

    fn record_fence(&self, _: Context) -> bool {
        self.machine.fences
    }

    fn fence_passed(&self, _: Context) -> bool {
        true
    }

    fn wait_until(&self, _: Context, _: Instant) -> bool {
        true
    }

    fn retains(&self, _: Block) -> bool {
        false
    }

    fn obstacle(&self) -> Option<Obstacle> {
        None
    }

    fn reserve(&self, _: Context) -> Option<(DeviceAddr, Bytes)> {
        self.machine.virtual_memory.then_some(())?;
        self.memory_call(|state| (state.addresses(Self::ADDRESSES), Self::ADDRESSES))
            .ok()
    }

    fn unreserve(&self, base: DeviceAddr, len: Bytes) -> Result<(), Failure> {
        self.memory_call(|state| state.vacate(base, len))
    }

    fn maps_host_memory(&self, _: Context) -> bool {
        self.machine.host_pages
    }

    fn create(&self, _: Context, len: Bytes, place: Place) -> Result<u64, Failure> {
        self.memory_call(|state| {
            state.usage.grow(len, place);
            state.handles += 1;
            state.handles
        })
    }

    fn release(&self, _: Context, _: u64, len: Bytes, place: Place) -> Result<(), Failure> {
        self.memory_call(|state| state.usage.at(place).used.debit(len))
    }

    fn map(&self, _: DeviceAddr, _: Bytes, _: u64) -> Result<(), Failure> {
        self.memory_call(|_| ())
    }

    fn unmap(&self, _: DeviceAddr, _: Bytes) -> Result<(), Failure> {
        self.memory_call(|_| ())
    }

    fn set_access(&self, _: DeviceAddr, _: Bytes, _: &[u32], _: bool) -> Result<(), Failure> {
        self.memory_call(|_| ())
    }

    fn copy(&self, _: Context, _: CopyAddr, _: CopyAddr, len: Bytes) -> Result<(), Failure> {
        self.state.lock().usage.copied += len;
        Ok(())
    }
}

/// Allocates as a process with no neighbours does: on a shortage it drops its cache, then relocates.
pub fn alloc_reclaiming<D: Driver>(
    heap: &Heap<D>,
    thread: &Thread,
    (id, context): (PoolId, Context),
    size: Bytes,
) -> Result<Option<DeviceAddr>, D::Error> {
    let timeout = Timeout::of(Duration::from_secs(1));
    let attempt = || heap.alloc(thread, id, size);
    let retry_after = |outcome, remedy: &dyn Fn()| match outcome {
        Err(error) if D::is_shortage(&error) => {
            remedy();
            attempt()
        }
        outcome => outcome,
    };
    let outcome = match heap.alloc_fast(thread, context.handle, size) {
        None => attempt(),
        ready => Ok(ready),
    };
    let outcome = retry_after(outcome, &|| {
        heap.trim(thread, context.device, Trim::ALL, timeout);
    });
    retry_after(outcome, &|| {
        MovablePools::of(heap).relocate(thread, context.device, Occasion::Asked, timeout);
    })
}
