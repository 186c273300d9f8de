"""When the cache of a Python framework goes back, and what happens if the framework misbehaves."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cli.support import CONTEXT, Cuota, Running
from harness.machine import MIB
from harness.waiting import eventually

HOARDER = Path(__file__).with_name("hoarder.py")


@pytest.fixture
def cuota(machine):
    machine.env["CUSIM_DEVICES"] = "1GiB"
    return Cuota(machine)


def start(cuota, *steps, module="torch", python=sys.executable, **variables):
    """Under a bare LD_PRELOAD."""
    hoarder = Running(cuota.machine.spawn([python, "-IS", HOARDER, module], **variables))
    assert [hoarder.do(step) for step in steps] == ["ok"] * len(steps)
    return hoarder


def figure(cuota, hoarder, name):
    process = next(it for it in cuota.status()["processes"] if it["pid"] == hoarder.pid)
    return process[name] // MIB if isinstance(process[name], int) else process[name]


def hoarding(cuota, *steps, **options):
    hoarder = start(cuota, "tensor 100", "hoard 600", *steps, **options)
    eventually(lambda: figure(cuota, hoarder, "framework_cached_bytes") == 600)
    return hoarder


def python_of(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    candidates = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    for path in filter(None, candidates):
        if subprocess.run([path, "-c", "import ctypes"], capture_output=True).returncode == 0:
            return path
    pytest.skip(f"needs Python {version}")


@pytest.mark.parametrize("version", ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"])
def test_trim_reaches_the_cache_in_each_python(cuota, version):
    hoarder = start(cuota, "tensor 100", "hoard 600", python=python_of(version))
    assert "gave back 600 MiB" in cuota(f"trim {hoarder.pid}").ok().stdout
    assert hoarder.do("check") == "ok"
    assert hoarder.finish().ok().stderr == ""


@pytest.mark.parametrize("module", ["torch", "cupy"])
def test_a_neighbour_that_is_short_gets_the_cache(cuota, module):
    hoarder = start(cuota, "tensor 100", "hoard 600", module=module)
    cuota.tenant().take(700)
    assert figure(cuota, hoarder, "held_bytes") == CONTEXT + 100


@pytest.mark.parametrize("module", ["torch", "cupy"])
def test_a_framework_that_is_not_initialised_is_not_touched(cuota, module):
    hoarder = start(cuota, "alloc 10", module=module)
    cuota(f"trim {hoarder.pid}").ok()
    assert hoarder.do("calls") == "0 0"
    assert figure(cuota, hoarder, "tensor_bytes") is None


def test_tensors_and_cache_are_shown_apart_and_both_stay_live(cuota):
    hoarder = hoarding(cuota)
    names = ("held_bytes", "live_bytes", "cached_bytes", "tensor_bytes")
    held = CONTEXT + 700
    assert [figure(cuota, hoarder, name) for name in names] == [held, held, 0, 100]
    row = cuota("status").ok().stdout.partition("Frameworks")[2].splitlines()[2]
    assert row.split()[:6] == [str(hoarder.pid), "0", "100", "MiB", "600", "MiB"]
    metrics = [line for line in cuota("metrics").ok().stdout.splitlines() if line[0] != "#"]
    values = {line.partition("{")[0]: line.split()[-1] for line in metrics}
    assert values["cuota_process_tensor_bytes"] == str(100 * MIB)
    assert values["cuota_process_framework_cached_bytes"] == str(600 * MIB)


@pytest.mark.slow
def test_a_process_keeps_its_cache_until_it_has_long_been_idle(cuota):
    patient = hoarding(cuota)
    measures = int(patient.do("calls").split()[0])
    eventually(lambda: int(patient.do("calls").split()[0]) > measures)
    assert patient.do("calls").endswith(" 0")
    patient.finish().ok()
    idle = start(cuota, "tensor 100", "hoard 600", CUOTA_FRAMEWORK_IDLE="500ms")
    eventually(lambda: figure(cuota, idle, "held_bytes") == CONTEXT + 100)


def test_a_lowered_limit_takes_the_cache(cuota):
    hoarder = hoarding(cuota, CUOTA_GROUP="lab")
    cuota("group set lab --max 300MiB").ok()
    eventually(lambda: figure(cuota, hoarder, "held_bytes") == CONTEXT + 100)


def test_a_waiter_gets_memory_that_becomes_cache(cuota):
    hoarder = start(cuota, "alloc 600")
    waiter = cuota.queue("--reserve 800MiB", "echo", "started")
    assert hoarder.do("abandon 600") == "ok"
    assert waiter.line() == "started"


def test_the_cache_is_not_copied_by_a_suspension(cuota):
    hoarder = hoarding(cuota, CUOTA_POOL="movable")
    cuota(f"suspend {hoarder.pid}").ok()
    assert figure(cuota, hoarder, "evicted_bytes") == 100
    assert hoarder.do("check") == "ok"


def test_the_switch_turns_everything_off(cuota):
    hoarder = start(cuota, "hoard 600", CUOTA_FRAMEWORKS="off")
    assert cuota.tenant().do("alloc 700") == "refused"
    assert hoarder.do("calls") == "0 0"
    assert "cuota-caches" not in hoarder.do("threads")
    assert "cuota-caches" in start(cuota).do("threads")


def test_an_unknown_version_is_left_alone_and_named(cuota):
    cuota.machine.env["CUSIM_DEVICES"] = "8GiB"
    hoarder = start(cuota, "version 3.0.0", "hoard 600", CUOTA_LOG=1)
    cuota(f"trim {hoarder.pid}")
    assert hoarder.do("calls") == "0 0"
    assert "the cache of PyTorch 3.0.0 is left alone" in cuota("doctor").stdout
    assert "PyTorch 3.0.0 is left alone: cuota knows version 2" in hoarder.finish().ok().stderr


def test_a_framework_that_raises_is_given_up_in_silence(cuota):
    hoarder = hoarding(cuota, "misbehave raise")
    assert [cuota(f"trim {hoarder.pid}").status for _ in range(3)] == [1, 1, 1]
    cuota(f"trim {hoarder.pid}")
    assert hoarder.do("calls").endswith(" 3")
    assert figure(cuota, hoarder, "framework_problem") == "PyTorch 2.9.0"
    assert hoarder.finish().ok().stderr == ""


def test_nothing_is_released_after_the_context_has_been_reset(cuota):
    hoarder = hoarding(cuota, "alloc 1")
    assert [hoarder.do(step) for step in ("reset", "alloc 100", "alloc 600")] == ["ok"] * 3
    cuota(f"trim {hoarder.pid}")
    assert hoarder.do("calls").endswith(" 0")
    assert hoarder.do("check") == "ok"
    assert figure(cuota, hoarder, "framework_problem") == "a context that was reset"


@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_cuotas_thread_runs_none_of_the_programs_finalisers(cuota, version):
    hoarder = start(cuota, "tensor 100", "hoard 10", python=python_of(version))
    eventually(lambda: figure(cuota, hoarder, "tensor_bytes"))
    assert hoarder.do("collections") == "False True"
    assert int(hoarder.do("calls").split()[0]) > 20


def test_a_slow_framework_is_waited_for(cuota):
    hoarding(cuota, "misbehave dawdle")
    cuota.tenant().take(700)


@pytest.mark.slow
def test_a_framework_that_blocks_stops_neither_its_program_nor_a_neighbour(cuota):
    hoarder = hoarding(cuota, "misbehave block")
    neighbour = cuota.tenant()
    assert neighbour.do("alloc 700") == "refused"
    assert f"holds {CONTEXT + 700} MiB ({CONTEXT + 100} MiB in use)" in neighbour.finish().stderr
    assert hoarder.take(10).do("check") == "ok"
    eventually(lambda: figure(cuota, hoarder, "framework_problem"))
    assert hoarder.finish().ok().stderr == ""


LATE_STARTS = {
    "in the last statement": "cuda.cuInit(0)",
    "in an exit handler": "atexit.register(cuda.cuInit, 0)",
    "in an exit handler that lingers": "atexit.register(lambda: (cuda.cuInit(0), time.sleep(0.1)))",
    "in a daemon thread": "threading.Thread(target=cuda.cuInit, args=(0,), daemon=True).start()",
    "before a fork": "cuda.cuInit(0); os.fork() and os.wait()",
}


@pytest.mark.parametrize("version", ["3.9", "3.13"])
@pytest.mark.parametrize("when", LATE_STARTS)
def test_python_exits_cleanly_when_cuda_starts(machine, version, when):
    program = "import atexit, ctypes, os, threading, time; cuda = ctypes.CDLL('libcuda.so.1'); "
    command = [python_of(version), "-IS", "-Wignore", "-c", program + LATE_STARTS[when]]
    assert [machine.run(command).ok().stderr for _ in range(5)] == [""] * 5
