//! Everything that the driver knows in this process, behind its one lock.

use crate::checkpoint::Checkpoint;
use crate::context::{Context, Header};
use crate::memory::{array::Array, pool::Pools, region::Regions, vmm::Vmm};
use crate::prelude::*;
use crate::primary::Primary;
use crate::work::{
    capture::Capture, event::Event, graph::Graphs, link::Link, module::Code, queue::Queue,
    stream::Stream,
};
use parking_lot::{Mutex, MutexGuard};
use std::ops::{Deref, DerefMut};
use std::sync::{LazyLock, atomic::AtomicU64};
use std::time::Duration;

/// Any of the API's opaque pointers.
pub type Handle = u64;

/// A number above all earlier ones, for a handle or an id.
pub fn unique() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0x1000);
    NEXT.fetch_add(16, Relaxed)
}

/// Stores `value` under a new handle.
pub fn register<T>(table: &mut BTreeMap<Handle, T>, value: T) -> Handle {
    let handle = unique();
    table.insert(handle, value);
    handle
}

#[derive(Default)]
pub struct State {
    /// By ordinal, each device's position in the machine.
    pub visible: Vec<usize>,
    /// Of every context, living or destroyed.
    pub headers: BTreeMap<Handle, &'static Header>,
    pub contexts: BTreeMap<Handle, Context>,
    pub primaries: BTreeMap<usize, Primary>,
    pub regions: Regions,
    pub vmm: Vmm,
    pub pools: Pools,
    pub arrays: BTreeMap<Handle, Array>,
    pub code: Code,
    pub links: BTreeMap<Handle, Link>,
    pub streams: BTreeMap<Handle, Stream>,
    /// By stream. Only streams with pending work have one, and it outlives a destroyed stream.
    pub queues: BTreeMap<Handle, Queue>,
    pub events: BTreeMap<Handle, Event>,
    pub captures: BTreeMap<u64, Capture>,
    pub graphs: Graphs,
    pub checkpoint: Checkpoint,
}

// SAFETY: every `Rc` in the state is cloned and dropped only while the lock is held.
unsafe impl Send for State {}

/// The state, locked. What can wait is a method of this type, and must look things up again afterwards.
pub struct Driver(MutexGuard<'static, State>);

impl Driver {
    pub fn lock() -> Self {
        static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
        Self(STATE.lock())
    }

    /// Lets other threads use the driver meanwhile.
    pub fn sleep(&mut self, duration: Duration) {
        if !duration.is_zero() {
            MutexGuard::unlocked(&mut self.0, || std::thread::sleep(duration));
        }
        self.wait_until_running();
    }

    /// A call that was under way when the process was locked goes no further until it is unlocked.
    pub fn wait_until_running(&mut self) {
        while !self.checkpoint.is_running() && !crate::gate::is_broken() {
            MutexGuard::unlocked(&mut self.0, || std::thread::sleep(Duration::from_millis(1)));
        }
    }
}

impl Deref for Driver {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl DerefMut for Driver {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.0
    }
}
