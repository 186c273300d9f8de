"""More seeds for the seeded programs of tests/c/random. SEED repeats a failure."""

import pytest

from harness.machine import C_BUILD


def seeds(quick, slow):
    later = range(10 + quick, 10 + slow)
    return [*range(10, 10 + quick), *(pytest.param(n, marks=pytest.mark.slow) for n in later)]


@pytest.mark.parametrize("seed", seeds(8, 60))
def test_random_calls_are_answered_as_by_the_bare_driver(machine, mode, seed):
    machine.run([C_BUILD / "bin/random/differential"], SEED=seed, STEPS=5000).ok()


@pytest.mark.parametrize("seed", seeds(2, 16))
def test_a_mix_of_all_allocators_stays_within_the_limit(machine, mode, seed):
    mix = [C_BUILD / "bin/random/mix"]
    machine.run(mix, SEED=seed, KNOWN_SIZES=seed % 2, CUOTA_MAX="1GiB", CUOTA_IDLE_TRIM="5ms").ok()
