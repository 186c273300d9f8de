//! Keeps a forked child from inheriting, or acting on, its parent's account.
//!
//! A signal handler may fork, so the handlers take no lock, allocate nothing and reach no
//! cancellation point.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

static HANDLERS_ARE_SET: AtomicBool = AtomicBool::new(false);
static FORKS_UNDER_WAY: AtomicU32 = AtomicU32::new(0);
static EXCLUSIONS: AtomicU32 = AtomicU32::new(0);
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// Descriptors that hold locks, each with its file position in the upper half. Zero is vacant.
pub(super) static CLOSE_IN_CHILD: [AtomicU64; 256] = [const { AtomicU64::new(0) }; _];

/// Tells the process that made something from the children that have a copy of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(u32);

impl Generation {
    pub fn current() -> Self {
        set_handlers();
        Self(GENERATION.load(SeqCst))
    }

    pub fn is_current(self) -> bool {
        self.0 == GENERATION.load(SeqCst)
    }
}

/// Runs `work` while no other thread forks. It must take no lock and be brief.
pub fn without_fork<T>(work: impl FnOnce() -> T) -> T {
    set_handlers();
    let is_counted = wait_until(|| {
        EXCLUSIONS.fetch_add(1, SeqCst);
        let is_clear = FORKS_UNDER_WAY.load(SeqCst) == 0;
        if !is_clear {
            count_down(&EXCLUSIONS);
        }
        is_clear
    });
    EXCLUSIONS.fetch_add((!is_counted).into(), SeqCst);
    let result = work();
    count_down(&EXCLUSIONS);
    result
}

/// Stops at zero, because a child's counters are reset, perhaps in the middle of counted work.
fn count_down(counter: &AtomicU32) {
    _ = counter.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

/// Gives up after a second: an account that outlives its process is better than a hang.
fn wait_until(mut ready: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !ready() {
        if start.elapsed() > Duration::from_secs(1) {
            return false;
        }
        super::sleep(Duration::from_micros(50));
    }
    true
}

fn set_handlers() {
    extern "C" fn before() {
        FORKS_UNDER_WAY.fetch_add(1, SeqCst);
        wait_until(|| EXCLUSIONS.load(SeqCst) == 0);
    }
    extern "C" fn in_parent() {
        count_down(&FORKS_UNDER_WAY);
    }
    extern "C" fn in_child() {
        FORKS_UNDER_WAY.store(0, SeqCst);
        EXCLUSIONS.store(0, SeqCst);
        GENERATION.fetch_add(1, SeqCst);
        for entry in CLOSE_IN_CHILD.iter().map(|place| place.swap(0, SeqCst)) {
            let (descriptor, mark) = (entry as i32, entry >> 32);
            // SAFETY: the position shows that the descriptor is still the one that was listed.
            unsafe {
                if entry != 0 && rustix::fs::tell(BorrowedFd::borrow_raw(descriptor)) == Ok(mark) {
                    rustix::io::close(descriptor);
                }
            }
        }
    }
    // Not a `Once`, which a fork could leave for ever in progress.
    if !HANDLERS_ARE_SET.swap(true, SeqCst) {
        // SAFETY: the handlers use only atomics, the clock, `nanosleep`, `lseek` and `close`.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fork_waits_for_excluded_work_and_its_child_is_another_generation() {
        static IS_INSIDE: AtomicBool = AtomicBool::new(false);
        let generation = Generation::current();
        let (entered, has_entered) = std::sync::mpsc::channel();
        let worker = std::thread::spawn(move || {
            without_fork(|| {
                IS_INSIDE.store(true, SeqCst);
                entered.send(()).unwrap();
                std::thread::sleep(Duration::from_millis(50));
                IS_INSIDE.store(false, SeqCst);
            });
        });
        has_entered.recv().unwrap();
        let mut status = -1;
        // SAFETY: the child only reads atomics, and exits.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::_exit((IS_INSIDE.load(SeqCst) || generation.is_current()).into());
            }
            libc::waitpid(child, &mut status, 0);
        }
        worker.join().unwrap();
        assert!(status == 0 && generation.is_current());
    }
}
