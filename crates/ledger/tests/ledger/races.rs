use crate::harness::{Machine, mib};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

const GROUP: &str = "CUOTA_GROUP=g CUOTA_GROUP_MAX=100M";

#[test]
fn of_two_processes_racing_for_more_than_half_exactly_one_wins_in_each_of_100_000_rounds() {
    let machine = Machine::new();
    machine.write("barrier", [0; 16]);
    let mut racers = [machine.process(GROUP), machine.process(GROUP)];
    for (side, racer) in racers.iter_mut().enumerate() {
        racer.tell(&format!("race {side} 100000 51"));
    }
    let [first, second] = racers.each_mut().map(|racer| racer.reply());
    let rounds = first.chars().zip(second.chars());
    assert_eq!(rounds.clone().count(), 100_000);
    assert_eq!(rounds.filter(|(a, b)| a == b).count(), 0);
    assert!(first.contains('1') && second.contains('1'));
}

#[test]
fn threads_of_several_members_never_pass_the_limit_together() {
    let machine = Machine::new();
    let members = [(); 3].map(|()| machine.member(GROUP));
    let (in_use, refusals) = (AtomicU64::new(0), AtomicU64::new(0));
    std::thread::scope(|scope| {
        for (seed, local) in (0..).zip(members.iter().chain(&members)) {
            let (in_use, refusals, mut rng) = (&in_use, &refusals, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                for size in (0..1000).map(|_| rng.u64(10..70)) {
                    if local.charge(size).is_err() {
                        refusals.fetch_add(1, SeqCst);
                        continue;
                    }
                    assert!(in_use.fetch_add(size, SeqCst) + size <= 100);
                    std::thread::sleep(Duration::from_micros(20));
                    in_use.fetch_sub(size, SeqCst);
                    local.refund(size);
                }
            });
        }
    });
    assert!(refusals.into_inner() > 0);
    assert_eq!(members[0].room(), mib(100));
}

#[test]
fn a_member_killed_at_any_point_of_a_charge_leaves_nothing_behind() {
    let machine = Machine::new();
    let (survivor, mut rng) = (machine.member(GROUP), fastrand::Rng::with_seed(1));
    for _ in 0..40 {
        let mut victim = machine.process(GROUP);
        victim.run("churn 60");
        std::thread::sleep(Duration::from_micros(rng.u64(..3000)));
        victim.kill();
        assert_eq!(survivor.charge(100), Ok(()));
        survivor.refund(100);
    }
}

#[test]
fn a_member_stopped_at_any_point_of_a_charge_costs_the_others_only_what_it_claimed() {
    let machine = Machine::new();
    let (other, mut rng) = (machine.member(GROUP), fastrand::Rng::with_seed(2));
    let mut churner = machine.process(GROUP);
    churner.run("churn 60");
    for _ in 0..12 {
        std::thread::sleep(Duration::from_micros(rng.u64(..3000)));
        churner.stop();
        assert_eq!(other.charge(40), Ok(()));
        let took_the_rest = other.charge(60).is_ok();
        churner.resume();
        std::thread::sleep(Duration::from_millis(2));
        assert!(machine.group("g").current <= mib(100));
        other.refund(if took_the_rest { 100 } else { 40 });
    }
}
