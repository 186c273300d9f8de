"""llama.cpp from conda-forge under a limit. It is built for CUDA 12, and maps its own memory."""

import fcntl
import json
import os
import shutil
import subprocess

import pytest

from frameworks.gguf import write_model
from frameworks.support import account
from harness.machine import COMMAND, MIB, ROOT

pytestmark = [pytest.mark.frameworks, pytest.mark.parametrize("pool", ["native", "movable"])]

BUILD = "llama.cpp=7880=cuda129_heccb243_0"
PREFIX = ROOT / "target/llama.cpp-7880"


def install():
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba, to install llama.cpp from conda-forge")
    shutil.rmtree(PREFIX, ignore_errors=True)
    # Its dependencies are NVIDIA's runtime and cuBLAS, which the simulator replaces.
    command = ["micromamba", "create", "--quiet", "--yes", "--no-deps", "--prefix", PREFIX]
    command += ["--override-channels", "--channel", "conda-forge", BUILD]
    # The solver would otherwise look for a driver.
    subprocess.run(command, check=True, env={**os.environ, "CONDA_OVERRIDE_CUDA": "12.9"})


@pytest.fixture
def bench(machine, pool):
    """Runs llama-bench under a limit in MiB, on a model of 272 MiB."""
    with (ROOT / "target/llama.cpp.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (PREFIX / "installed").exists():
            install()
            (PREFIX / "installed").touch()
    model = machine.folder / "model.gguf"
    write_model(model)

    def run(limit):
        command = [COMMAND, "run", "--sim", "--max", f"{limit}MiB", "--pool", pool, "--"]
        command += [PREFIX / "bin/llama-bench", "--model", model, "--output", "json", "--verbose"]
        command += ["--n-prompt", 128, "--n-gen", 16, "--repetitions", 1, "--threads", 1]
        report = machine.folder / "accounts.json"
        return machine.run(command, shim=False, CUSIM_DEVICES="8GiB", CUSIM_REPORT=report)

    return run


def test_it_reads_a_prompt_and_generates_within_the_limit(machine, bench):
    outcome = bench(512).ok()
    assert [test["backends"] for test in json.loads(outcome.stdout)] == ["CUDA", "CUDA"]
    assert "cusim:" not in outcome.stderr
    assert outcome.messages == []
    record = account(machine)
    assert 272 * MIB < record["peak"][0] <= 512 * MIB
    assert record["calls"]["cuMemCreate"] > 0
    assert record["calls"]["cuGraphLaunch"] > 0


def test_a_model_that_does_not_fit_is_refused_with_its_own_error(machine, bench):
    outcome = bench(256)
    assert outcome.status == 1
    assert "cudaMalloc failed: out of memory" in outcome.stderr
    assert account(machine)["peak"][0] <= 256 * MIB
