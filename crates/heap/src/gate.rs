//! The gate that all GPU work passes, so that the heap can have the device to itself for a moment.
//!
//! A thread raises a flag of its own and then reads the gate's state; whoever changes the state then
//! reads every flag. One of the two must see the other, which takes a fence on both sides. `membarrier`
//! lets the rare side pay for both. Until it is known to work, `FENCED` sends every thread through a real fence.

use crate::barrier;
use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, compiler_fence, fence};
use std::time::{Duration, Instant};

const CLOSED: u32 = 1;
const FENCED: u32 = 2;
const STRANDED: u32 = 4;
const ASLEEP: u32 = 8;
const BYPASSED: u32 = 16;
/// The rest of the state counts stream captures.
const CAPTURE: u32 = 256;

/// A thread that has not left a wait by now is deep in the driver, past its check for captures.
const WAITER_GRACE: Duration = Duration::from_millis(250);

/// Something that must be put right before more work may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// A relocation could neither finish nor go back: some addresses have nothing behind them, or its
    /// copy may still be running.
    Stranded,
    /// The process is suspended.
    Asleep,
}

impl Trouble {
    fn bit(self) -> u32 {
        match self {
            Self::Stranded => STRANDED,
            Self::Asleep => ASLEEP,
        }
    }
}

/// One thread's flags, from its admission to its dismissal. No two threads may use them at once:
/// the gate and the arenas' locks both rest on that.
#[derive(Debug, Default)]
pub struct Thread {
    /// Odd while the thread is inside the gate.
    passes: AtomicU64,
    /// Set while it makes a driver call that would ruin a capture.
    waiting: AtomicBool,
    pub(crate) last_pool: AtomicUsize,
    pub(crate) number: usize,
}

#[derive(Debug)]
struct Threads {
    present: Vec<Arc<CachePadded<Thread>>>,
    passes_of_departed: u64,
}

#[derive(Debug)]
pub struct Gate {
    state: CachePadded<AtomicU32>,
    /// Held for as long as the gate is closed.
    closer: Mutex<()>,
    threads: Mutex<Threads>,
}

/// Proof that the gate cannot close.
#[derive(Debug)]
pub struct Pass<'a> {
    /// `None` if the thread was inside already.
    thread: Option<&'a Thread>,
}

impl Drop for Pass<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(thread) = self.thread {
            thread
                .passes
                .store(thread.passes.load(Relaxed) + 1, Release);
        }
    }
}

/// Proof that no capture is under way or about to begin.
#[derive(Debug)]
pub(crate) struct NoCapture<'a>(&'a Thread);

impl Drop for NoCapture<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.waiting.store(false, Release);
    }
}

/// Proof that no other thread is inside the gate.
#[derive(Debug)]
pub(crate) struct Closed<'a> {
    gate: &'a Gate,
    closer: Option<MutexGuard<'a, ()>>,
    _inside: Pass<'a>,
}

impl Drop for Closed<'_> {
    fn drop(&mut self) {
        self.gate.state.fetch_and(!CLOSED, Release);
        // Fairly, so that one pause after another cannot starve the threads that are waiting.
        if let Some(closer) = self.closer.take() {
            MutexGuard::unlock_fair(closer);
        }
    }
}

impl Closed<'_> {
    pub fn set_trouble(&self, trouble: Trouble, present: bool) {
        match present {
            true => self.gate.state.fetch_or(trouble.bit(), SeqCst),
            false => self.gate.state.fetch_and(!trouble.bit(), SeqCst),
        };
    }
}

impl Thread {
    #[inline]
    pub fn is_inside(&self) -> bool {
        self.passes.load(Relaxed) & 1 == 1
    }

    #[inline]
    fn step_in(&self) -> Pass<'_> {
        self.passes.store(self.passes.load(Relaxed) + 1, Relaxed);
        compiler_fence(SeqCst);
        Pass { thread: Some(self) }
    }
}

impl Default for Gate {
    fn default() -> Self {
        Self::new()
    }
}

impl Gate {
    pub const fn new() -> Self {
        Self {
            state: CachePadded::new(AtomicU32::new(FENCED)),
            closer: Mutex::new(()),
            threads: Mutex::new(Threads {
                present: Vec::new(),
                passes_of_departed: 0,
            }),
        }
    }

    /// Makes the open gate cheap, if the kernel allows.
    pub fn expedite(&self) {
        if barrier::register() {
            self.state.fetch_and(!FENCED, SeqCst);
        }
    }

    /// Makes `try_enter` fail from now on, so that every call takes the slow way.
    pub fn bypass(&self) {
        self.state.fetch_or(BYPASSED, SeqCst);
    }

    /// Gives a new thread its flags, and the lowest number that no other has.
    pub fn admit(&self) -> Arc<CachePadded<Thread>> {
        let present = &mut self.threads.lock().present;
        let number = (0..)
            .zip(present.iter())
            .take_while(|(number, thread)| thread.number == *number)
            .count();
        let thread = Arc::new(CachePadded::new(Thread {
            number,
            ..Thread::default()
        }));
        present.insert(number, thread.clone());
        thread
    }

    pub fn dismiss(&self, thread: &Thread) {
        let mut threads = self.threads.lock();
        threads.passes_of_departed += thread.passes.load(Relaxed);
        threads
            .present
            .retain(|other| other.number != thread.number);
    }

    /// The fast way in: fails unless the thread is outside and there is nothing at all to attend to.
    #[inline]
    pub fn try_enter<'a>(&self, thread: &'a Thread) -> Option<Pass<'a>> {
        if thread.is_inside() {
            return None;
        }
        let pass = thread.step_in();
        self.state
            .load(Acquire)
            .is_multiple_of(CAPTURE)
            .then_some(pass)
    }

    /// Waits until the gate is open. Whoever submits work must then ask about [`Gate::trouble`].
    pub fn enter<'a>(&self, thread: &'a Thread) -> Pass<'a> {
        if thread.is_inside() {
            return Pass { thread: None };
        }
        let pass = thread.step_in();
        fence(SeqCst);
        if self.state.load(Acquire) & CLOSED == 0 {
            return pass;
        }
        drop(pass);
        let closer = self.closer.lock();
        let pass = thread.step_in();
        MutexGuard::unlock_fair(closer);
        pass
    }

    /// This changes only while the gate is closed.
    pub fn trouble(&self) -> Option<Trouble> {
        let kinds = [Trouble::Stranded, Trouble::Asleep];
        kinds.into_iter().find(|trouble| self.has(*trouble))
    }

    pub fn is_closed(&self) -> bool {
        self.state.load(Acquire) & CLOSED != 0
    }

    pub fn has(&self, trouble: Trouble) -> bool {
        self.state.load(Acquire) & trouble.bit() != 0
    }

    /// A number that changes whenever a thread other than `except` passes.
    pub fn traffic(&self, except: &Thread) -> u64 {
        let threads = self.threads.lock();
        let others = threads
            .present
            .iter()
            .filter(|other| other.number != except.number);
        threads.passes_of_departed + others.map(|other| other.passes.load(Relaxed)).sum::<u64>()
    }

    #[inline]
    pub fn capturing(&self) -> bool {
        self.state.load(Acquire) >= CAPTURE
    }

    /// Counts a capture before the driver sees it, and lets waits that have just begun get ahead of it.
    pub fn begin_capture(&self, _inside: &Pass, thread: &Thread) {
        self.state.fetch_add(CAPTURE, SeqCst);
        self.outwait_waiters(thread);
    }

    pub fn end_capture(&self) {
        self.state.fetch_sub(CAPTURE, SeqCst);
    }

    /// Returns once every other thread that was waiting for a context has stopped, or after a grace.
    pub(crate) fn outwait_waiters(&self, thread: &Thread) {
        if self.state.fetch_or(0, SeqCst) & FENCED == 0 {
            barrier::on_all_threads();
        }
        self.drain(thread, Instant::now() + WAITER_GRACE, |other| {
            other.waiting.load(SeqCst)
        });
    }

    #[inline]
    pub(crate) fn no_capture<'a>(&self, thread: &'a Thread) -> Option<NoCapture<'a>> {
        thread.waiting.store(true, Relaxed);
        let proof = NoCapture(thread);
        compiler_fence(SeqCst);
        let mut state = self.state.load(Acquire);
        if state & FENCED != 0 {
            fence(SeqCst);
            state = self.state.load(Acquire);
        }
        (state < CAPTURE).then_some(proof)
    }

    /// Closes the gate and waits for everyone to leave. Past `deadline` it reopens.
    pub(crate) fn close<'a>(&'a self, thread: &'a Thread, deadline: Instant) -> Option<Closed<'a>> {
        if thread.is_inside() {
            return None;
        }
        let closer = self.closer.try_lock_until(deadline)?;
        let closed = Closed {
            gate: self,
            closer: Some(closer),
            _inside: thread.step_in(),
        };
        let fenced = self.state.fetch_or(CLOSED, SeqCst) & FENCED != 0;
        let seen = fenced || barrier::on_all_threads();
        let inside = |other: &Thread| other.passes.load(SeqCst) & 1 == 1;
        (seen && self.drain(thread, deadline, inside)).then_some(closed)
    }

    /// Whether each other thread was seen not to be `busy` before the deadline.
    fn drain(&self, me: &Thread, deadline: Instant, busy: impl Fn(&Thread) -> bool) -> bool {
        let mut others = self.threads.lock().present.clone();
        others.retain(|other| other.number != me.number);
        poll_until(deadline, || {
            others.retain(|other| busy(other));
            others.is_empty()
        })
    }
}

/// Asks `done` eagerly at first and then at leisure. It is asked a few times however near the deadline.
pub fn poll_until(deadline: Instant, mut done: impl FnMut() -> bool) -> bool {
    for round in 0.. {
        if done() {
            return true;
        }
        match round {
            0..8 => std::hint::spin_loop(),
            _ if Instant::now() >= deadline => break,
            8..64 => std::thread::yield_now(),
            _ => std::thread::sleep(Duration::from_micros(200)),
        }
    }
    false
}
