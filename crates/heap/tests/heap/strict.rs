//! The model's accounts, with the driver's rules checked and failures on demand.

use crate::gpu::{Gpu, Mapping, Memory, Work};
use cuota_heap::model::{Failure, Machine, Model};
use cuota_heap::{Context, CopyAddr, Driver, Gate, Obstacle};
use cuota_policy::alloc::movable::Place;
use cuota_policy::alloc::{Block, GRANULE};
use cuota_policy::{Bytes, DeviceAddr};
use parking_lot::{Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Strict {
    pub model: Model,
    pub gpu: Mutex<Gpu>,
    /// Counts the calls that can fail.
    pub calls: AtomicU64,
    /// The numbers of the calls that do.
    pub failing: Mutex<Vec<Range<u64>>>,
    /// While set, no work finishes but through an unbounded wait.
    pub endless: AtomicBool,
    /// While set, a fence does not pass before the next `end_time_slice`, even on an idle context.
    pub late_fences: AtomicBool,
    /// The contexts whose fences are waiting for that.
    lagging: Mutex<Vec<usize>>,
    /// How long each `wait_until` on endless work was allowed to take.
    pub allowed_waits: Mutex<Vec<Duration>>,
    /// How many times device memory was charged with the gate closed.
    pub charges_in_pauses: AtomicU64,
    gate: Option<&'static Gate>,
    polls: AtomicU64,
}

impl Strict {
    pub fn new(machine: Machine, gate: &'static Gate) -> Self {
        Self {
            model: Model::new(machine),
            gate: Some(gate),
            ..Self::default()
        }
    }

    pub fn end_time_slice(&self) {
        self.lagging.lock().clear();
    }

    fn call(&self) -> Result<MutexGuard<'_, Gpu>, Failure> {
        let number = self.calls.fetch_add(1, SeqCst);
        match self
            .failing
            .lock()
            .iter()
            .any(|calls| calls.contains(&number))
        {
            true => Err(Failure::Broken),
            false => Ok(self.gpu.lock()),
        }
    }

    fn add_memory(&self, gpu: &mut Gpu, handle: u64, context: Context, len: Bytes, place: Place) {
        assert!(len > Bytes::ZERO && len.0.is_multiple_of(GRANULE.0));
        self.assert_covered();
        let memory = Memory {
            len,
            place,
            context,
            words: BTreeMap::new(),
        };
        assert!(gpu.memories.insert(handle, memory).is_none());
    }

    fn assert_covered(&self) {
        let usage = self.model.usage();
        for account in [usage.device, usage.host] {
            assert!(account.used <= account.charged, "{account:?}");
        }
    }
}

impl Driver for Strict {
    type Context = Context;
    type Error = Failure;

    fn is_shortage(error: &Failure) -> bool {
        Model::is_shortage(error)
    }

    fn charge(&self, context: Context, len: Bytes, place: Place) -> Result<(), Failure> {
        if place == Place::Device && self.gate.is_some_and(Gate::is_closed) {
            self.charges_in_pauses.fetch_add(1, SeqCst);
        }
        self.model.charge(context, len, place)
    }

    fn refund(&self, context: Context, len: Bytes, place: Place) {
        self.model.refund(context, len, place);
        self.assert_covered();
    }

    fn room(&self, context: Context) -> Bytes {
        self.model.room(context)
    }

    fn alloc(&self, context: Context, len: Bytes) -> Result<DeviceAddr, Failure> {
        let mut gpu = self.call()?;
        let base = self.model.alloc(context, len)?;
        let (handle, access) = (base.0, None);
        self.add_memory(&mut gpu, handle, context, len, Place::Device);
        gpu.mappings.insert(
            base,
            Mapping {
                handle,
                len,
                access,
            },
        );
        Ok(base)
    }

    fn free(&self, context: Context, base: DeviceAddr, len: Bytes) -> Result<(), Failure> {
        let mut gpu = self.call()?;
        assert!(!gpu.capturing, "a free would ruin the capture");
        gpu.assert_unused(&(base..base + len));
        assert_eq!(gpu.mappings.remove(&base).unwrap().len, len);
        assert_eq!(gpu.memories.remove(&base.0).unwrap().context, context);
        self.model.free(context, base, len)
    }

    fn freed_with_context(&self, context: Context, len: Bytes) {
        let Gpu {
            mappings, memories, ..
        } = &mut *self.gpu.lock();
        let gone = mappings.extract_if(.., |_, mapping| {
            mapping.access.is_none() && memories[&mapping.handle].context == context
        });
        let gone: Vec<u64> = gone.map(|(_, mapping)| mapping.handle).collect();
        let sizes = gone
            .iter()
            .map(|handle| memories.remove(handle).unwrap().len);
        assert_eq!(sizes.sum::<Bytes>(), len);
        self.model.freed_with_context(context, len);
    }

    fn poison(&self, context: Context, start: DeviceAddr, len: Bytes) -> Result<(), Failure> {
        let (mut gpu, range) = (self.call()?, start..start + len);
        assert!(!gpu.capturing, "the fill would be captured");
        gpu.assert_accessible(&range, context.device);
        gpu.assert_unused(&range);
        gpu.submit(context, Work::Poison(range));
        Ok(())
    }

    fn wait(&self, context: Context) -> Result<(), Failure> {
        let mut gpu = self.call()?;
        assert!(!gpu.capturing, "a wait would ruin the capture");
        gpu.finish(context, u64::MAX);
        Ok(())
    }

    fn record_fence(&self, context: Context) -> bool {
        let gpu = &mut *self.gpu.lock();
        assert!(!gpu.capturing, "a fence would ruin the capture");
        gpu.fences.insert(context.handle, gpu.submitted);
        if self.late_fences.load(SeqCst) {
            self.lagging.lock().push(context.handle);
        }
        self.model.record_fence(context)
    }

    fn fence_passed(&self, context: Context) -> bool {
        let passed = !self.endless.load(SeqCst)
            && !self.lagging.lock().contains(&context.handle)
            && self.polls.fetch_add(1, SeqCst).is_multiple_of(3);
        if passed {
            let gpu = &mut *self.gpu.lock();
            gpu.finish(context, gpu.fences[&context.handle]);
        }
        passed
    }

    fn wait_until(&self, context: Context, deadline: Instant) -> bool {
        if self.endless.load(SeqCst) {
            let allowed = deadline.saturating_duration_since(Instant::now());
            self.allowed_waits.lock().push(allowed);
            std::thread::sleep(allowed);
        }
        !self.endless.load(SeqCst) && self.wait(context).is_ok()
    }

    fn retains(&self, block: Block) -> bool {
        self.model.retains(block)
    }

    fn obstacle(&self) -> Option<Obstacle> {
        self.model.obstacle()
    }

    fn reserve(&self, context: Context) -> Option<(DeviceAddr, Bytes)> {
        let (base, len) = self.model.reserve(context)?;
        self.gpu.lock().reservations.insert(base, len);
        Some((base, len))
    }

    fn unreserve(&self, base: DeviceAddr, len: Bytes) -> Result<(), Failure> {
        let mut gpu = self.call()?;
        assert_eq!(gpu.reservations.remove(&base), Some(len));
        assert_eq!(gpu.mappings.range(base..base + len).count(), 0);
        self.model.unreserve(base, len)
    }

    fn maps_host_memory(&self, context: Context) -> bool {
        self.model.maps_host_memory(context)
    }

    fn create(&self, context: Context, len: Bytes, place: Place) -> Result<u64, Failure> {
        let mut gpu = self.call()?;
        assert!(place != Place::Host || self.maps_host_memory(context));
        let handle = self.model.create(context, len, place)?;
        self.add_memory(&mut gpu, handle, context, len, place);
        Ok(handle)
    }

    fn release(
        &self,
        context: Context,
        handle: u64,
        len: Bytes,
        place: Place,
    ) -> Result<(), Failure> {
        let mut gpu = self.call()?;
        assert!(
            gpu.mappings
                .values()
                .all(|mapping| mapping.handle != handle)
        );
        let memory = gpu.memories.remove(&handle).unwrap();
        assert_eq!((memory.len, memory.place), (len, place));
        self.model.release(context, handle, len, place)
    }

    fn map(&self, at: DeviceAddr, len: Bytes, handle: u64) -> Result<(), Failure> {
        let mut gpu = self.call()?;
        let memory = &gpu.memories[&handle];
        assert!(memory.len == len && memory.place != Place::Buffer);
        let (base, reserved) = gpu.reservations.range(..=at).next_back().unwrap();
        assert!(at + len <= *base + *reserved && at.0.is_multiple_of(GRANULE.0));
        let below = gpu.mappings.range(..at + len).next_back();
        if below.is_some_and(|(base, mapping)| *base + mapping.len > at) {
            // Only what an earlier failure left behind may be in the way.
            assert!(!self.failing.lock().is_empty(), "mapped over a mapping");
            return Err(Failure::Broken);
        }
        let access = Some(Vec::new());
        gpu.mappings.insert(
            at,
            Mapping {
                handle,
                len,
                access,
            },
        );
        self.model.map(at, len, handle)
    }

    fn unmap(&self, at: DeviceAddr, len: Bytes) -> Result<(), Failure> {
        let mut gpu = self.call()?;
        let mapping = gpu.mappings.remove(&at).unwrap();
        assert_eq!(mapping.len, len);
        gpu.assert_unused(&(at..at + len));
        let device = gpu.memories[&mapping.handle].context.device;
        let busy = gpu
            .pending
            .iter()
            .any(|(_, context, _)| context.device == device);
        assert!(!busy && !gpu.capturing, "unmapped under pending work");
        self.model.unmap(at, len)
    }

    fn set_access(
        &self,
        at: DeviceAddr,
        len: Bytes,
        devices: &[u32],
        allowed: bool,
    ) -> Result<(), Failure> {
        let mut gpu = self.call()?;
        let mut next = at;
        while next < at + len {
            let mapping = gpu.mappings.get_mut(&next).unwrap();
            let access = mapping.access.as_mut().unwrap();
            access.retain(|device| !devices.contains(device));
            access.extend(devices.iter().filter(|_| allowed));
            next = next + mapping.len;
        }
        assert_eq!(next, at + len, "access is set on whole mappings");
        self.model.set_access(at, len, devices, allowed)
    }

    fn copy(
        &self,
        context: Context,
        from: CopyAddr,
        to: CopyAddr,
        len: Bytes,
    ) -> Result<(), Failure> {
        let mut gpu = self.call()?;
        for spot in [from, to] {
            if let CopyAddr::Mapped(at) = spot {
                gpu.assert_accessible(&(at..at + len), context.device);
                gpu.assert_unused(&(at..at + len));
            }
        }
        gpu.submit(context, Work::Copy(from, to, len));
        self.model.copy(context, from, to, len)
    }
}
