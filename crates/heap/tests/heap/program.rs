//! A program that uses the heap as the shim does, and checks all that it gets.

use crate::gpu::Work;
use crate::strict::Strict;
use cuota_heap::model::{Failure, Machine, alloc_reclaiming};
use cuota_heap::{
    Blocker, Context, Driver, FreeMode, Freed, Gate, Heap, MovablePools, Options, Pass, PoolId,
    Thread, Timeout,
};
use cuota_policy::alloc::movable::OVERREAD;
use cuota_policy::alloc::{ALIGNMENT, GRANULE, Trim};
use cuota_policy::{Bytes, DeviceAddr};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

pub const LONG: Timeout = Timeout::of(Duration::from_secs(60));
pub const MOVABLE: Options = Options {
    movable: true,
    deferred: false,
    poison: false,
};

pub const NATIVE: Options = Options {
    movable: false,
    ..MOVABLE
};
pub const BOTH_POOLS: [Options; 2] = [NATIVE, MOVABLE];

pub type Home = (PoolId, Context);

#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub start: DeviceAddr,
    pub size: Bytes,
    pub context: Context,
    word: u64,
}

impl Held {
    /// Both ends of the block, and a place in every granule between them.
    fn probes(&self) -> impl Iterator<Item = DeviceAddr> {
        let offsets = (0..self.size.0).step_by(GRANULE.0 as usize);
        offsets
            .chain([self.size.0 - 1])
            .map(|offset| self.start + Bytes(offset))
    }
}

pub struct Program {
    pub gate: &'static Gate,
    pub heap: Heap<Strict>,
    live: Mutex<BTreeMap<DeviceAddr, Bytes>>,
    serial: AtomicU64,
}

pub fn limited(limit: Bytes) -> Machine {
    Machine {
        limit,
        ..Machine::default()
    }
}

impl Program {
    pub fn new(machine: Machine, options: Options) -> Self {
        let gate = Box::leak(Box::new(Gate::new()));
        gate.enable_fast_path();
        Self {
            gate,
            heap: Heap::new(Strict::new(machine, gate), gate, options),
            live: Mutex::default(),
            serial: AtomicU64::new(1),
        }
    }

    pub fn movable(&self) -> MovablePools<'_, Strict> {
        MovablePools::of(&self.heap)
    }

    pub fn open(&self, device: u32) -> Home {
        let handle = self.serial.fetch_add(1, SeqCst) as usize;
        let context = Context { handle, device };
        (self.heap.open(context).unwrap(), context)
    }

    /// Destroys a context, and with it those of `blocks` that are its own.
    pub fn destroy(&self, thread: &Thread, (id, context): Home, blocks: &mut Vec<Held>) {
        let inside = self.gate.enter(thread);
        self.heap.set_destroying(&inside, thread, id, true);
        self.heap.driver.gpu.lock().finish(context, u64::MAX);
        for block in blocks.extract_if(.., |block| block.context == context) {
            self.live.lock().remove(&block.start);
        }
        self.heap.close(id);
    }

    /// Passes the gate to submit work, first putting right whatever stands in the way.
    pub fn enter<'a>(&self, thread: &'a Thread) -> Pass<'a> {
        loop {
            let pass = self
                .gate
                .try_enter(thread)
                .unwrap_or_else(|| self.gate.enter(thread));
            let Some(blocker) = self.gate.blocker() else {
                return pass;
            };
            drop(pass);
            match blocker {
                Blocker::FailedRelocation => _ = self.movable().repair(thread, LONG),
                Blocker::Checkpointed => unreachable!("only the library takes checkpoints"),
                Blocker::Suspended => _ = self.movable().restore(thread, LONG, || ()),
            }
        }
    }

    pub fn alloc(&self, thread: &Thread, home: Home, size: Bytes) -> Result<Held, Failure> {
        // The shim would pass a request that the pool declines to the driver.
        let start = alloc_reclaiming(&self.heap, thread, home, size)?.ok_or(Failure::Shortage)?;
        assert!(start.0.is_multiple_of(ALIGNMENT.0));
        let mut live = self.live.lock();
        let below = live.range(..start + size).next_back();
        assert!(
            below.is_none_or(|(other, len)| *other + *len <= start),
            "overlap"
        );
        live.insert(start, size);
        drop(live);

        let (word, context) = (self.serial.fetch_add(1, SeqCst), home.1);
        let block = Held {
            start,
            size,
            context,
            word,
        };
        let _inside = self.enter(thread);
        let mut gpu = self.heap.driver.gpu.lock();
        gpu.assert_unused(&(start..start + size));
        block.probes().for_each(|addr| gpu.write(addr, word));
        Ok(block)
    }

    /// Checks the block's bytes, and leaves a kernel of `user` pending on them.
    pub fn launch(&self, thread: &Thread, user: Context, block: &Held) {
        let _inside = self.enter(thread);
        let movable = self.heap.movable_pool_at(block.start).is_some();
        let reach = block.size.max(if movable { OVERREAD } else { Bytes::ZERO });
        let mut gpu = self.heap.driver.gpu.lock();
        gpu.assert_accessible(&(block.start..block.start + reach), user.device);
        for addr in block.probes() {
            assert_eq!(gpu.read(addr), Some(block.word), "{block:x?} at {addr:x?}");
        }
        gpu.submit(user, Work::Kernel(block.start..block.start + block.size));
    }

    pub fn launch_on_all(&self, thread: &Thread, blocks: &[Held]) {
        for block in blocks {
            self.launch(thread, block.context, block);
        }
    }

    /// Retries after a failed wait, which must leave the block live.
    pub fn free(&self, thread: &Thread, current: Context, block: Held, timing: FreeMode) {
        self.live.lock().remove(&block.start);
        let wait = || self.heap.driver.wait(current).is_ok();
        if timing == FreeMode::Sync
            && self
                .heap
                .free_fast(thread, current.handle, block.start, wait)
                .is_some()
        {
            return;
        }
        let free = || {
            self.heap
                .free(thread, current.handle, block.start, timing)
                .ok()
        };
        assert_eq!(
            std::iter::repeat_with(free).flatten().next(),
            Some(Freed::Done)
        );
    }

    pub fn free_all(&self, thread: &Thread, blocks: impl IntoIterator<Item = Held>) {
        for block in blocks {
            self.free(thread, block.context, block, FreeMode::Sync);
        }
    }

    /// Holds whenever no call is under way and nothing is stranded.
    pub fn check_accounts(&self) {
        self.heap.check_invariants();
        let usage = self.heap.driver.model.usage();
        let reports = [0, 1].map(|device| self.heap.report(device, false));
        let held: Bytes = reports.iter().map(|report| report.held).sum();
        let live: Bytes = reports.iter().map(|report| report.total.live).sum();
        assert_eq!((usage.device.charged, usage.device.used), (held, held));
        assert_eq!(usage.host.charged, usage.host.used);
        assert_eq!(live, self.live.lock().values().copied().sum());
    }

    /// With every block freed, a trim must leave the driver with nothing.
    pub fn check_ends_at_zero(&self, thread: &Thread) {
        for device in [0, 1] {
            self.heap.trim(thread, device, Trim::ALL, LONG);
        }
        self.check_accounts();
        let usage = self.heap.driver.model.usage();
        assert_eq!(
            (usage.device.used, usage.host.used),
            (Bytes::ZERO, Bytes::ZERO)
        );
        assert!(self.heap.driver.gpu.lock().mappings.is_empty());
    }
}
