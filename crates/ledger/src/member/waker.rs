//! Where the housekeeper sleeps, and how another thread of the process wakes it.

use crate::format::MemberId;
use crate::os::{self, Backoff, Wakeup, locked};
use crate::storage::{Doorbell, StateDir};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How often to check for requests when there is no doorbell.
const POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Waker {
    member: MemberId,
    doorbell: Mutex<Option<Arc<Doorbell>>>,
    /// The futex to sleep on when there is no doorbell. Always zero.
    fallback: AtomicU32,
    is_woken: AtomicBool,
    is_asleep: AtomicBool,
}

impl Waker {
    pub fn new(state: &StateDir, member: MemberId) -> Self {
        let waker = Self {
            member,
            ..Self::default()
        };
        waker.follow(state);
        waker
    }

    fn doorbell(&self) -> Option<Arc<Doorbell>> {
        locked(&self.doorbell).clone()
    }

    /// Moves to the state's present doorbell.
    pub fn follow(&self, state: &StateDir) {
        if !self.doorbell().is_some_and(|it| it.is_that_of(state)) {
            *locked(&self.doorbell) = Doorbell::open(state).map(Arc::new);
        }
    }

    /// `true` if there may be a request.
    pub fn sleep(&self, timeout: Duration) -> bool {
        let doorbell = self.doorbell();
        self.is_asleep.store(true, SeqCst);
        let wakeup = match doorbell {
            _ if self.is_woken.load(SeqCst) => Wakeup::TimedOut,
            Some(doorbell) => doorbell.sleep(self.member, timeout),
            None => Wakeup::Failed,
        };
        if wakeup == Wakeup::Failed {
            os::futex_wait(self.fallback.as_ptr() as usize, timeout.min(POLL));
        }
        self.is_asleep.store(false, SeqCst);
        wakeup != Wakeup::TimedOut
    }

    pub fn take_wake(&self) -> bool {
        self.is_woken.swap(false, SeqCst)
    }

    /// The futex word never changes, so a wake is lost if it comes between the sleeper's last check
    /// and its system call, and must be repeated. If every try is lost, the sleep is short anyway.
    pub fn wake(&self) {
        if self.is_woken.swap(true, SeqCst) {
            return;
        }
        let (doorbell, mut backoff) = (self.doorbell(), Backoff::default());
        let ring = || doorbell.as_ref().is_some_and(|it| it.ring(self.member));
        for _ in 0..8 {
            if !self.is_asleep.load(SeqCst)
                || ring()
                || os::futex_wake(self.fallback.as_ptr() as usize)
            {
                return;
            }
            backoff.pause();
        }
    }
}
