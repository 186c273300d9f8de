"""The environment in which the frameworks are installed, and running its programs."""

import json
from pathlib import Path
from typing import Any

import pytest

from harness.machine import COMMAND, ROOT, Machine, Outcome

VENV = ROOT / "target/frameworks-venv"
PYTHON = VENV / "bin/python"
PROGRAMS = Path(__file__).with_name("programs")
# The values of PYTORCH_CUDA_ALLOC_CONF.
ALLOCATORS = {
    "default": None,
    "expandable": "expandable_segments:True",
    "async": "backend:cudaMallocAsync",
}


def installed(path: str) -> Path:
    """A path under the environment's site-packages. Skips the test if it is not there."""
    for found in VENV.glob(f"lib/*/site-packages/{path}"):
        return found
    pytest.skip(f"needs {path} in {VENV.relative_to(ROOT)}, which scripts/test --all installs")


def run_simulated(
    machine: Machine, options: str, program: str, *arguments: object, **variables: Any
) -> Outcome:
    """`cuota run --sim OPTIONS -- python PROGRAM ARGUMENTS`, with no search path set for it."""
    command = [COMMAND, "run", "--sim", *options.split(), "--", PYTHON, PROGRAMS / program]
    return machine.run(
        [*command, *arguments],
        shim=False,
        timeout=280,
        LD_LIBRARY_PATH=None,
        # Compiling PyTorch's modules anew would take most of each run.
        PYTHONDONTWRITEBYTECODE=None,
        CUSIM_REPORT=machine.folder / "accounts.json",
        **variables,
    )


def account(machine: Machine) -> dict[str, Any]:
    """The simulator's own record of the process that held the most: its peaks, and its calls."""
    lines = (machine.folder / "accounts.json").read_text().splitlines()
    largest: dict[str, Any] = max(map(json.loads, lines), key=lambda line: line["peak"])
    return largest
