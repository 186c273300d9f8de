"""What root can see and do on a shared server, and what users cannot do to each other there."""

import contextlib
import fcntl

import pytest

from deploy.lab import CY, SERVICE
from deploy.sandbox import ANA, BO, first_line, held
from harness.waiting import eventually

SWEEP = f"@user{ANA}/sweep"


def shown(lab, user, prefix=""):
    return lab.shell(f"{prefix} watch", user).ok().stdout.split()


@pytest.mark.parametrize("table", ["users.default", "defaults"])
def test_root_and_services_see_the_device_and_jobs_see_their_limits(lab, table):
    lab.write("/etc/cuota/config.toml", f'[{table}]\nmax = "50%"\n')
    lab.shell("cuota setup").ok()
    assert held(lab.start("hold 1024", ANA)) == 1024
    lab.shell("cuota group set idle --min 1GiB").ok()
    assert shown(lab, 0) == shown(lab, SERVICE) == ["1088", "8192"]
    assert shown(lab, BO) == ["0", "4096"]
    assert shown(lab, 0, "CUOTA_NVML=limit") == shown(lab, 0, "cuota run --") == ["0", "4096"]
    assert shown(lab, SERVICE, "cuota run --max 1GiB --") == ["0", "1024"]
    assert shown(lab, 0, "CUDA_DEVICE_MEMORY_LIMIT=2g") == ["0", "2048"]
    assert lab.shell("hold 64", SERVICE).ok().stdout.split() == ["64", "4096"]


def test_a_service_that_is_given_a_limit_of_its_own_is_shown_that(lab):
    lab.write("/etc/cuota/config.toml", f'[users.{SERVICE}]\nmax = "1GiB"\n')
    lab.shell("cuota setup").ok()
    assert shown(lab, SERVICE) == ["0", "1024"]


def test_doctor_names_only_the_monitor_that_is_shown_a_limit(lab):
    lab.write("/etc/cuota/config.toml", '[users.default]\nmax = "50%"\n')
    lab.shell("cuota setup").ok()
    watchers = [("", ANA), ("", 0), ("", SERVICE), ("CUOTA_NVML=real", BO), ("cuota run --", CY)]
    for prefix, user in watchers:
        first_line(lab.start(f"{prefix} watch", user))
    [note] = [
        line for line in lab.shell("cuota doctor").ok().stdout.splitlines() if "monitors" in line
    ]
    assert "watch (pid" in note and f"the limit of user{ANA}" in note and "CUOTA_NVML=real" in note


def test_root_shows_changes_and_removes_a_users_group(lab):
    lab.shell("cuota setup").ok()
    lab.shell("cuota group set sweep --min 6GiB", ANA).ok()
    assert held(lab.shell("hold", BO)) == 1984
    assert "6 GiB" in lab.shell(f"cuota group show {SWEEP}").ok().stdout
    denied = lab.shell(f"cuota group remove {SWEEP}", BO)
    assert denied.status == 1 and f"only user{ANA} or root" in denied.stderr

    lab.shell(f"cuota group set {SWEEP} --min 1GiB --max 2GiB").ok()
    assert lab.reserved() == {SWEEP: 1024}
    assert held(lab.shell("CUOTA_GROUP=sweep hold", ANA)) == 1984
    # The file that root wrote is still its user's.
    lab.shell(f"cuota group set {SWEEP} --min 2GiB", ANA).ok()
    lab.shell(f"cuota group remove @{ANA}/sweep/").ok()
    assert held(lab.shell("hold", BO)) == held(lab.shell("CUOTA_GROUP=sweep hold", ANA)) == 8128

    for group, cause in {
        SWEEP: "has set nothing",
        f"@{CY}/x": "no groups",
        "@nobody-here/x": "no user",
    }.items():
        outcome = lab.shell(f"cuota group remove {group}")
        assert outcome.status != 0 and cause in outcome.stderr


def test_root_ends_a_reservation_from_a_users_configuration_file(lab):
    lab.shell("cuota setup").ok()
    lab.write(f"/var/home/{ANA}/.config/cuota/config.toml", '[groups.sweep]\nmin = "6GiB"\n')
    lab.shell("hold 0", ANA).ok()
    assert lab.reserved() == {SWEEP: 6144}
    assert "configuration file" in lab.shell(f"cuota group remove {SWEEP}").ok().stderr
    lab.shell("hold 0", ANA).ok()
    assert lab.reserved() == {}


def test_a_later_min_never_dilutes_another_users(lab):
    lab.shell("cuota setup").ok()
    lab.shell("cuota group set sweep --min 5GiB", BO).ok()
    assert "only 3 GiB" in lab.shell("cuota group set all --min 100%", ANA).ok().stderr
    lab.write("/var/tmp/cy.toml", '[groups.all]\nmin = "100%"\n')
    lab.shell("CUOTA_CONFIG=/var/tmp/cy.toml hold 0", CY)
    first_come = {f"@user{BO}/sweep": 5120, f"@user{ANA}/all": 3072, f"@user{CY}/all": 0}
    assert lab.reserved() == first_come
    assert held(lab.shell("CUOTA_GROUP=sweep hold", BO)) == 5120 - 64

    raised = lab.shell("cuota group set sweep --min 6GiB", BO)
    assert raised.status == 1 and f"3 GiB that user{ANA} has reserved" in raised.stderr
    assert lab.reserved() == first_come


def test_another_users_lock_keeps_nobody_from_joining_or_asking(lab):
    lab.write("/etc/cuota/config.toml", '[users.default]\nmax = "1GiB"\n')
    lab.shell("cuota setup").ok()
    running = lab.start("hold 256", ANA)
    assert held(running) == 256
    [pid] = [process["pid"] for process in lab.status()["processes"]]
    lab.shell("cuota trim /; cuota run -- true", ANA).ok()
    folder = lab.outside["/var/lib/cuota"] / f"user-{ANA}"
    # Any user can open these files for reading, which is all that such a lock takes.
    with contextlib.ExitStack() as files:
        for name in ("accounts", "tallies", "processes", "requests", "jobs"):
            # The running process has the first slot of the first three.
            start = 0 if name in ("requests", "jobs") else 2 << 32
            fcntl.lockf(files.enter_context((folder / name).open()), fcntl.LOCK_SH, 0, start)
        # A process that is stopped cannot move to a new file, and must still be counted.
        lab.shell(f"kill -STOP {pid}").ok()
        assert held(lab.start("cuota run -- hold", ANA)) == 1024 - 256 - 2 * 64
        assert len(lab.status()["processes"]) == 2
        lab.shell(f"kill -CONT {pid}").ok()
        eventually(
            lambda: sorted(it["held_bytes"] >> 20 for it in lab.status()["processes"]) == [320, 704]
        )
        eventually(lambda: lab.shell("cuota trim /", ANA).stdout.count("gave back") == 2)
