//! The contexts that the process has, and what the shim keeps for each.

use crate::abi::{Handle, Outcome, Status};
use crate::account::{Device, Look};
use crate::cuda;
use crate::shim::Shim;
use crate::table::real;
use cudarc::driver::sys::CUlimit;
use cuota_heap::PoolId;
use cuota_policy::alloc::{GRANULE, LARGEST_SHARED};
use cuota_policy::{Bytes, estimate};
use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Primary,
    Created,
    /// A green context, whose memory belongs to this primary one.
    Green(Handle),
    /// Made out of the shim's sight. Its end may be too, so it gets no pool and is never borrowed.
    Unseen,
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
    pub handle: Handle,
    pub device: &'static Device,
    pub origin: Origin,
    pub pool: Option<PoolId>,
    /// References beyond the first that are known of: from `cuCtxAttach`, or retains of a primary context.
    pub attached: AtomicU32,
    /// The event behind the heap's fences, once there is one.
    pub fence: AtomicUsize,
    /// Set while a thread of ours is in `cuCtxSynchronize`.
    pub being_awaited: AtomicBool,
    /// Threads that the shim has waiting for this context.
    pub waits: AtomicU32,
    pub estimates: Mutex<Estimates>,
    /// What has been looked up here, and so is loaded: each owner's handle, with a hash of the name.
    pub loaded: RwLock<FxHashSet<(Handle, u64)>>,
}

impl Context {
    /// The context whose end is the end of this one's memory.
    pub fn home(&self) -> Handle {
        if let Origin::Green(primary) = self.origin {
            primary
        } else {
            self.handle
        }
    }

    fn is_tracked(&self) -> bool {
        matches!(self.origin, Origin::Primary | Origin::Created)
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
        self.by_handle
            .read()
            .values()
            .any(|context| context.device.ordinal == device)
    }

    pub fn primary(&self, device: u32) -> Option<Arc<Context>> {
        self.on(device)
            .into_iter()
            .find(|context| context.origin == Origin::Primary)
    }

    /// Whether some context's work is out of the heap's sight.
    pub fn any_unpooled(&self) -> bool {
        let all = self.by_handle.read();
        all.values()
            .any(|context| context.pool.is_none() && context.home() == context.handle)
    }

    /// Only a primary context can be inserted by two threads at once, and they hold its device's `lifecycle`.
    pub fn insert(&self, handle: Handle, device: &'static Device, origin: Origin) -> Arc<Context> {
        let mut context = Context {
            handle,
            device,
            origin,
            pool: None,
            attached: AtomicU32::new(0),
            fence: AtomicUsize::new(0),
            being_awaited: AtomicBool::new(false),
            waits: AtomicU32::new(0),
            estimates: Mutex::default(),
            loaded: RwLock::default(),
        };
        // Not under the lock: the heap may be waiting for a thread that wants to read this table.
        let heap = &device.shim.heap;
        if context.is_tracked() && device.shim.pools_memory() && self.get(handle).is_none() {
            context.pool = heap.open(cuota_heap::Context {
                handle,
                device: device.ordinal,
            });
        }
        self.by_handle
            .write()
            .entry(handle)
            .or_insert_with(|| Arc::new(context))
            .clone()
    }

    /// Removes a context and its green contexts. False if that has been done already.
    pub fn remove(&self, context: &Arc<Context>) -> bool {
        let mut all = self.by_handle.write();
        let present = all
            .get(&context.handle)
            .is_some_and(|known| Arc::ptr_eq(known, context));
        if present {
            all.retain(|handle, other| *handle != context.handle && other.home() != context.handle);
        }
        present
    }

    /// Runs `work` with a context of `device` current: the thread's own, or one that cannot go meanwhile.
    pub fn borrow_any<T>(&self, device: &Device, work: impl FnOnce() -> Outcome<T>) -> Option<T> {
        let current = cuda::current_context()
            .ok()
            .and_then(|handle| self.get(handle));
        if current.is_some_and(|current| current.device.ordinal == device.ordinal) {
            return work().ok();
        }
        let _stable = device.lifecycle.try_read()?;
        let context = self
            .on(device.ordinal)
            .into_iter()
            .find(|context| context.is_tracked())?;
        cuda::within(context.handle, work).ok()
    }

    /// The overhead of the device's contexts, from estimates and from the stack size that each reports.
    pub fn estimate(&self, device: &Device) -> Bytes {
        let stable = device.lifecycle.try_read();
        let each = self.on(device.ordinal).into_iter().map(|context| {
            let ask =
                || cuda::ask(|out| real::cuCtxGetLimit(out, CUlimit::CU_LIMIT_STACK_SIZE as u32));
            let stack = (stable.is_some() && context.is_tracked())
                .then(|| cuda::within(context.handle, ask));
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

impl Shim {
    /// The calling thread's context. An error means that the driver will have one for the call too.
    pub fn current(&'static self) -> Outcome<Arc<Context>> {
        match cuda::current_context()? {
            0 => Err(Status::INVALID_CONTEXT),
            handle => self
                .contexts
                .get(handle)
                .map_or_else(|| self.adopt(handle), Ok),
        }
    }

    /// Takes on the current context, which was made or revived where there is no hook.
    fn adopt(&'static self, handle: Handle) -> Outcome<Arc<Context>> {
        // This fails for a context that has been destroyed or reset.
        cuda::memory()?;
        let device = self.device(cuda::ask(real::cuCtxGetDevice)?)?;
        let context = {
            let _alone = device.lifecycle.write();
            let origin = if primary_handle(device)? == Some(handle) {
                Origin::Primary
            } else {
                Origin::Unseen
            };
            self.contexts.insert(handle, device, origin)
        };
        device.identify(Some(Default::default()));
        crate::hooks::context::estimate_cost(&context);
        device.refresh(Look::Certain);
        Ok(context)
    }
}

/// The primary context's handle if it is active. Hold the device's `lifecycle`, or this could create it.
pub fn primary_handle(device: &Device) -> Outcome<Option<Handle>> {
    if !cuda::primary_is_active(device.ordinal)? {
        return Ok(None);
    }
    let handle = cuda::ask(|out| real::cuDevicePrimaryCtxRetain(out, device.ordinal as i32))?;
    real::cuDevicePrimaryCtxRelease_v2(device.ordinal as i32).ok()?;
    Ok(Some(handle))
}
