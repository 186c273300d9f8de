//! Contexts, and each thread's stack of them.

mod api;

use crate::gate::own_account;
use crate::limits::Limits;
use crate::memory::{physical::Charge, pool};
use crate::prelude::*;
use crate::thread::{Thread, thread};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

pub const ALL_FLAGS: u32 = 0xff;

/// The part of a context that is read without the lock. Its address is the context's handle.
#[derive(Default)]
#[repr(align(128))]
pub struct Header {
    /// 0 while the context is destroyed.
    id: AtomicU64,
    ordinal: AtomicI32,
    /// How many queues and captures make a wait more than a glance.
    pub busy: AtomicU32,
    /// How many times it is on some thread's stack.
    pub stacked: AtomicU32,
}

impl Header {
    pub fn handle(&self) -> Handle {
        &raw const *self as Handle
    }

    #[inline(always)]
    pub fn is_alive(&self) -> bool {
        self.id.load(Relaxed) != 0
    }
}

pub struct Context {
    pub header: &'static Header,
    pub device: usize,
    pub flags: u32,
    pub cache_config: u32,
    pub limits: Limits,
    /// The contexts whose memory this one's kernels may use.
    pub peers: BTreeSet<Handle>,
    /// For a green context, the primary one that owns its memory and work.
    pub parent: Option<Handle>,
    /// The legacy stream under 0, and each thread's own under the thread's id.
    pub default_streams: BTreeMap<u64, Handle>,
    attachments: u32,
    _own_memory: Charge,
}

impl Drop for Context {
    fn drop(&mut self) {
        self.header.id.store(0, Relaxed);
        own_account().contexts(self.device).fetch_sub(1, Relaxed);
    }
}

impl State {
    /// Reuses a destroyed context's handle where no thread still has it, as an allocator would.
    pub fn spare_header(&mut self) -> &'static Header {
        let is_spare = |header: &&Header| {
            !header.is_alive()
                && header.stacked.load(Relaxed) == 0
                && !self.is_primary(header.handle())
        };
        let header = self
            .headers
            .values()
            .copied()
            .find(is_spare)
            .unwrap_or_else(|| Box::leak(Box::default()));
        self.headers.insert(header.handle(), header);
        header
    }

    pub fn activate(
        &mut self,
        header: &'static Header,
        device: usize,
        flags: u32,
        cost: u64,
    ) -> Result<&mut Context> {
        let context = Context {
            _own_memory: Charge::of(device, cost)?,
            header,
            device,
            flags,
            cache_config: 0,
            limits: Limits::new(device),
            peers: BTreeSet::new(),
            parent: None,
            default_streams: BTreeMap::new(),
            attachments: 1,
        };
        own_account().contexts(device).fetch_add(1, Relaxed);
        header
            .ordinal
            .store(self.ordinal(device).unwrap_or_default(), Relaxed);
        header.busy.store(0, Relaxed);
        header.id.store(unique(), Relaxed);
        Ok(self.contexts.entry(header.handle()).or_insert(context))
    }

    /// The given context, or the current one for a null handle. It may be destroyed.
    fn header(&self, handle: Handle) -> Result<&'static Header> {
        let header = if handle == 0 {
            thread().current()
        } else {
            self.headers.get(&handle).copied()
        };
        header.ok_or(Error::INVALID_CONTEXT)
    }

    /// The given or current context, which must be alive; for a green one, its parent.
    pub fn context(&self, handle: Handle) -> Result<&Context> {
        let context = self
            .contexts
            .get(&self.header(handle)?.handle())
            .ok_or(Error::CONTEXT_IS_DESTROYED)?;
        context
            .parent
            .map_or(Ok(context), |parent| self.context(parent))
    }

    pub fn context_mut(&mut self, handle: Handle) -> Result<&mut Context> {
        let handle = self.context(handle)?.header.handle();
        self.contexts
            .get_mut(&handle)
            .ok_or(Error::CONTEXT_IS_DESTROYED)
    }

    pub fn current(&self) -> Result<Handle> {
        Ok(self.context(0)?.header.handle())
    }

    /// A context that may be made current. A primary one may be, even while it is reset.
    fn bindable(&self, handle: Handle) -> Result<&'static Header> {
        let header = self.headers.get(&handle).ok_or(Error::INVALID_CONTEXT)?;
        ensure(
            header.is_alive() || self.is_primary(handle),
            Error::INVALID_CONTEXT,
        )?;
        Ok(header)
    }
}

impl Driver {
    /// Takes as long as creating a context does, and runs `create` halfway through.
    pub fn slowly<T>(&mut self, create: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.sleep(settings().context_time / 2);
        let created = create(self)?;
        self.sleep(settings().context_time / 2);
        Ok(created)
    }

    fn create_context(&mut self, out: Out<Handle>, flags: u32, ordinal: i32) -> Result {
        let device = self.device(ordinal)?;
        ensure(flags & !ALL_FLAGS == 0, Error::INVALID_VALUE)?;
        out.fill(|| {
            self.slowly(|state| {
                let header = state.spare_header();
                state.activate(header, device, flags, settings().context_cost)?;
                thread().push(header);
                Ok(header.handle())
            })
        })
    }

    /// Lets the context's work finish, then drops everything that it owns.
    pub fn tear_down(&mut self, context: Handle) {
        while self.queues.values().any(|queue| queue.context == context) {
            self.wait_for_context(context);
        }
        self.captures
            .retain(|_, capture| capture.context.handle() != context);
        self.drop_memory_of(context);
        self.code.drop_modules_of(context);
        self.arrays.retain(|_, array| array.context != context);
        self.streams.retain(|_, stream| stream.context != context);
        self.events.retain(|_, event| event.context != context);
        self.contexts.remove(&context);
        for other in self.contexts.values_mut() {
            other.peers.remove(&context);
        }
    }

    fn destroy_context(&mut self, handle: Handle) -> Result {
        ensure(handle != 0, Error::INVALID_VALUE)?;
        let is_created = self
            .contexts
            .get(&handle)
            .is_some_and(|context| context.parent.is_none());
        ensure(
            is_created && !self.is_primary(handle),
            Error::INVALID_CONTEXT,
        )?;
        self.tear_down(handle);
        if thread()
            .current()
            .is_some_and(|current| current.handle() == handle)
        {
            thread().pop();
        }
        Ok(())
    }
}
