"""The simulated runtime and cuBLAS of CUDA 12 and 13, judged by NVIDIA's headers and exports."""

import subprocess

import pytest

from frameworks.support import PROGRAMS, PYTHON, installed, run_simulated
from harness.machine import SIMULATOR

pytestmark = [pytest.mark.frameworks, pytest.mark.parametrize("major", [12, 13])]

TOOLKITS = {12: "nvidia/cuda_runtime", 13: "nvidia/cu13"}


def header(major):
    return installed(f"{TOOLKITS[major]}/include/driver_types.h")


def check(machine, name, major, **variables):
    command = [PYTHON, PROGRAMS / "runtime_checks.py", name, major, header(major)]
    return machine.run(command, shim=False, **variables).ok()


def exports(library):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return {line.split()[-1] for line in listing.splitlines()}


@pytest.mark.parametrize(
    "name",
    [
        "lazy_start",
        "own_context",
        "errors",
        "structures",
        "copies",
        "capture",
        "per_thread_stream",
        "blas",
    ],
)
def test_it_behaves_as_documented(machine, major, name):
    assert check(machine, name, major).stderr == ""


def test_it_exports_all_that_nvidias_does_at_the_same_version(major):
    soname = f"libcudart.so.{major}"
    theirs = exports(installed(f"{TOOLKITS[major]}/lib/{soname}"))
    assert f"cudaMalloc@@{soname}" in theirs
    assert theirs - exports(SIMULATOR / soname) == set()


def test_a_call_that_it_lacks_is_named_once(machine, major):
    said = check(machine, "lacking_call", major).stderr
    assert said == "cusim: cudaCreateTextureObject is not simulated\n"


def test_it_refuses_an_older_driver(machine, major):
    older = {12: 11080, 13: 12090}[major]
    expected = "cudaErrorInsufficientDriver"
    check(machine, "failed_start", major, CUSIM_DRIVER_VERSION=older, EXPECT=expected)


def test_it_runs_on_the_first_driver_of_its_major_version(machine, major):
    for name in ("structures", "capture"):
        check(machine, name, major, CUSIM_DRIVER_VERSION=major * 1000)


def test_a_failed_start_lasts(machine, major):
    check(machine, "failed_start", major, CUSIM_FAIL="cuInit@1=100", EXPECT="cudaErrorNoDevice")


def test_sim_gives_a_program_the_version_that_it_was_linked_with(machine, major):
    arguments = "symbol_versions", major, header(major)
    run_simulated(machine, "--max 1GiB", "runtime_checks.py", *arguments).ok()


@pytest.mark.parametrize("pool", ["native", "movable"])
def test_the_limit_holds_for_each_of_its_allocators(machine, major, pool):
    arguments = "limit", major, header(major)
    run_simulated(machine, f"--max 256MiB --pool {pool}", "runtime_checks.py", *arguments).ok()
