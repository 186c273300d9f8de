"""JAX under a limit, on the simulated runtime."""

import json

import pytest

from frameworks.support import account, installed, run_simulated
from harness.machine import GIB, MIB

pytestmark = pytest.mark.frameworks


@pytest.mark.parametrize("pool", ["native", "movable"])
def test_jax_plans_for_three_quarters_of_the_limit(machine, pool):
    installed("jax_plugins/xla_cuda13")
    outcome = run_simulated(
        machine,
        f"--max 1GiB --pool {pool}",
        "jax_steps.py",
        CUSIM_DEVICES="8GiB",
        # The check asks CUPTI for its version, and CUPTI needs NVIDIA's driver.
        JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1,
        # Timing hundreds of kernels that do nothing would take most of the run.
        XLA_FLAGS="--xla_gpu_autotune_level=0",
    ).ok()
    report = json.loads(outcome.stdout)
    assert (report["platform"], report["planned"]) == ("gpu", 768 * MIB)
    assert "RESOURCE_EXHAUSTED" in report["refusal"]
    assert 512 * MIB < report["held"] < account(machine)["peak"][0] <= GIB
    assert report["intact"]
    assert "cusim:" not in outcome.stderr
