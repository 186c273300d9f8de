//! Seeded mixes of everything that can happen to a heap.

use crate::gpu::POISON;
use crate::program::{Held, Home, LONG, Program, limited};
use cuota_heap::model::Machine;
use cuota_heap::{Eviction, FreeMode, Freed, Options, Thread, Timeout};
use cuota_policy::Bytes;
use cuota_policy::alloc::Trim;
use cuota_policy::alloc::relocation::Occasion;
use fastrand::Rng;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

/// Every combination of the options and of what the machine lacks.
fn setups() -> impl Iterator<Item = (u64, Machine, Options)> {
    (0..32u64).map(|seed| {
        let [movable, deferred, poison, fences, host_pages] =
            [0, 1, 2, 3, 4].map(|bit| seed >> bit & 1 == 1);
        let machine = Machine {
            fences,
            host_pages,
            ..limited(Bytes::mib(256))
        };
        (
            seed,
            machine,
            Options {
                movable,
                deferred,
                poison,
            },
        )
    })
}

fn size(random: &mut Rng) -> Bytes {
    let power = random.u32(6..25);
    Bytes(random.u64(1..=1 << power))
}

/// One call of a program that has `blocks`. Every home has peer access to the first.
fn work(
    program: &Program,
    thread: &Thread,
    homes: &[Home],
    blocks: &mut Vec<Held>,
    random: &mut Rng,
) {
    let home = homes[random.usize(..homes.len())];
    if blocks.is_empty() || random.usize(..100) < 40 {
        return blocks.extend(program.alloc(thread, home, size(random)));
    }
    let index = random.usize(..blocks.len());
    let owner = blocks[index].context;
    let user = if owner == homes[0].1 { home.1 } else { owner };
    program.launch(thread, user, &blocks[index]);
    if random.bool() {
        let timing = if random.u8(..4) == 0 {
            FreeMode::Async
        } else {
            FreeMode::Sync
        };
        let current = if random.u8(..4) == 0 { home.1 } else { owner };
        program.free(thread, current, blocks.swap_remove(index), timing);
    }
}

/// One act of the housekeeper or of a neighbour.
fn intervene(program: &Program, thread: &Thread, random: &mut Rng) {
    let (heap, device) = (&program.heap, random.u32(..2));
    let timeout = if random.bool() {
        LONG
    } else {
        Timeout::OPPORTUNISTIC
    };
    let bytes = Bytes::mib(random.u64(..64));
    match random.u8(..8) {
        0 | 1 => _ = heap.trim(thread, device, Trim::keeping(bytes), timeout),
        2 | 3 => {
            _ = program
                .movable()
                .relocate(thread, device, Occasion::Asked, timeout)
        }
        4 => {
            _ = program
                .movable()
                .evict(thread, Eviction::Part { device, bytes }, timeout, || ())
        }
        5 => {
            _ = program
                .movable()
                .evict(thread, Eviction::Suspend, timeout, || ())
        }
        6 => heap.collect_deferred(thread),
        _ => _ = heap.report(device, true),
    }
    // A program that grew while its pages were away might have no room left to wake in.
    if !matches!(program.movable().restore(thread, LONG, || ()), Ok(None)) {
        program.movable().run_from_host(thread, LONG);
    }
}

fn open_peer(program: &Program, thread: &Thread, first: Home, device: u32) -> Home {
    let home = program.open(device);
    let inside = program.gate.enter(thread);
    program
        .heap
        .set_peer(&inside, first.0, home.0, true)
        .unwrap();
    home
}

fn open_three(program: &Program, thread: &Thread) -> [Home; 3] {
    let first = program.open(0);
    [
        first,
        open_peer(program, thread, first, 0),
        open_peer(program, thread, first, 1),
    ]
}

#[test]
fn accounts_equal_true_usage_after_every_step_and_every_byte_survives() {
    for (seed, machine, options) in setups() {
        println!("seed {seed}");
        let (program, mut random) = (Program::new(machine, options), Rng::with_seed(seed));
        let thread = &program.gate.register();
        let mut homes = open_three(&program, thread);
        let mut blocks = Vec::new();
        for step in 0..1500 {
            program.heap.set_time(step);
            match random.u32(..300) {
                0 => {
                    let index = random.usize(1..3);
                    program.destroy(thread, homes[index], &mut blocks);
                    homes[index] = open_peer(&program, thread, homes[0], homes[index].1.device);
                }
                1..15 => intervene(&program, thread, &mut random),
                _ => work(&program, thread, &homes, &mut blocks, &mut random),
            }
            program.check_accounts();
        }
        program.launch_on_all(thread, &blocks);
        program.free_all(thread, blocks);
        program.check_ends_at_zero(thread);
    }
}

#[test]
fn threads_that_pass_blocks_around_lose_nothing_to_a_busy_housekeeper() {
    for (seed, machine, options) in setups() {
        println!("seed {seed}");
        // Without host pages a process needs all its room back before it can run.
        let limit = if machine.host_pages {
            machine.limit
        } else {
            Bytes::MAX
        };
        let program = &Program::new(Machine { limit, ..machine }, options);
        let thread = &program.gate.register();
        let homes = &open_three(program, thread);
        let (handed_on, done) = (
            &parking_lot::Mutex::new(Vec::new()),
            &AtomicBool::new(false),
        );
        let worker = move |number| {
            let thread = &program.gate.register();
            let (mut random, mut blocks) = (Rng::with_seed(seed << 8 | number), Vec::new());
            for step in 0..600 {
                work(program, thread, homes, &mut blocks, &mut random);
                if step % 50 == 0 {
                    std::mem::swap(&mut blocks, &mut handed_on.lock());
                }
            }
            program.launch_on_all(thread, &blocks);
            program.free_all(thread, blocks);
            program.gate.unregister(thread);
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut random = Rng::with_seed(seed);
                while !done.load(SeqCst) {
                    intervene(program, thread, &mut random);
                    std::thread::yield_now();
                }
            });
            let workers = [1, 2, 3, 4].map(|number| scope.spawn(move || worker(number)));
            let ends = workers.map(|worker| worker.join());
            done.store(true, SeqCst);
            assert!(ends.iter().all(Result::is_ok));
        });
        program.free_all(thread, handed_on.lock().drain(..));
        program.check_ends_at_zero(thread);
    }
}

#[test]
fn bad_frees_change_nothing_and_a_poisoned_block_is_filled() {
    for (_, machine, options) in setups() {
        let program = Program::new(machine, options);
        let (thread, home) = (&program.gate.register(), program.open(0));
        let free = |addr| {
            program
                .heap
                .free(thread, home.1.handle, addr, FreeMode::Sync)
        };
        for size in [Bytes(2000), Bytes::kib(300), Bytes::mib(3)] {
            let block = program.alloc(thread, home, size).unwrap();
            assert_eq!(free(block.start + Bytes(512)), Ok(Freed::Invalid));
            assert_eq!(free(block.start + Bytes::gib(1 << 20)), Ok(Freed::Foreign));
            program.free_all(thread, [block]);
            assert_eq!(free(block.start), Ok(Freed::Invalid));
            let first_word = program.heap.driver.gpu.lock().read(block.start);
            assert_eq!(first_word == Some(POISON), options.poison);
        }
        program.check_ends_at_zero(thread);
    }
}

#[test]
fn during_a_capture_nothing_waits_and_freed_blocks_are_set_aside() {
    for (seed, machine, options) in setups() {
        let (program, mut random) = (Program::new(machine, options), Rng::with_seed(seed));
        let (thread, home) = (&program.gate.register(), program.open(0));
        let blocks: Vec<Held> = (0..400)
            .flat_map(|_| program.alloc(thread, home, size(&mut random)))
            .collect();
        program.launch_on_all(thread, &blocks);
        let held = program.heap.report(0, false).held;

        program
            .gate
            .begin_capture(&program.gate.enter(thread), thread);
        program.heap.driver.gpu.lock().capturing = true;
        assert_eq!(program.heap.alloc(thread, home.0, Bytes(512)), Ok(None));
        program.free_all(thread, blocks);
        (0..20).for_each(|_| intervene(&program, thread, &mut random));
        assert_eq!(program.heap.report(0, false).held, held);
        program.heap.driver.gpu.lock().capturing = false;
        program.gate.end_capture();
        program.check_ends_at_zero(thread);
    }
}
