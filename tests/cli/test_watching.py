import json
import os
import re
import select
import shutil
import subprocess

import pytest

from cli.support import CONTEXT, TENANT, Running
from harness.machine import GIB, MIB, SHIM
from harness.waiting import eventually

HOSTILE = ['a"b', "back\\slash\\", 'x",evil="1"} 9 #', "$(touch x)`y`;", "実験 🙂", "{a=b}", "\\n"]
ESCAPES = "\x1b[2J\x1b]0;title\x07\nnext"


@pytest.fixture
def busy(cuota):
    """A reserved job, a program outside cuota, and a waiter."""
    cuota("group set lab --max 7GiB").ok()
    job = cuota.start("--reserve 4G --device 0 --group lab", CUOTA_IDLE_TRIM="1h")
    job.take(1024).take(256).do("free 2")
    stranger = cuota.tenant(shim=False, CUDA_VISIBLE_DEVICES=1).take(3072 - CONTEXT)
    return job, stranger, cuota.queue("--reserve 6G")


def test_status_gives_devices_groups_processes_outsiders_and_the_queue(cuota, busy):
    job, stranger, waiter = busy
    status = eventually(lambda: (now := cuota.status())["processes"][0]["cached_bytes"] and now)
    held = (1280 + CONTEXT) * MIB
    figures = ["used", "outside", "unused_reserved", "available"]
    assert [[device[f"{name}_bytes"] for name in figures] for device in status["devices"]] == [
        [held, 0, 4 * GIB - held, 4 * GIB],
        [3 * GIB, 3 * GIB, 0, 5 * GIB],
    ]
    (lab,) = (group["devices"][0] for group in status["groups"] if group["name"] == "lab")
    assert (lab["current_bytes"], lab["max_bytes"]) == (held, 7 * GIB)
    (process,) = status["processes"]
    assert process["pid"] == int(job.do("pid"))
    assert (process["cached_bytes"], process["peak_bytes"]) == (256 * MIB, held)
    assert process["live_bytes"] == held - 256 * MIB
    assert process["relocation"]["obstacle"] == "native-pool"
    assert [(other["pid"], other["gpu"]) for other in status["outside"]] == [(stranger.pid, 1)]
    assert [(entry["place"], entry["pid"]) for entry in status["queue"]] == [(1, waiter.pid)]

    table = cuota("status").ok().stdout
    assert re.search(rf"{process['pid']} +{process['user']} +0 +1.31 GiB +1.06 GiB +256 MiB", table)
    assert re.search(rf"Queue\n.*\n1 +{waiter.pid} +\S+ +6 GiB", table)


def test_idle_time_grows_while_a_process_does_nothing(cuota):
    cuota.tenant().take(1)
    eventually(lambda: (cuota.status()["processes"][0]["idle_seconds"] or 0) > 1)


def test_the_command_reads_physical_figures_when_it_is_itself_under_a_limit(cuota):
    for variables in ({}, {"CUSIM_INTEGRATED": 1}):
        status = cuota.status(LD_PRELOAD=SHIM, CUOTA_MAX="1GiB", **variables)
        assert [device["total_bytes"] for device in status["devices"]] == [8 * GIB] * 2
        assert status["processes"] == []


def test_status_without_a_driver_says_so_and_shows_the_ledger(cuota):
    cuota.tenant().take(100)
    ended = cuota("status", CUSIM_FAIL="nvmlInit*@1+;cuInit@1+").ok()
    assert "no NVIDIA driver" in ended.stderr
    assert "164 MiB" in ended.stdout


def test_users_text_stays_text_wherever_it_is_shown(cuota):
    for name in HOSTILE:
        cuota("group set --max 1G", name).ok()
    job = cuota.start("--max 200M", *TENANT, "alloc 300", "sleep 300", ESCAPES)
    assert job.line() == "refused"
    for command in ("status", "group list", "group show", "events", "metrics", "trim /"):
        shown = cuota(command).ok().stdout
        assert not re.search("[\x07\x1b]|^next", shown, re.MULTILINE), command
    status = cuota.status()
    assert set(HOSTILE) <= {group["name"] for group in status["groups"]}
    assert status["processes"][0]["command"].endswith(ESCAPES)


@pytest.fixture
def hostile_metrics(cuota):
    for name in HOSTILE:
        cuota("group set --max 1G --total-max 2G", name).ok()
        cuota.tenant(CUOTA_GROUP=name, CUOTA_MAX="512M").take(36)
    return cuota("metrics").ok().stdout


def test_metrics_give_back_each_groups_name_and_figure(hostile_metrics):
    pattern = r'^cuota_group_current_bytes\{group=("(?:[^"\\]|\\.)*"),gpu="0",uuid="[^"]+"\} (\d+)$'
    found = re.findall(pattern, hostile_metrics, re.MULTILINE)
    expected = dict.fromkeys(HOSTILE, 100 * MIB) | {"/": 700 * MIB}
    assert {json.loads(name): int(value) for name, value in found} == expected


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
def test_promtool_accepts_the_metrics(hostile_metrics):
    check = ["promtool", "check", "metrics"]
    checked = subprocess.run(check, input=hostile_metrics, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_top_follows_the_machine_wide_and_narrow_and_restores_the_terminal(terminal, busy):
    job, stranger, waiter = busy
    terminal.type("cuota top -n 100ms; echo status $?")
    wide = terminal.wait_for("q quit")
    assert "GPU 0  1.31 GiB of 8 GiB used, 4 GiB available" in wide
    assert all(
        text in wide for text in ("CACHED", "█", "▒", "░", str(stranger.pid), str(waiter.pid))
    )
    job.take(2048)
    terminal.wait_for("▂▄")

    terminal.resize(44, 14)
    narrow = terminal.wait_for("more")
    assert "CACHED" not in narrow and str(waiter.pid) not in narrow
    terminal.press("End", "s")
    assert f"1  {waiter.pid}" in terminal.wait_for("sort: idle")
    terminal.press("q")
    assert "GPU 0" not in terminal.wait_for("status 0")


@pytest.mark.parametrize(("command", "last"), [("doctor", "was refused"), ("top", "q quit")])
@pytest.mark.parametrize(("setting", "is_coloured"), [("", True), ("NO_COLOR=1", False)])
def test_no_color_is_obeyed_on_a_terminal(terminal, command, last, setting, is_coloured):
    terminal.type(f"{setting} cuota {command}")
    terminal.wait_for(last)
    colours = re.findall(r"\x1b\[(?:\d+;)*(3[0-8]|9[0-7])[;m]", terminal.screen(styled=True))
    assert bool(colours) == is_coloured


def test_top_ends_with_its_terminal(terminal, machine):
    noted = machine.folder / "pid"
    terminal.type(f"sh -c 'echo $$ >{noted}; exec cuota top'")
    terminal.wait_for("q quit")
    with open(os.pidfd_open(int(noted.read_text())), "rb") as top:
        terminal.close()
        assert select.select([top], [], [], 60)[0]


def test_top_without_a_terminal_points_to_status(cuota):
    ended = cuota("top")
    assert ended.status == 2 and "cuota status" in ended.stderr


def test_events_keep_refusals_and_start_up_failures(cuota):
    refused = cuota.tenant(CUOTA_GROUP="lab", CUOTA_MAX="200M")
    assert refused.do("alloc 300") == "refused"
    assert cuota.tenant(CUOTA_MAX="lots").finish().status == 1
    events = json.loads(cuota("events --json").ok().stdout)["events"]
    assert [event["kind"] for event in events] == ["refusal", "startup-failure"]
    (line,) = cuota("events --group lab").ok().stdout.splitlines()
    assert re.match(rf"\d+-\d+-\d+ [\d:]+ refusal .*pid {refused.pid}.* 300 MiB", line)
    assert "CUOTA_MAX" in cuota("events -n 1").stdout


ACTIVE = "\x1b\x07\x7f\x9b\u202e\u2028\u2066"


def test_json_and_metrics_hold_no_character_that_a_terminal_acts_on(cuota, machine):
    program = machine.folder / f"a{ACTIVE}"
    program.symlink_to(TENANT[0])
    for shim in (True, False):
        Running(machine.spawn([program, *TENANT[1:]], shim=shim, CUOTA_MAX="200M")).do("alloc 300")
    for command in ("status --json", "status", "metrics", "events --json", "doctor", "trim /"):
        ended = cuota(command).ok()
        assert not set(ACTIVE) & set(ended.stdout + ended.stderr), command
    assert cuota.status()["outside"][0]["command"].startswith(str(program))


@pytest.mark.parametrize(
    "words",
    ["{}", "status {}", "run --{}", "run --max {} true", "run --device {} true", "run {}",
     "completions {}", "events -n {}", "top -n {}", "group set {} --max 1G", "group show {}",
     "trim {}", "config check {}", "replay {}", "setup --root {}", "man --dir /dev/null/{}"],
)  # fmt: skip
def test_a_mistaken_argument_is_repeated_as_text(cuota, words):
    typed = f"x\x1b[2J\nnext{ACTIVE}"
    ended = cuota("", *(word.format(typed) for word in words.split()), CLICOLOR_FORCE=1)
    unstyled = re.sub(r"\x1b\[[\d;]*m", "", ended.stdout + ended.stderr)
    assert ended.status != 0 and re.search(r"\[2J|cannot hold control", unstyled)
    assert not set(ACTIVE) & set(unstyled) and not re.search(r"^ *next", unstyled, re.MULTILINE)
