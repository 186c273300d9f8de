"""Either side of an eviction is killed, after so many of the borrower's calls that move memory."""

import random

import pytest

from harness.machine import COMMAND, MIB
from harness.waiting import eventually

# Moving 16 MiB, in pages of 8 MiB, takes this many calls.
CALLS = 18
SAMPLE = random.Random(9).sample(range(1, CALLS + 1), 3)
STEPS = [
    pytest.param(step, marks=[] if step in SAMPLE else pytest.mark.slow)
    for step in range(1, CALLS + 1)
]


@pytest.fixture
def borrower(site):
    site.env["CUSIM_DEVICES"] = "32MiB"
    site.group("owner", "--min", "32MiB", "--lend")
    # Slow calls, so that the kill lands near the chosen one.
    latency = "cuMemCreate,cuMemMap,cuMemSetAccess,cuMemcpyDtoD,cuMemUnmap,cuMemRelease=10000"
    borrower = site.tenant(CUSIM_LATENCY=latency).do("hold 8", "hold 8")
    site.await_figures(borrower)
    return borrower


def start_eviction(site, borrower, step):
    owner = site.tenant(CUOTA_GROUP="owner")
    borrower.do(f"watch {step}")
    owner.tell("hold 32")
    borrower.succeeds()
    return owner


def check_only_survivor_holds(site, survivor, size):
    survivor.do("work")
    assert (survivor["device_used"], survivor["host_used"]) == (size, 0)
    assert survivor["charged"] == size
    eventually(lambda: [each["held_bytes"] for each in site.processes()] == [size])


@pytest.mark.parametrize("step", STEPS)
def test_the_owner_gets_its_memory_when_the_borrower_is_killed(site, borrower, step):
    owner = start_eviction(site, borrower, step)
    borrower.kill()
    owner.succeeds()
    check_only_survivor_holds(site, owner, 32 * MIB)


@pytest.mark.parametrize("step", STEPS)
def test_the_borrower_keeps_its_bytes_when_the_owner_is_killed(site, borrower, step):
    start_eviction(site, borrower, step).kill()
    borrower.do("work")
    site.group("owner", "--min", "none")
    site.cuota("resume", borrower.pid).ok()
    check_only_survivor_holds(site, borrower, 16 * MIB)


@pytest.mark.parametrize("step", STEPS)
def test_a_process_killed_on_its_way_back_leaves_nothing(site, borrower, step):
    borrower.do("suspend", f"watch {step}")
    site.machine.spawn([COMMAND, "resume", borrower.pid], False)
    borrower.succeeds()
    borrower.kill()
    check_only_survivor_holds(site, site.tenant(CUOTA_GROUP="owner").do("hold 32"), 32 * MIB)
