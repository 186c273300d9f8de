use crate::harness::{Machine, eventually, mib};
use cuota_ledger::Observer;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

const GROUP: &str = "CUOTA_GROUP=g CUOTA_GROUP_MAX=100M";

fn delete(folder: &std::path::Path) {
    // Members may be making it again already.
    let aside = folder.with_extension("deleted");
    fs::rename(folder, &aside).unwrap();
    eventually("it can be removed", || fs::remove_dir_all(&aside).is_ok());
}

fn current(machine: &Machine) -> Option<cuota_policy::Bytes> {
    let observer = Observer::open(&machine.settings("")).ok()?;
    Some(observer.snapshot(&[]).groups[0].devices.first()?.current)
}

#[test]
fn idle_members_share_their_accounts_and_limits_again_after_the_state_is_deleted() {
    let machine = Machine::new();
    let state = machine.root().join("chosen");
    let variables = format!("CUOTA_GROUP=g CUOTA_STATE_DIR={}", state.display());
    let mut members = [30, 50].map(|count| machine.process(&variables).holding(count));
    members[0].run("set g max=100M");
    assert_eq!(members[0].ask("room"), "20 MiB");
    delete(&state);
    let observer = Observer::open(&machine.settings(&variables)).unwrap();
    eventually("both are back", || {
        observer.view(crate::harness::device(0), None).room == mib(20)
    });
    assert_ne!(machine.process(&variables).ask("charge 21"), "ok");
    assert!(!machine.root().join("spare").exists());
}

#[test]
fn a_member_that_is_stopped_through_a_deletion_still_counts_until_it_dies() {
    let machine = Machine::new();
    let stopped = machine.process(GROUP).holding(60);
    let local = machine.member(GROUP);
    stopped.stop();
    delete(&machine.state());
    assert!(local.charge(41).is_err());
    drop(stopped);
    assert_eq!(local.charge(100), Ok(()));
    assert_eq!(current(&machine), Some(mib(100)));
}

#[test]
fn running_members_keep_the_limit_through_damage_to_any_file_and_mend_it() {
    let machine = Machine::new();
    let mut members = [30, 50].map(|count| machine.process(GROUP).holding(count));
    assert_eq!(members[0].ask("room"), "20 MiB");
    let mut rng = fastrand::Rng::with_seed(3);
    let files = ["accounts", "cards", "tallies", "usage", "../bell"].map(|name| machine.file(name));
    for file in &files {
        let noise: Vec<_> = (0..40_000).map(|_| rng.u8(..)).collect();
        for content in [Some(&noise[..]), Some(&[]), None] {
            content
                .map_or_else(|| fs::remove_file(file), |content| fs::write(file, content))
                .unwrap();
            assert_ne!(members[0].ask("charge 21"), "ok", "{file:?}");
            eventually("the accounts are whole", || {
                current(&machine) == Some(mib(80))
            });
        }
    }
    members[1].run("cache 10");
    // A request that is addressed to a member's old slot while it rejoins goes unanswered.
    eventually("a neighbour yields again", || {
        members[0].ask("insist 30") == "ok"
    });
}

#[test]
fn a_damaged_or_newer_ledger_is_named_and_only_a_group_limit_makes_it_fatal() {
    let machine = Machine::new();
    drop(machine.member(""));
    for (content, complaint) in [
        (&b"nonsense"[..], "is damaged"),
        (b"cuota-db\x07\0\0\0", "newer format 7"),
    ] {
        fs::write(machine.file("accounts"), content).unwrap();
        let error = machine.join_error("");
        assert!(
            error.contains(complaint) && error.contains("accounts"),
            "{error}"
        );
        assert_eq!(fs::read(machine.file("accounts")).unwrap(), content);
        let needs = ["CUOTA_MAX=1G", GROUP, "CUOTA_GROUP=g"]
            .map(|variables| cuota_ledger::needs_ledger(&machine.settings(variables)));
        assert_eq!(needs, [false, true, true]);
    }
}

#[test]
fn damaged_standing_groups_are_not_taken_for_no_limit() {
    let machine = Machine::new();
    machine.set("g", "max=1M");
    fs::write(machine.file("groups.toml"), "[groups.g]\nmax = \"1").unwrap();
    assert!(
        machine
            .join_error("CUOTA_GROUP=g")
            .contains("groups.toml:2")
    );
}

#[test]
fn no_link_is_followed() {
    let machine = Machine::new();
    let target = machine.root().join("target");
    fs::create_dir(&target).unwrap();
    symlink(&target, machine.state()).unwrap();
    assert!(machine.join_error("").contains("link"));
    fs::remove_file(machine.state()).unwrap();

    fs::write(target.join("file"), "precious").unwrap();
    drop(machine.member(""));
    for name in ["accounts", "cards"] {
        fs::remove_file(machine.file(name)).unwrap();
        symlink(target.join("file"), machine.file(name)).unwrap();
        assert!(machine.join_error("").contains("link"));
        fs::remove_file(machine.file(name)).unwrap();
    }
    assert_eq!(fs::read_to_string(target.join("file")).unwrap(), "precious");
}

#[test]
fn the_state_is_private_and_one_that_anybody_could_rearrange_is_refused() {
    let machine = Machine::new();
    drop(machine.member(""));
    assert_eq!(
        machine.state().metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );
    fs::set_permissions(machine.state(), fs::Permissions::from_mode(0o777)).unwrap();
    assert!(machine.join_error("").contains("chmod"));
}

#[test]
fn a_limit_on_file_sizes_is_an_error_and_not_a_signal() {
    let machine = Machine::new();
    let mut process = machine.launch(&[], "");
    process.run("limit-files 1000");
    assert!(process.ask("join").contains("too large"));
}

#[test]
fn a_charge_that_cannot_be_written_down_is_refused_under_a_group_limit_and_only_there() {
    let machine = Machine::new();
    let [mut limited, mut free] = [GROUP, ""].map(|variables| machine.process(variables));
    limited.run("limit-files 10");
    free.run("limit-files 10");
    assert!(
        limited
            .ask("charge 1")
            .contains("accounts cannot be used: File too large")
    );
    free.run("charge 1");
}

#[test]
fn a_lock_that_is_not_cuotas_keeps_nobody_from_joining() {
    use std::os::fd::AsRawFd;
    let machine = Machine::new();
    drop(machine.member(""));
    let file = fs::File::open(machine.file("accounts")).unwrap();
    // SAFETY: all zeroes is a valid `flock`, and a read lock on the whole file.
    let failed = unsafe {
        libc::fcntl(
            file.as_raw_fd(),
            libc::F_OFD_SETLK,
            &std::mem::zeroed::<libc::flock>(),
        )
    };
    assert_eq!(failed, 0);
    let _first = machine.process("CUOTA_GROUP_MAX=100M").holding(60);
    assert_eq!(machine.process("").ask("room"), "40 MiB");
}
