use crate::harness::{Machine, device, eventually, mib};
use cuota_ledger::{Cause, EventKind, Member, Observer, Usage, describe_neighbours, remove_group};
use cuota_policy::Bytes;
use std::time::Duration;

#[test]
fn a_refusal_names_the_lowest_group_that_refused_and_the_neighbours() {
    let machine = Machine::new();
    machine.set("lab", "max=100M");
    let neighbour = machine.process("CUOTA_GROUP=lab/b").holding(70);
    let local = machine.member("CUOTA_GROUP=lab/a CUOTA_GROUP_MAX=50M");
    assert_eq!(
        local.charge(51),
        Err("group \"lab/a\" is limited to 50 MiB and holds 0 B".into())
    );
    assert_eq!(
        local.charge(31),
        Err("group \"lab\" is limited to 100 MiB and holds 70 MiB".into())
    );
    assert_eq!(local.charge(30), Ok(()));
    let named = describe_neighbours(&local.member.neighbours(local.account));
    assert!(
        named.ends_with(&format!(
            "(pid {}, group lab/b) holds 70 MiB",
            neighbour.pid()
        )),
        "{named}"
    );
}

#[test]
fn a_variables_limit_never_raises_one_and_lasts_while_the_group_has_members() {
    let machine = Machine::new();
    let first = machine.member("CUOTA_GROUP=g CUOTA_GROUP_MAX=50M");
    let second = machine.member("CUOTA_GROUP=g/below CUOTA_GROUP_MAX=90M");
    drop(first);
    let third = machine.member("CUOTA_GROUP=g CUOTA_GROUP_MAX=80M");
    assert_eq!([second.room(), third.room()], [mib(50); 2]);
    drop((second, third));
    assert_eq!(machine.member("CUOTA_GROUP=g").room(), Bytes::MAX);
}

#[test]
fn a_limit_by_ordinal_holds_for_members_that_number_the_devices_differently() {
    let machine = Machine::new();
    let _first = machine.member("CUOTA_GROUP=g CUOTA_GROUP_MAX=0=50M");
    let member = Member::join(&machine.settings("CUOTA_GROUP=g")).unwrap();
    let limit = |number, ordinal| {
        let account = member.account(cuota_config::DeviceInfo {
            ordinal: Some(ordinal),
            ..device(number)
        });
        member.view(account.unwrap(), None).limit
    };
    assert_eq!([limit(0, 1), limit(1, 0)], [Some(mib(50)), None]);
}

#[test]
fn a_changed_limit_applies_to_the_very_next_charge() {
    let machine = Machine::new();
    let variables = "CUOTA_GROUP=g CUOTA_GROUP_MAX=50M";
    let local = machine.member(variables);
    assert!(local.charge(80).is_err());
    machine.set("g", "max=90M");
    assert_eq!(local.charge(80), Ok(()));
    assert_eq!(machine.member(variables).room(), mib(10));
    for max in 1..30 {
        machine.set("g", &format!("max={max}M"));
        assert_eq!(local.member.view(local.account, None).over, mib(80 - max));
    }
    assert_eq!(
        remove_group(&machine.settings(""), &"g".parse().unwrap()),
        Ok(true)
    );
    assert_eq!(local.member.view(local.account, None).limit, Some(mib(50)));
}

#[test]
fn an_edited_file_reaches_a_running_process_and_a_broken_one_changes_nothing() {
    let machine = Machine::new();
    let mut process = machine.process("CUOTA_GROUP=g");
    machine.user_file("[groups.g]\nmax = '30M'");
    eventually("the new limit", || process.ask("room") == "30 MiB");
    machine.user_file("[groups.g]\nmax = 'lots'");
    std::thread::sleep(Duration::from_millis(1500));
    assert_eq!(process.ask("room"), "30 MiB");
}

#[test]
fn a_total_counts_every_device() {
    let machine = Machine::new();
    machine.set("g", "total_max=100M");
    let _first = machine.process("CUOTA_GROUP=g").holding(70);
    let member = machine.member("CUOTA_GROUP=g").member;
    let account = member.account(device(1)).unwrap();
    assert_eq!(
        member.charge(account, mib(31), None).unwrap_err().cause,
        Cause::TotalMax
    );
    assert_eq!(member.charge(account, mib(30), None), Ok(()));
}

#[test]
fn a_standing_min_is_kept_free_counting_memory_outside_cuota() {
    let machine = Machine::new();
    machine.set("vip", "min=400M");
    let other = machine.member("");
    assert!(other.member.needs_device_free());
    let refusal = other
        .member
        .charge(other.account, mib(501), Some(mib(900)))
        .unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "the device has 1000 MiB with 100 MiB in use, and 400 MiB more is reserved for others"
    );
    assert_eq!(
        other.member.charge(other.account, mib(500), Some(mib(900))),
        Ok(())
    );
    let vip = machine.member("CUOTA_GROUP=vip");
    assert_eq!(
        vip.member.view(vip.account, Some(mib(400))).guaranteed,
        mib(400)
    );
}

#[test]
fn peaks_and_counts_outlast_the_members_and_leave_out_the_dead() {
    let machine = Machine::new();
    machine.set("lab", "max=100M");
    let local = machine.member("CUOTA_GROUP=lab/a");
    drop(machine.process("CUOTA_GROUP=lab/b").holding(40));
    // The driver refuses the first charge, so it is in no peak.
    local.charge(90).unwrap();
    local.refund(90);
    local.charge(50).unwrap();
    local.member.confirm(local.account, mib(50));
    let refusal = local
        .member
        .charge(local.account, mib(60), None)
        .unwrap_err();
    local
        .member
        .count_refusal(local.account, Some(&refusal), "no\n\x1b[2Jroom");
    local.member.count_refusal(local.account, None, "");
    drop(local);
    for _ in 0..2 {
        let later = machine.member("CUOTA_GROUP=lab/a");
        later.member.publish(
            later.account,
            &Usage {
                calls_served: 10,
                ..Usage::default()
            },
        );
    }
    let lab = machine.group("lab");
    assert_eq!((lab.current, lab.history.peak), (Bytes::ZERO, mib(50)));
    assert_eq!(
        (
            lab.history.refusals,
            lab.history.refused,
            lab.history.calls_served
        ),
        (2, 1, 20)
    );
    let events = machine.observer().events();
    assert_eq!(
        (events.len(), events[0].kind, &*events[0].message),
        (1, EventKind::Refusal, r"no\n\u{1b}[2Jroom")
    );
}

#[test]
fn only_recent_events_are_kept() {
    let machine = Machine::new();
    for count in 0..1000 {
        cuota_ledger::record_failure_for(&machine.settings(""), &format!("{count:0>1000}"))
            .unwrap();
    }
    let events = machine.observer().events();
    assert!((100..300).contains(&events.len()) && events.last().unwrap().message.ends_with("999"));
}

#[test]
fn standing_groups_keep_any_name_and_survive_the_loss_of_the_state() {
    let machine = Machine::new();
    let name = r#"a"b\c.d/[x] #ñ'"#;
    machine.set(name, "max=12.5% total_max=1G");
    machine.set(name, "low=1M");
    std::fs::remove_dir_all(machine.state()).unwrap();
    let group = machine.group(name);
    assert_eq!((group.max, group.low), (Some(mib(125)), mib(1)));
}

#[test]
fn an_observer_sees_its_groups_view_and_makes_nothing() {
    let machine = Machine::new();
    let observer = Observer::open(&machine.settings("CUOTA_GROUP=g")).unwrap();
    let names: Vec<_> = observer
        .snapshot(&[])
        .groups
        .into_iter()
        .map(|group| group.name)
        .collect();
    assert!(names == ["/"] && !machine.state().exists());
    let inside = machine
        .process("CUOTA_GROUP=g CUOTA_GROUP_MAX=100M")
        .holding(30);
    let _outside = machine.process("").holding(5);
    assert_eq!(observer.view(device(0), None).room, mib(70));
    let peers: Vec<_> = observer
        .peers(device(0))
        .iter()
        .map(|peer| (peer.pid, peer.held))
        .collect();
    assert_eq!(peers, [(Some(inside.pid()), mib(30))]);
}

#[test]
fn a_process_can_use_32_devices_16_levels_down_and_is_told_past_that() {
    let machine = Machine::new();
    let group = "fifteen-letters/".repeat(16);
    let every: Vec<_> = (0..32).map(|ordinal| format!("{ordinal}=10M")).collect();
    let member = machine
        .member(&format!(
            "CUOTA_GROUP={group} CUOTA_GROUP_MAX={}",
            every.join(",")
        ))
        .member;
    for account in (0..32).map(|number| member.account(device(number)).unwrap()) {
        assert!(
            member.charge(account, mib(10), None).is_ok()
                && member.charge(account, mib(1), None).is_err()
        );
    }
    assert_eq!(
        member.account(device(32)).unwrap_err().to_string(),
        "a process can use at most 32 devices"
    );
}

#[test]
fn a_group_of_1024_members_adds_up_and_forgets_those_that_end() {
    let machine = Machine::new();
    machine.set("g", "max=2000M");
    let mut crowd: Vec<_> = (0..8)
        .map(|_| machine.launch(&[], "CUOTA_GROUP=g"))
        .collect();
    crowd
        .iter_mut()
        .for_each(|process| process.run("crowd 128"));
    let local = machine.member("CUOTA_GROUP=g");
    assert_eq!(
        (machine.snapshot().members.len(), local.room()),
        (1025, mib(2000 - 1024))
    );
    crowd.truncate(1);
    eventually("the shares come back", || local.room() == mib(2000 - 128));
}

#[test]
fn a_min_that_adds_up_to_more_than_a_total_is_refused_and_changes_nothing() {
    let machine = Machine::new();
    machine.machine_file("[users.default]\ntotal_max = '160M'");
    let set = |group: &str, fields| {
        let (path, limits) = (group.parse().unwrap(), crate::harness::limits(fields));
        cuota_ledger::set_standing_group(
            &machine.settings(""),
            &path,
            limits,
            &[device(0), device(1)],
        )
        .map_err(|error| error.to_string())
    };
    let error = set("a", "min=120M").unwrap_err();
    assert!(
        error.starts_with("reservations would add up to 240 MiB, and user")
            && error.ends_with("160 MiB over all devices"),
        "{error}"
    );
    assert_eq!(set("a", "min=60M"), Ok(()));
    assert!(set("b", "min=21M").is_err());
    assert_eq!(machine.group("/").promised, mib(60));
    assert_eq!(set("b", "min=20M"), Ok(()));
}

#[test]
fn mins_from_a_file_shrink_to_fit_the_total() {
    let machine = Machine::new();
    machine.user_file("[groups.a]\ntotal_max = '160M'\nmin = '120M'");
    let outsider = machine.member("");
    assert_eq!(outsider.room(), mib(880));
    outsider.member.account(device(1)).unwrap();
    assert_eq!(outsider.room(), mib(920));
}
