use crate::harness::{Machine, device, mib, settings_under};
use cuota_config::file::{Config, Scope};
use cuota_config::{DeviceInfo, PoolMode, Settings};
use cuota_ledger::Member;
use cuota_policy::Bytes;

fn max(settings: &Settings) -> Option<Bytes> {
    settings.max.for_device(&device(0))
}

fn error(machine: &Machine, variables: &str) -> String {
    settings_under(machine.root(), variables)
        .unwrap_err()
        .to_string()
}

#[test]
fn a_bad_value_is_one_line_with_the_variable_the_value_and_an_example() {
    let machine = Machine::new();
    assert_eq!(
        error(&machine, "CUOTA_MAX=8\nGigs"),
        r#"CUOTA_MAX="8\nGigs": not a size: the unit is K, M, G or T; for example CUOTA_MAX=8GiB"#
    );
    assert!(error(&machine, "CUOTA_POOL=of").contains("native, movable, off"));
}

#[test]
fn empty_is_unset_quotes_are_dropped_and_a_misspelt_name_is_pointed_out() {
    let settings = Machine::new().settings("CUOTA_POOL= CUOTA_MAX='5M' CUOTA_GRUOP=a cuota_max=1M");
    assert_eq!(
        (max(&settings), settings.pool),
        (Some(mib(5)), PoolMode::Native)
    );
    assert!(
        settings.warnings[0].ends_with("did you mean CUOTA_GROUP?")
            && settings.warnings[1].ends_with("CUOTA_MAX?")
    );
}

#[test]
fn the_environment_outranks_a_commands_table_which_outranks_the_defaults() {
    let machine = Machine::new();
    machine.machine_file("pool = 'off'\nlog = true");
    machine.user_file("[defaults]\nmax = '1M'\npool = 'movable'\n[commands.trainer]\nmax = '2M'\n[commands.other]\nmax = '3M'");
    let settings = machine.settings("");
    assert_eq!(
        (max(&settings), settings.pool, settings.log),
        (Some(mib(2)), PoolMode::Movable, true)
    );
    assert_eq!(max(&machine.settings("CUOTA_MAX=max")), None);
}

#[test]
fn the_machines_limits_can_be_tightened_and_not_loosened() {
    let machine = Machine::new();
    machine.machine_file("max = '10%'\nminmem_pct_total = 5\nmanaged = 'charge'\n[commands.trainer]\ngroup = 'batch'\ngroup_max = '200M'");
    let loose = machine.settings(
        "CUOTA_MAX=max AIS_MINMEM_FREE=1 CUOTA_MANAGED=ignore CUOTA_GROUP=x CUOTA_GROUP_MAX=max CUOTA_OBSERVE_ONLY=1 CUOTA_STATE_DIR=/elsewhere",
    );
    assert_eq!(
        (max(&loose), loose.floor.resolve(mib(1000), mib(1000))),
        (Some(mib(100)), mib(50))
    );
    assert!(loose.charge_managed && !loose.observe_only && loose.state_dir.is_none());
    assert_eq!((loose.group.as_str(), loose.warnings.len()), ("batch/x", 2));
    let local = machine.member("CUOTA_GROUP=x CUOTA_GROUP_MAX=max");
    machine.set("batch", "max=900M");
    assert_eq!(local.room(), mib(200));
    let tight = machine.settings("CUOTA_MAX=7M AIS_MINMEM_PCT_TOTAL=9");
    assert_eq!(
        (max(&tight), tight.floor.percent_of_total),
        (Some(mib(7)), Some(9.0))
    );
}

#[test]
fn a_file_means_the_same_however_it_was_saved_or_spelt() {
    let clean = "# año\n[defaults]\nmax = \"8MiB\"\n[groups.\"lab/a\"]\nmax = \"1GiB\"\n";
    let utf16 = |text: &str| {
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>()
    };
    let variants = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        utf16(&format!("\u{feff}{clean}")),
        clean.chars().map(|latin| latin as u8).collect(),
        b"CUOTA_MAX=' 8 mb '\n\n\t[Group.lab.a]\n\tMax=1073741824".to_vec(),
    ];
    let machine = Machine::new();
    for variant in variants {
        machine.user_file(&variant);
        let settings = machine.settings("");
        assert_eq!((max(&settings), settings.warnings.len()), (Some(mib(8)), 0));
        assert_eq!(machine.group("lab/a").max, Some(Bytes::gib(1)));
    }
}

#[test]
fn each_mistake_in_a_file_comes_with_its_line() {
    let machine = Machine::new();
    let problems = |text: &str| {
        machine.write("file", text);
        let config = Config::read(&machine.root().join("file"), Scope::User);
        config
            .problems
            .into_iter()
            .map(|problem| format!("{}: {}", problem.line.unwrap(), problem.message))
            .collect::<Vec<_>>()
    };
    let found =
        problems("mxa = '1G'\r\n[groups.a]\r\nmin = 'lots'\r\n[users.default]\r\n[grups.b]");
    let expected = [
        "1: unknown setting \"mxa\" has no effect; did you mean max?",
        "3: min = \"lots\"",
        "4: only the machine",
        "5: unknown table",
    ];
    assert!(
        found.len() == 4
            && found
                .iter()
                .zip(expected)
                .all(|(found, start)| found.starts_with(start)),
        "{found:#?}"
    );
    for (text, hint) in [
        ("\nmax = 8GiB", "in quotes"),
        ("\nmax = “8G”", "straight"),
        ("\n[groups.a/b]", "needs quotes"),
        ("\nmax =\u{a0}'8G'", "no-break"),
        ("\nlog = true\rmax = 1", "line ends"),
        ("\n```toml", "delete this line"),
        ("\nmax = ''", "empty"),
        ("\nversion = 2", "version 1"),
    ] {
        assert!(
            problems(text)[0].starts_with("2: ") && problems(text)[0].contains(hint),
            "{:?}",
            problems(text)
        );
    }
    machine.user_file("max = 8GiB");
    assert!(error(&machine, "").contains(".toml:1: "));
}

#[test]
fn hamis_limits_cover_together_the_processes_that_name_the_same_cache() {
    let machine = Machine::new();
    let variables = |cache| {
        format!(
            "CUDA_DEVICE_MEMORY_LIMIT=100m CUDA_DEVICE_MEMORY_LIMIT_0=0 CUDA_DEVICE_MEMORY_SHARED_CACHE={cache}"
        )
    };
    let _first = machine.process(&variables("/a.cache")).holding(60);
    let rooms = [
        variables("/a.cache") + " CUOTA_GROUP=x",
        variables("/b.cache"),
        variables(""),
    ]
    .map(|variables| machine.member(&variables).room());
    assert_eq!(rooms, [mib(40), mib(100), mib(100)]);
    assert!(
        error(&machine, "CUDA_DEVICE_MEMORY_LIMIT_1=lots")
            .starts_with("CUDA_DEVICE_MEMORY_LIMIT_1=")
    );
    assert_eq!(
        ["0", "30"].map(|share| machine
            .settings(&format!("CUDA_DEVICE_SM_LIMIT={share}"))
            .warnings
            .len()),
        [0, 1]
    );
}

#[test]
fn asking_to_oversubscribe_gets_a_warning_and_declining_gets_none() {
    let machine = Machine::new();
    let warnings = |value| {
        machine
            .settings(&format!("CUDA_OVERSUBSCRIBE={value}"))
            .warnings
    };
    assert!(warnings("true")[0].starts_with("CUDA_OVERSUBSCRIBE is ignored"));
    assert!(warnings("false").is_empty());
}

#[test]
fn host_backed_pages_are_allowed_until_they_are_turned_off() {
    let machine = Machine::new();
    let allowed = ["", "CUOTA_HOST_PAGES=auto", "CUOTA_HOST_PAGES=Off"]
        .map(|variables| machine.settings(variables).host_pages);
    assert_eq!(allowed, [true, true, false]);
}

#[test]
fn hamis_numbers_are_positions_in_the_container_whatever_is_visible() {
    let machine = Machine::new();
    let second = DeviceInfo {
        ordinal: Some(0),
        ..device(1)
    };
    let limit = |extra: &str, list: &[_]| {
        let mut settings = machine.settings(&format!(
            "CUDA_DEVICE_MEMORY_LIMIT_0=10m CUDA_DEVICE_MEMORY_LIMIT_1=20m {extra}"
        ));
        settings.set_device_list(list);
        let member = Member::join(&settings).unwrap();
        member
            .view(member.account(second).unwrap(), None)
            .limit
            .unwrap()
    };
    let (ids, by_uuid) = (
        [device(0).id, device(1).id],
        format!("CUDA_VISIBLE_DEVICES={}", second.id),
    );
    assert_eq!(limit("CUDA_VISIBLE_DEVICES=1,0", &[]), mib(20));
    assert_eq!(
        limit(
            &format!("{by_uuid} NVIDIA_VISIBLE_DEVICES={},{}", ids[0], ids[1]),
            &[]
        ),
        mib(20)
    );
    assert_eq!(
        [limit(&by_uuid, &ids), limit(&by_uuid, &[])],
        [mib(20), mib(10)]
    );
}
