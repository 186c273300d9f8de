import re
import subprocess

import pytest

from cli.support import CONTEXT
from harness.machine import MIB, SHIM
from harness.waiting import eventually


@pytest.fixture(autouse=True)
def small_machine(machine):
    machine.env.update(CUSIM_DEVICES="1GiB", CUOTA_IDLE_TRIM="1h")


def used(cuota):
    return cuota.status()["devices"][0]["used_bytes"] // MIB


@pytest.mark.parametrize("target", ["process", "job", "group"])
def test_trim_empties_the_caches_of_its_target_and_no_other(cuota, target):
    job, other = cuota.start("--group lab/a"), cuota.tenant()
    job.take(200).do("free")
    other.take(100).do("free")
    name = {"process": job.do("pid"), "job": job.pid, "group": "lab"}[target]
    assert "gave back 200 MiB, holds 64 MiB" in cuota("trim", name).ok().stdout
    assert used(cuota) == 100 + 2 * CONTEXT


@pytest.mark.parametrize("target", ["1", "nowhere"])
def test_an_unknown_target_is_an_error(cuota, target):
    ended = cuota("trim", target)
    assert ended.status == 1 and target in ended.stderr


def test_a_stopped_process_is_reported_and_not_waited_for(cuota):
    stopped = cuota.tenant().take(10)
    stopped.stop()
    ended = cuota("trim --timeout 500ms", stopped.pid)
    assert ended.status == 1 and "no answer" in ended.stderr


def test_compact_returns_fragmented_memory_and_status_shows_it(cuota):
    tenant = cuota.tenant(CUOTA_POOL="movable").take(2, 300)
    tenant.do("free 8")
    cuota("trim", tenant.pid).ok()
    before = used(cuota)
    assert re.search(r"moved \d+ MiB, gave back \d+ MiB", cuota("compact", tenant.pid).ok().stdout)
    assert used(cuota) < before - 100
    moves = cuota.status()["processes"][0]["relocation"]
    assert moves["moved_bytes"] > 0 and moves["returned_bytes"] > 0 and moves["pauses"] > 0
    assert tenant.do("check") == "ok"


def test_suspend_frees_the_device_and_resume_needs_room(cuota):
    tenant = cuota.tenant(CUOTA_POOL="movable").take(20, 20)
    said = cuota("suspend", tenant.pid).ok().stdout
    assert re.search(r"4\d\d MiB is on the host, and 64 MiB stays\n  64 MiB is contexts", said)
    assert used(cuota) == CONTEXT
    (process,) = cuota.status()["processes"]
    assert process["suspended"] and process["evicted_bytes"] >= 400 * MIB
    assert f"cuota_evicted_bytes {process['evicted_bytes']}\n" in cuota("metrics").stdout
    assert "suspended" in cuota("status").stdout

    neighbour = cuota.tenant().take(800)
    ended = cuota("resume", tenant.pid)
    assert ended.status == 1 and "no room" in ended.stderr
    neighbour.finish()
    assert "resumed" in cuota("resume", tenant.pid).ok().stdout
    assert used(cuota) >= 400 + CONTEXT
    assert tenant.do("check") == "ok"


def test_suspend_reports_what_the_host_had_no_room_for(cuota):
    tenant = cuota.tenant(CUOTA_POOL="movable", CUOTA_HOST_MAX="100M").take(20, 20)
    ended = cuota("suspend", tenant.pid)
    assert ended.status == 1
    assert re.search(r"partly suspended(.|\n)*could not move: .*CUOTA_HOST_MAX", ended.stderr)
    assert tenant.do("check") == "ok"


def test_suspend_shows_progress_on_a_terminal(cuota, terminal):
    # So slow that no pause of a busy machine can skip the whole move.
    slow = "cuMemUnmap=1000000"
    tenant = cuota.tenant(CUOTA_POOL="movable", CUSIM_LATENCY=slow).take(20, 20)
    eventually(lambda: cuota.status()["processes"][0]["evictable_bytes"] >= 400 * MIB)
    terminal.type(f"cuota suspend {tenant.pid}")
    terminal.wait_for_match(r"moving to the host .* [1-3]?\d\d\.\d+ MiB of 4")
    tenant.process.kill()
    assert "moving to the host" not in terminal.wait_for("it has ended")


@pytest.mark.parametrize("command", ["suspend", "compact"])
def test_without_a_checkpoint_the_native_pool_cannot_move_and_is_told_what_can(cuota, command):
    ended = cuota(command, cuota.tenant(CUSIM_DRIVER_VERSION=12040).take(10).pid)
    assert ended.status == 1 and "CUOTA_POOL=movable" in ended.stderr


def test_the_default_pool_is_suspended_whole_and_its_charge_follows(cuota):
    tenant = cuota.tenant().take(10)
    assert "74 MiB is on the host, and nothing stays" in cuota("suspend", tenant.pid).ok().stdout
    [process] = cuota.status()["processes"]
    assert (process["held_bytes"], process["checkpointed"], process["suspended"]) == (0, True, True)
    cuota("trim", tenant.pid).ok()
    assert "74 MiB moved back" in cuota("resume", tenant.pid).ok().stdout
    assert tenant.do("check") == "ok"


def test_a_restore_breaks_no_reservation_and_no_limit(cuota):
    tenant = cuota.tenant(CUOTA_GROUP="lab").take(10)
    cuota("suspend", tenant.pid).ok()
    for group, limit, size in ("lab", "--max", "70MiB"), ("other", "--min", "95%"):
        cuota("group", "set", group, limit, size).ok()
        ended = cuota("resume", tenant.pid)
        assert ended.status == 1 and "no room" in ended.stderr and "is safe" in ended.stderr
        cuota("group", "remove", group).ok()
    assert tenant.do("check") == "ok"


def test_unified_memory_cannot_be_suspended(cuota):
    tenant = cuota.tenant(CUOTA_POOL="movable", CUSIM_INTEGRATED=1).take(10)
    ended = cuota("suspend", tenant.pid)
    assert ended.status == 1 and "the host's own" in ended.stderr


def test_suspend_fails_when_nothing_moved(cuota):
    tenant = cuota.tenant(CUOTA_POOL="movable", CUOTA_GROUP="lab")
    tenant.do("pid")
    ended = cuota("suspend", tenant.pid)
    assert (ended.status, ended.stdout) == (1, "")
    assert "not suspended" in ended.stderr and "64 MiB is contexts" in ended.stderr
    cuota("group set empty --max 1G").ok()
    assert cuota("suspend empty").status == 1


def test_a_process_that_runs_from_host_pages_is_not_shown_as_suspended(cuota):
    def state():
        return re.search(rf"{tenant.pid} .* (running|suspended|evicted) ", cuota("status").stdout)[
            1
        ]

    tenant = cuota.tenant(CUOTA_POOL="movable", CUOTA_WAKE_TIMEOUT="100ms").take(20, 20)
    assert state() == "running"
    cuota("suspend", tenant.pid).ok()
    assert state() == "suspended"
    cuota.tenant().take(800)
    assert tenant.do("check") == "ok"
    eventually(lambda: state() == "evicted")
    assert not cuota.status()["processes"][0]["suspended"]


def test_a_library_that_has_no_device_open_pins_nothing(cuota, machine):
    library = machine.folder / "libibverbs.so.1"
    subprocess.run(["cc", "-shared", "-x", "c", "/dev/null", "-o", library], check=True)
    tenant = cuota.tenant(CUOTA_POOL="movable", LD_PRELOAD=f"{SHIM}:{library}").take(20)
    assert "20 MiB is on the host" in cuota("suspend", tenant.pid).ok().stdout


def test_the_library_that_may_pin_memory_is_named(cuota, machine):
    library = machine.folder / "libnvcuvid.so.1"
    subprocess.run(["cc", "-shared", "-x", "c", "/dev/null", "-o", library], check=True)
    tenant = cuota.tenant(CUOTA_POOL="movable", LD_PRELOAD=f"{SHIM}:{library}").take(20)
    ended = cuota("suspend", tenant.pid)
    assert ended.status == 1 and "libnvcuvid.so.1 may have pinned" in ended.stderr
    assert "libnvcuvid.so.1 may have pinned" in cuota("status").ok().stdout
