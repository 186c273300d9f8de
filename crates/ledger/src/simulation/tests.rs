use super::process::{DEVICE, Process, Truth, settings, sleep_ms};
use super::scheduler::{Faults, Machine, for_seeds, random, set_group, step_wall_clock, with_seed};
use crate::{EventKind, Job, Member, Observer, ReservationRequest, Share, os};
use cuota_config::Limit;
use cuota_policy::Bytes;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

const PLAIN: &str = "CUOTA_GROUP=lab/plain";
const MOVABLE: &str = "CUOTA_GROUP=lab/movable CUOTA_POOL=movable";
const OWNER: &str = "CUOTA_GROUP=lab/owner";

const STOPS: Faults = Faults {
    stop: 12,
    kill: 0,
    clock_step: 50,
};
const EVERYTHING: Faults = Faults {
    stop: 150,
    kill: 1200,
    clock_step: 400,
};

fn lend(machine: &mut Machine, min: u64) {
    set_group("lab/owner", &format!("min={min} lend=1"));
    machine.owners_min = min;
}

/// Allocates, caches, frees and borrows at random.
fn churn(process: &Process) {
    let is_movable = process.settings.pool == cuota_config::PoolMode::Movable;
    for _ in 0..12 {
        match random(0..7) {
            0 | 1 if is_movable => _ = process.borrow(random(10..60)),
            0 | 1 => _ = process.allocate(random(10..60)),
            2 => _ = process.allocate_with_reclaim(random(10..40)),
            3 => process.change(|truth| truth.cached += std::mem::take(&mut truth.live)),
            4 | 5 => process.change(|truth| *truth = Truth::default()),
            _ => sleep_ms(random(0..3)),
        }
    }
}

/// Queues for a reservation, tries for it a few times, and holds it for a moment.
fn reserve(process: &Process) {
    let job = Job::open(&process.settings, Limit::default()).unwrap();
    let bytes = random(20..50);
    job.queue(ReservationRequest {
        count: 1,
        candidates: vec![(DEVICE.id, Bytes(bytes))],
    })
    .unwrap();
    let share = Share {
        device: DEVICE,
        bytes: Bytes(bytes),
        device_free: None,
    };
    if (0..4).any(|_| job.reserve(&[share]).unwrap().is_ok()) {
        process.truth.set(Truth {
            reserved: bytes,
            ..Truth::default()
        });
        job.wait(Duration::from_millis(random(0..600)));
        process.truth.take();
    }
}

fn everything_at_once(machine: &mut Machine) {
    lend(machine, 30);
    for variables in [PLAIN, PLAIN, MOVABLE, MOVABLE, OWNER] {
        let index = machine.spawn(variables, churn);
        machine.expose(index, EVERYTHING);
    }
    for _ in 0..2 {
        let index = machine.spawn_command("CUOTA_GROUP=lab", reserve);
        machine.expose(index, EVERYTHING);
    }
    machine.run();
}

#[test]
fn limits_and_reservations_hold_through_stops_kills_torn_writes_and_clock_steps() {
    for_seeds(30, everything_at_once);
}

#[test]
fn a_seed_replays_the_same_run() {
    let [first, again, other] = [1, 1, 2].map(|seed| with_seed(seed, everything_at_once).unwrap());
    assert!(first == again && first != other);
}

#[test]
fn the_checker_catches_a_process_that_allocates_before_it_charges() {
    let outcome = with_seed(0, |machine| {
        machine.spawn(PLAIN, |process| process.change(|truth| truth.live = 10));
        machine.run();
    });
    assert!(outcome.unwrap_err().contains("more than its account shows"));
}

#[test]
fn of_racers_for_more_than_half_exactly_one_wins_wherever_they_are_stopped() {
    for_seeds(100, |machine| {
        let racers: Vec<_> = (0..random(2..5))
            .map(|_| machine.spawn(PLAIN, |_| {}))
            .collect();
        machine.run();
        for racer in &racers {
            machine.expose(*racer, STOPS);
            machine.then(*racer, |process| _ = process.allocate(51));
        }
        machine.run();
        assert_eq!(
            racers
                .iter()
                .map(|racer| machine.truth(*racer).live)
                .sum::<u64>(),
            51
        );
    });
}

#[test]
fn racers_that_keep_freeing_and_allocating_never_hold_more_than_half_at_once() {
    for_seeds(40, |machine| {
        let racers = [(); 3].map(|()| machine.spawn(PLAIN, |_| {}));
        machine.run();
        for racer in racers {
            machine.then(racer, |process| {
                for _ in 0..20 {
                    process.allocate(51);
                    process.change(|truth| truth.live = 0);
                }
            });
        }
        machine.run();
    });
}

#[test]
fn a_running_neighbours_cache_yields_at_the_first_request_whatever_befalls_a_third() {
    for_seeds(30, |machine| {
        let neighbour = machine.spawn(PLAIN, |process| {
            assert!(process.allocate(80));
            process.change(|truth| (truth.live, truth.cached) = (30, 50));
        });
        machine.run();
        let third = machine.spawn(PLAIN, |process| {
            while process.allocate(10) && random(0..4) > 0 {
                process.change(|truth| truth.live = 0);
            }
        });
        machine.expose(
            third,
            Faults {
                stop: 40,
                kill: 300,
                clock_step: 40,
            },
        );
        machine.spawn(PLAIN, |process| assert!(process.allocate_with_reclaim(60)));
        machine.run();
        assert_eq!(machine.truth(neighbour).on_device(), 30);
    });
}

#[test]
fn a_stopped_neighbour_is_waited_for_once_and_helps_as_soon_as_it_runs() {
    for_seeds(5, |machine| {
        let neighbour = machine.spawn(PLAIN, |process| {
            assert!(process.allocate(80));
            process.change(|truth| (truth.live, truth.cached) = (0, 80));
        });
        machine.run();
        machine.stop(neighbour, Duration::from_secs(3));
        machine.spawn(PLAIN, |process| {
            let refusal_ms = || {
                let start = os::now();
                assert!(!process.allocate_with_reclaim(50));
                (os::now() - start).as_millis()
            };
            let waits = [refusal_ms(), refusal_ms()];
            assert!(matches!(waits, [1300..1330, 0..30]), "{waits:?}");
            sleep_ms(1750);
            assert!(process.allocate_with_reclaim(50));
        });
        machine.run();
    });
}

#[test]
fn an_owner_gets_its_min_back_at_the_first_request_if_any_borrower_can_give_it() {
    for_seeds(30, |machine| {
        lend(machine, 40);
        let borrowers =
            [(); 2].map(|()| machine.spawn(MOVABLE, |process| assert!(process.borrow(50))));
        machine.run();
        machine.expose(
            borrowers[0],
            Faults {
                stop: 25,
                kill: 200,
                clock_step: 25,
            },
        );
        machine.spawn(OWNER, |process| assert!(process.allocate_with_reclaim(40)));
        machine.run();
    });
}

#[test]
fn the_queue_is_in_order_of_arrival_whatever_the_wall_clock_does() {
    for_seeds(50, |machine| {
        // The groups of the jobs whose call to `queue` has returned.
        let queued = Rc::new(RefCell::new(Vec::new()));
        for _ in 0..4 {
            let queued = queued.clone();
            let index = machine.spawn_command("CUOTA_GROUP=lab", move |process| {
                sleep_ms(random(0..20));
                let earlier = queued.borrow().clone();
                let job = Job::open(&process.settings, Limit::default()).unwrap();
                job.queue(ReservationRequest::default()).unwrap();
                queued.borrow_mut().push(job.group().clone());
                let queue = job.snapshot(&[DEVICE]).queue;
                let own = queue
                    .iter()
                    .position(|it| it.job.group == *job.group())
                    .unwrap();
                for (place, waiter) in queue
                    .iter()
                    .enumerate()
                    .filter(|(_, it)| earlier.contains(&it.job.group))
                {
                    assert!(place < own && waiter.job.started < queue[own].job.started);
                }
                job.wait(Duration::from_millis(50));
            });
            machine.expose(
                index,
                Faults {
                    clock_step: 30,
                    ..EVERYTHING
                },
            );
        }
        machine.run();
    });
}

#[test]
fn the_later_of_a_variable_and_a_command_applies_after_the_clock_is_set_back() {
    for_seeds(1, |_| {
        let limit = |member: &Member| member.view(member.account(DEVICE).unwrap(), None).limit;
        set_group("g", "max=90");
        step_wall_clock(false);
        let member = Member::join(&settings("CUOTA_GROUP=g CUOTA_GROUP_MAX=50")).unwrap();
        assert_eq!(limit(&member), Some(Bytes(50)));
        step_wall_clock(false);
        set_group("g", "max=70");
        assert_eq!(limit(&member), Some(Bytes(70)));
    });
}

#[test]
fn a_waiters_silence_and_the_order_of_events_do_not_move_with_the_wall_clock() {
    for_seeds(1, |_| {
        let job = Job::open(&settings(""), Limit::default()).unwrap();
        job.queue(ReservationRequest::default()).unwrap();
        sleep_ms(5500);
        let observer = Observer::open(&settings("")).unwrap();
        for (is_forwards, message) in [(true, "first"), (false, "second"), (false, "third")] {
            step_wall_clock(is_forwards);
            let silence =
                os::wall_clock().duration_since(observer.snapshot(&[]).queue[0].last_seen);
            assert_eq!(silence.unwrap().as_secs(), 5);
            crate::record_failure_for(&settings(""), message).unwrap();
        }
        let events: Vec<_> = observer
            .events()
            .into_iter()
            .map(|event| (event.kind, event.message))
            .collect();
        assert_eq!(
            events,
            ["first", "second", "third"].map(|it| (EventKind::StartupFailure, it.into()))
        );
    });
}
