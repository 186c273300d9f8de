"""The shim as a library: in programs that never use CUDA, and at its edges."""

import os
import re
import sys
from pathlib import Path

import pytest

from harness.machine import C_BUILD, ROOT, SHIM

NO_DRIVER = {"LD_LIBRARY_PATH": None}


def driver_names():
    header = Path(os.environ["CUDA_INCLUDE_DIR"], "cudaTypedefs.h").read_text()
    return sorted(set(re.findall(r"\*PFN_(cu\w+?)_v\d{4,5}", header)))


@pytest.mark.parametrize("driver", [{}, NO_DRIVER], ids=["with a driver", "without"])
@pytest.mark.parametrize("limit", ["1GiB", "a typo"])
def test_any_program_runs_silently(machine, driver, limit):
    outcome = machine.run(
        ["sh", "-c", "echo hello | tr a-z A-Z; exit 3"], CUOTA_MAX=limit, **driver
    )
    assert (outcome.status, outcome.stdout, outcome.stderr) == (3, "HELLO\n", "")


def test_a_program_that_never_uses_cuda_gets_no_thread_file_or_library(machine):
    program = """
import ctypes, os
ctypes.CDLL("libm.so.6").cos
print(len(os.listdir("/proc/self/task")), "threads", len(os.listdir("/proc/self/fd")), "files")
print(*{line.split()[-1] for line in open("/proc/self/maps") if "/" in line}, sep="\\n")
"""
    command = [sys.executable, "-c", program]
    bare, shimmed = (
        set(machine.run(command, shim, CUOTA_MAX="1GiB").ok().stdout.splitlines())
        for shim in (False, True)
    )
    assert shimmed ^ bare == {str(SHIM.resolve())}
    assert not machine.state_dir.exists()


def test_with_no_driver_a_program_that_probes_for_one_is_told_so(machine):
    program = """
import ctypes, sys
try:
    ctypes.CDLL("libcuda.so.1")
    sys.exit(77)
except OSError:
    start = getattr(ctypes.CDLL(None), "cuInit", None)
    assert start is None or start(0) != 0
"""
    outcome = machine.run([sys.executable, "-c", program], CUOTA_MAX="1GiB", **NO_DRIVER)
    if outcome.status == 77:
        pytest.skip("this machine has a driver")
    assert outcome.ok().stderr == ""


def test_only_hooks_and_the_c_api_are_exported(machine):
    listing = machine.run(["nm", "--dynamic", "--defined-only", SHIM], shim=False).ok().stdout
    exported = {line.split()[-1].partition("@")[0] for line in listing.splitlines()}
    declared = set(re.findall(r"\b(cuota_\w+)\(", (ROOT / "include/cuota.h").read_text()))
    hooks = {name for name in exported if re.match(r"(cu|nvml)[A-Z]", name)}
    assert {"cuMemAlloc_v2", "cuGetProcAddress_v2", "nvmlDeviceGetMemoryInfo"} <= hooks
    loader = {"dlsym", "dlopen", "dlmopen", "__gmon_start__"}
    assert exported - hooks == declared | loader | {"__tsan_default_suppressions"}


@pytest.mark.parametrize("version", [11080, 12040, 13050])
def test_every_name_in_the_headers_is_looked_up_as_on_the_bare_driver(machine, version):
    names = driver_names()
    assert len(names) > 400
    lookups = [C_BUILD / "bin/loading/lookups"]
    machine.run(lookups, NAMES=" ".join(names), CUSIM_DRIVER_VERSION=version).ok()
