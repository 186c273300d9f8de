//! The slab arenas of every pool: all that the fast paths touch. A context's arenas are reused by later
//! contexts and never freed, so that the fast paths can reach them without counting references.

use crate::span_map::{ARENAS, Owner, POOLS, SpanMap};
use crate::sync::back_off;
use crossbeam_utils::CachePadded;
use cuota_policy::DeviceAddr;
use cuota_policy::alloc::Slabs;
use spin::mutex::{SpinMutex, SpinMutexGuard};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, OnceLock};

pub type SlabsGuard<'a> = SpinMutexGuard<'a, Slabs>;

#[derive(Default)]
pub struct Arenas {
    /// The handle of the context that has these arenas, or zero.
    pub handle: AtomicUsize,
    /// The same handle while that context's frees may take the fast path, and otherwise zero.
    pub fast_free_handle: AtomicUsize,
    /// Threads are spread over these, so that they rarely contend.
    slabs: [CachePadded<SpinMutex<Slabs>>; ARENAS],
}

impl Arenas {
    /// Unlocking a spin lock is a plain store, so it takes half the atomic operations of a mutex. No
    /// driver call is made under this one, and a thread that cannot get it soon sleeps.
    #[inline(always)]
    pub fn lock(&self, arena: usize) -> SlabsGuard<'_> {
        let mut round = 0;
        loop {
            if let Some(slabs) = self.slabs[arena].try_lock() {
                return slabs;
            }
            back_off(&mut round);
        }
    }
}

pub struct ArenaTable {
    pub spans: SpanMap,
    /// By pool index, filled from the front.
    arenas: [OnceLock<Arc<Arenas>>; POOLS],
}

impl Default for ArenaTable {
    fn default() -> Self {
        Self {
            spans: SpanMap::default(),
            arenas: [const { OnceLock::new() }; POOLS],
        }
    }
}

impl ArenaTable {
    #[inline]
    pub fn get(&self, index: usize) -> Option<&Arenas> {
        self.arenas.get(index)?.get().map(Arc::as_ref)
    }

    /// The arenas that may have a span at `addr`.
    #[inline]
    pub fn at(&self, addr: DeviceAddr) -> Option<(&Arenas, Owner)> {
        let owner = self.spans.get(addr)?;
        Some((self.get(owner.pool())?, owner))
    }

    pub fn index_of(&self, handle: usize) -> Option<usize> {
        let mut all = (0..POOLS).map_while(|index| self.get(index));
        all.position(|arenas| handle != 0 && arenas.handle.load(Acquire) == handle)
    }

    /// The first arenas that no context has, with their index.
    pub fn vacant(&self) -> Option<(usize, &Arc<Arenas>)> {
        let all = self.arenas.iter().map(|it| it.get_or_init(Arc::default));
        all.enumerate()
            .find(|(_, arenas)| arenas.handle.load(Acquire) == 0)
    }
}
