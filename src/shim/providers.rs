//! The cache providers that are registered, and what the threads that deal with them tell each other.
//!
//! A provider runs the program's own code, which may block for ever. So one thread makes all calls to
//! providers (`reclaim/providers.rs`), holds no lock meanwhile, and is never awaited without a deadline.

use cuota_heap::Thread;
use cuota_ledger::ShortName;
use cuota_policy::Bytes;
use cuota_policy::providers::{CacheUse, Caches, Need, Occasion, Reading};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// A call that has taken this long is stuck, and nobody waits for it any more.
pub const STUCK_AFTER: Duration = Duration::from_secs(5);

pub trait Provider: Send + Sync {
    /// `None` if it has nothing to say of the device.
    fn measure(&self, device: u32) -> Option<Reading>;
    /// Returns whether it did what it could.
    fn release(&self, device: u32) -> bool;
}

#[derive(Default)]
pub struct Providers {
    state: Mutex<State>,
    changed: Condvar,
    /// Whether the thread that calls providers has been started, and its flags at the gate.
    pub is_started: AtomicBool,
    pub thread: OnceLock<&'static Thread>,
}

#[derive(Default)]
struct State {
    registered: BTreeMap<u64, Arc<dyn Provider>>,
    last_id: u64,
    /// Providers up to this id may hold pointers that went with their context.
    last_stale_id: u64,
    /// By device.
    caches: BTreeMap<u32, Caches>,
    /// Names a cache that has to be left alone.
    problem: ShortName,
    /// A round calls every provider for every device. This is the occasion of the next, if one is due.
    wanted: Option<Occasion>,
    last_posted: Option<Instant>,
    rounds_begun: u64,
    rounds_ended: u64,
    /// The latest round in which a cache could not be released.
    failed_round: u64,
    call: Option<Call>,
    captures_beginning: u32,
    has_captured: bool,
    /// Threads of this process that are waiting for the neighbours' memory.
    threads_short: u32,
}

#[derive(Clone, Copy)]
struct Call {
    provider: u64,
    is_release: bool,
    stuck_at: Instant,
}

impl State {
    fn is_stuck(&self) -> bool {
        self.call
            .is_some_and(|call| Instant::now() >= call.stuck_at)
    }
}

/// What is published of one device's providers.
pub struct Figures {
    pub total: Option<CacheUse>,
    pub need: Need,
    pub problem: ShortName,
}

impl Providers {
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    /// Waits while a call that `is_in_the_way` picks is running and not stuck. False if it is stuck.
    fn await_call(
        &self,
        state: &mut MutexGuard<State>,
        is_in_the_way: impl Fn(&Call) -> bool,
    ) -> bool {
        while let Some(call) = state.call.filter(&is_in_the_way) {
            if state.is_stuck() {
                return false;
            }
            self.changed.wait_until(state, call.stuck_at);
        }
        true
    }

    pub fn register(&self, provider: Arc<dyn Provider>) -> u64 {
        self.change(|state| {
            state.last_id += 1;
            state.registered.insert(state.last_id, provider);
            state.last_id
        })
    }

    pub fn is_registered(&self, id: u64) -> bool {
        self.state.lock().registered.contains_key(&id)
    }

    /// No call to the provider begins after this. Returns false if one is stuck.
    pub fn unregister(&self, id: u64) -> bool {
        let mut state = self.state.lock();
        state.registered.remove(&id);
        state.caches.values_mut().for_each(|it| it.forget(id));
        self.await_call(&mut state, |call| call.provider == id)
    }

    pub fn ids(&self) -> Vec<u64> {
        self.state.lock().registered.keys().copied().collect()
    }

    /// A context has ended with memory in it. A provider that freed such a pointer now might free
    /// another's block at the same address.
    pub fn distrust_all(&self) {
        let mut state = self.state.lock();
        state.last_stale_id = state.last_id;
        if !state.registered.is_empty() {
            state.problem = ShortName::new("a context that was reset");
        }
    }

    pub fn report_problem(&self, name: &str) {
        self.state.lock().problem = ShortName::new(name);
    }

    pub fn figures(&self, device: u32, peak: Bytes) -> Figures {
        let mut state = self.state.lock();
        let problem = match state.is_stuck() {
            true => ShortName::new("a provider that does not answer"),
            false => state.problem,
        };
        let has_captured = state.has_captured;
        let caches = state.caches.entry(device).or_default();
        Figures {
            total: caches.total(),
            need: caches.need(peak, has_captured),
            problem,
        }
    }

    pub fn with_caches<T>(&self, device: u32, work: impl FnOnce(&mut Caches) -> T) -> T {
        work(self.state.lock().caches.entry(device).or_default())
    }

    /// As `with_caches`, unless the provider has been unregistered.
    pub fn with_cache_of<T>(
        &self,
        id: u64,
        device: u32,
        work: impl FnOnce(&mut Caches) -> T,
    ) -> Option<T> {
        let mut state = self.state.lock();
        let is_registered = state.registered.contains_key(&id);
        is_registered.then(|| work(state.caches.entry(device).or_default()))
    }

    /// Asks for a round, and returns its number. `None` if there is no provider.
    pub fn post(&self, occasion: Occasion) -> Option<u64> {
        self.change(|state| {
            state.registered.first_key_value()?;
            state.wanted = state.wanted.max(Some(occasion));
            state.last_posted = Some(Instant::now());
            Some(state.rounds_begun + 1)
        })
    }

    pub fn is_due(&self, period: Duration) -> bool {
        let last = self.state.lock().last_posted;
        last.is_some_and(|last| last.elapsed() >= period)
    }

    /// Returns whether the round succeeded, or `None` if it may still do so after `timeout`.
    pub fn await_round(&self, round: u64, timeout: Duration) -> Option<bool> {
        let mut state = self.state.lock();
        // A thread that is short of memory holds its framework's lock, which the round needs.
        let is_pending = |state: &mut State| {
            state.rounds_ended < round && !state.is_stuck() && state.threads_short == 0
        };
        self.changed.wait_while_for(&mut state, is_pending, timeout);
        let has_succeeded = state.rounds_ended >= round && state.failed_round != round;
        (!is_pending(&mut state)).then_some(has_succeeded)
    }

    /// Sleeps until a round is due, and runs it.
    pub fn run_round(&self, round: impl FnOnce(Occasion) -> bool) {
        let mut state = self.state.lock();
        let occasion = loop {
            match state.wanted.take() {
                Some(occasion) => break occasion,
                None => self.changed.wait(&mut state),
            }
        };
        state.rounds_begun += 1;
        if !MutexGuard::unlocked(&mut state, || round(occasion)) {
            state.failed_round = state.rounds_begun;
        }
        state.rounds_ended = state.rounds_begun;
        self.changed.notify_all();
    }

    /// Makes one call, unless the provider has gone, or `may_call` or a beginning capture forbids it.
    pub fn call<T>(
        &self,
        id: u64,
        is_release: bool,
        may_call: impl FnOnce() -> bool,
        call: impl FnOnce(&dyn Provider) -> T,
    ) -> Option<T> {
        let mut state = self.state.lock();
        let provider = state.registered.get(&id).cloned()?;
        (id > state.last_stale_id && state.captures_beginning == 0 && may_call()).then_some(())?;
        state.call = Some(Call {
            provider: id,
            is_release,
            stuck_at: Instant::now() + STUCK_AFTER,
        });
        let result = MutexGuard::unlocked(&mut state, || call(&*provider));
        state.call = None;
        self.changed.notify_all();
        Some(result)
    }

    /// Runs `begin`, which has the gate count a capture, once no release is under way. A release waits
    /// for the device, and that would ruin the capture.
    pub fn while_capture_begins<T>(&self, begin: impl FnOnce() -> T) -> T {
        let mut state = self.state.lock();
        state.captures_beginning += 1;
        state.has_captured = true;
        self.await_call(&mut state, |call| call.is_release);
        let result = MutexGuard::unlocked(&mut state, begin);
        state.captures_beginning -= 1;
        result
    }

    pub fn is_capture_beginning(&self) -> bool {
        self.state.lock().captures_beginning > 0
    }

    pub fn is_any_short(&self) -> bool {
        self.state.lock().threads_short > 0
    }

    /// Runs `ask`, which waits for the neighbours. They may be waiting for this process in turn.
    pub fn while_short<T>(&self, ask: impl FnOnce() -> T) -> T {
        self.change(|state| state.threads_short += 1);
        let result = ask();
        self.change(|state| state.threads_short -= 1);
        result
    }
}
