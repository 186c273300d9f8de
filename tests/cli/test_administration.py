import json
import os
import re
import subprocess

import pytest

from harness.machine import COMMAND, GIB, ROOT, SIMULATOR


def shown(cuota, path):
    return json.loads(cuota("group show --json", path).ok().stdout)["groups"]


def test_a_group_is_set_amended_shown_listed_and_removed(cuota):
    cuota("group set lab --max 50% --total-max 6G").ok()
    cuota("group set lab --min 1=2GiB --lend").ok()
    cuota("group set lab/sub --low 1G").ok()
    cuota("group set other --max 1G").ok()
    lab, sub = shown(cuota, "/lab/")
    limits = [(device["max_bytes"], device["min_bytes"]) for device in lab["devices"]]
    assert limits == [(4 * GIB, 0), (4 * GIB, 2 * GIB)]
    assert (lab["total_max_bytes"], lab["lend"], sub["name"]) == (6 * GIB, True, "lab/sub")
    assert re.search(r"\nlab +0 +0 B +50% ", cuota("group list").ok().stdout)

    cuota("group set lab --max none").ok()
    assert shown(cuota, "lab")[0]["devices"][0]["max_bytes"] is None
    cuota("group remove other").ok()
    assert [cuota(f"group {verb} other").status for verb in ("show", "remove")] == [1, 1]


def test_a_changed_limit_reaches_a_running_job_at_once(cuota):
    cuota("group set lab --max 1G").ok()
    job = cuota.start("--group lab")
    assert job.do("alloc 1500") == "refused"
    assert cuota("group set lab --max 2G").ok().stderr == ""
    job.take(1500)
    assert "above its new limit" in cuota("group set lab --max 1G").ok().stderr
    assert job.do("alloc 10") == "refused"


def test_setting_more_than_can_be_had_gets_a_warning(cuota):
    cuota("group set lab --max 2G").ok()
    assert "holds the group to 2 GiB" in cuota("group set lab/a --max 4G").ok().stderr
    assert "only 8 GiB can be guaranteed" in cuota("group set big --min 20G").ok().stderr


@pytest.mark.parametrize("words", ["lab", "a/../b --max 1G", "lab --max 1X", "lab --max 7=1G"])
def test_a_bad_group_setting_stores_nothing(cuota, words):
    assert cuota(f"group set {words}").status in (1, 2)
    assert len(shown(cuota, "/")) == 1


def test_config_check_gives_the_line_of_a_mistake(cuota, machine):
    file = machine.config_home / "cuota/config.toml"
    file.parent.mkdir(parents=True)
    file.write_text('version = 1\r\n[groups.lab]\r\nmax = "8GiB"\r\n', encoding="utf-8-sig")
    assert f"{file}: ok" in cuota("config check").ok().stdout
    file.write_text('version = 1\n[groups.lab]\nmax = "lots"\n')
    for ended in (cuota("config check"), cuota("config check", file)):
        assert ended.status == 1 and f"{file}:3:" in ended.stdout
    assert cuota("config check", machine.folder / "absent.toml").status == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="the shared state must belong to root")
def test_setup_makes_a_shared_state_under_another_root_and_can_be_repeated(cuota, machine):
    root = machine.folder / "image"
    root.mkdir()
    for _ in range(2):
        cuota("setup --state-only --root", root).ok()
    cuota("config check --machine", root / "etc/cuota/config.toml").ok()
    assert cuota.status(CUOTA_STATE_DIR=root / "var/lib/cuota")["shared"]


def test_doctor_allocates_under_a_limit_and_finds_all_well(cuota, mode):
    lines = cuota("doctor").ok().stdout.splitlines()
    assert [line.split()[:2] for line in lines] == [
        ["ok", subject] for subject in ("settings", "library", "state", "driver", "limit")
    ]


@pytest.mark.parametrize(
    ("subject", "variables"),
    [
        ("settings", {"CUOTA_MAX": "lots"}),
        ("library", {"CUOTA_LIB": "/nowhere/libcuota.so"}),
        ("state", {"CUOTA_STATE_DIR": COMMAND}),
        ("driver", {"CUSIM_DEVICES": "none"}),
        ("limit", {"CUOTA_LIB": SIMULATOR / "libnvidia-ml.so.1"}),
        ("limit", {"CUSIM_FAIL": "cuDevicePrimaryCtxRetain@1+"}),
        ("limit", {"CUDA_VISIBLE_DEVICES": ""}),
    ],
)
def test_doctor_says_what_is_wrong_and_how_to_mend_it(cuota, subject, variables):
    ended = cuota("doctor", **variables)
    assert ended.status == 1
    assert re.findall(r"^FAIL +(\w+) .*\n +to mend: ", ended.stdout, re.MULTILINE) == [subject]


def subcommands(cuota):
    listing = cuota("--help").ok().stdout.split("Commands:")[1].split("Options:")[0]
    return [name for name in re.findall(r"^  (\S+)", listing, re.MULTILINE) if name != "help"]


def test_every_subcommand_has_examples_a_man_page_and_completions(cuota, machine):
    cuota("man --dir", machine.folder / "man").ok()
    script = cuota("completions bash").ok().stdout
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    for name in subcommands(cuota):
        below = "check" if name == "config" else ""
        assert "Example" in cuota(f"{name} {below} --help").ok().stdout, name
        assert (machine.folder / f"man/cuota-{name}.1").exists()
        assert name in script


def test_the_manual_lists_the_exit_codes_that_the_help_does(cuota):
    in_help = re.findall(r"^ +(\d+)  ", cuota("--help").stdout, re.MULTILINE)
    manual = (ROOT / "docs/command.md").read_text()
    assert in_help and re.findall(r"^\| (\d+) \|", manual, re.MULTILINE) == in_help


@pytest.mark.parametrize(
    "words",
    ["status", "status --json", "metrics", "group list", "completions zsh", "man", "--help"],
)
def test_a_closed_pipe_is_no_error(machine, words):
    reader, writer = os.pipe()
    os.close(reader)
    environment = machine.environment(shim=False)
    with open(writer) as closed:
        command = [COMMAND, *words.split()]
        ended = subprocess.run(command, env=environment, stdout=closed, stderr=subprocess.PIPE)
    assert (ended.returncode, ended.stderr) == (0, b"")


@pytest.mark.parametrize("mistake", ['max = "lots"', "max = ", 'mxa = "1G"'])
def test_every_command_that_reads_the_configuration_names_its_mistake(cuota, machine, mistake):
    file = machine.config_home / "cuota/config.toml"
    file.parent.mkdir(parents=True)
    file.write_text(f"version = 1\n[groups.lab]\n{mistake}\n")
    groups = ["list", "list --json", "show", "set other --max 1G", "remove other"]
    others = ["status", "status --json", "metrics", "events", "trim /", "docker-args"]
    for command in [*others, *(f"group {words}" for words in groups)]:
        assert cuota(command).stderr.count(f"{file}:3:") == 1, command
    assert f"{file}:3:" in cuota.status()["problems"][0]


def test_a_min_that_adds_up_to_more_than_a_total_above_it_is_refused(cuota):
    cuota("group set lab --total-max 8G").ok()
    ended = cuota("group set lab/a --min 6G")
    assert ended.status == 1 and "12 GiB" in ended.stderr
    assert cuota.reserved() == [0, 0]
    cuota("group set lab/a --min 4G").ok()
    assert cuota.reserved() == [4096, 4096]
