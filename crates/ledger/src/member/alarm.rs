//! Where the housekeeper sleeps, and how it is woken.

use super::locked;
use crate::state::bell::Bell;
use crate::state::folder::State;
use crate::state::records::Token;
use crate::sys::Backoff;
use crate::sys::futex::{self, Sleep};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How often to look for requests when nobody can ring.
const POLL: Duration = Duration::from_millis(50);

pub struct Alarm {
    token: Token,
    bell: Mutex<Option<Arc<Bell>>>,
    /// Slept on when there is no bell. Always zero.
    spare: AtomicU32,
    is_woken: AtomicBool,
    is_asleep: AtomicBool,
}

impl Alarm {
    pub fn new(state: &State, token: Token) -> Self {
        let bell = Mutex::new(Bell::open(state).map(Arc::new));
        Self {
            token,
            bell,
            spare: AtomicU32::new(0),
            is_woken: AtomicBool::new(false),
            is_asleep: AtomicBool::new(false),
        }
    }

    fn bell(&self) -> Option<Arc<Bell>> {
        locked(&self.bell).clone()
    }

    /// Moves to the state's present bell.
    pub fn follow(&self, state: &State) {
        if !self.bell().is_some_and(|bell| bell.is_that_of(state)) {
            *locked(&self.bell) = Bell::open(state).map(Arc::new);
        }
    }

    /// `true` if there may be a request.
    pub fn sleep(&self, timeout: Duration) -> bool {
        let bell = self.bell();
        self.is_asleep.store(true, SeqCst);
        let may_have_rung = !self.is_woken.load(SeqCst)
            && match bell.map_or(Sleep::Impossible, |bell| bell.sleep(self.token, timeout)) {
                Sleep::Woken => true,
                Sleep::Ended => false,
                Sleep::Impossible => {
                    futex::wait(self.spare.as_ptr() as usize, timeout.min(POLL));
                    true
                }
            };
        self.is_asleep.store(false, SeqCst);
        may_have_rung
    }

    pub fn take_wake(&self) -> bool {
        self.is_woken.swap(false, SeqCst)
    }

    /// The word slept on never changes, so a sleeper caught between its last check and the kernel
    /// has to be rung again. If it is missed even so, its sleep is short.
    pub fn wake(&self) {
        if self.is_woken.swap(true, SeqCst) {
            return;
        }
        let (bell, mut backoff) = (self.bell(), Backoff::new());
        for _ in 0..8 {
            let rings = || {
                bell.as_ref().is_some_and(|bell| bell.ring(self.token))
                    || futex::wake(self.spare.as_ptr() as usize)
            };
            if !self.is_asleep.load(SeqCst) || rings() {
                return;
            }
            backoff.pause();
        }
    }
}
