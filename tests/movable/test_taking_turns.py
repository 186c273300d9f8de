"""Programs under CUOTA_TURNS on a device of 32 MiB. Each checks all its bytes whenever it works."""

import os
import re
import signal

import pytest

from harness.machine import MIB
from harness.waiting import eventually


@pytest.fixture(autouse=True)
def turns(site):
    site.env.update(CUSIM_DEVICES="32MiB", CUOTA_TURNS=1, CUOTA_POOL=None)


@pytest.fixture(params=["pages", "checkpoint"])
def way(request, site):
    if request.param == "checkpoint":
        site.env["CUOTA_POOL"] = "native"
    return request.param


def turn(site, tenant):
    return site.status_of(tenant)["turn"]["state"]


def test_two_that_do_not_fit_alternate_and_each_is_told_the_whole_device(site, way):
    first = site.tenant().do("hold 20")
    second = site.job("--turns", CUOTA_TURNS=None)
    assert second.told() == (32, 32)
    second.do("hold 20")
    for tenant in (first, second) * 3:
        tenant.do("work")
        assert tenant["evicted"] == 0
    assert turn(site, first) == "moved-out"
    assert 8 * MIB <= first["evicted"] <= (10 if way == "pages" else 20) * MIB
    assert sum(process["refusals"] for process in site.processes()) == 0


def test_an_old_driver_takes_turns_too(site):
    site.env["CUSIM_DRIVER_VERSION"] = 11080
    for tenant in [site.tenant().do("hold 20") for _ in range(2)]:
        tenant.finish()


def test_memory_outside_the_pool_and_contexts_give_way_by_checkpoint(site):
    site.env.update(CUSIM_CONTEXT_COST="4MiB", CUOTA_CONTEXT_SIZE="4MiB")
    first = site.tenant().do("hold 4", "pitched 20")
    second = site.tenant().do("hold 28")
    assert site.status_of(first)["checkpointed"]
    for tenant in (first, second, first):
        tenant.do("work")


def test_those_that_fit_together_never_move(site):
    tenants = [site.tenant().do("hold 10", "busy") for _ in range(3)]
    for tenant in tenants:
        tenant.stop_working()
        assert tenant["moved"] == 0


def test_the_longest_idle_is_moved_out(site):
    old, recent = site.tenant().do("hold 12"), site.tenant().do("hold 12")
    eventually(lambda: turn(site, old) == "idle")
    recent.do("work")
    site.tenant().do("hold 12")
    assert (old["evicted"] > 0, recent["moved"]) == (True, 0)


def test_busy_ones_all_get_slices(site, way):
    site.env["CUOTA_TURN_SLICE"] = "100ms"
    tenants = [site.tenant().do("hold 20", "busy") for _ in range(3)]
    for tenant in tenants * 2:
        eventually(lambda t=tenant: turn(site, t) == "waiting")
        eventually(lambda t=tenant: turn(site, t) == "has-gpu")
    for tenant in tenants:
        tenant.stop_working()


def test_several_that_grow_at_once_all_get_there(site, way):
    site.env["CUOTA_TURN_SLICE"] = "0s"
    tenants = [site.tenant() for _ in range(3)]
    orders = ["hold 2", "work"] * 14
    for tenant in tenants:
        tenant.tell("\n".join(orders))
    for tenant in tenants:
        assert [tenant.hear() for _ in orders] == ["CUDA_SUCCESS"] * len(orders)


def hog_and_waiter(site, **variables):
    """One that is busy within a long slice, and one that waits for it."""
    site.env.update(CUOTA_TURN_SLICE="1h", **variables)
    waiter = site.tenant().do("hold 20")
    hog = site.tenant().do("hold 20", "busy")
    waiter.tell("work")
    eventually(lambda: turn(site, waiter) == "waiting")
    return hog, waiter


def test_status_shows_who_has_the_gpu_and_who_waits(site):
    hog, waiter = hog_and_waiter(site)
    eventually(lambda: site.status_of(waiter)["turn"]["needs_bytes"] >= 8 * MIB)
    shown = site.cuota("status").ok().stdout
    assert re.search(rf"{hog.pid} +0 +has the GPU for \w+ more", shown), shown
    assert re.search(rf"{waiter.pid} +0 +has waited \w+ for \d+ MiB", shown), shown
    hog.stop_working()
    waiter.succeeds()


def test_a_holder_that_is_killed_frees_the_waiter(site, way):
    hog, waiter = hog_and_waiter(site)
    hog.kill()
    waiter.succeeds()
    assert waiter["device_used"] == 20 * MIB


def test_past_the_deadline_the_waiter_for_a_stopped_holder_runs_from_the_host(site):
    hog, waiter = hog_and_waiter(site, CUOTA_WAKE_TIMEOUT="200ms")
    os.kill(hog.pid, signal.SIGSTOP)
    waiter.succeeds()
    assert waiter["evicted"] > 0
    assert waiter.is_refused("hold 20")
    os.kill(hog.pid, signal.SIGCONT)
    hog.stop_working()


def test_a_waiter_that_is_stopped_is_passed_over(site):
    hog, waiter = hog_and_waiter(site)
    os.kill(waiter.pid, signal.SIGSTOP)
    hog.stop_working()
    site.tenant().do("hold 16").finish()
    os.kill(waiter.pid, signal.SIGCONT)
    waiter.succeeds()
    hog.finish()


@pytest.mark.parametrize("side", ["leaving", "coming"])
@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGSTOP])
def test_a_signal_during_a_switch_harms_nobody_else(site, way, side, sent):
    """The simulator's count of calls places the signal, at another step in each round."""
    site.env.update(
        CUOTA_TURN_SLICE="0s", CUSIM_LATENCY="cuMemMap,cuMemUnmap,cuMemRelease,cuCheckpoint*=2000"
    )
    survivor = site.tenant().do("hold 20")
    # A checkpoint takes one call fewer each way than a page does.
    for steps in range(1, (4 if side == "leaving" else 5) - (way == "checkpoint")):
        victim = site.tenant().do("hold 20")
        if side == "coming":
            survivor.do("work")
            # Even its answer, for which it asks the driver for a name, may bring it back.
            victim.tell(f"signal_after {steps * 100 + sent}\nwork")
        else:
            victim.do(f"signal_after {steps * 100 + sent}")
            survivor.tell("work")
        os.waitid(os.P_PID, victim.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        if sent == signal.SIGSTOP:
            os.kill(victim.pid, signal.SIGCONT)
            if side == "coming":
                victim.succeeds()
                victim.succeeds()
        if side == "leaving":
            survivor.succeeds()
        if sent == signal.SIGSTOP:
            victim.finish()
        else:
            victim.process.wait()
        survivor.do("work")
        assert (survivor["device_used"], survivor["evicted"]) == (20 * MIB, 0)
        assert [process["held_bytes"] for process in site.processes()] == [20 * MIB]


def test_a_reservation_holds_against_turn_takers(site):
    owner = site.job("--reserve", "16MiB", "--turns").do("hold 16")
    other = site.tenant()
    assert other.told()[0] == 16
    assert other.is_refused("hold 20")
    other.do("hold 16")
    assert owner["moved"] == 0


def test_turns_are_taken_under_a_group_limit_too(site):
    site.group("lab", "--max", "12MiB")
    outside = site.tenant().do("hold 16")
    inside = [site.tenant(CUOTA_GROUP="lab").do("hold 10") for _ in range(2)]
    for tenant in inside:
        tenant.do("work")
    assert outside["moved"] == 0
    assert inside[0].is_refused("hold 4")


def test_one_that_takes_no_turns_is_left_alone(site):
    other = site.tenant(CUOTA_TURNS=None, CUOTA_POOL="movable").do("hold 20")
    assert site.tenant().is_refused("hold 20")
    assert other["moved"] == 0


def test_a_full_host_is_a_refusal_with_nothing_lost(site, way):
    holder = site.tenant(CUOTA_HOST_MAX="4MiB").do("hold 20")
    assert site.tenant().is_refused("hold 20")
    assert holder["host_used"] <= 4 * MIB
    holder.finish()
