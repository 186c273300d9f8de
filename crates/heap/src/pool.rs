//! The memory of one context. A pool's place in the heap is reused by later contexts, never freed, so
//! that the fast paths can reach it without counting references.

use crate::biased::{Biased, Turn};
use crate::fence::{Fence, Parked};
use crate::relocate::Relocations;
use crate::span_map::ARENAS;
use crate::swap::Swap;
use crate::{Context, Thread};
use crossbeam_utils::CachePadded;
use cuota_policy::alloc::relocation::Shape;
use cuota_policy::alloc::{Movable, Slabs, Store, Trim};
use cuota_policy::{Bytes, DeviceAddr};
use parking_lot::Mutex;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

/// Reasons why a free cannot take the fast path.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Care {
    /// Frees are poisoned or deferred.
    Always = 1,
    /// Its context is being destroyed, or may be.
    Dying = 2,
    Peers = 4,
    Parked = 8,
    TrimDue = 16,
}

/// A set of pools, one bit each.
pub(crate) type PoolSet = u64;

/// What only those who change the pool's backing need.
#[derive(Debug, Default)]
pub(crate) struct Plumbing {
    /// Whether the backing has been chosen, which happens at the first allocation.
    pub chosen: bool,
    pub reservation: Option<(DeviceAddr, Bytes)>,
    pub stalled: Option<Shape>,
    pub stranded: Option<Swap>,
}

#[derive(Debug, Default)]
pub(crate) struct Pool {
    pub index: usize,
    /// Zero while the pool is vacant.
    pub handle: AtomicUsize,
    pub device: AtomicU32,
    pub care: AtomicU32,
    /// The pools whose contexts have peer access to this one.
    pub peers: AtomicU64,
    /// Threads are spread over these, so that they rarely meet.
    pub arenas: [CachePadded<Biased<Slabs>>; ARENAS],
    pub store: Mutex<Store>,
    /// Held while pages are made or changed, so that threads that miss together grow the pool once.
    pub plumbing: Mutex<Plumbing>,
    pub parked: Mutex<Parked>,
    pub fence: Mutex<Fence>,
    /// A trim that found the context busy, left for the next free.
    pub trim_due: Mutex<Option<Trim>>,
    /// How many threads are giving cache back outside a pause.
    pub leaving: AtomicU32,
    /// Whether a host-backed page has been made for this context, whose device decides the NUMA node.
    pub made_host_page: AtomicBool,
    pub relocations: Mutex<Relocations>,
}

impl Pool {
    #[inline]
    pub fn context(&self) -> Context {
        Context {
            handle: self.handle.load(Acquire),
            device: self.device.load(Acquire),
        }
    }

    /// Each arena is biased towards the thread that has its number.
    #[inline(always)]
    pub fn slabs(&self, arena: usize, thread: &Thread) -> Turn<'_, Slabs> {
        self.arenas[arena].lock_as(arena == thread.number)
    }

    pub fn bit(&self) -> PoolSet {
        1 << self.index
    }

    /// This pool, and those whose contexts may be using its memory.
    pub fn with_peers(&self) -> PoolSet {
        self.bit() | self.peers.load(Acquire)
    }

    pub fn needs(&self, care: Care) -> bool {
        self.care.load(Acquire) & care as u32 != 0
    }

    pub fn set(&self, care: Care, needed: bool) {
        match needed {
            true => self.care.fetch_or(care as u32, SeqCst),
            false => self.care.fetch_and(!(care as u32), SeqCst),
        };
    }

    /// Runs `f` under the store's lock, if the pool is movable.
    pub fn movable<T>(&self, f: impl FnOnce(&mut Movable) -> T) -> Option<T> {
        self.store.lock().movable().map(f)
    }
}
