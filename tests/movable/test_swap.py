"""CUOTA_SWAP_MAX and `cuota run --swap`, on a device of 128 MiB."""

import re

import pytest

from harness.machine import MIB
from harness.waiting import eventually


@pytest.fixture(autouse=True)
def default_pool(site):
    site.env["CUOTA_POOL"] = None


def messages(tenant):
    return tenant.process.communicate()[1]


def test_a_job_goes_past_its_limit_by_the_swap_and_no_further(site):
    tenant = site.job("--max", "32MiB", "--swap", "32 mib", "--summary")
    assert tenant.told() == (64, 64)
    tenant.do("hold 48", "hold 8", "work")
    assert (tenant["on_device"], tenant["host_used"], tenant.told()) == (
        32 * MIB,
        24 * MIB,
        (8, 64),
    )
    status = site.status_of(tenant)
    assert (status["swapped_bytes"], status["refusals"]) == (24 * MIB, 0)
    assert re.search(rf"{tenant.pid} .* swapping", site.cuota("status").ok().stdout)
    assert tenant.is_refused("hold 10")
    tenant.do("hold 8", "work")
    said = messages(tenant)
    assert "is limited to 32 MiB" in said and "24 MiB of its swap of 32 MiB is in use" in said
    assert "up to 32 MiB more was in swap on the host, which cost speed" in said


def test_pages_come_to_the_device_as_room_appears(site):
    neighbours = [site.tenant().do(f"hold {mib}") for mib in (32, 64)]
    tenant = site.tenant(CUOTA_SWAP_MAX="64MiB").do("hold 32", "hold 56")
    assert tenant["evicted"] == 56 * MIB
    neighbours[0].finish()
    eventually(lambda: 0 < tenant.do("work")["evicted"] < 56 * MIB)
    neighbours[1].finish()
    eventually(lambda: tenant.do("work")["evicted"] == 0)
    assert tenant["host_used"] == 0


def test_pooled_pages_make_way_for_memory_that_must_be_on_the_device(site):
    tenant = site.tenant(CUOTA_MAX="32MiB", CUOTA_SWAP_MAX="16MiB").do("hold 32", "pitched 8")
    assert 8 * MIB <= tenant["evicted"] <= 16 * MIB
    assert tenant.is_refused("pitched 10")
    assert tenant["evicted"] <= 16 * MIB
    tenant.finish()


@pytest.mark.parametrize("turns", [0, 1])
def test_a_process_with_swap_wakes_without_waiting_for_room_that_it_never_had(site, turns):
    site.env.update(CUOTA_MAX="32MiB", CUOTA_SWAP_MAX="32MiB", CUOTA_WAKE_TIMEOUT="1h")
    tenant = site.tenant(CUOTA_TURNS=turns).do("hold 48", "suspend")
    assert tenant["on_device"] == 0
    assert tenant.do("work")["on_device"] >= 24 * MIB


def test_a_full_host_is_a_refusal_with_nothing_lost(site):
    site.env.update(CUOTA_MAX="32MiB", CUOTA_SWAP_MAX="32MiB", CUOTA_HOST_MAX="8MiB")
    tenant = site.tenant().do("hold 36")
    assert tenant.is_refused("hold 16")
    assert tenant["host_used"] <= 8 * MIB
    tenant.do("work")
    assert "CUOTA_HOST_MAX" in messages(tenant)


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"CUSIM_DRIVER_VERSION": 11080}, "the driver makes no host-backed pages"),
        ({"CUSIM_NUMA_DENIED": 1}, "the driver makes no host-backed pages"),
        ({"CUOTA_POOL": "native"}, "it needs CUOTA_POOL=movable"),
    ],
)
def test_where_there_can_be_no_swap_the_program_is_told_at_the_start(site, variables, reason):
    tenant = site.tenant(CUOTA_SWAP_MAX="32MiB", **variables)
    assert f"device 0 has no swap, because {reason}" in tenant.process.stderr.readline()
    assert tenant.told() == (128, 128)


def test_a_swap_without_a_unit_is_taken_for_a_mistake(site):
    outcome = site.cuota("run", "--swap", "512", "--", "true")
    assert outcome.status != 0 and "a size takes a unit" in outcome.stderr
