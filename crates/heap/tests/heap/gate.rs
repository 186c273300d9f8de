//! The gate, seen through the operations that close it.

use crate::moving::fragment;
use crate::program::{LONG, MOVABLE, Program};
use cuota_heap::model::Machine;
use cuota_heap::{Eviction, Obstacle, Options, Timeout};
use cuota_policy::Bytes;
use cuota_policy::alloc::relocation::Occasion;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{scope, sleep};
use std::time::Duration;

#[test]
fn a_thread_stuck_in_the_driver_makes_a_pause_give_up_and_reopen() {
    let program = Program::new(Machine::default(), MOVABLE);
    let [thread, stuck, third] = &[(); 3].map(|()| program.gate.register());
    fragment(&program, thread, program.open(0), 60);
    let relocate = |timeout| {
        program
            .movable()
            .relocate(thread, 0, Occasion::Asked, timeout)
    };
    let inside = program.gate.enter(stuck);
    let abandoned = relocate(Timeout::of(Duration::from_millis(10)));
    assert_eq!(
        (abandoned.obstacle, abandoned.moved),
        (Some(Obstacle::Busy), Bytes::ZERO)
    );
    drop(program.gate.enter(third));
    drop(inside);
    assert!(relocate(LONG).moved > Bytes::ZERO);
}

#[test]
fn no_thread_enters_during_a_pause() {
    let program = Program::new(Machine::default(), MOVABLE);
    let [thread, other] = &[(); 2].map(|()| program.gate.register());
    fragment(&program, thread, program.open(0), 12);
    let entered = AtomicBool::new(false);
    scope(|scope| {
        let mut knocking = None;
        let everything = Eviction::Part {
            device: 0,
            bytes: Bytes::MAX,
        };
        program.movable().evict(thread, everything, LONG, || {
            knocking.get_or_insert_with(|| {
                assert!(program.gate.try_enter(other).is_none());
                scope.spawn(|| {
                    let _inside = program.gate.enter(other);
                    entered.store(true, SeqCst);
                })
            });
            sleep(Duration::from_millis(5));
            assert!(!entered.load(SeqCst));
        });
    });
    assert!(entered.load(SeqCst));
}

#[test]
fn a_capture_does_not_begin_under_a_wait_that_has_just_started() {
    let program = Program::new(Machine::default(), Options::default());
    let [thread, other] = &[(); 2].map(|()| program.gate.register());
    let home = program.open(0);
    let [first, second] = [(); 2].map(|()| program.alloc(thread, home, Bytes(512)).unwrap());
    let (heap, handle) = (&program.heap, home.1.handle);
    scope(|scope| {
        // The wait outlasts the grace, so the capture begins after all of it, and does not hang.
        let wait = || {
            let capture = scope.spawn(|| {
                let asked = std::time::Instant::now();
                program
                    .gate
                    .begin_capture(&program.gate.enter(other), other);
                asked.elapsed()
            });
            assert!(capture.join().unwrap() >= Duration::from_millis(200));
            true
        };
        assert_eq!(heap.free_fast(thread, handle, first.start, wait), Some(()));
    });
    let wait = || panic!("waited during a capture");
    assert_eq!(heap.free_fast(thread, handle, second.start, wait), None);
}
