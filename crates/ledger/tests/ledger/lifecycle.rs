use crate::harness::{Machine, eventually, mib};

const GROUP: &str = "CUOTA_GROUP=g CUOTA_GROUP_MAX=100M";

#[test]
fn a_child_that_outlives_its_parent_does_not_keep_the_account_alive() {
    let machine = Machine::new();
    let local = machine.member(GROUP);
    let mut parent = machine.process(GROUP).holding(60);
    parent.run("fork");
    assert_eq!(local.room(), mib(40));
    parent.kill();
    assert_eq!(local.room(), mib(100));
}

#[test]
fn nor_does_one_that_was_forked_while_the_parent_was_joining() {
    let machine = Machine::new();
    let mut parent = machine.launch(&[], GROUP);
    parent.run("join-while-forking");
    assert_ne!(machine.snapshot().members.len(), 0);
    parent.kill();
    assert_eq!(machine.snapshot().members.len(), 0);
}

#[test]
fn a_child_cannot_touch_its_parents_account_and_can_open_its_own() {
    let machine = Machine::new();
    let mut parent = machine.process(GROUP).holding(60);
    parent.run("churn 1");
    for _ in 0..20 {
        parent.run("misbehave-in-a-child");
        assert!((mib(60)..=mib(61)).contains(&machine.group("g").current));
    }
}

#[test]
fn the_first_member_after_a_crowd_has_died_counts_none_of_it() {
    let machine = Machine::new();
    let mut crowd = machine.launch(&[], "CUOTA_GROUP=g CUOTA_GROUP_MAX=50M");
    crowd.run("crowd 20");
    drop(crowd);
    assert_eq!(machine.member(GROUP).room(), mib(100));
}

#[test]
fn exec_ends_the_membership() {
    let machine = Machine::new();
    let local = machine.member(GROUP);
    let mut process = machine.process(GROUP).holding(60);
    process.run("exec");
    assert_eq!(local.room(), mib(100));
}

#[test]
fn a_program_may_close_every_descriptor_and_reuse_the_numbers() {
    let machine = Machine::new();
    let local = machine.member(GROUP);
    let mut process = machine.process(GROUP).holding(60);
    process.run("close-descriptors 20");
    assert!(local.charge(41).is_err());
    eventually("it is counted once", || local.charge(10).is_ok());
    assert_ne!(process.ask("charge 31"), "ok");
    process.run("charge 30");
    assert_eq!(machine.group("g").current, mib(100));
    assert_eq!(std::fs::read(machine.root().join("decoy")).unwrap(), []);
}

#[test]
fn a_member_whose_descriptors_were_closed_may_look_before_it_writes() {
    for decoys in 0..3 {
        let machine = Machine::new();
        let mut process = machine.process(GROUP).holding(10);
        process.run(&format!("close-descriptors {decoys}"));
        process.ask("room");
        process.run("charge 50");
        assert_eq!(machine.group("g").current, mib(60));
    }
}

#[test]
fn a_member_that_closed_only_its_folders_still_gets_a_neighbours_cache() {
    let machine = Machine::new();
    let mut asker = machine.process(GROUP).holding(10);
    let mut neighbour = machine.process(GROUP).holding(80);
    neighbour.run("cache 50");
    asker.run("charge 1");
    asker.run("close-folders");
    asker.insist(50);
    assert_eq!(machine.group("g").current, mib(91));
}
