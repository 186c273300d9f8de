"""Two programs that each need 70% of the GPU."""

import pytest

from harness.machine import MIB
from harness.waiting import eventually


@pytest.fixture(autouse=True)
def small_device(site):
    site.env["CUSIM_DEVICES"] = "20MiB"


def test_two_programs_take_a_hundred_turns_and_every_checksum_holds(site, driver):
    tenants = [site.tenant().do("hold 14", "suspend") for _ in range(2)]
    for _ in range(100 if driver == "host pages" else 10):
        for tenant in tenants:
            tenant.do("work")
            assert (tenant["device_used"], tenant["host_used"] <= 14 * MIB) == (14 * MIB, True)
            assert tenant["evicted"] == 0
            tenant.do("suspend")
    for tenant in tenants:
        tenant.finish()


def test_programs_that_suspend_when_idle_take_turns_by_themselves(site):
    site.env.update(CUOTA_SUSPEND_AFTER="300ms", CUOTA_WAKE_TIMEOUT="30s")
    first = site.tenant().do("hold 14")
    eventually(lambda: first["suspended"])
    second = site.tenant().do("hold 14")

    first.do("work")

    # There is room for the first while the last page of the second is still on its way.
    eventually(lambda: second["evicted"] == 14 * MIB)
    first.finish()
    second.finish()


def test_two_that_wake_together_do_not_each_get_half(site, driver):
    site.env.update(CUOTA_WAKE_TIMEOUT="30s", CUSIM_LATENCY="cuMemCreate=20000")
    tenants = [site.tenant().do("hold 14", "suspend") for _ in range(2)]
    for tenant in tenants:
        tenant.tell("work")
        tenant.tell("suspend")
    for tenant in tenants:
        assert [tenant.hear(), tenant.hear()] == ["CUDA_SUCCESS"] * 2
        # Out, back and out again: it has not run from the host.
        assert tenant["moved"] == 3 * 14 * MIB
