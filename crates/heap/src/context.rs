//! The open contexts: which of them may have work on whose memory, and how to wait for that work.

use crate::arenas::{ArenaTable, Arenas};
use crate::deferred::{ContextSet, DeferredFrees, Fences};
use crate::driver::{Context, Driver};
use crate::gate::{Gate, Thread};
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use parking_lot::{Mutex, RwLock};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Instant;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub movable: bool,
    /// A free does not wait; its block is reused once a fence has passed.
    pub deferred: bool,
    pub poison: bool,
}

/// A fence that had not passed when its pause ended.
#[derive(Clone, Copy)]
pub struct LateFence {
    pub number: u64,
    pub recorded: Instant,
    /// The process's counts of submissions and of deferred frees at that time.
    pub activity: (u64, u64),
}

#[derive(Clone, Copy, Default)]
pub struct State {
    /// Frees are poisoned or deferred.
    slow_frees: bool,
    /// A driver call that may destroy the context is under way, or has destroyed it.
    pub destroying: bool,
    /// The contexts that have peer access to this one.
    pub peers: ContextSet,
    /// A trim that found the context busy, and is left for the next free.
    pub postponed_trim: Option<Trim>,
    pub late_fence: Option<LateFence>,
}

/// A fence's number on each of some contexts.
type FenceSet<D> = Vec<(Weak<OpenContext<D>>, u64)>;

pub struct OpenContext<D: Driver> {
    /// The index of the context's arenas, and of its bit in a [`ContextSet`].
    pub index: usize,
    pub id: Context,
    pub arenas: Arc<Arenas>,
    pub deferred: DeferredFrees<FenceSet<D>>,
    /// How many threads are giving cached memory back outside a pause.
    pub releasing: AtomicU32,
    value: D::Context,
    closed: AtomicBool,
    fences: Fences,
    state: Mutex<State>,
}

impl<D: Driver> OpenContext<D> {
    /// The value that driver calls about this context take.
    pub fn value(&self) -> D::Context {
        self.value.clone()
    }

    pub fn bit(&self) -> ContextSet {
        1 << self.index
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Acquire)
    }

    pub fn state(&self) -> State {
        *self.state.lock()
    }

    /// Changes the state, and then decides anew whether frees may take the fast path.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let slow = state.slow_frees
            || state.destroying
            || state.peers != 0
            || state.postponed_trim.is_some()
            || self.has_deferred();
        // Once the context is closed, another may have its arenas.
        if !self.is_closed() {
            let handle = if slow { 0 } else { self.id.handle };
            self.arenas.fast_free_handle.store(handle, Release);
        }
        result
    }

    pub fn has_deferred(&self) -> bool {
        self.deferred.snapshot().bytes > Bytes::ZERO
    }

    /// This context and those that may be using its live blocks.
    pub fn with_peers(&self) -> ContextSet {
        self.bit() | self.state().peers
    }

    /// The contexts that may have work on this one's freed blocks.
    pub fn users(&self) -> ContextSet {
        self.with_peers() | self.deferred.snapshot().users
    }

    /// Records a fence after all of the context's work so far. No capture may be under way.
    pub fn record_fence(&self, driver: &D) -> Option<u64> {
        self.fences
            .record(|| !self.state().destroying && driver.record_fence(self.value()))
    }

    pub fn fence_passed(&self, driver: &D, number: u64) -> bool {
        let ask = || !self.state().destroying && driver.fence_passed(self.value());
        self.is_closed() || self.fences.has_passed(number, ask)
    }
}

/// What all the pools of a heap share.
pub struct Shared<D: Driver> {
    pub driver: Arc<D>,
    pub gate: &'static Gate,
    pub options: Options,
    pub arenas: ArenaTable,
    pub now_ms: AtomicU64,
    contexts: RwLock<Vec<Arc<OpenContext<D>>>>,
}

impl<D: Driver> Shared<D> {
    pub fn new(driver: Arc<D>, gate: &'static Gate, options: Options) -> Self {
        let (arenas, now_ms, contexts) = Default::default();
        Self {
            driver,
            gate,
            options,
            arenas,
            now_ms,
            contexts,
        }
    }

    pub fn now_ms(&self) -> u64 {
        self.now_ms.load(Relaxed)
    }

    /// Returns the context's index, or `None` if too many are open. One thread at a time may call this.
    pub fn open(&self, value: D::Context) -> Option<usize> {
        let (index, arenas) = self.arenas.vacant()?;
        let context = OpenContext {
            index,
            id: *value.as_ref(),
            arenas: arenas.clone(),
            deferred: DeferredFrees::default(),
            releasing: AtomicU32::new(0),
            value,
            closed: AtomicBool::new(false),
            fences: Fences::default(),
            state: Mutex::default(),
        };
        context.update(|state| state.slow_frees = self.options.deferred || self.options.poison);
        arenas.handle.store(context.id.handle, Release);
        self.contexts.write().push(Arc::new(context));
        Some(index)
    }

    pub fn close(&self, context: &OpenContext<D>) {
        context.update(|state| state.destroying = true);
        context.update(|_| context.closed.store(true, Release));
        context.arenas.handle.store(0, Release);
        self.contexts.write().retain(|other| !other.is_closed());
        context
            .deferred
            .take_before(context.deferred.snapshot().end);
        for other in self.contexts(ContextSet::MAX) {
            other.update(|state| state.peers &= !context.bit());
            other.deferred.forget_user(context.bit());
        }
    }

    pub fn contexts(&self, set: ContextSet) -> Vec<Arc<OpenContext<D>>> {
        let mut contexts = self.contexts.read().clone();
        contexts.retain(|context| set & context.bit() != 0);
        contexts
    }

    pub fn context(&self, index: usize) -> Option<Arc<OpenContext<D>>> {
        self.contexts(1 << index).pop()
    }

    /// The set that holds only the context with this handle, or nothing if it is not open.
    pub fn set_of(&self, handle: usize) -> ContextSet {
        self.arenas.index_of(handle).map_or(0, |index| 1 << index)
    }

    /// The contexts that must be idle before a mapping on `device` is removed.
    pub fn users_of_device(&self, device: u32) -> ContextSet {
        let all = self.contexts(ContextSet::MAX);
        let on_device = all.iter().filter(|it| it.id.device == device);
        on_device.fold(0, |set, context| set | context.users())
    }

    /// Records a fence on each context of `set`. No capture may be under way.
    pub fn record_fences(&self, set: ContextSet) -> Option<FenceSet<D>> {
        let record = |it| {
            Some((
                Arc::downgrade(&it),
                OpenContext::record_fence(&it, &*self.driver)?,
            ))
        };
        self.contexts(set).into_iter().map(record).collect()
    }

    pub fn have_passed(&self, fences: &FenceSet<D>) -> bool {
        let mut open = fences.iter().flat_map(|it| Some((it.0.upgrade()?, it.1)));
        open.all(|(context, number)| context.fence_passed(&self.driver, number))
    }

    /// Waits for the work of `set`. False if a capture, or a context that is being destroyed, forbids it.
    pub fn wait_for(&self, thread: &Thread, set: ContextSet) -> Result<bool, D::Error> {
        for context in self.contexts(set) {
            let no_capture = self.gate.no_capture(thread);
            if no_capture.is_none() || context.state().destroying {
                return Ok(false);
            }
            self.driver.wait(context.value())?;
        }
        Ok(true)
    }
}
