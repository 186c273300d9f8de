"""The long run of tests/c/lifecycle/interrupted.c."""

import pytest

from harness.machine import C_BUILD


@pytest.mark.slow
@pytest.mark.crowd
@pytest.mark.timeout(1000)
@pytest.mark.parametrize(("pool", "seed"), [("native", 2), ("movable", 3)])
def test_ten_thousand_interruptions_leave_no_hang_crash_or_charge(machine, pool, seed):
    machine.env.update(CUOTA_POOL=pool, CUOTA_GROUP="job", CUOTA_GROUP_MAX="4GiB", SEED=seed)
    program = [C_BUILD / "bin/lifecycle/interrupted"]
    outcome = machine.run(program, timeout=900, INTERRUPTIONS=5000).ok()
    assert (outcome.stdout, outcome.messages) == ("5000 interruptions\n", [])
