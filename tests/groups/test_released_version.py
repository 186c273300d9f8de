"""Processes of the released version and of today's, in one group on one ledger."""

import fcntl
import json
import os
import shutil
import subprocess

import pytest

from harness.machine import COMMAND, MIB, ROOT, SHIM
from harness.waiting import eventually

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(1800)]

RELEASED = "ad154d1"
BUILT = ROOT / "target" / RELEASED
PRODUCTS = ["libcuota.so", "cuota"]


def build():
    """Builds the released library and command into BUILT, from this repository's history."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        pytest.skip(f"commit {RELEASED} is not in this copy of the repository")
    source = BUILT / "source"
    source.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x"], cwd=source, input=archive.stdout, check=True)
    # No test here is timed, so the quickest build will do.
    quick = {"CARGO_PROFILE_RELEASE_OPT_LEVEL": "0", "CARGO_PROFILE_RELEASE_LTO": "off"}
    cargo = "cargo build --release --locked --target-dir target -p cuota-shim -p cuota"
    subprocess.run(cargo.split(), cwd=source, env=os.environ | quick, check=True)
    for name in PRODUCTS:
        (source / "target/release" / name).replace(BUILT / name)
    shutil.rmtree(source)


@pytest.fixture(scope="module")
def versions():
    """The library and the command of each version."""
    BUILT.mkdir(parents=True, exist_ok=True)
    with (BUILT / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not all((BUILT / name).exists() for name in PRODUCTS):
            build()
    return {"released": [BUILT / name for name in PRODUCTS], "today": [SHIM, COMMAND]}


@pytest.fixture(params=["released-today", "today-released"])
def pair(request, versions):
    """Repeats a test with each version in each part."""
    return [versions[name] for name in request.param.split("-")]


def test_the_limit_holds_exactly_and_each_status_shows_both(lab, pair):
    (first_library, first_command), (second_library, second_command) = pair
    lab.machine.run([first_command, "group", "set", "lab", "--max", "100MiB"], shim=False).ok()
    first = lab.member(LD_PRELOAD=first_library, CUOTA_GROUP="lab").run("alloc 60")
    second = lab.member(LD_PRELOAD=second_library, CUOTA_GROUP="lab")
    assert [second.ask("alloc 42"), second.ask("alloc 40")] == ["refused", "ok"]
    assert [first.ask("alloc 2"), second.ask("alloc 2")] == ["refused", "refused"]
    assert lab.watcher().ask("true_peak 0") == "100"

    def shown(command):
        status = json.loads(lab.machine.run([command, "status", "--json"], shim=False).ok().stdout)
        assert status["problems"] == []
        return {
            process["pid"]: (process["group"], process["held_bytes"], process["live_bytes"])
            for process in status["processes"]
        }

    expected = {
        first.process.pid: ("lab", 60 * MIB, 60 * MIB),
        second.process.pid: ("lab", 40 * MIB, 40 * MIB),
    }
    # Live memory is published a few times a second.
    eventually(lambda: shown(first_command) == shown(second_command) == expected)
    first.kill()
    second.run("alloc 60")


def test_a_variables_limit_is_shared_and_a_cache_yields(lab, pair):
    (first_library, _), (second_library, _) = pair
    group = {"CUOTA_GROUP": "lab", "CUOTA_IDLE_TRIM": "never"}
    first = lab.member(LD_PRELOAD=first_library, **group, CUOTA_GROUP_MAX="100MiB")
    first.run("alloc 16", "free")
    assert lab.watcher().ask(f"true_use 0 {first.process.pid}") != "0"
    second = lab.member(LD_PRELOAD=second_library, **group)
    assert [second.ask("alloc 100"), second.ask("alloc 2")] == ["ok", "refused"]


def test_the_release_reads_a_reservation_with_todays_times(lab, versions):
    library, command = versions["released"]
    flags = ["--max", "100MiB", "--min", "40MiB", "--expires", "1d"]
    lab.machine.run([COMMAND, "group", "set", "lab", *flags], shim=False).ok()
    member = lab.member(LD_PRELOAD=library, CUOTA_GROUP="lab")
    assert [member.ask("alloc 100"), member.ask("alloc 2")] == ["ok", "refused"]
    lab.member(CUOTA_MAX="2MiB", CUOTA_OBSERVE_ONLY=1, CUOTA_CONTAINER="new").run("alloc 4")
    status = json.loads(lab.machine.run([command, "status", "--json"], shim=False).ok().stdout)
    assert status["problems"] == [] and len(status["processes"]) == 2
    assert max(here["min_bytes"] for here in status["groups"][1]["devices"]) == 40 * MIB
    assert lab.machine.run([command, "events"], shim=False).ok().stdout.count("\n") == 1


def test_racing_processes_of_both_versions_never_pass_the_limit(lab, versions):
    group = {"CUOTA_GROUP": "lab", "CUOTA_GROUP_MAX": "100MiB", "CUOTA_POOL": "off"}
    libraries = [library for library, _ in versions.values()] * 2
    members = [lab.member(LD_PRELOAD=library, **group, CUOTA_QUIET=1) for library in libraries]
    for _ in range(30):
        for member in members:
            member.tell("alloc 60")
        replies = [member.reply() for member in members]
        assert sorted(replies) == ["ok", "refused", "refused", "refused"]
        members[replies.index("ok")].run("free")
    assert lab.watcher().ask("true_peak 0") == "60"


def test_jobs_of_both_versions_wait_in_one_queue(machine, pair):
    (_, first), (_, second) = pair
    order, run = machine.folder / "order", ["run", "--wait", "--reserve", "8G", "--device", "0"]
    holder = machine.spawn([first, *run, "sh", "-c", "echo; exec cat"], shim=False)
    holder.stdout.readline()
    waiters = []
    for place, command in enumerate([first, second, first, first], 1):
        waiters.append(
            machine.spawn([command, *run, "sh", "-c", f"echo {place} >> {order}"], shim=False)
        )
        assert f"number {place} in the queue" in waiters[-1].stderr.readline()
    holder.communicate()
    assert [waiter.wait() for waiter in waiters] == [0] * 4
    assert order.read_text().split() == ["1", "2", "3", "4"]
