use crate::harness::{Machine, device, mib};
use cuota_config::Limit;
use cuota_ledger::{Cause, Job, Share};

fn job(machine: &Machine, variables: &str) -> Job {
    Job::open(&machine.settings(variables), Limit::default()).unwrap()
}

fn share(number: u8, count: u64) -> Share {
    Share {
        device: device(number),
        bytes: mib(count),
        device_free: None,
    }
}

#[test]
fn a_reservation_lasts_as_long_as_the_command_or_any_process_of_the_job() {
    let machine = Machine::new();
    let outsider = machine.member("");
    let mut command = machine.launch(&[], "");
    let group = command.ask("job");
    command.run("reserve 600");
    assert_eq!(outsider.room(), mib(400));
    let process = machine
        .process(&format!("CUOTA_GROUP={group}"))
        .holding(100);
    drop(command);
    assert_eq!(outsider.room(), mib(400));
    drop(process);
    assert_eq!(outsider.charge(1000), Ok(()));
}

#[test]
fn of_jobs_that_race_for_two_devices_exactly_those_that_fit_are_admitted() {
    let machine = Machine::new();
    for _ in 0..20 {
        let jobs = [(); 4].map(|()| job(&machine, ""));
        let start = std::sync::Barrier::new(jobs.len());
        let reserve = |job: &Job| {
            start.wait();
            job.reserve(&[share(0, 400), share(1, 400)])
                .unwrap()
                .is_ok()
        };
        let admitted = std::thread::scope(|scope| {
            jobs.each_ref()
                .map(|job| scope.spawn(|| reserve(job)))
                .map(|thread| thread.join().unwrap())
        });
        assert_eq!(admitted.iter().filter(|is_in| **is_in).count(), 2);
        assert_eq!(machine.group("/").promised, mib(800));
    }
}

#[test]
fn inside_a_reservation_the_room_moves_only_with_the_jobs_own_use() {
    let machine = Machine::new();
    let job = Job::open(&machine.settings(""), Limit::of(mib(300))).unwrap();
    job.reserve(&[share(0, 300)]).unwrap().unwrap();
    let inside = machine.member(&format!("CUOTA_GROUP={}", job.group()));
    inside.charge(100).unwrap();
    inside.member.confirm(inside.account, mib(100));
    let _neighbour = machine.process("").holding(700);
    for free in [900, 200] {
        let view = inside.member.view(inside.account, Some(mib(free)));
        assert_eq!(
            (view.limit, view.room, view.guaranteed),
            (Some(mib(300)), mib(200), mib(200))
        );
    }
    // Of the 1000 MiB, members hold 800, so with 50 free a program outside cuota holds 150.
    let view = inside.member.view(inside.account, Some(mib(50)));
    assert_eq!(
        (view.room, view.guaranteed, view.taken_by_outsiders),
        (mib(50), mib(50), mib(150))
    );
    drop(inside);
    assert_eq!(
        job.totals()
            .iter()
            .map(|(id, history)| (*id, history.peak))
            .collect::<Vec<_>>(),
        [(device(0).id, mib(100))]
    );
}

#[test]
fn what_can_never_fit_is_told_from_what_does_not_fit_yet() {
    let machine = Machine::new();
    machine.set("lab", "max=500M");
    let (first, second) = (
        job(&machine, "CUOTA_GROUP=lab"),
        job(&machine, "CUOTA_GROUP=lab"),
    );
    first.reserve(&[share(0, 400)]).unwrap().unwrap();
    assert_eq!(
        (second.capacity(device(0)), second.room(device(0), None)),
        (mib(500), mib(100))
    );
    assert_eq!(
        second.reserve(&[share(0, 200)]).unwrap().unwrap_err().cause,
        Cause::Reserved
    );
    assert_eq!(second.neighbours(device(0))[0].reserved, mib(400));
    let taken_outside = Share {
        device_free: Some(mib(100)),
        ..share(1, 200)
    };
    assert_eq!(
        second.reserve(&[taken_outside]).unwrap().unwrap_err().cause,
        Cause::Device
    );
}

#[test]
fn the_queue_keeps_its_order_and_forgets_the_killed_and_the_admitted() {
    let machine = Machine::new();
    let mut waiters = [(); 3].map(|()| machine.launch(&[], ""));
    let groups = waiters.each_mut().map(|waiter| waiter.ask("job"));
    for index in [2, 0, 1, 2] {
        waiters[index].run("queue 100");
    }
    let queue = || {
        machine
            .snapshot()
            .queue
            .iter()
            .map(|waiter| waiter.job.group.to_string())
            .collect::<Vec<_>>()
    };
    assert_eq!(queue(), [2, 0, 1].map(|index| groups[index].clone()));
    waiters[2].kill();
    waiters[0].run("reserve 100");
    assert_eq!(queue(), groups[1..2]);
}

#[test]
fn of_a_job_and_a_process_that_race_for_the_device_exactly_one_wins() {
    let machine = Machine::new();
    let process = machine.member("");
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..150 {
        let (job, head_start) = (
            job(&machine, ""),
            std::time::Duration::from_micros(rng.u64(..1500)),
        );
        let (reserved, charged) = std::thread::scope(|scope| {
            let reserving = scope.spawn(|| {
                job.reserve(&[share(0, 700), share(1, 700)])
                    .unwrap()
                    .is_ok()
            });
            std::thread::sleep(head_start);
            let charged = process.charge(400).is_ok();
            (reserving.join().unwrap(), charged)
        });
        assert_ne!(reserved, charged);
        process.refund(if charged { 400 } else { 0 });
    }
}

#[test]
fn a_waiter_shows_when_it_last_looked() {
    let machine = Machine::new();
    let waiter = job(&machine, "");
    waiter
        .queue(cuota_ledger::ReservationRequest::default())
        .unwrap();
    let last_seen = || machine.snapshot().queue[0].last_seen;
    let first = last_seen();
    assert_eq!(last_seen(), first);
    waiter.room(device(0), None);
    assert!(last_seen() > first);
}

#[test]
fn a_process_on_the_wrong_device_can_tell_where_its_reservation_is() {
    let machine = Machine::new();
    let job = job(&machine, "");
    job.reserve(&[share(1, 300)]).unwrap().unwrap();
    let inside = machine.member(&format!("CUOTA_GROUP={}", job.group()));
    assert_eq!(
        inside.member.reserved_elsewhere(inside.account),
        [(device(1).id, mib(300))]
    );
    assert_eq!(
        inside
            .member
            .reserved_elsewhere(inside.member.account(device(1)).unwrap()),
        []
    );
}
