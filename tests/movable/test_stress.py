import pytest

from harness.machine import C_BUILD


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_ten_thousand_relocations_under_eight_threads_lose_no_byte(machine):
    variables = {"CUOTA_POOL": "movable", "CUOTA_MAX": "2GiB", "RELOCATIONS": 10_000, "SEED": 2}
    outcome = machine.run([C_BUILD / "bin/movable/stress"], timeout=1700, **variables).ok()
    assert "10000 relocations" in outcome.stdout
    assert "in 0 whole sweeps" not in outcome.stdout


@pytest.mark.slow
def test_a_pool_with_too_many_pages_merges_them(machine):
    variables = {"CUOTA_POOL": "movable", "CUOTA_MAX": "9GiB", "CUSIM_DEVICES": "16GiB"}
    machine.run([C_BUILD / "bin/movable/arena_full"], timeout=280, **variables).ok()
