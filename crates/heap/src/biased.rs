//! A lock that costs its owner no atomic read-modify-write for as long as nobody else wants it.
//!
//! While the lock is biased, the owner raises `busy` and reads `biased`. Anyone else takes the mutex,
//! clears `biased`, puts a fence on every thread and waits for `busy` to fall, so one of the two sees the
//! other. The owner then uses the mutex too, until it has had the lock to itself for a long run.

use crate::barrier;
use crate::gate::poll_until;
use parking_lot::{Mutex, MutexGuard};
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};
use std::time::{Duration, Instant};

/// Turns in a row that earn the bias: enough to make the system call that ends it negligible.
const RUN: u32 = 4096;
/// Stands in for the fence if a seccomp filter has forbidden it since. No store stays unseen this long.
const SETTLING: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub struct Biased<T> {
    /// Changes only under the mutex.
    biased: AtomicBool,
    /// Only the owner writes it.
    busy: AtomicBool,
    /// Counts the owner's turns since anyone else had one.
    run: Mutex<u32>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a `Turn`, and the protocol above allows one at a time.
unsafe impl<T: Send> Sync for Biased<T> {}

pub struct Turn<'a, T> {
    lock: &'a Biased<T>,
    /// `None` for the owner of a biased lock.
    mutex: Option<MutexGuard<'a, u32>>,
}

impl<T> Biased<T> {
    /// At any time, only one thread may say that it is the owner.
    #[inline(always)]
    pub fn lock_as(&self, owner: bool) -> Turn<'_, T> {
        if owner {
            self.busy.store(true, Relaxed);
            compiler_fence(SeqCst);
            if self.biased.load(Acquire) {
                return Turn {
                    lock: self,
                    mutex: None,
                };
            }
            self.busy.store(false, Release);
        }
        Turn {
            lock: self,
            mutex: Some(self.take_mutex(owner)),
        }
    }

    pub fn lock(&self) -> Turn<'_, T> {
        self.lock_as(false)
    }

    #[cold]
    fn take_mutex(&self, owner: bool) -> MutexGuard<'_, u32> {
        let mut run = self.run.lock();
        *run = if owner { *run % RUN + 1 } else { 0 };
        if *run == RUN && barrier::on_all_threads() {
            self.biased.store(true, Release);
        } else if !owner && self.biased.load(Relaxed) {
            self.revoke();
        }
        run
    }

    #[cold]
    fn revoke(&self) {
        self.biased.store(false, SeqCst);
        if !barrier::on_all_threads() {
            std::thread::sleep(SETTLING);
        }
        while !poll_until(Instant::now() + SETTLING, || !self.busy.load(Acquire)) {}
    }
}

impl<T> Drop for Turn<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.mutex.is_none() {
            self.lock.busy.store(false, Release);
        }
    }
}

impl<T> Deref for Turn<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: no other turn exists while this one does.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Turn<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: no other turn exists while this one does.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_as_the_bias_comes_and_goes() {
        let expedited = barrier::register();
        let (lock, done) = (Biased::<u64>::default(), AtomicBool::new(false));
        let add_slowly = |mut turn: Turn<u64>| {
            let before = *turn;
            (0..20).for_each(|step| _ = std::hint::black_box(step));
            *turn = before + 1;
        };
        let visits = 100;
        let own_turns = std::thread::scope(|scope| {
            let owner = scope.spawn(|| {
                let turns = std::iter::repeat_with(|| add_slowly(lock.lock_as(true)));
                turns.take_while(|()| !done.load(SeqCst)).count() + 1
            });
            for _ in 0..visits {
                let deadline = Instant::now() + Duration::from_secs(60);
                let biased = poll_until(deadline, || !expedited || lock.biased.load(SeqCst));
                add_slowly(lock.lock());
                done.fetch_or(!biased, SeqCst);
            }
            assert!(!done.swap(true, SeqCst), "the owner never got the bias");
            owner.join().unwrap()
        });
        assert_eq!(*lock.lock(), (own_turns + visits) as u64);
    }
}
