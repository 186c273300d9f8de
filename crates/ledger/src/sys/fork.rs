//! Keeps a forked child from inheriting, or acting on, its parent's account.

use super::Backoff;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

static WATCHING: AtomicBool = AtomicBool::new(false);
static FORKS_UNDER_WAY: AtomicU32 = AtomicU32::new(0);
static EXCLUSIONS: AtomicU32 = AtomicU32::new(0);
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// Tells the process that made something from the children that have a copy of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(u32);

impl Generation {
    pub fn current() -> Self {
        watch();
        Self(GENERATION.load(SeqCst))
    }

    pub fn is_current(self) -> bool {
        self.0 == GENERATION.load(SeqCst)
    }
}

/// Runs `work` while no other thread forks. It must take no lock and be brief.
pub fn excluded<T>(work: impl FnOnce() -> T) -> T {
    watch();
    wait_until(|| {
        EXCLUSIONS.fetch_add(1, SeqCst);
        let is_clear = FORKS_UNDER_WAY.load(SeqCst) == 0;
        if !is_clear {
            count_down(&EXCLUSIONS);
        }
        is_clear
    })
    .unwrap_or_else(|| _ = EXCLUSIONS.fetch_add(1, SeqCst));
    let result = work();
    count_down(&EXCLUSIONS);
    result
}

/// A child's counters start again at zero, perhaps in the middle of something that it then ends.
fn count_down(counter: &AtomicU32) {
    _ = counter.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

/// Gives up after a second: an account that outlives its process is better than a hang.
fn wait_until(mut ready: impl FnMut() -> bool) -> Option<()> {
    let (start, mut backoff) = (Instant::now(), Backoff::new());
    while !ready() {
        if start.elapsed() > Duration::from_secs(1) {
            return None;
        }
        backoff.pause();
    }
    Some(())
}

fn watch() {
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
        super::anchor::close_in_child();
    }
    // Not a `Once`, which a fork could leave for ever in progress.
    if !WATCHING.swap(true, SeqCst) {
        // SAFETY: the handlers use only atomics, the clock, sleep, `lseek` and `close`.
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
            excluded(|| {
                IS_INSIDE.store(true, SeqCst);
                entered.send(()).unwrap();
                std::thread::sleep(Duration::from_millis(50));
                IS_INSIDE.store(false, SeqCst);
            });
        });
        has_entered.recv().unwrap();
        let (mut status, start) = (-1, Instant::now());
        // SAFETY: the child only reads atomics and the clock, and exits.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                // The fork gives up on a worker that the scheduler holds up for a second.
                let was_early = IS_INSIDE.load(SeqCst) && start.elapsed() < Duration::from_secs(1);
                libc::_exit((was_early || generation.is_current()).into());
            }
            libc::waitpid(child, &mut status, 0);
        }
        worker.join().unwrap();
        assert!(status == 0 && generation.is_current());
    }
}
