use crate::harness::{Machine, TIMEOUT, device, eventually, mib};
use cuota_ledger::{Outcome, Request, Target};
use std::time::{Duration, Instant};

const GROUP: &str = "CUOTA_GROUP=g CUOTA_GROUP_MAX=100M";
const MOVABLE: &str = "CUOTA_POOL=movable";

#[test]
fn an_idle_neighbours_cache_yields_but_only_inside_the_group_that_refused() {
    let machine = Machine::new();
    let [mut inside, mut outside] =
        [GROUP, "CUOTA_GROUP=h"].map(|group| machine.process(group).holding(80));
    inside.run("cache 50");
    outside.run("cache 50");
    machine.process(GROUP).insist(70);
    assert_eq!(machine.group("h").current, mib(80));

    let local = machine.member(GROUP);
    assert!(
        local
            .member
            .ask_neighbours(local.account, None, mib(50), Instant::now() + TIMEOUT)
    );
    assert_eq!(machine.group("h").current, mib(30));
    assert!(
        !local
            .member
            .ask_neighbours(local.account, None, mib(50), Instant::now() + TIMEOUT)
    );
}

#[test]
fn a_neighbour_compacts_when_its_cache_is_not_enough() {
    let machine = Machine::new();
    let mut neighbour = machine.process(&format!("{GROUP} {MOVABLE}")).holding(80);
    neighbour.run("sparse 30");
    neighbour.run("cache 10");
    let mut asker = machine.process(GROUP);
    asker.insist(30);
    assert_eq!(machine.group("g").current, mib(100));
    asker.insist(30);
}

#[test]
fn two_members_that_ask_each_other_both_get_an_answer() {
    let machine = Machine::new();
    let mut pair = [(); 2].map(|()| machine.process(GROUP).holding(50));
    pair.iter_mut().for_each(|process| process.run("cache 40"));
    pair.iter_mut()
        .for_each(|process| process.tell("insist 20"));
    assert_eq!(pair.each_mut().map(|process| process.reply()), ["ok", "ok"]);
}

#[test]
fn a_stopped_member_is_given_up_on_and_asked_again_once_it_runs() {
    let machine = Machine::new();
    let mut stopped = machine.process(GROUP).holding(80);
    stopped.run("cache 80");
    stopped.stop();
    let mut asker = machine.process(GROUP);
    // Each would take over a second if it were waited for every time.
    let start = Instant::now();
    for _ in 0..40 {
        assert_ne!(asker.ask("insist 50"), "ok");
    }
    assert!(start.elapsed() < TIMEOUT);
    stopped.resume();
    eventually("it helps", || asker.ask("insist 50") == "ok");
}

#[test]
fn the_command_hears_from_each_process_of_a_group() {
    let machine = Machine::new();
    let processes =
        [MOVABLE, "", ""].map(|pool| machine.process(&format!("{GROUP} {pool}")).holding(10));
    let _elsewhere = machine.process("");
    processes[2].stop();
    let group = Target::Group("g".parse().unwrap());
    let answers = machine
        .observer()
        .send(&group, Request::Suspend, Duration::from_secs(8))
        .unwrap();
    let outcomes: Vec<_> = answers.iter().map(|answer| answer.outcome).collect();
    assert_eq!(
        outcomes,
        [Outcome::Done, Outcome::Failed, Outcome::NoAnswer]
    );
    assert_eq!(
        machine
            .observer()
            .send(&Target::Pid(1), Request::Trim, TIMEOUT),
        Ok(Vec::new())
    );
}

#[test]
fn a_wake_is_never_lost() {
    let machine = Machine::new();
    let member = &machine.member("").member;
    let (done, finished) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            (0..200).for_each(|_| done.send(member.wait(2 * TIMEOUT).is_empty()).unwrap())
        });
        for _ in 0..200 {
            member.wake();
            assert_eq!(finished.recv_timeout(TIMEOUT), Ok(true));
        }
    });
}

#[test]
fn an_owner_takes_its_min_back_from_the_longest_idle_borrower_inside_the_group() {
    let machine = Machine::new();
    machine.set("lab", "max=100M");
    machine.set("lab/owner", "min=60M lend=true");
    machine.set("lab/sibling", "min=20M");
    let mut others = [
        ("far", 50),
        ("lab/sibling", 20),
        ("lab/idle", 40),
        ("lab/busy", 40),
    ]
    .map(|(group, count)| {
        let mut process = machine.process(&format!("CUOTA_GROUP={group} {MOVABLE}"));
        process.run(&format!("borrow {count}"));
        process
    });
    assert!(
        machine
            .process("CUOTA_GROUP=lab/poor")
            .ask("insist 10")
            .contains("limited")
    );
    let mut owner = machine.process("CUOTA_GROUP=lab/owner");
    owner.insist(60);
    assert_ne!(owner.ask("insist 1"), "ok");
    assert_eq!(
        others.each_mut().map(|process| process.ask("evicted")),
        ["0 B", "0 B", "40 MiB", "20 MiB"]
    );
}

#[test]
fn only_evictable_memory_goes_into_a_loan_and_not_straight_after_an_eviction() {
    let machine = Machine::new();
    machine.set("owner", "min=600M lend=true");
    let mut borrower = machine.process(MOVABLE);
    assert!(borrower.ask("charge 900").contains("reserved"));
    borrower.run("borrow 900");
    let owner = machine.member("CUOTA_GROUP=owner");
    assert!(
        owner
            .member
            .evict_for(owner.account, None, mib(600), Instant::now() + TIMEOUT)
    );
    assert_eq!(borrower.ask("evicted"), "500 MiB");
    assert!(borrower.ask("borrow 500").contains("reserved"));
}

#[test]
fn a_stopped_borrower_is_passed_over_for_the_next() {
    let machine = Machine::new();
    let mut borrowers = [(); 2].map(|()| machine.process(MOVABLE));
    borrowers
        .iter_mut()
        .for_each(|process| process.run("borrow 500"));
    borrowers[0].stop();
    machine.set("owner", "min=300M");
    let owner = machine.member("CUOTA_GROUP=owner");
    assert!(
        owner
            .member
            .evict_for(owner.account, None, mib(300), Instant::now() + TIMEOUT)
    );
    assert_eq!(borrowers[1].ask("evicted"), "300 MiB");
}

#[test]
fn a_lowered_max_is_met_by_the_longest_idle_alone() {
    let machine = Machine::new();
    let mut members = [(); 2].map(|()| machine.process(&format!("CUOTA_GROUP=g {MOVABLE}")));
    members
        .iter_mut()
        .for_each(|process| process.run("borrow 50"));
    machine.set("g", "max=70M");
    let observer = machine.observer();
    eventually("it fits", || {
        observer.snapshot(&[device(0)]).groups[0].devices[0].current <= mib(70)
    });
    assert_eq!(
        members.each_mut().map(|process| process.ask("evicted")),
        ["30 MiB", "0 B"]
    );
}

#[test]
fn equal_evictions_add_up_and_a_borrower_that_stalls_after_beginning_is_given_up_on() {
    let machine = Machine::new();
    let borrower = machine.member(MOVABLE);
    borrower.charge(1000).unwrap();
    borrower.member.publish(
        borrower.account,
        &cuota_ledger::Usage {
            evictable: mib(1000),
            ..Default::default()
        },
    );
    machine.set("owner", "min=400M");
    let start = Instant::now();
    std::thread::scope(|scope| {
        for owner in [(); 2].map(|()| machine.member("CUOTA_GROUP=owner")) {
            scope.spawn(move || {
                assert!(
                    !owner
                        .member
                        .evict_for(owner.account, None, mib(200), start + 2 * TIMEOUT)
                )
            });
        }
        eventually("both have asked", || {
            let mut count = 0;
            borrower.member.wait(Duration::ZERO).serve(|_| {
                count += 1;
                false
            });
            count == 2
        });
    });
    assert!(start.elapsed() < TIMEOUT);
}

#[test]
fn a_request_that_was_skipped_or_panicked_answers_failed() {
    let machine = Machine::new();
    let member = &machine.member("").member;
    let outcome = |serve: fn(&mut cuota_ledger::Requests)| {
        std::thread::scope(|scope| {
            let asking = scope.spawn(|| {
                machine
                    .observer()
                    .send(&Target::Pid(std::process::id()), Request::Suspend, TIMEOUT)
            });
            let mut requests = member.wait(TIMEOUT);
            _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| serve(&mut requests)));
            member.answer(requests);
            asking.join().unwrap().unwrap()[0].outcome
        })
    };
    assert_eq!(outcome(|_| {}), Outcome::Failed);
    assert_eq!(
        outcome(|requests| requests.serve(|_| panic!("planted"))),
        Outcome::Failed
    );
    assert_eq!(outcome(|requests| requests.serve(|_| true)), Outcome::Done);
}

#[test]
fn a_member_that_cannot_be_evicted_is_not_shown_a_loan() {
    let machine = Machine::new();
    machine.set("owner", "min=600M lend=true");
    let (local, mut usage) = (machine.member(MOVABLE), cuota_ledger::Usage::default());
    assert!(local.room() >= mib(1000));
    usage.relocation.stuck_reason = 1;
    local.member.publish(local.account, &usage);
    assert_eq!(local.room(), mib(400));
}
