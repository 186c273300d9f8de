//! Members in containers, and members that are confined after they join.

use crate::harness::{Machine, Process, eventually, mib};
use std::time::Duration;

const GROUP: &str = "CUOTA_GROUP=g CUOTA_GROUP_MAX=100M";

pub fn members_with_the_same_pid_in_separate_namespaces_are_told_apart() {
    let unshare = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"];
    let machine = Machine::new();
    let [first, mut second] =
        [30, 50].map(|count| machine.launch(&unshare, GROUP).joined().holding(count));
    assert_eq!(second.ask("room"), "20 MiB");
    let pids: Vec<_> = machine
        .snapshot()
        .members
        .iter()
        .map(|member| member.pid.unwrap())
        .collect();
    assert!(pids[0] != pids[1] && !pids.contains(&1), "{pids:?}");
    drop(first);
    eventually("the share comes back", || second.ask("room") == "50 MiB");
}

/// Lets a member's maintenance, which runs four times a second, see what has changed.
fn allow_maintenance() {
    std::thread::sleep(Duration::from_millis(1200));
}

fn still_takes_part(machine: &Machine, mut confined: Process) {
    allow_maintenance();
    assert_eq!(confined.ask("exists var/tmp/cuota-0/user-0"), "false");
    let mut newcomer = machine.process(GROUP).holding(10);
    assert_eq!([newcomer.ask("room"), confined.ask("room")], ["30 MiB"; 2]);
    machine.set("g", "max=80M");
    assert_ne!(confined.ask("charge 11"), "ok");
    confined.run("cache 20");
    newcomer.insist(30);
    newcomer.run("cache 15");
    confined.insist(15);
    assert_eq!(machine.group("g").current, mib(80));
}

pub fn a_member_stays_in_its_ledger_after_chroot() {
    let machine = Machine::new();
    let mut process = machine.process(GROUP).holding(60);
    process.run("chroot");
    still_takes_part(&machine, process);
}

pub fn a_member_stays_in_its_ledger_when_a_mount_hides_it() {
    for folder in ["var/tmp", "var/tmp/cuota-0"] {
        let machine = Machine::new();
        let mut process = machine
            .launch(&["unshare", "--mount"], GROUP)
            .joined()
            .holding(60);
        process.run(&format!("mount-over {folder}"));
        still_takes_part(&machine, process);
    }
}

pub fn a_confined_member_that_closes_its_descriptors_stays_counted_and_takes_no_more() {
    let machine = Machine::new();
    let mut process = machine.process(GROUP).holding(60);
    process.run("chroot");
    process.run("close-descriptors 0");
    allow_maintenance();
    assert!(process.ask("charge 1").contains("cannot be counted"));
    assert_eq!(machine.member(GROUP).room(), mib(40));
}

pub fn a_member_that_drops_root_stays_counted() {
    let machine = Machine::new();
    let mut process = machine.process(GROUP).holding(60);
    process.run("become 61001");
    allow_maintenance();
    let _newcomer = machine.process(GROUP).holding(10);
    assert_ne!(process.ask("charge 31"), "ok");
    process.run("charge 30");
    assert_eq!(machine.group("g").current, mib(100));
}
