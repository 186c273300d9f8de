"""The memory that real PyTorch and tinygrad keep for themselves goes back when it is wanted."""

import json
import re

import pytest

from cli.support import CONTEXT, Cuota, Running
from frameworks.support import ALLOCATORS, PROGRAMS, PYTHON, installed, run_simulated
from harness.machine import GIB, MIB
from harness.waiting import eventually

pytestmark = pytest.mark.frameworks

NOTEBOOK = [PYTHON, PROGRAMS / "notebook.py"]


@pytest.fixture
def cuota(machine):
    installed("torch")
    machine.env.update(CUSIM_DEVICES="5GiB", PYTHONDONTWRITEBYTECODE=None)
    return Cuota(machine)


def figures(cuota, pid):
    return next(it for it in cuota.status()["processes"] if it["pid"] == pid)


def trained(cuota, notebook, cache=3 * GIB):
    """Returns the notebook's PID, once the ledger shows its cache."""
    assert notebook.do("train") == "ok"
    pid = int(notebook.do("pid"))
    eventually(lambda: (figures(cuota, pid)["framework_cached_bytes"] or 0) > cache)
    return pid


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_trim_leaves_an_idle_pytorch_its_tensors_and_it_trains_again(cuota, allocator):
    notebook = cuota.start("--sim", *NOTEBOOK, PYTORCH_CUDA_ALLOC_CONF=ALLOCATORS[allocator])
    pid = trained(cuota, notebook, cache=GIB // 2)
    cuota(f"trim {pid}").ok()
    after = figures(cuota, pid)
    assert after["held_bytes"] == int(notebook.do("least")) + CONTEXT * MIB
    # Expandable segments keep whole pages of 20 MiB, and are left with more.
    most = 600 * MIB if allocator == "expandable" else 512 * MIB
    assert 300 * MIB < after["tensor_bytes"] < after["held_bytes"] < most
    assert notebook.do("train") == "ok"
    assert notebook.finish().ok().messages == []


def test_a_reservation_and_a_second_pytorch_get_the_first_ones_cache(cuota):
    first = cuota.start("--sim", *NOTEBOOK)
    pid = trained(cuota, first)
    assert figures(cuota, pid)["held_bytes"] > 3.5 * GIB
    cuota("run --reserve 4GiB true").ok()
    trained(cuota, first)
    assert figures(cuota, pid)["held_bytes"] > 3.5 * GIB
    second = cuota.start("--sim", *NOTEBOOK)
    assert second.do("load 1536") == "ok"
    assert second.finish().ok().messages == []
    assert first.do("train") == "ok"


def test_a_worker_of_torchrun_gives_back_its_cache(cuota):
    torchrun = [PYTHON, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    notebook = cuota.start(
        "--sim", *torchrun, "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", NOTEBOOK[1]
    )
    pid = trained(cuota, notebook)
    cuota(f"trim {notebook.pid}").ok()
    assert figures(cuota, pid)["held_bytes"] < 512 * MIB
    notebook.finish().ok()


@pytest.mark.parametrize("workload", ["transformer", "images", "generation"])
def test_the_summary_names_a_tight_limit_in_which_the_job_runs(machine, workload):
    installed("torch")
    free = run_simulated(machine, "--summary", "workloads.py", workload).ok()
    tensors = int(free.stdout.split()[-1])
    limit = int(re.search(r"would fit in --max (\d+)MiB", free.stderr)[1])
    assert tensors < limit * MIB <= 1.35 * (tensors + CONTEXT * MIB)
    assert "the peak includes its framework's cache" in free.stderr
    run_simulated(machine, f"--max {limit}MiB", "workloads.py", workload).ok()


@pytest.mark.parametrize(
    ("seed", "pool", "allocator"),
    [
        (1, "native", "default"),
        (2, "movable", "default"),
        (3, "native", "expandable"),
        (4, "native", "async"),
    ],
)
def test_250_releases_at_random_moments_harm_nothing(machine, seed, pool, allocator):
    installed("torch")
    machine.env["PYTORCH_CUDA_ALLOC_CONF"] = ALLOCATORS[allocator]
    if allocator == "expandable":
        # PyTorch unmaps pages that it knows to be idle while kernels run on others.
        machine.env["CUSIM_STRICT_UNMAP"] = "0"
    machine.env["PYTHONWARNINGS"] = "ignore:nvmlDeviceGetGpuFabricInfoV"
    outcome = run_simulated(machine, f"--pool {pool}", "interrupted.py", seed, 10, 25).ok()
    reports = [json.loads(line) for line in outcome.stdout.splitlines()]
    assert [it["intact"] and it["releases"] >= 25 for it in reports] == [True] * 10
    assert outcome.stderr == ""


def test_tinygrad_gives_back_its_cache_while_it_allocates(machine):
    installed("tinygrad")
    cuota = Cuota(machine)
    program = Running(machine.spawn([PYTHON, PROGRAMS / "tinygrad_cache.py"], DEV="CUDA:PTX"))
    assert program.line() == "cached"
    eventually(lambda: (figures(cuota, program.pid)["framework_cached_bytes"] or 0) >= 512 * MIB)
    cuota(f"trim {program.pid}").ok()
    assert figures(cuota, program.pid)["held_bytes"] < (CONTEXT + 8) * MIB
    assert program.do("go on") == "working"
    for _ in range(20):
        cuota(f"trim {program.pid}").ok()
    assert figures(cuota, program.pid)["framework_problem"] is None
    assert program.finish().ok().stdout == "intact\n"
