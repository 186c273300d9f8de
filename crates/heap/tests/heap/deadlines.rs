//! How long the gate stays closed. No test here fails because a thread was scheduled late.

use crate::moving::fragment;
use crate::program::{BOTH_POOLS, LONG, MOVABLE, Program, limited};
use cuota_heap::model::Machine;
use cuota_heap::{Eviction, FreeMode, Timeout};
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use cuota_policy::alloc::relocation::Occasion;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// What the housekeeper allows.
const IDLE: Timeout = Timeout::of(Duration::from_millis(2));

#[test]
fn an_idle_process_with_late_fences_is_trimmed_at_the_next_attempt() {
    for options in BOTH_POOLS {
        let program = Program::new(Machine::default(), options);
        let (heap, thread) = (&program.heap, &program.gate.register());
        for home in [program.open(0), program.open(0), program.open(0)] {
            program.free_all(thread, program.alloc(thread, home, Bytes::mib(4)));
        }
        heap.driver.late_fences.store(true, SeqCst);
        for _ in 0..3 {
            assert_eq!(heap.trim(thread, 0, Trim::ALL, IDLE), None);
        }
        heap.driver.end_time_slice();
        assert_eq!(heap.trim(thread, 0, Trim::ALL, IDLE), Some(Bytes::mib(12)));
    }
}

#[test]
fn an_idle_process_with_late_fences_is_suspended_without_a_wait() {
    let program = Program::new(Machine::default(), MOVABLE);
    let (heap, thread) = (&program.heap, &program.gate.register());
    let blocks = fragment(&program, thread, program.open(0), 12);
    program.launch_on_all(thread, &blocks);
    heap.driver.late_fences.store(true, SeqCst);
    assert!(!heap.await_work(thread, 0, IDLE));
    heap.driver.end_time_slice();
    assert!(heap.await_work(thread, 0, IDLE));
    let evicted = program.movable().evict(
        thread,
        Eviction::Suspend,
        Timeout::of(Duration::from_secs(2)),
        || (),
    );
    assert_eq!((evicted.obstacle, evicted.moved), (None, Bytes::mib(8)));
    program.launch_on_all(thread, &blocks);
}

#[test]
fn a_late_fence_says_nothing_about_later_work_or_later_frees() {
    for options in BOTH_POOLS {
        let program = Program::new(Machine::default(), options);
        let (heap, thread, home) = (&program.heap, &program.gate.register(), program.open(0));
        let block = program.alloc(thread, home, Bytes::mib(4)).unwrap();
        heap.driver.late_fences.store(true, SeqCst);
        let launch = || program.launch(thread, home.1, &block);
        let free = || program.free(thread, home.1, block, FreeMode::Async);
        assert!(!heap.await_work(thread, 0, IDLE));
        for activity in [&launch as &dyn Fn(), &free] {
            activity();
            heap.driver.end_time_slice();
            assert!(!heap.await_work(thread, 0, IDLE));
        }
        heap.driver.end_time_slice();
        assert!(heap.await_work(thread, 0, IDLE));
    }
}

#[test]
fn growth_that_remaps_empty_pages_charges_with_the_gate_open() {
    let program = Program::new(Machine::default(), MOVABLE);
    let (thread, home) = (&program.gate.register(), program.open(0));
    let alloc = |mib| program.alloc(thread, home, Bytes::mib(mib)).unwrap();
    let [first, _second] = [2, 2].map(alloc);
    program.free_all(thread, [first]);
    alloc(4);
    assert_eq!(program.heap.report(0, false).held, Bytes::mib(6));
    assert_eq!(program.heap.driver.charges_in_pauses.load(SeqCst), 0);
}

#[test]
fn a_relocation_that_nobody_asked_for_charges_with_the_gate_open() {
    let short = Occasion::Growth { room: Bytes::ZERO };
    for (occasion, host_pages) in [(short, true), (short, false), (Occasion::Capture, false)] {
        let machine = Machine {
            host_pages,
            ..limited(Bytes::mib(200))
        };
        let program = Program::new(machine, MOVABLE);
        let (heap, thread) = (&program.heap, &program.gate.register());
        let blocks = fragment(&program, thread, program.open(0), 60);
        heap.trim(thread, 0, Trim::ALL, LONG);
        let done = program
            .movable()
            .relocate(thread, 0, occasion, Timeout::OPPORTUNISTIC);
        assert!(done.moved > Bytes::ZERO && done.obstacle.is_none());
        assert_eq!(heap.driver.charges_in_pauses.load(SeqCst), 0);
        program.check_accounts();
        program.launch_on_all(thread, &blocks);
    }
}

#[test]
fn an_endless_kernel_costs_one_full_pause_however_many_pools_and_steps_there_are() {
    let machine = Machine {
        fences: false,
        ..Machine::default()
    };
    let program = Program::new(machine, MOVABLE);
    let (heap, thread) = (&program.heap, &program.gate.register());
    for _ in 0..3 {
        fragment(&program, thread, program.open(0), 60);
    }
    heap.driver.endless.store(true, SeqCst);
    let (began, timeout) = (Instant::now(), Timeout::of(Duration::from_millis(200)));
    program
        .movable()
        .relocate(thread, 0, Occasion::Asked, timeout);
    heap.trim(thread, 0, Trim::ALL, timeout.remaining_since(began));
    program.movable().evict(
        thread,
        Eviction::Suspend,
        timeout.remaining_since(began),
        || (),
    );
    let waits = heap.driver.allowed_waits.lock();
    assert!(waits.len() >= 5 && waits[0] <= timeout.limit, "{waits:?}");
    let is_brief = |wait: &Duration| *wait <= timeout.limit / 10;
    assert!(waits[1..].iter().all(is_brief), "{waits:?}");
}
