"""cuota compact, suspend and resume, and what status and metrics then show."""

import os
import re
import shutil
import subprocess

import pytest

from harness.machine import COMMAND, MIB


def test_compact_gives_sparse_pages_back_and_status_has_the_figures(site, driver):
    # With less to spare, pressure would have the housekeeper trim the empty pages first.
    site.env["CUSIM_DEVICES"] = "256MiB"
    tenant = site.tenant(CUOTA_GROUP="lab", CUOTA_IDLE_TRIM="600s").do("fragment 56")
    held = tenant["on_device"]
    assert held >= 112 * MIB

    said = site.cuota("compact", "lab").ok().stdout

    assert tenant["on_device"] == 14 * MIB
    assert f"gave back {(held >> 20) - 14} MiB, holds 14 MiB" in said
    moves = site.status_of(tenant)["relocation"]
    assert 0 < moves["moved_bytes"] == tenant["moved"] <= 14 * MIB
    assert moves["returned_bytes"] > moves["moved_bytes"]
    assert (moves["pauses"], moves["sparse_bytes"], moves["obstacle"]) == (1, 0, None)
    assert moves["longest_pause_seconds"] > 0
    moved, returned = (moves[figure] >> 20 for figure in ("moved_bytes", "returned_bytes"))
    row = rf"{tenant.pid} .* {moved} MiB +{returned} MiB +1 "
    assert re.search(row, site.cuota("status").ok().stdout)
    tenant.finish()


def test_suspend_and_resume_move_everything_and_show_the_host_memory(site, driver):
    tenant = site.tenant().do("hold 16", "hold 8", "work")

    assert "24 MiB is on the host" in site.cuota("suspend", tenant.pid).ok().stdout
    assert tenant["on_device"] == 0
    status = site.status_of(tenant)
    assert (status["suspended"], status["evicted_bytes"]) == (True, 24 * MIB)
    assert status["held_bytes"] == 0
    assert re.search(rf"evicted_bytes\S* {24 * MIB}\n", site.cuota("metrics").ok().stdout)

    assert "24 MiB moved back" in site.cuota("resume", tenant.pid).ok().stdout
    assert (tenant["on_device"], tenant["host_used"], tenant["suspended"]) == (24 * MIB, 0, 0)
    tenant.finish()


def test_suspending_a_group_leaves_other_groups_alone(site):
    inside = [site.tenant(CUOTA_GROUP=path).do("hold 8") for path in ("lab", "lab/a")]
    outside = site.tenant(CUOTA_GROUP="labs").do("hold 8")
    site.cuota("suspend", "lab").ok()
    assert [tenant["evicted"] for tenant in (*inside, outside)] == [8 * MIB, 8 * MIB, 0]
    for tenant in (*inside, outside):
        tenant.finish()


def test_suspend_says_what_had_to_stay_and_why(site):
    site.env["CUSIM_CONTEXT_COST"] = "4MiB"
    tenant = site.tenant().do("hold 8", "export", "hold 16")
    said = site.cuota("suspend", tenant.pid).ok().stdout
    assert "16 MiB is on the host, and 12 MiB stays" in said
    assert "8 MiB is shared with another process" in said
    assert "4 MiB is contexts" in said
    assert site.status_of(tenant)["relocation"]["obstacle"] == "guarded"
    tenant.finish()


def test_suspend_stops_at_the_bound_on_host_memory_and_names_it(site):
    tenant = site.tenant(CUOTA_HOST_MAX="8MiB").do("hold 8", "hold 8")
    outcome = site.cuota("suspend", tenant.pid)
    assert outcome.status != 0
    assert "8 MiB is on the host" in outcome.stderr and "CUOTA_HOST_MAX" in outcome.stderr
    tenant.finish()


def test_resume_without_room_says_so_and_loses_nothing(site, driver):
    sleeper = site.tenant().do("hold 64", "suspend")
    other = site.tenant().do("hold 100")

    outcome = site.cuota("resume", sleeper.pid)

    assert outcome.status != 0
    assert "no room" in outcome.stderr and "64 MiB on the host is safe" in outcome.stderr
    assert sleeper["on_device"] == 0
    other.finish()
    site.cuota("resume", sleeper.pid).ok()
    assert site.status_of(sleeper)["relocation"]["obstacle"] is None
    sleeper.finish()


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        (
            {"CUOTA_POOL": "native", "CUSIM_DRIVER_VERSION": 12040},
            "start it with CUOTA_POOL=movable",
        ),
        ({"CUSIM_INTEGRATED": 1}, "memory is the host's own"),
    ],
)
def test_what_cannot_be_suspended_is_told_why(site, variables, reason):
    site.env.update(variables)
    tenant = site.tenant().do("hold 8")
    outcome = site.cuota("suspend", tenant.pid)
    assert outcome.status != 0
    assert "cannot be suspended" in outcome.stderr and reason in outcome.stderr
    assert tenant["on_device"] == 8 * MIB
    tenant.finish()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as another user")
def test_another_user_may_not_suspend_a_process(site):
    folder = site.machine.folder
    folder.chmod(0o755)
    site.machine.state_dir.mkdir()
    site.machine.state_dir.chmod(0o1777)
    tenant = site.tenant().do("hold 8")

    def as_another_user(request):
        return subprocess.run(
            [shutil.copy(COMMAND, folder), request, str(tenant.pid)],
            env=site.machine.environment(shim=False),
            user=54321,
            capture_output=True,
            text=True,
        )

    assert as_another_user("trim").returncode == 0
    refused = as_another_user("suspend")
    assert refused.returncode != 0
    assert "only its own user or root" in refused.stderr
    assert tenant["evicted"] == 0
    site.cuota("suspend", tenant.pid).ok()
    assert tenant["evicted"] == 8 * MIB
