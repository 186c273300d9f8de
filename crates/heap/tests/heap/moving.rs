//! What the movable pool is for, and what must stop it.

use crate::program::{Held, Home, LONG, MOVABLE, Program, limited};
use cuota_heap::model::{Failure, Machine};
use cuota_heap::{Blocker, Driver, Eviction, Obstacle, Options, Thread, Timeout};
use cuota_policy::Bytes;
use cuota_policy::alloc::movable::Place;
use cuota_policy::alloc::relocation::Occasion;
use cuota_policy::alloc::{GRANULE, Trim};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

fn fill(program: &Program, thread: &Thread, home: Home, size: Bytes) -> Vec<Held> {
    std::iter::from_fn(|| program.alloc(thread, home, size).ok()).collect()
}

/// Frees all but one block in `period`.
pub fn thin_out(program: &Program, thread: &Thread, blocks: &mut Vec<Held>, period: usize) {
    let mut places = (0..period).cycle();
    program.free_all(thread, blocks.extract_if(.., |_| places.next() != Some(0)));
}

/// Takes `count` blocks of 2 MiB, and keeps one in three.
pub fn fragment(program: &Program, thread: &Thread, home: Home, count: usize) -> Vec<Held> {
    let alloc = |_| program.alloc(thread, home, GRANULE).unwrap();
    let mut blocks = (0..count).map(alloc).collect();
    thin_out(program, thread, &mut blocks, 3);
    blocks
}

#[test]
fn a_large_request_succeeds_in_a_full_and_fragmented_pool() {
    let program = Program::new(limited(Bytes::gib(1)), MOVABLE);
    let (thread, home) = (&program.gate.register(), program.open(0));
    let mut blocks = fill(&program, thread, home, GRANULE);
    assert_eq!(blocks.len(), 512);
    let calls = program.heap.driver.model.usage().memory_calls;
    assert!(calls <= 512 / 2, "{calls} calls");
    thin_out(&program, thread, &mut blocks, 8);
    blocks.push(program.alloc(thread, home, Bytes::mib(800)).unwrap());
    program.launch_on_all(thread, &blocks);
    program.check_accounts();
    assert_eq!(program.heap.driver.model.usage().device.peak, Bytes::gib(1));
}

#[test]
fn odd_sizes_are_packed_where_the_driver_would_round_them() {
    let count = |options| {
        let program = Program::new(limited(Bytes::gib(1)), options);
        fill(
            &program,
            &program.gate.register(),
            program.open(0),
            Bytes::kib(1280),
        )
        .len()
    };
    assert_eq!((count(Options::default()), count(MOVABLE)), (512, 819));
}

#[test]
fn a_device_without_virtual_memory_gets_a_native_pool() {
    let machine = Machine {
        virtual_memory: false,
        ..Machine::default()
    };
    let program = Program::new(machine, MOVABLE);
    let (thread, home) = (&program.gate.register(), program.open(0));
    let blocks = fragment(&program, thread, home, 6);
    let evicted = program
        .movable()
        .evict(thread, Eviction::Suspend, LONG, || ());
    assert_eq!(evicted.obstacle, Some(Obstacle::NotMovable));
    program.launch_on_all(thread, &blocks);
}

#[test]
fn a_kernel_that_never_ends_costs_an_abandoned_pause_and_changes_nothing() {
    for fences in [false, true] {
        let program = Program::new(
            Machine {
                fences,
                ..Machine::default()
            },
            MOVABLE,
        );
        let (thread, home) = (&program.gate.register(), program.open(0));
        let blocks = fragment(&program, thread, home, 60);
        program.launch_on_all(thread, &blocks);
        program.heap.driver.endless.store(true, SeqCst);
        let before = program.heap.driver.model.usage();
        let brief = Timeout::of(Duration::from_millis(5));
        let relocated = program
            .movable()
            .relocate(thread, 0, Occasion::Asked, brief);
        let evicted = program
            .movable()
            .evict(thread, Eviction::Suspend, brief, || ());
        assert_eq!(
            [relocated.obstacle, evicted.obstacle],
            [Some(Obstacle::Busy); 2]
        );
        assert_eq!(program.heap.trim(thread, 0, Trim::ALL, brief), None);
        assert_eq!(program.heap.driver.model.usage(), before);
        program.launch_on_all(thread, &blocks);
    }
}

#[test]
fn a_guarded_page_stays_until_its_block_is_freed() {
    let program = Program::new(Machine::default(), MOVABLE);
    let (thread, home) = (&program.gate.register(), program.open(0));
    let mut blocks = fragment(&program, thread, home, 60);
    let exported = blocks.pop().unwrap();
    let block = program.heap.find(exported.start, true).unwrap().1.unwrap();
    let guard = || {
        let pool = program.heap.movable_pool_at(block.start).unwrap();
        pool.guard(&program.gate.enter(thread), block)
    };
    let pages = guard();
    program.movable().relocate(thread, 0, Occasion::Asked, LONG);
    let evicted = program
        .movable()
        .evict(thread, Eviction::Suspend, LONG, || ());
    assert_eq!(
        (evicted.obstacle, guard()),
        (Some(Obstacle::Guarded), pages)
    );
    program.launch_on_all(thread, &blocks);
    program.free_all(thread, [exported]);
    assert_eq!(program.heap.report(0, false).guarded, Bytes::ZERO);
}

#[test]
fn a_suspended_process_takes_all_its_room_back_or_none() {
    for host_pages in [false, true] {
        let program = Program::new(
            Machine {
                host_pages,
                ..limited(Bytes::mib(200))
            },
            MOVABLE,
        );
        let (heap, thread, home) = (&program.heap, &program.gate.register(), program.open(0));
        let blocks = fragment(&program, thread, home, 90);
        assert_eq!(
            program
                .movable()
                .evict(thread, Eviction::Suspend, LONG, || ())
                .obstacle,
            None
        );
        assert_eq!(heap.driver.model.usage().device.used, Bytes::ZERO);
        assert_eq!(
            (
                program.movable().evicted_in_use(None),
                program.gate.blocker()
            ),
            (Bytes::mib(60), Some(Blocker::Suspended))
        );

        heap.driver
            .charge(home.1, Bytes::mib(142), Place::Device)
            .unwrap();
        assert_eq!(
            program.movable().restore(thread, LONG, || ()),
            Err(Failure::Shortage)
        );
        assert_eq!(program.movable().evicted_in_use(None), Bytes::mib(60));
        assert_eq!(program.movable().run_from_host(thread, LONG), host_pages);

        heap.driver.refund(home.1, GRANULE, Place::Device);
        assert_eq!(program.movable().restore(thread, LONG, || ()), Ok(None));
        assert_eq!(heap.driver.model.usage().host.used, Bytes::ZERO);
        program.launch_on_all(thread, &blocks);
    }
}

#[test]
fn eviction_stops_at_the_bound_on_host_memory_with_nothing_lost() {
    let host_limit = Bytes::mib(20);
    let program = Program::new(
        Machine {
            host_limit,
            ..Machine::default()
        },
        MOVABLE,
    );
    let (thread, home) = (&program.gate.register(), program.open(0));
    let blocks = fragment(&program, thread, home, 90);
    let evicted = program
        .movable()
        .evict(thread, Eviction::Suspend, LONG, || ());
    assert_eq!(evicted.obstacle, Some(Obstacle::NoRoom));
    assert!(evicted.moved > Bytes::ZERO && evicted.moved <= host_limit);
    program.check_accounts();
    program.launch_on_all(thread, &blocks);
}

#[test]
fn a_request_that_can_never_fit_is_refused_and_leaves_nothing_behind() {
    for options in [Options::default(), MOVABLE] {
        let program = Program::new(limited(Bytes::gib(1)), options);
        let (thread, home) = (&program.gate.register(), program.open(0));
        for size in [
            Bytes::gib(1) + Bytes(1),
            Bytes::gib(100),
            Bytes(1 << 63),
            Bytes::MAX,
        ] {
            assert_eq!(
                program.alloc(thread, home, size).err(),
                Some(Failure::Shortage)
            );
        }
        assert_eq!(program.heap.driver.model.usage().device.peak, Bytes::ZERO);
        program.alloc(thread, home, Bytes::gib(1)).unwrap();
    }
}
