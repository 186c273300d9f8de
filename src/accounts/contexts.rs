//! The contexts that the process has, and what the shim keeps for each.

use super::Device;
use cudarc::driver::sys::CUlimit;
use cuota_driver::abi::{CuContext, CuEvent, Handle, Outcome, ask};
use cuota_driver::{cuda, real};
use cuota_heap::PoolId;
use cuota_policy::alloc::{GRANULE, LARGEST_SHARED};
use cuota_policy::{Bytes, estimate};
use once_cell::sync::OnceCell;
use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Primary,
    Created,
    /// A green context, whose memory belongs to this primary one.
    Green(Handle),
    /// Made out of the shim's sight. Its end may be too, so it gets no pool and is never borrowed.
    Unseen,
}

impl Origin {
    fn is_tracked(self) -> bool {
        matches!(self, Self::Primary | Self::Created)
    }
}

/// Estimates, for where nothing can be measured.
#[derive(Default)]
pub struct Estimates {
    pub context: Bytes,
    /// Modules and arrays.
    pub objects: FxHashMap<Handle, Bytes>,
    /// By how much each `cuCtxSetLimit` has raised the context's memory.
    pub limits: FxHashMap<u32, Bytes>,
    stack_growth: Bytes,
}

pub struct Context {
    pub handle: CuContext,
    pub device: &'static Device,
    pub origin: Origin,
    pub pool: Option<PoolId>,
    /// References beyond the first that are known of: from `cuCtxAttach`, or retains of a primary context.
    pub attached: AtomicU32,
    /// The event behind the heap's fences, once there is one.
    pub fence: OnceCell<CuEvent>,
    /// Set while a thread of ours is in `cuCtxSynchronize`.
    pub being_awaited: AtomicBool,
    /// Threads that the shim has waiting for this context.
    pub waits: AtomicU32,
    pub estimates: Mutex<Estimates>,
    /// What has been looked up here, and so is loaded: each owner's handle, with a hash of the name.
    pub loaded: RwLock<FxHashSet<(Handle, u64)>>,
}

impl Context {
    /// The context that owns this one's memory: itself, or a green context's primary one.
    pub fn home(&self) -> Handle {
        match self.origin {
            Origin::Green(primary) => primary,
            _ => self.handle.raw(),
        }
    }

    /// Sets the estimate for a new context. It cannot exceed what is in use on the device.
    pub fn estimate_cost(&self) {
        let device = self.device;
        let modelled = || {
            let cost = estimate::context(device.resident_threads());
            let memory = cuda::within(self.handle, cuda::memory);
            memory.map_or(cost, |(free, total)| {
                cost.min(total - free - device.totals().taken())
            })
        };
        let cost = device.known_context_cost().unwrap_or_else(modelled);
        self.estimates.lock().context = cost;
    }
}

impl Device {
    pub fn expected_context_cost(&self) -> Bytes {
        let existing = self.accounts.contexts.on(self.ordinal).into_iter();
        let largest = existing
            .map(|context| context.estimates.lock().context)
            .max();
        largest
            .or_else(|| self.known_context_cost())
            .unwrap_or_else(|| estimate::context(self.resident_threads()))
    }

    /// What a context has been measured to take on the device, or the user says that it takes.
    fn known_context_cost(&self) -> Option<Bytes> {
        let by_others = || {
            let (member, account) = self.ledger?;
            let sizes = member.others_usage(account).into_iter();
            let sizes = sizes.map(|(_, usage)| usage.context_size);
            sizes.filter(|size| *size > Bytes::ZERO).min()
        };
        let stated = self.accounts.settings.context_size;
        self.context_size().or(stated).or_else(by_others)
    }
}

#[derive(Default)]
pub struct Contexts {
    by_handle: RwLock<FxHashMap<Handle, Arc<Context>>>,
    /// Each green context's device, and its handle as a plain context.
    pub green: Mutex<FxHashMap<Handle, (i32, Handle)>>,
}

impl Contexts {
    pub fn get(&self, handle: Handle) -> Option<Arc<Context>> {
        self.by_handle.read().get(&handle).cloned()
    }

    /// The context that owns the memory of `context`, which need not be known.
    pub fn home_of(&self, context: CuContext) -> Handle {
        let known = self.get(context.raw());
        known.map_or(context.raw(), |known| known.home())
    }

    pub fn on(&self, device: u32) -> Vec<Arc<Context>> {
        let all = self.by_handle.read();
        all.values()
            .filter(|context| context.device.ordinal == device)
            .cloned()
            .collect()
    }

    /// Call when code is unloaded, since the driver reuses the handles of its modules and kernels.
    pub fn forget_lookups(&self) {
        for context in self.by_handle.read().values() {
            context.loaded.write().clear();
        }
    }

    pub fn any_on(&self, device: u32) -> bool {
        let all = self.by_handle.read();
        all.values().any(|context| context.device.ordinal == device)
    }

    pub fn primary(&self, device: u32) -> Option<Arc<Context>> {
        self.on(device)
            .into_iter()
            .find(|context| context.origin == Origin::Primary)
    }

    /// The context that a framework most likely uses on the device.
    pub fn preferred(&self, device: u32) -> Option<Arc<Context>> {
        let tracked = || {
            self.on(device)
                .into_iter()
                .find(|it| it.origin.is_tracked())
        };
        self.primary(device).or_else(tracked)
    }

    /// Whether some context's work is out of the heap's sight.
    pub fn any_unpooled(&self) -> bool {
        let all = self.by_handle.read();
        all.values()
            .any(|context| context.pool.is_none() && context.home() == context.handle.raw())
    }

    /// Only a primary context can be inserted by two threads at once, and they hold its device's `lifecycle`.
    pub fn insert(
        &self,
        handle: CuContext,
        device: &'static Device,
        origin: Origin,
        open_pool: impl FnOnce() -> Option<PoolId>,
    ) -> Arc<Context> {
        // The pool is opened without the lock: the heap may be waiting for a thread that wants to read this table.
        let is_pooled = origin.is_tracked()
            && device.accounts.pools_memory()
            && self.get(handle.raw()).is_none();
        let context = Context {
            handle,
            device,
            origin,
            pool: is_pooled.then(open_pool).flatten(),
            attached: AtomicU32::new(0),
            fence: OnceCell::new(),
            being_awaited: AtomicBool::new(false),
            waits: AtomicU32::new(0),
            estimates: Mutex::default(),
            loaded: RwLock::default(),
        };
        let mut all = self.by_handle.write();
        all.entry(handle.raw()).or_insert(Arc::new(context)).clone()
    }

    /// Removes a context and its green contexts. False if that has been done already.
    pub fn remove(&self, context: &Arc<Context>) -> bool {
        let (mut all, handle) = (self.by_handle.write(), context.handle.raw());
        let present = all
            .get(&handle)
            .is_some_and(|known| Arc::ptr_eq(known, context));
        if present {
            all.retain(|key, other| *key != handle && other.home() != handle);
        }
        present
    }

    /// Runs `work` with a context of `device` current: the thread's own, or one that cannot go meanwhile.
    pub fn borrow_any<T>(&self, device: &Device, work: impl FnOnce() -> Outcome<T>) -> Option<T> {
        let current = cuda::current_context()
            .ok()
            .and_then(|handle| self.get(handle.raw()));
        if current.is_some_and(|current| current.device.ordinal == device.ordinal) {
            return work().ok();
        }
        let _stable = device.lifecycle.try_read()?;
        let context = self
            .on(device.ordinal)
            .into_iter()
            .find(|context| context.origin.is_tracked())?;
        cuda::within(context.handle, work).ok()
    }

    /// The overhead of the device's contexts, from estimates and from the stack size that each reports.
    pub fn estimate(&self, device: &Device) -> Bytes {
        let stable = device.lifecycle.try_read();
        let each = self.on(device.ordinal).into_iter().map(|context| {
            let ask_stack =
                || ask(|out| real::cuCtxGetLimit(out, CUlimit::CU_LIMIT_STACK_SIZE as u32));
            let stack = (stable.is_some() && context.origin.is_tracked())
                .then(|| cuda::within(context.handle, ask_stack));
            let growth = stack
                .and_then(Result::ok)
                .map(|stack| Bytes(stack) - estimate::DEFAULT_STACK);
            let growth = growth.map(|growth| match growth {
                Bytes::ZERO => growth,
                _ => estimate::stacks(growth, device.resident_threads()).round_up(GRANULE),
            });
            let mut estimates = context.estimates.lock();
            estimates.stack_growth = growth.unwrap_or(estimates.stack_growth);
            let (small, large): (Vec<Bytes>, Vec<Bytes>) = estimates
                .objects
                .values()
                .partition(|size| **size <= LARGEST_SHARED);
            let rounded = large
                .into_iter()
                .chain([small.into_iter().sum()])
                .chain(estimates.limits.values().copied());
            estimates.context
                + estimates.stack_growth
                + rounded.map(|size| size.round_up(GRANULE)).sum()
        });
        each.sum()
    }
}
