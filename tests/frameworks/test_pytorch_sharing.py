"""Unmodified PyTorch is suspended, takes turns and overflows to the host."""

import json
import os
import signal
import sys
import time

import pytest

from frameworks.support import PROGRAMS, PYTHON, installed
from harness.machine import COMMAND, MIB, SIMULATOR
from harness.waiting import eventually

pytestmark = pytest.mark.frameworks

CONTEXT = 64 * MIB


@pytest.fixture(autouse=True)
def _needs_torch():
    installed("torch")


class Model:
    def __init__(self, machine, options, *arguments, **variables):
        program = [PYTHON, PROGRAMS / "torch_tenant.py", *arguments]
        self.process = machine.spawn(
            [COMMAND, "run", "--sim", *options.split(), "--", *program],
            shim=False,
            LD_LIBRARY_PATH=None,
            PYTHONDONTWRITEBYTECODE=None,
            OMP_NUM_THREADS=1,
            **variables,
        )

    def hear(self):
        line = self.process.stdout.readline().strip()
        assert line, self.process.stderr.read()
        return line

    def loaded(self):
        self.pid, self.total_mib = map(int, self.hear().split())
        return self

    def answer(self, order="answer"):
        print(order, file=self.process.stdin, flush=True)
        assert self.hear() == "intact"

    def finish(self):
        self.answer("check")
        said = self.process.communicate()[1]
        assert self.process.returncode == 0, said
        return said


def on_device(machine):
    """The simulator's own figure."""
    ask = (
        f"import ctypes; used = ctypes.CDLL('{SIMULATOR}/libcuda.so.1').cusim_used;"
        "used.restype = ctypes.c_uint64; print(used(0))"
    )
    return int(machine.run([sys.executable, "-c", ask], False).ok().stdout)


def processes(machine):
    return json.loads(machine.run([COMMAND, "status", "--json"], False).ok().stdout)["processes"]


@pytest.mark.parametrize(
    ("pool", "allocator", "extra"),
    [
        ("native", None, "graph"),
        ("movable", None, "plain"),
        ("movable", None, "graph"),
        ("movable", "expandable_segments:True", "plain"),
        ("movable", "backend:cudaMallocAsync", "plain"),
    ],
)
def test_it_suspends_to_a_context_at_most_and_resumes_intact(machine, pool, allocator, extra):
    options = "" if pool == "native" else f"--pool {pool}"
    model = Model(machine, options, 128, extra, PYTORCH_CUDA_ALLOC_CONF=allocator).loaded()
    for wakes_by_itself in (True, False):
        assert on_device(machine) >= CONTEXT + 128 * MIB
        machine.run([COMMAND, "suspend", model.pid], False).ok()
        assert on_device(machine) <= CONTEXT
        if not wakes_by_itself:
            machine.run([COMMAND, "resume", model.pid], False).ok()
            assert on_device(machine) >= CONTEXT + 128 * MIB
        model.answer("check")
    assert "cuota:" not in model.finish()


def test_two_models_of_640_mib_answer_in_alternation_on_1_gib(machine):
    machine.env["CUSIM_DEVICES"] = "1GiB"
    # Without slices the test need not wait for each to become idle.
    models = [Model(machine, "--turns", 640, CUOTA_TURN_SLICE="0s") for _ in range(2)]
    assert [model.loaded().total_mib for model in models] == [1024, 1024]
    for model in models * 50:
        model.answer()
    for process in processes(machine):
        assert process["refusals"] == 0
        assert process["relocation"]["moved_bytes"] >= 2 * 49 * 384 * MIB
    for model in models:
        assert "cuota:" not in model.finish()


@pytest.mark.parametrize("side", ["leaving", "coming"])
def test_a_model_that_is_stopped_and_then_killed_in_a_switch_harms_no_other(machine, side):
    machine.env.update(CUSIM_DEVICES="448MiB", CUOTA_TURN_SLICE="0s", CUOTA_WAKE_TIMEOUT="60s")
    # Each page takes this long to move, so that a switch can be caught half-way.
    slow = {"CUSIM_LATENCY": "cuMemRelease=100000"}
    survivor, victim = (Model(machine, "--turns", 256, **slow).loaded() for _ in range(2))
    leaving, coming = (victim, survivor) if side == "leaving" else (survivor, victim)

    def has_begun_to_leave():
        return next(it for it in processes(machine) if it["pid"] == leaving.pid)["evicted_bytes"]

    for sent in (signal.SIGSTOP, signal.SIGKILL):
        leaving.answer()
        eventually(lambda: not has_begun_to_leave())
        print("check", file=coming.process.stdin, flush=True)
        eventually(has_begun_to_leave)
        os.kill(victim.pid, sent)
        if sent == signal.SIGSTOP:
            time.sleep(2.5)
            os.kill(victim.pid, signal.SIGCONT)
        if sent == signal.SIGSTOP or coming is survivor:
            assert coming.hear() == "intact"
    victim.process.wait()
    survivor.answer("check")
    eventually(lambda: [it["held_bytes"] for it in processes(machine)] == [on_device(machine)])
    assert "cuota:" not in survivor.finish()


def test_a_model_of_768_mib_loads_on_512_mib_with_swap(machine):
    machine.env["CUSIM_DEVICES"] = "512MiB"
    model = Model(machine, "--swap 512MiB --summary", 768).loaded()
    assert model.total_mib == 1024
    assert processes(machine)[0]["swapped_bytes"] >= 320 * MIB
    assert "in swap on the host, which cost speed" in model.finish()
