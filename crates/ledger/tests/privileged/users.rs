//! Several users, which takes root.

use crate::harness::{Machine, Process, eventually, mib};
use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

const ANA: u32 = 61_001;
const BO: u32 = 61_002;

fn shared(config: &str) -> Machine {
    let machine = Machine::new();
    cuota_ledger::set_up_machine(machine.root()).unwrap();
    machine.machine_file(config);
    machine
}

fn shell(machine: &Machine, uid: u32, variables: &str) -> Process {
    let mut process = machine.launch(&[], variables);
    process.run(&format!("become {uid}"));
    process
}

pub fn a_users_limit_covers_all_their_groups_and_a_machines_group_all_its_users() {
    let machine = shared(
        "[users.default]\nmax = '300M'\n[users.61002]\nmax = '50%'\n[groups.lab]\nmax = '400M'",
    );
    let _private = shell(&machine, ANA, "CUOTA_GROUP=mine")
        .joined()
        .holding(100);
    let mut ana = shell(&machine, ANA, "CUOTA_GROUP=lab/a CUOTA_GROUP_MAX=900M").joined();
    ana.run("set / max=900M");
    assert_eq!(
        ana.ask("charge 201"),
        "user 61001 is limited to 300 MiB and holds 100 MiB"
    );
    ana.run("charge 200");
    let mut bo = shell(&machine, BO, "CUOTA_GROUP=lab").joined();
    bo.run("set lab max=900M");
    assert_eq!(
        bo.ask("charge 201"),
        "group \"lab\" is limited to 400 MiB and holds 200 MiB"
    );
    machine.set("lab", "max=900M");
    assert_eq!(bo.ask("room"), "500 MiB");
    assert_eq!(
        [
            machine.group("@61001").current,
            machine.group("@61001/lab/a").current
        ],
        [mib(300), mib(200)]
    );
}

pub fn no_user_can_limit_another_or_reserve_past_their_own_limit() {
    let machine = shared("[users.61001]\nmax = '300M'");
    let mut bo = shell(&machine, BO, "CUOTA_GROUP=g").joined();
    machine.write("user-61001.toml", "[groups.big]\nmin = '900M'");
    let mut ana = shell(&machine, ANA, "CUOTA_GROUP=g CUOTA_GROUP_MAX=1M").joined();
    ana.run("set g max=1M");
    assert_eq!(bo.ask("room"), "700 MiB");
}

pub fn a_state_folder_of_ones_own_does_not_escape_the_machines_groups() {
    let machine = shared("");
    machine.set("/", "max=100M");
    let variables = format!(
        "CUOTA_STATE_DIR={}",
        machine.root().join("var/tmp/escape").display()
    );
    assert_eq!(
        shell(&machine, ANA, &variables).joined().ask("room"),
        "100 MiB"
    );
}

pub fn anyone_may_ask_for_a_cache_and_only_the_owner_or_root_may_suspend() {
    let machine = shared("");
    let target = shell(&machine, ANA, "CUOTA_POOL=movable").joined();
    let send =
        |uid, request| shell(&machine, uid, "").ask(&format!("send {request} {}", target.pid()));
    assert_eq!(
        [send(BO, "trim"), send(BO, "suspend"), send(BO, "evict")],
        ["Done", "NotAllowed", "NotAllowed"]
    );
    assert!(!machine.snapshot().members[0].accounts[0].usage.suspended);
    assert_eq!([send(ANA, "suspend"), send(0, "suspend")], ["Done", "Done"]);
}

pub fn a_reservation_is_taken_back_from_another_user() {
    let machine =
        shared("[groups.lab]\nmax = '100M'\n[groups.'lab/owner']\nmin = '60M'\nlend = true");
    let mut borrower = shell(&machine, ANA, "CUOTA_GROUP=lab CUOTA_POOL=movable").joined();
    borrower.run("borrow 100");
    shell(&machine, BO, "CUOTA_GROUP=lab/owner")
        .joined()
        .insist(60);
    assert_eq!(borrower.ask("evicted"), "60 MiB");
}

pub fn whatever_a_user_does_to_their_own_files_the_others_go_on() {
    let machine = shared("[groups.lab]\nmax = '100M'");
    let ana = shell(&machine, ANA, "CUOTA_GROUP=lab").joined().holding(30);
    let mut bo = shell(&machine, BO, "CUOTA_GROUP=lab").joined();
    let maps = fs::read_to_string(format!("/proc/{}/maps", bo.pid())).unwrap();
    assert!(maps.contains("user-61002") && !maps.contains("user-61001"));
    ana.stop();
    for content in [&b""[..], &[0xff; 9000]] {
        for file in fs::read_dir(machine.state().join("user-61001")).unwrap() {
            fs::write(file.unwrap().path(), content).unwrap();
        }
        assert_eq!(bo.ask("room"), "70 MiB");
        shell(&machine, BO, "CUOTA_GROUP=lab")
            .joined()
            .run("charge 70");
    }
}

pub fn taking_the_name_of_a_users_folder_does_not_lock_them_out() {
    let machine = shared("[users.default]\nmax = '100M'");
    let squatted = machine.state().join("user-61001");
    fs::create_dir(&squatted).unwrap();
    chown(&squatted, Some(BO), None).unwrap();
    let _first = shell(&machine, ANA, "").joined().holding(60);
    assert_eq!(shell(&machine, ANA, "").joined().ask("room"), "40 MiB");
    assert_eq!(fs::read_dir(squatted).unwrap().count(), 0);
}

pub fn a_state_folder_that_someone_else_planted_is_refused() {
    let machine = Machine::new();
    fs::create_dir(machine.state()).unwrap();
    chown(machine.state(), Some(BO), None).unwrap();
    assert!(
        machine
            .join_error("")
            .contains("belongs to another user (61002)")
    );
    assert_eq!(fs::read_dir(machine.state()).unwrap().count(), 0);
}

pub fn a_containers_root_keeps_its_account_in_the_state_of_the_user_it_acts_for() {
    let machine = Machine::new();
    let variables = format!(
        "CUOTA_GROUP=g CUOTA_STATE_DIR={}",
        machine.root().join("var/tmp/anas").display()
    );
    shell(&machine, ANA, &variables).run("set g max=100M");
    assert!(machine.join_error(&variables).contains("another user"));
    let acting = format!("{variables} CUOTA_USER={ANA}");
    assert!(
        shell(&machine, BO, &acting)
            .ask("join")
            .contains("another user")
    );
    let mut container = machine.process(&acting).holding(80);
    container.run("cache 30");
    let mut host = shell(&machine, ANA, &variables).joined();
    assert_eq!(host.ask("room"), "20 MiB");
    host.insist(50);
    assert_eq!(container.ask("room"), "0 B");
}

pub fn a_user_who_is_root_in_a_container_shares_their_own_state() {
    let machine = Machine::new();
    let variables = format!(
        "CUOTA_GROUP=g CUOTA_GROUP_MAX=100M CUOTA_STATE_DIR={}",
        machine.root().join("var/tmp/anas").display()
    );
    let mut host = shell(&machine, ANA, &variables).joined();
    let mut container = shell(&machine, ANA, &variables);
    container.run("become-root-in-a-namespace");
    let mut container = container.joined().holding(80);
    container.run("cache 30");
    assert_eq!(host.ask("room"), "20 MiB");
    host.insist(50);
}

pub fn running_members_move_over_when_the_machine_is_set_up() {
    let machine = Machine::new();
    let _members = [ANA, BO].map(|uid| shell(&machine, uid, "").joined().holding(10));
    assert_eq!(machine.snapshot().members.len(), 0);
    for _ in 0..2 {
        cuota_ledger::set_up_machine(machine.root()).unwrap();
    }
    assert_eq!(machine.state().metadata().unwrap().mode() & 0o7777, 0o1777);
    eventually("both are seen", || machine.group("/").current == mib(20));
}

pub fn a_users_min_cannot_shrink_the_administrators() {
    let machine = shared("[groups.serving]\nmin = '250M'");
    shell(&machine, ANA, "").run("set hog min=100%");
    assert_eq!(
        shell(&machine, BO, "CUOTA_GROUP=serving")
            .joined()
            .ask("room"),
        "250 MiB"
    );
}

pub fn a_departed_users_reservation_ends_for_running_members_too() {
    let machine = shared("");
    shell(&machine, ANA, "").run("set g min=400M");
    let mut bo = shell(&machine, BO, "CUOTA_GROUP_MAX=900M").joined();
    assert_eq!(bo.ask("room"), "600 MiB");
    fs::remove_dir_all(machine.state().join("user-61001")).unwrap();
    eventually("it is forgotten", || bo.ask("room") == "900 MiB");
}

pub fn damage_to_the_machines_groups_is_not_taken_for_no_limit() {
    let machine = shared("");
    machine.set("lab", "max=1M");
    fs::write(machine.file("groups.toml"), "[groups").unwrap();
    assert!(
        shell(&machine, ANA, "CUOTA_GROUP=lab")
            .ask("join")
            .contains("user-0/groups.toml:1")
    );
}

pub fn a_users_clutter_hides_no_limit_and_costs_others_little() {
    let machine = shared("");
    machine.set("lab", "max=100M");
    for count in 0..9000 {
        fs::write(machine.state().join(format!("stray-{count}")), "").unwrap();
    }
    let _crowd: Vec<_> = (0..8)
        .map(|count| {
            let process = shell(&machine, BO, "").joined();
            process.stop();
            let copy = machine.state().join(format!("user-61002.{count}"));
            fs::rename(machine.state().join("user-61002"), copy).unwrap();
            fs::create_dir(machine.state().join("user-61002")).unwrap();
            chown(machine.state().join("user-61002"), Some(BO), None).unwrap();
            process
        })
        .collect();
    let mut ana = shell(&machine, ANA, "CUOTA_GROUP=lab").joined();
    assert_eq!(ana.ask("room"), "100 MiB");
    ana.stop();
    let descriptors = fs::read_dir(format!("/proc/{}/fd", ana.pid()))
        .unwrap()
        .flatten();
    let targets = descriptors.map(|descriptor| fs::read_link(descriptor.path()).unwrap());
    assert!(
        targets
            .filter(|target| target.to_string_lossy().contains("user-61002"))
            .count()
            <= 4
    );
}
