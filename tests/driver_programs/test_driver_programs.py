"""Unmodified libraries that use the driver API, under a limit on the simulator."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.machine import MIB, MODES, ROOT

pytestmark = pytest.mark.frameworks

PYTHON = ROOT / "target/frameworks-venv/bin/python"
LIMIT, CEILING = 384 * MIB, 512 * MIB


@dataclass(frozen=True)
class Program:
    module: str
    # What its own error says when the driver refuses memory.
    refusal: str
    # A call that shows that it took the path that the test is about.
    call: str


PROGRAMS = [
    Program("tinygrad", "MemoryError", "cuGraphExecKernelNodeSetParams"),
    Program("halide", "CUDA_ERROR_OUT_OF_MEMORY", "cuLaunchKernel"),
    Program("taichi", "CUDA_ERROR_OUT_OF_MEMORY", "cuLaunchKernel"),
    Program("triton", "CUDA_ERROR_OUT_OF_MEMORY", "cuLaunchKernelEx"),
]


@pytest.fixture(params=PROGRAMS, ids=lambda program: program.module)
def program(request):
    if not list(PYTHON.parents[1].glob(f"lib/*/site-packages/{request.param.module}")):
        pytest.skip(f"needs {request.param.module}, which scripts/test --all installs")
    return request.param


def run(machine, program, **options):
    """Returns the outcome, the program's report, and the simulator's own account of it."""
    accounts = machine.folder / "accounts.json"
    outcome = machine.run(
        [PYTHON, Path(__file__).with_name(f"with_{program.module}.py"), CEILING],
        timeout=280,
        CUOTA_MAX=LIMIT,
        CUSIM_DEVICES="8GiB",
        CUSIM_REPORT=accounts,
        XDG_CACHE_HOME=machine.folder / "cache",
        # tinygrad writes PTX itself, with no compiler.
        DEV="CUDA:PTX",
        # Triton would import PyTorch to look for other makers' devices.
        TRITON_DEFAULT_BACKEND="nvidia",
        TRITON_CACHE_DIR=machine.folder / "cache/triton",
        **options,
    ).ok()
    report, account = json.loads(outcome.stdout.splitlines()[-1]), json.loads(accounts.read_text())
    assert report["sum"] == sum(range(1000))
    assert account["calls"][program.call] > 0
    return outcome, report, account


@pytest.mark.parametrize("pool", ["native", "movable"])
def test_a_program_is_refused_at_its_limit_with_its_own_error(machine, program, pool):
    outcome, report, account = run(machine, program, **MODES[pool])
    assert program.refusal in str(report["refusal"])
    assert LIMIT - 128 * MIB <= report["held"] < account["peak"][0] <= LIMIT
    assert outcome.messages
    assert all("out of memory" in line and "CUOTA_MAX" in line for line in outcome.messages)


def test_without_the_shim_the_same_program_passes_the_limit(machine, program):
    _, report, account = run(machine, program, shim=False)
    assert (report["held"], report["refusal"]) == (CEILING, None)
    assert account["peak"][0] > CEILING
