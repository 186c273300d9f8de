//! Each driver call of each operation fails in turn: alone, with a later one, and with all that follow.

use crate::moving::fragment;
use crate::program::{Held, Home, LONG, MOVABLE, Program, limited};
use cuota_heap::model::{Machine, alloc_reclaiming};
use cuota_heap::{Blocker, Driver, Eviction, FreeMode, Options, Thread};
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use cuota_policy::alloc::movable::Place;
use cuota_policy::alloc::relocation::Occasion;
use std::sync::atomic::Ordering::SeqCst;

struct Scene<'a> {
    program: &'a Program,
    thread: &'a Thread,
    home: Home,
    blocks: &'a mut Vec<Held>,
}

/// Runs `operation` on a fragmented pool. Returns how many of the runs left pages stranded.
fn fail_each_call(machine: Machine, options: Options, operation: impl Fn(Scene)) -> usize {
    let mut stranded = 0;
    for failing in 0.. {
        for (gap, count) in [(0, 0), (1, 1), (2, 1), (3, 1), (1, 1000)] {
            println!("call {failing} fails, and {count} more after {gap}");
            let program = &Program::new(machine, options);
            let (thread, home, driver) = (
                &program.gate.register(),
                program.open(0),
                &program.heap.driver,
            );
            let blocks = &mut fragment(program, thread, home, 24);
            program.launch_on_all(thread, blocks);
            let first = driver.calls.load(SeqCst) + failing;
            *driver.failing.lock() = vec![first..first + 1, first + gap..first + gap + count];
            operation(Scene {
                program,
                thread,
                home,
                blocks,
            });
            if driver.calls.load(SeqCst) <= first {
                assert!(failing > 0, "the operation made no call");
                return stranded;
            }
            if program.gate.has(Blocker::FailedRelocation) {
                stranded += 1;
                let mended = program.movable().repair(thread, LONG).is_ok();
                assert_eq!(program.gate.has(Blocker::FailedRelocation), !mended);
            }
            driver.failing.lock().clear();
            program.launch_on_all(thread, blocks);
            program.check_accounts();
            // The pool is as good as new.
            assert_eq!(program.movable().restore(thread, LONG, || ()), Ok(None));
            blocks.push(program.alloc(thread, home, Bytes::mib(24)).unwrap());
            program.launch_on_all(thread, blocks);
            program.free_all(thread, blocks.drain(..));
            program.check_ends_at_zero(thread);
        }
    }
    unreachable!()
}

fn relocate(scene: Scene) {
    scene
        .program
        .movable()
        .relocate(scene.thread, 0, Occasion::Asked, LONG);
}

#[test]
fn growth_survives_the_failure_of_any_call() {
    for options in [Options::default(), MOVABLE] {
        fail_each_call(
            limited(Bytes::mib(64)),
            options,
            |Scene {
                 program,
                 thread,
                 home,
                 ..
             }| {
                for size in [Bytes(512), Bytes::mib(7), Bytes::mib(20), Bytes::mib(40)] {
                    if let Ok(Some(start)) = alloc_reclaiming(&program.heap, thread, home, size) {
                        program
                            .heap
                            .free(thread, home.1.handle, start, FreeMode::Async)
                            .unwrap();
                    }
                }
            },
        );
    }
}

#[test]
fn frees_and_a_trim_survive_the_failure_of_any_call() {
    for (movable, poison) in [(false, false), (false, true), (true, false), (true, true)] {
        let options = Options {
            movable,
            poison,
            ..Options::default()
        };
        fail_each_call(
            Machine::default(),
            options,
            |Scene {
                 program,
                 thread,
                 blocks,
                 ..
             }| {
                program.free_all(thread, blocks.drain(2..));
                program.heap.trim(thread, 0, Trim::ALL, LONG);
            },
        );
    }
}

#[test]
fn relocation_survives_the_failure_of_any_call_and_of_its_rollback() {
    assert!(fail_each_call(Machine::default(), MOVABLE, relocate) > 0);
}

#[test]
fn relocation_through_the_host_survives_the_failure_of_any_call() {
    let stranded = fail_each_call(limited(Bytes::mib(48)), MOVABLE, |scene| {
        // Something else takes whatever room a trim makes.
        let (heap, context) = (&scene.program.heap, scene.home.1);
        heap.trim(scene.thread, 0, Trim::ALL, LONG);
        let room = heap.driver.room(context);
        heap.driver.charge(context, room, Place::Device).unwrap();
        relocate(scene);
        heap.driver.refund(context, room, Place::Device);
    });
    assert!(stranded > 0);
}

#[test]
fn eviction_and_return_survive_the_failure_of_any_call() {
    for host_pages in [false, true] {
        let machine = Machine {
            host_pages,
            ..Machine::default()
        };
        let stranded = fail_each_call(
            machine,
            MOVABLE,
            |Scene {
                 program, thread, ..
             }| {
                program
                    .movable()
                    .evict(thread, Eviction::Suspend, LONG, || ());
                program.movable().restore(thread, LONG, || ()).unwrap();
            },
        );
        assert!(stranded > 0);
    }
}

#[test]
fn the_pages_of_a_destroyed_context_go_back_whichever_call_fails() {
    fail_each_call(
        Machine::default(),
        MOVABLE,
        |Scene {
             program, thread, ..
         }| {
            let other = program.open(0);
            let mut blocks = Vec::from_iter(program.alloc(thread, other, Bytes::mib(5)));
            program.destroy(thread, other, &mut blocks);
            program.heap.trim(thread, 0, Trim::ALL, LONG);
        },
    );
}
