//! The library's `sync` module, over loom. Any one ordering, fence or read-modify-write can be weakened.
//!
//! Loom's objects cannot be made in a `const fn`, so each is made at its first use. Loom counts that as
//! a write, so a scenario must use each atomic once before it starts its threads.

use crate::check::is_weakened;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{self, AcqRel, Relaxed, SeqCst};
use std::time::{Duration, Instant};

#[track_caller]
fn unless_weakened(order: Ordering) -> Ordering {
    if order == Relaxed || is_weakened() {
        Relaxed
    } else {
        order
    }
}

#[track_caller]
pub fn fence(order: Ordering) {
    loom::sync::atomic::fence(if is_weakened() { AcqRel } else { order });
}

/// A light fence and a heavy one together act as two full fences.
#[track_caller]
pub fn light_fence() {
    if HAS_MEMBARRIER.get() {
        fence(SeqCst);
    }
}

#[track_caller]
pub fn heavy_fence() -> bool {
    fence(SeqCst);
    true
}

pub fn register_heavy_fence() -> bool {
    HAS_MEMBARRIER.get()
}

thread_local! {
    pub static HAS_MEMBARRIER: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
    /// Whether a poll gives up at its first failure. Otherwise no deadline ever comes.
    pub static TIMES_OUT: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

pub fn poll_until(_: Instant, mut done: impl FnMut() -> bool) -> bool {
    while !done() {
        if TIMES_OUT.get() {
            return false;
        }
        loom::thread::yield_now();
    }
    true
}

macro_rules! atomic {
    ($name:ident, $type:ty $(, $update:ident)*) => {
        #[derive(Debug, Default)]
        pub struct $name($type, OnceLock<loom::sync::atomic::$name>);

        #[allow(dead_code)]
        impl $name {
            pub const fn new(value: $type) -> Self {
                Self(value, OnceLock::new())
            }

            fn model(&self) -> &loom::sync::atomic::$name {
                self.1.get_or_init(|| self.0.into())
            }

            #[track_caller]
            pub fn load(&self, order: Ordering) -> $type {
                self.model().load(unless_weakened(order))
            }

            #[track_caller]
            pub fn store(&self, value: $type, order: Ordering) {
                self.model().store(value, unless_weakened(order));
            }

            /// Weakened, it is a load and then a store.
            #[track_caller]
            pub fn fetch_update(&self, set: Ordering, get: Ordering, mut f: impl FnMut($type) -> Option<$type>) -> Result<$type, $type> {
                if !is_weakened() {
                    return self.model().fetch_update(set, get, f);
                }
                let old = self.model().load(get);
                self.model().store(f(old).ok_or(old)?, set);
                Ok(old)
            }

            $(#[track_caller]
            pub fn $update(&self, value: $type, order: Ordering) -> $type {
                self.model().$update(value, unless_weakened(order))
            })*
        }
    };
}

atomic!(AtomicBool, bool);
atomic!(AtomicU32, u32, fetch_or, fetch_and, fetch_add, fetch_sub);
atomic!(AtomicU64, u64);
atomic!(AtomicUsize, usize);

/// Loom's mutex decides who holds the lock. The inner one only owns the value.
#[derive(Debug, Default)]
pub struct Mutex<T>(OnceLock<loom::sync::Mutex<()>>, parking_lot::Mutex<T>);

pub struct MutexGuard<'a, T> {
    value: parking_lot::MutexGuard<'a, T>,
    _held: loom::sync::MutexGuard<'a, ()>,
}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(OnceLock::new(), parking_lot::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        let _held = self.0.get_or_init(Default::default).lock().unwrap();
        MutexGuard {
            value: self.1.lock(),
            _held,
        }
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        let _held = self.0.get_or_init(Default::default).try_lock().ok()?;
        Some(MutexGuard {
            value: self.1.lock(),
            _held,
        })
    }

    pub fn try_lock_for(&self, _: Duration) -> Option<MutexGuard<'_, T>> {
        Some(self.lock())
    }

    pub fn try_lock_until(&self, _: Instant) -> Option<MutexGuard<'_, T>> {
        Some(self.lock())
    }
}

impl<T> MutexGuard<'_, T> {
    pub fn unlock_fair(self) {}
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
