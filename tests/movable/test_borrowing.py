"""Owners take their memory back from borrowers, and lowered limits are met, by eviction."""

import time

import pytest

from harness.machine import MIB
from harness.waiting import eventually

MOVING = "cuMemcpyDtoH,cuMemcpyDtoD"


def test_an_owner_gets_its_full_min_back_and_bystanders_are_untouched(site):
    site.group("lab", "--max", "96MiB")
    site.group("lab/owner", "--min", "48MiB", "--lend")
    site.group("lab/sibling", "--min", "16MiB")
    # The bystanders have been idle longest, so only the rules spare them.
    outsider = site.tenant(CUOTA_GROUP="elsewhere").do("hold 16")
    sibling = site.tenant(CUOTA_GROUP="lab/sibling").do("hold 16")
    borrower = site.tenant(CUOTA_GROUP="lab/borrower").do("hold 80", "work")
    site.await_figures(outsider, sibling, borrower)

    owner = site.tenant(CUOTA_GROUP="lab/owner", CUOTA_POOL="native").take_back(48).do("work")

    assert borrower["on_device"] <= 32 * MIB
    assert borrower["on_device"] + borrower["evicted"] == 80 * MIB
    assert (outsider["moved"], sibling["moved"]) == (0, 0)
    assert owner.is_refused("hold 64")
    for tenant in (borrower, owner, sibling, outsider):
        tenant.finish()


def test_a_min_that_is_set_later_is_taken_from_whoever_has_been_idle_longest(site):
    idler = site.tenant().do("hold 64")
    worker = site.tenant().do("hold 64")
    site.await_figures(idler, worker)
    eventually(
        lambda: (
            worker.do("work")
            and site.status_of(idler)["idle_seconds"] > site.status_of(worker)["idle_seconds"] + 1
        )
    )
    site.group("owner", "--min", "32MiB")

    site.tenant(CUOTA_GROUP="owner").take_back(32).do("work")

    assert 32 * MIB <= idler["evicted"] < 64 * MIB
    assert worker["moved"] == 0
    idler.finish()


def test_a_group_with_a_low_is_evicted_only_when_nothing_else_is_left(site):
    site.group("shielded", "--low", "64MiB")
    site.group("owner", "--min", "64MiB", "--lend")
    shielded = site.tenant(CUOTA_GROUP="shielded").do("hold 64")
    plain = site.tenant(CUOTA_GROUP="plain").do("hold 64")
    site.await_figures(shielded, plain)

    site.tenant(CUOTA_GROUP="owner").take_back(64)

    assert (shielded["evicted"], plain["evicted"]) == (0, 64 * MIB)
    plain.finish()


def test_only_the_movable_pool_may_use_a_lent_reservation(site, driver):
    owner = site.job("--reserve", "96MiB", "--lend")
    assert site.tenant(CUOTA_POOL="native").is_refused("hold 64")
    borrower = site.tenant().do("hold 64", "work")
    site.await_figures(borrower)

    owner.take_back(96).do("work")

    assert borrower["evicted"] >= 32 * MIB
    owner.finish()
    borrower.finish()


def test_a_reservation_that_is_not_lent_stays_empty(site):
    site.job("--reserve", "96MiB")
    assert site.tenant().is_refused("hold 64")


def test_a_borrower_runs_from_the_host_without_thrashing_and_moves_back(site):
    site.env["CUSIM_DEVICES"] = "32MiB"
    site.group("owner", "--min", "24MiB", "--lend")
    borrower = site.tenant().do("hold 16")
    site.await_figures(borrower)
    start = time.monotonic()
    owner = site.tenant(CUOTA_GROUP="owner").take_back(24)
    assert borrower["evicted"] == 8 * MIB

    # The owner's memory comes and goes, as between the steps of a training run.
    for _ in range(4):
        owner.do("release")
        borrower.do("work")
        time.sleep(0.5)
        owner.take_back(24)
    round_trips = (borrower["moved"] - 8 * MIB) // (16 * MIB)
    assert round_trips <= (time.monotonic() - start) // 3

    owner.finish()
    eventually(lambda: borrower.do("work")["host_used"] == 0)
    assert (borrower["on_device"], borrower["evicted"]) == (16 * MIB, 0)


def test_gaps_are_given_back_before_any_live_memory(site):
    site.group("owner", "--min", "96MiB", "--lend")
    borrower = site.tenant(CUOTA_IDLE_TRIM="600s").do("fragment 56")
    site.tenant(CUOTA_GROUP="owner").take_back(96)
    assert borrower["moved"] > 0 == borrower["evicted"]
    borrower.finish()


def test_a_lowered_max_evicts_within_the_group_and_raising_it_brings_memory_back(site):
    site.group("lab", "--max", "96MiB")
    outsider = site.tenant().do("hold 16")
    fixed = site.tenant(CUOTA_GROUP="lab", CUOTA_POOL="native").do("hold 16")
    movable = site.tenant(CUOTA_GROUP="lab").do("hold 32", "hold 32")

    site.group("lab", "--max", "48MiB")

    eventually(lambda: movable["on_device"] <= 32 * MIB)
    assert movable["on_device"] > 0
    assert (outsider["moved"], fixed["on_device"]) == (0, 16 * MIB)
    site.group("lab", "--max", "96MiB")
    eventually(lambda: movable.do("work")["evicted"] == 0)


@pytest.mark.parametrize("bound", ["CUOTA_HOST_MAX", "CUSIM_HOST_MEMORY"])
def test_when_the_host_is_full_the_owner_is_refused_and_nothing_is_harmed(site, bound):
    site.env[bound] = "16MiB"
    # It comes before the reservation, since it may not borrow more than its host memory could take.
    borrower = site.tenant().do("hold 96")
    site.group("owner", "--min", "96MiB", "--lend")
    site.await_figures(borrower)
    owner = site.tenant(CUOTA_GROUP="owner")

    assert owner.is_refused("hold 96")

    assert borrower["host_used"] <= 16 * MIB
    borrower.finish()
    owner.do("hold 96", "work")
    assert (owner["device_used"], owner["host_used"]) == (96 * MIB, 0)


def test_a_borrower_that_cannot_run_from_the_host_is_refused_and_loses_nothing(site):
    site.env.update(CUSIM_DRIVER_VERSION=11080, CUOTA_WAKE_TIMEOUT="200ms")
    site.group("owner", "--min", "120MiB", "--lend")
    borrower = site.tenant().do("hold 16", "work")
    site.await_figures(borrower)
    owner = site.tenant(CUOTA_GROUP="owner").take_back(120)

    assert borrower.is_refused("work")

    owner.do("release")
    eventually(lambda: not borrower.is_refused("work"))
    borrower.finish()


def test_a_borrower_can_be_evicted_again_after_a_capture_that_blocked_a_request(site):
    site.group("owner", "--min", "120MiB", "--lend")
    borrower = site.tenant().do("hold 16", "begin_capture")
    assert "capturing" in site.cuota("suspend", borrower.pid).stderr
    borrower.do("end_capture")
    site.await_figures(borrower)
    site.tenant(CUOTA_GROUP="owner").take_back(120)
    borrower.finish()


def test_two_workers_that_ask_at_once_both_get_their_part_of_a_reservation(site):
    site.env["CUSIM_DEVICES"] = "32MiB"
    site.group("owner", "--min", "32MiB", "--lend")
    borrower = site.tenant().do("hold 32")
    site.await_figures(borrower)
    workers = [site.tenant(CUOTA_GROUP="owner") for _ in range(2)]
    for worker in workers:
        worker.tell("hold 16")
    for worker in workers:
        worker.succeeds()
    borrower.finish()


def test_an_owner_outwaits_a_slow_eviction_and_the_borrower_does_not_undo_it(site, driver):
    site.group("owner", "--min", "128MiB", "--lend")
    borrower = site.tenant(CUSIM_LATENCY=f"{MOVING}=6000000").do("hold 2")
    site.await_figures(borrower)
    owner = site.tenant(CUOTA_GROUP="owner")
    borrower.do("watch 1")
    # It makes this call as soon as its memory begins to move, and would take any room that is free.
    borrower.tell("hold 2")

    owner.do("hold 128", "work")


def test_a_borrower_that_hangs_in_the_driver_is_given_up_on(site):
    site.group("owner", "--min", "128MiB", "--lend")
    hung = site.tenant(CUSIM_LATENCY=f"{MOVING}=600000000").do("hold 2")
    site.await_figures(hung)
    owner = site.tenant(CUOTA_GROUP="owner")
    start = time.monotonic()
    assert owner.is_refused("hold 128") and owner.is_refused("hold 128")
    # Each would last a minute if the borrower were taken to be at work.
    assert time.monotonic() - start < 60
