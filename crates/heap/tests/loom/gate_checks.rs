//! Two threads that the gate must keep apart each take a number from a counter that has no protection
//! of its own. If both get the same one, they overlapped or one did not see what the other had done.

use crate::check::{Scenario, always_holds, weaken_each};
use crate::gate::{Gate, Thread};
use crate::sync::{HAS_MEMBARRIER, TIMES_OUT};
use loom::sync::atomic::AtomicU32;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

type Role = fn(&Gate, &Thread, &dyn Fn() -> u32) -> Option<u32>;

const SUBMIT: Role = |gate, thread, take| {
    let _inside = gate.try_enter(thread).unwrap_or_else(|| gate.enter(thread));
    Some(take())
};

const PAUSE: Role = |gate, thread, take| gate.close(thread, Instant::now()).map(|_closed| take());

const WAIT: Role = |gate, thread, take| gate.no_capture(thread).map(|_proof| take());

const CAPTURE: Role = |gate, thread, take| {
    gate.begin_capture(&gate.enter(thread), thread);
    let number = take();
    gate.end_capture();
    Some(number)
};

const ENABLE_AND_SUBMIT: Role = |gate, thread, take| {
    gate.enable_fast_path();
    SUBMIT(gate, thread, take)
};

#[derive(Clone, Copy, PartialEq)]
enum Membarrier {
    Denied,
    Enabled,
    /// It works, but the gate has not found that out yet.
    Untried,
}

fn are_kept_apart(roles: [Role; 2], membarrier: Membarrier, times_out: bool) -> bool {
    HAS_MEMBARRIER.set(membarrier != Membarrier::Denied);
    TIMES_OUT.set(times_out);
    let shared = Arc::new((Gate::new(), AtomicU32::new(0)));
    if membarrier != Membarrier::Untried {
        shared.0.enable_fast_path();
    }
    let [first, second] = roles.map(|role| {
        let (shared, thread) = (shared.clone(), shared.0.register());
        drop((shared.0.enter(&thread), shared.0.no_capture(&thread)));
        move || {
            let (gate, counter) = &*shared;
            role(gate, &thread, &|| {
                let number = counter.load(Relaxed);
                counter.store(number + 1, Relaxed);
                number
            })
        }
    });
    let first = loom::thread::spawn(first);
    let numbers = (second(), first.join().unwrap());
    numbers != (Some(0), Some(0))
}

const SCENARIOS: [Scenario; 8] = [
    || are_kept_apart([SUBMIT, PAUSE], Membarrier::Enabled, false),
    || are_kept_apart([SUBMIT, PAUSE], Membarrier::Denied, false),
    || are_kept_apart([WAIT, CAPTURE], Membarrier::Enabled, false),
    || are_kept_apart([WAIT, CAPTURE], Membarrier::Denied, false),
    || are_kept_apart([SUBMIT, PAUSE], Membarrier::Enabled, true),
    || are_kept_apart([SUBMIT, PAUSE], Membarrier::Denied, true),
    || are_kept_apart([ENABLE_AND_SUBMIT, PAUSE], Membarrier::Untried, false),
    || are_kept_apart([PAUSE, PAUSE], Membarrier::Enabled, false),
];

#[test]
fn no_work_is_submitted_in_a_pause_and_no_wait_is_made_in_a_capture() {
    for (index, scenario) in SCENARIOS.into_iter().enumerate() {
        assert!(always_holds(scenario), "scenario {index}");
    }
}

#[test]
fn weakening_any_ordering_or_fence_of_the_gate_fails_the_check() {
    let (weakened, unneeded) = weaken_each(&SCENARIOS);
    assert_eq!(unneeded, [] as [&std::panic::Location; 0]);
    assert!(weakened >= 15, "only {weakened} were reached");
}
