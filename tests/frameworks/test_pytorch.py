"""Unmodified PyTorch under a limit, on the simulated runtime."""

import fcntl
import json
import os
import re

import pytest

from frameworks.support import ALLOCATORS, account, installed, run_simulated
from harness.machine import GIB, MIB, Machine

pytestmark = pytest.mark.frameworks

LIMIT = 2 * GIB
SCENARIOS = [
    "totals",
    "training",
    "recovery",
    "other_layers",
    "graph",
    "data_loader",
    "two_devices",
]


@pytest.fixture(autouse=True)
def _needs_torch():
    installed("torch")


def test_a_transformer_trains_in_less_than_it_would_take(machine):
    def train(options):
        outcome = run_simulated(machine, options, "train.py").ok()
        assert "step 9: loss" in outcome.stdout
        assert "cusim:" not in outcome.stderr
        peak = account(machine)["peak"][0]
        (machine.folder / "accounts.json").unlink()
        return peak, int(re.search(r"(\d+) MiB in tensors", outcome.stdout)[1]) * MIB

    unlimited, tensors = train("--summary")
    limited, same_tensors = train("--max 2GiB")
    assert GIB < min(tensors, same_tensors) < limited <= LIMIT < unlimited


def test_a_smaller_limit_refuses_it_with_pytorchs_own_error(machine):
    outcome = run_simulated(machine, "--max 1GiB", "train.py")
    assert outcome.status == 1
    assert re.search(
        r"torch.OutOfMemoryError: CUDA out of memory.*total capacity of 1024.00 MiB", outcome.stderr
    )
    assert any("out of memory" in line for line in outcome.messages)
    assert 768 * MIB < account(machine)["peak"][0] <= GIB


def run_scenarios(pool, allocator):
    # PyTorch cannot share a tensor from cudaMallocAsync.
    names = SCENARIOS if allocator == "async" else ["sharing", *SCENARIOS]
    with Machine(PYTORCH_CUDA_ALLOC_CONF=ALLOCATORS[allocator]) as machine:
        outcome = run_simulated(machine, f"--max 2GiB --pool {pool}", "torch_scenarios.py", *names)
        reports = {line["scenario"]: line for line in map(json.loads, outcome.stdout.splitlines())}
        return {
            "allocator": allocator,
            "status": outcome.status,
            "stderr": outcome.stderr,
            "account": account(machine) if outcome.status in (0, 1) else None,
            "reports": reports,
        }


@pytest.fixture(
    scope="module",
    params=[f"{pool}-{allocator}" for pool in ("native", "movable") for allocator in ALLOCATORS],
)
def run(request, tmp_path_factory):
    """One process runs every scenario. Importing PyTorch is slow, so workers share its results."""
    installed("torch")
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    with (shared / f"pytorch-{request.param}.json").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if os.fstat(file.fileno()).st_size == 0:
            json.dump(run_scenarios(*request.param.split("-")), file)
        file.seek(0)
        return json.load(file)


def report(run, scenario):
    assert scenario in run["reports"], run["stderr"]
    assert "error" not in run["reports"][scenario], run["reports"][scenario]["error"]
    return run["reports"][scenario]


def test_the_true_peak_reaches_the_limit_and_never_passes_it(run):
    assert run["status"] == 0, run["stderr"]
    assert len(run["account"]["peak"]) == 2
    assert all(LIMIT - 128 * MIB < peak <= LIMIT for peak in run["account"]["peak"])


def test_nothing_is_printed_but_refusals(run):
    said = [line for line in run["stderr"].splitlines() if line.startswith(("cuota:", "cusim:"))]
    assert said
    assert [line for line in said if "out of memory" not in line] == []


def test_pytorch_takes_the_limit_for_the_total(run):
    totals = report(run, "totals")
    assert totals["properties"] == totals["mem_get_info"] == LIMIT


def test_a_transformer_trains_with_the_allocator_asked_for(run):
    training = report(run, "training")
    assert GIB < training["tensors"] < LIMIT
    assert training["intact"]
    is_async = run["allocator"] == "async"
    assert report(run, "totals")["allocator"] == ("cudaMallocAsync" if is_async else "native")
    assert training.get("expandable", False) == (run["allocator"] == "expandable")
    assert run["account"]["calls"]["cuLaunchKernel"] > 1000


def test_training_goes_on_after_running_out_of_memory(run):
    recovery = report(run, "recovery")
    assert "out of memory" in recovery["refusal"]
    assert "2.00 GiB" in recovery["refusal"]
    first, second = recovery["filled"]
    assert LIMIT - 256 * MIB <= first == second < LIMIT
    assert recovery["intact"]


def test_convolutions_recurrent_layers_and_half_precision_run(run):
    layers = report(run, "other_layers")
    assert layers["cudnn"]
    assert layers["gradients"]
    assert layers["intact"]


def test_a_graph_replays_and_its_memory_counts(run):
    graph = report(run, "graph")
    assert graph["replays"] == [True] * 3
    assert run["account"]["calls"]["cuGraphLaunch"] == 3
    assert graph["filled"] >= LIMIT - 512 * MIB
    # A graph of cudaMallocAsync frees its scratch memory as it ends. The others keep theirs.
    if run["allocator"] != "async":
        assert graph["filled"] < LIMIT - 256 * MIB


def test_workers_load_pinned_batches(run):
    loader = report(run, "data_loader")
    assert loader["pinned"] == [True] * 8
    assert loader["intact"]


def test_another_process_reads_and_writes_a_shared_tensor(run):
    if run["allocator"] == "async":
        pytest.skip("PyTorch cannot share a tensor from cudaMallocAsync")
    sharing = report(run, "sharing")
    assert sharing["arrived"]
    assert sharing["came_back"]
    assert sharing["intact"]
    assert sharing["status"] == 0


def test_each_device_has_the_limit_to_itself(run):
    devices = report(run, "two_devices")
    assert LIMIT - 256 * MIB <= devices["filled"] < LIMIT
    assert "out of memory" in devices["refusal"]
    assert devices["intact"]
