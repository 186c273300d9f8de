"""A process that has long been idle stops its rounds, and still does all that they did."""

import shutil
import time
from pathlib import Path

import pytest

from cli.support import CONTEXT, Cuota
from harness.machine import MIB
from harness.waiting import eventually

pytestmark = pytest.mark.slow


def sleeps_of_housekeeper(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    task = next(it for it in tasks if (it / "comm").read_text() == "cuota\n")
    return int((task / "status").read_text().split("\nvoluntary_ctxt_switches:")[1].split()[0])


def await_rest(tenant):
    """Awake, the housekeeper sleeps four times a second. At rest it does so every other second."""

    def is_resting():
        before = sleeps_of_housekeeper(tenant.pid)
        time.sleep(2)
        return sleeps_of_housekeeper(tenant.pid) - before <= 3

    eventually(is_resting)
    return tenant


@pytest.fixture
def cuota(machine):
    machine.env.update(CUSIM_DEVICES="1GiB", CUOTA_GROUP="lab", CUOTA_POOL="movable")
    return Cuota(machine)


def figures(cuota):
    return next(iter(cuota.status()["processes"]), {})


def test_it_answers_a_request_and_publishes_what_it_does_next(cuota):
    tenant = await_rest(cuota.tenant().take(100))
    cuota(f"trim {tenant.pid}").ok()
    await_rest(tenant).do("free")
    eventually(lambda: figures(cuota)["held_bytes"] == CONTEXT * MIB, seconds=30)


def test_it_writes_a_deleted_ledger_again(cuota, machine):
    tenant = await_rest(cuota.tenant().take(100))
    shutil.rmtree(machine.state_dir)
    eventually(lambda: figures(cuota).get("pid") == tenant.pid, seconds=30)


def test_it_meets_a_limit_that_is_lowered_in_a_file(cuota, machine):
    await_rest(cuota.tenant().take(100))
    (machine.config_home / "cuota").mkdir(parents=True)
    (machine.config_home / "cuota/config.toml").write_text('[groups.lab]\nmax = "100MiB"\n')
    eventually(lambda: figures(cuota)["evicted_bytes"] > 0, seconds=30)
