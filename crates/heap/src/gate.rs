//! The gate that all GPU work passes, so that the heap can have the device to itself for a moment.
//!
//! A thread raises a flag of its own and then reads the gate's state; whoever changes the state then
//! reads every flag. One of the two must see the other, which takes a fence on both sides. `membarrier`
//! lets the rare side pay for both. Until it is known to work, and after it has once failed, `FENCED`
//! sends every thread through a real fence.

use crate::sync::{self, AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Mutex, MutexGuard, fence};
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::{Duration, Instant};

const CLOSED: u32 = 1;
const FENCED: u32 = 2;
const NO_FAST_PATH: u32 = 16;
/// The bits from this one up count stream captures. The values 4, 8 and 32 are the [`Blocker`]s.
const CAPTURE: u32 = 256;

/// A thread that is still in a wait after this long has passed the driver's own check for captures.
const WAIT_GRACE: Duration = Duration::from_millis(250);
/// When `membarrier` first fails, threads may have just entered with no fence. No processor keeps a
/// store from the others for this long, so afterwards their flags can be trusted.
const STORE_DRAIN: Duration = Duration::from_millis(20);

/// A condition that must be cleared before more work may be submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocker {
    /// A relocation could neither finish nor be rolled back: some addresses have no memory behind them,
    /// or its copy may still be running.
    FailedRelocation = 4,
    Suspended = 8,
    /// The driver has locked the process, and any call to it would block.
    Checkpointed = 32,
}

/// One thread's flags. Only that thread may pass them to the gate or the heap.
#[derive(Debug, Default)]
pub struct Thread {
    /// Counts entries and exits, so it is odd while the thread is inside the gate.
    crossings: AtomicU64,
    /// Set while the thread makes a driver call that would ruin a capture.
    waiting: AtomicBool,
    /// Set for the library's own threads, whose crossings are no activity of the program's.
    is_background: AtomicBool,
    /// While the thread's allocation may overflow to the host: the most that its pool may have there.
    pub(crate) swap_bytes: AtomicU64,
    pub(crate) last_pool: AtomicUsize,
    pub(crate) number: usize,
}

impl Thread {
    #[inline]
    pub fn is_inside(&self) -> bool {
        self.crossings.load(Relaxed) & 1 == 1
    }

    pub fn mark_as_background(&self) {
        self.is_background.store(true, Relaxed);
    }

    #[inline]
    fn step_in(&self) -> Pass<'_> {
        self.crossings
            .store(self.crossings.load(Relaxed) + 1, Relaxed);
        Pass(Some(self))
    }
}

/// Proof that the gate cannot close. It holds `None` if the thread was inside already.
#[derive(Debug)]
pub struct Pass<'a>(Option<&'a Thread>);

impl Drop for Pass<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(Thread { crossings, .. }) = self.0 {
            crossings.store(crossings.load(Relaxed) + 1, Release);
        }
    }
}

/// Proof that no capture is under way or about to begin.
pub(crate) struct NoCapture<'a>(&'a Thread);

impl Drop for NoCapture<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.waiting.store(false, Release);
    }
}

/// Proof that no other thread is inside the gate.
pub struct Closed<'a> {
    gate: &'a Gate,
    closings: Option<MutexGuard<'a, u64>>,
    _inside: Pass<'a>,
}

impl Closed<'_> {
    pub fn set_blocker(&self, blocker: Blocker, present: bool) {
        match present {
            true => self.gate.state.fetch_or(blocker as u32, Relaxed),
            false => self.gate.state.fetch_and(!(blocker as u32), Relaxed),
        };
    }

    /// A number that is the same at two closings only if no work can have been submitted between them.
    pub fn submissions(&self) -> u64 {
        let closings = self.closings.as_deref().copied().unwrap_or_default();
        self.gate.crossings(|_| true).wrapping_sub(2 * closings)
    }
}

impl Drop for Closed<'_> {
    fn drop(&mut self) {
        self.gate.state.fetch_and(!CLOSED, Release);
        // A fair unlock keeps one pause after another from starving the threads that are waiting.
        if let Some(closings) = self.closings.take() {
            MutexGuard::unlock_fair(closings);
        }
    }
}

#[derive(Debug)]
struct Threads {
    /// In the order of their numbers.
    registered: Vec<Arc<CachePadded<Thread>>>,
    crossings_of_exited: u64,
    /// When the flags can be trusted again, if `membarrier` has failed.
    visible_at: Option<Instant>,
}

#[derive(Debug)]
pub struct Gate {
    state: CachePadded<AtomicU32>,
    /// How often the gate has been closed. The lock is held for as long as it is.
    closings: Mutex<u64>,
    threads: Mutex<Threads>,
}

impl Gate {
    #[expect(clippy::new_without_default, reason = "a gate is a static")]
    pub const fn new() -> Self {
        Self {
            state: CachePadded::new(AtomicU32::new(FENCED)),
            closings: Mutex::new(0),
            threads: Mutex::new(Threads {
                registered: Vec::new(),
                crossings_of_exited: 0,
                visible_at: None,
            }),
        }
    }

    /// Lets `try_enter` succeed, if the kernel allows `membarrier`.
    pub fn enable_fast_path(&self) {
        if sync::register_heavy_fence() {
            self.state.fetch_and(!FENCED, Relaxed);
        }
    }

    /// Makes `try_enter` fail from now on.
    pub fn disable_fast_path(&self) {
        self.state.fetch_or(NO_FAST_PATH, Relaxed);
    }

    /// Gives a new thread its flags, and the lowest number that no other thread has.
    pub fn register(&self) -> Arc<CachePadded<Thread>> {
        let threads = &mut self.threads.lock().registered;
        let number = (0..threads.len())
            .find(|index| threads[*index].number != *index)
            .unwrap_or(threads.len());
        let thread = Arc::new(CachePadded::new(Thread {
            number,
            ..Thread::default()
        }));
        threads.insert(number, thread.clone());
        thread
    }

    pub fn unregister(&self, thread: &Thread) {
        let mut threads = self.threads.lock();
        threads.crossings_of_exited += thread.crossings.load(Relaxed);
        threads
            .registered
            .retain(|other| other.number != thread.number);
    }

    /// The fast way in. It fails if the thread is inside already, or if any bit of the state is set.
    #[inline]
    pub fn try_enter<'a>(&self, thread: &'a Thread) -> Option<Pass<'a>> {
        let pass = (!thread.is_inside()).then(|| thread.step_in())?;
        sync::light_fence();
        self.state
            .load(Acquire)
            .is_multiple_of(CAPTURE)
            .then_some(pass)
    }

    /// Like `try_enter`, and it also works where that has been disabled for want of `membarrier`.
    #[inline]
    pub fn enter_if_open<'a>(&self, thread: &'a Thread) -> Option<Pass<'a>> {
        let pass = (!thread.is_inside()).then(|| thread.step_in())?;
        sync::light_fence();
        let mut state = self.state.load(Acquire);
        if state & FENCED != 0 {
            fence(SeqCst);
            state = self.state.load(Acquire);
        }
        (state & !FENCED).is_multiple_of(CAPTURE).then_some(pass)
    }

    /// Waits until the gate is open. A caller that submits work must then check [`Gate::blocker`].
    pub fn enter<'a>(&self, thread: &'a Thread) -> Pass<'a> {
        if thread.is_inside() {
            return Pass(None);
        }
        let pass = thread.step_in();
        fence(SeqCst);
        if !self.is_closed() {
            return pass;
        }
        drop(pass);
        let open = self.closings.lock();
        let pass = thread.step_in();
        MutexGuard::unlock_fair(open);
        pass
    }

    /// Runs `work` with the thread outside, and then waits to be where it was. A blocker may have come since.
    pub fn outside<T>(&self, thread: &Thread, work: impl FnOnce() -> T) -> T {
        /// Goes back in even if `work` panics, because the thread's earlier `Pass` is still to be dropped.
        struct Return<'a>(&'a Gate, &'a Thread);
        impl Drop for Return<'_> {
            fn drop(&mut self) {
                std::mem::forget(self.0.enter(self.1));
            }
        }
        let _return = thread.is_inside().then(|| {
            drop(Pass(Some(thread)));
            Return(self, thread)
        });
        work()
    }

    /// Ends [`Blocker::Checkpointed`], which unlike the others needs no closed gate.
    pub fn end_checkpoint(&self) {
        self.state
            .fetch_and(!(Blocker::Checkpointed as u32), Release);
    }

    pub fn is_closed(&self) -> bool {
        self.state.load(Acquire) & CLOSED != 0
    }

    /// A blocker comes only while the gate is closed.
    pub fn blocker(&self) -> Option<Blocker> {
        let all = [
            Blocker::Checkpointed,
            Blocker::FailedRelocation,
            Blocker::Suspended,
        ];
        all.into_iter().find(|blocker| self.has(*blocker))
    }

    pub fn has(&self, blocker: Blocker) -> bool {
        self.state.load(Acquire) & blocker as u32 != 0
    }

    /// A number that changes whenever a thread of the program's enters or leaves.
    pub fn traffic(&self) -> u64 {
        self.crossings(|other| !other.is_background.load(Relaxed))
    }

    /// Whether a thread of the program's is inside.
    pub fn is_in_use(&self) -> bool {
        let threads = &self.threads.lock().registered;
        threads
            .iter()
            .any(|it| it.is_inside() && !it.is_background.load(Relaxed))
    }

    /// Whether a thread is in a free that waits for the device.
    pub fn is_any_waiting(&self) -> bool {
        let threads = self.threads.lock();
        threads.registered.iter().any(|it| it.waiting.load(Relaxed))
    }

    fn crossings(&self, counts: impl Fn(&Thread) -> bool) -> u64 {
        let threads = self.threads.lock();
        let counted = threads.registered.iter().filter(|thread| counts(thread));
        counted.fold(threads.crossings_of_exited, |sum, thread| {
            sum + thread.crossings.load(Relaxed)
        })
    }

    #[inline]
    pub fn capturing(&self) -> bool {
        self.state.load(Acquire) >= CAPTURE
    }

    /// Counts a capture before the driver sees it, and lets waits that have just begun get ahead of it.
    pub fn begin_capture(&self, _inside: &Pass, thread: &Thread) {
        self.state.fetch_add(CAPTURE, Relaxed);
        self.drain_waits(thread);
    }

    pub fn end_capture(&self) {
        self.state.fetch_sub(CAPTURE, Release);
    }

    /// Returns once no other thread holds a [`NoCapture`] from before this call, or after a grace period.
    pub(crate) fn drain_waits(&self, thread: &Thread) {
        self.drain(thread, Instant::now() + WAIT_GRACE, |other| {
            other.waiting.load(Acquire)
        });
    }

    #[inline]
    pub(crate) fn no_capture<'a>(&self, thread: &'a Thread) -> Option<NoCapture<'a>> {
        thread.waiting.store(true, Relaxed);
        let proof = NoCapture(thread);
        sync::light_fence();
        let mut state = self.state.load(Acquire);
        if state & FENCED != 0 {
            fence(SeqCst);
            state = self.state.load(Acquire);
        }
        (state < CAPTURE).then_some(proof)
    }

    /// Closes the gate and waits for every other thread to leave. Past `deadline` it reopens.
    pub fn close<'a>(&'a self, thread: &'a Thread, deadline: Instant) -> Option<Closed<'a>> {
        if thread.is_inside() {
            return None;
        }
        let mut closings = self.closings.try_lock_until(deadline)?;
        *closings += 1;
        let closed = Closed {
            gate: self,
            closings: Some(closings),
            _inside: thread.step_in(),
        };
        self.state.fetch_or(CLOSED, Relaxed);
        let inside = |other: &Thread| other.crossings.load(Acquire) & 1 == 1;
        self.drain(thread, deadline, inside).then_some(closed)
    }

    /// Publishes a change of state. Then returns whether each other thread was seen not to be `busy` in time.
    fn drain(&self, me: &Thread, deadline: Instant, busy: impl Fn(&Thread) -> bool) -> bool {
        let all_fenced = self.state.load(Relaxed) & FENCED != 0;
        if all_fenced {
            fence(SeqCst);
        }
        let refused = !all_fenced && !sync::heavy_fence();
        let mut threads = self.threads.lock();
        if refused && self.state.fetch_or(FENCED, SeqCst) & FENCED == 0 {
            threads.visible_at = Some(Instant::now() + STORE_DRAIN);
        }
        let (mut others, visible_at) = (threads.registered.clone(), threads.visible_at);
        drop(threads);
        sync::poll_until(deadline, || {
            if visible_at.is_none_or(|at| Instant::now() >= at) {
                others.retain(|other| other.number != me.number && busy(other));
            }
            others.is_empty()
        })
    }
}
