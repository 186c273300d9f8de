"""Programs that load more than one copy of the driver or of NVML, under a limit of 1 GiB."""

import itertools
import shutil
import sys

import pytest

from harness.machine import GIB, SIMULATOR

CUDA, NVML = SIMULATOR / "libcuda.so.1", SIMULATOR / "libnvidia-ml.so.1"

PRELUDE = """
import _ctypes, os, sys
from ctypes import CDLL, byref, c_size_t, c_uint64, c_void_p

def allocate(cuda):
    context, block = c_void_p(), c_uint64()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    return [cuda.cuMemAlloc_v2(byref(block), c_size_t(size)) for size in (1 << 20, 2 << 30)]

def total(nvml):
    device, memory = c_void_p(), (c_uint64 * 3)()
    assert nvml.nvmlInit_v2() == nvml.nvmlDeviceGetHandleByIndex_v2(0, byref(device)) == 0
    assert nvml.nvmlDeviceGetMemoryInfo(device, memory) == 0
    return memory[0]

def is_loaded(path):
    return path in open("/proc/self/maps").read()
"""


@pytest.fixture
def python(machine):
    def run(code, *arguments, **variables):
        command = [sys.executable, "-c", PRELUDE + code, *arguments]
        return machine.run(command, CUOTA_MAX="1GiB", **variables).ok().stdout.strip()

    return run


@pytest.fixture
def broken(build):
    return lambda real, error=34: build(
        "broken_driver", real.name, f"-DERROR={error}", f"-Wl,-soname,{real.name}"
    )


@pytest.mark.parametrize("order", list(itertools.permutations(range(3), 2)))
def test_thin_loaders_and_the_driver_behind_them_share_one_limit(
    python, thin_driver, tmp_path, order
):
    inner = shutil.copy(CUDA, tmp_path / "libcuda.so.1.1")
    files = [thin_driver, shutil.copy(thin_driver, tmp_path / "libcuda.so"), inner]
    code = "print([allocate(CDLL(path)) for path in sys.argv[1:]])"
    assert python(code, *(files[at] for at in order), INNER=inner) == "[[0, 2], [0, 2]]"


def test_two_whole_copies_work_though_both_are_looked_into_before_either_starts(python, tmp_path):
    code = """
copies = [CDLL(path) for path in sys.argv[1:]]
for cuda in copies:
    cuda.cuInit, cuda.cuCtxSetCurrent, cuda.cuMemAlloc_v2
print([allocate(cuda) for cuda in copies])
"""
    assert python(code, CUDA, shutil.copy(CUDA, tmp_path / "renamed.so")) == "[[0, 2], [0, 2]]"


def test_every_copy_of_nvml_shows_the_limit(python, tmp_path):
    code = "print([total(CDLL(path)) for path in sys.argv[1:]])"
    copy = shutil.copy(NVML, tmp_path / "libnvidia-ml.so")
    assert python(code, NVML, copy) == python(code, copy, NVML) == str([GIB, GIB])


@pytest.mark.parametrize("scope", ["RTLD_LOCAL", "RTLD_GLOBAL"])
def test_a_broken_copy_gives_its_error_and_is_unloaded(python, broken, scope):
    code = f"""
for path in sys.argv[1:]:
    bad = CDLL(path, os.{scope})
    bad.cuDeviceGetCount
    print(bad.cuGetProcAddress_v2(0, 0, 0, 0, 0), bad.cuInit(0), bad.cuMemAlloc_v2(0, 0), end=" ")
    _ctypes.dlclose(bad._handle)
    assert not is_loaded(path)
print(allocate(CDLL("libcuda.so.1")))
"""
    assert python(code, broken(CUDA), broken(CUDA, 803)) == "34 34 34 803 803 803 [0, 2]"


def test_a_broken_copy_of_nvml_gives_its_error_and_is_unloaded(python, broken):
    code = """
bad = CDLL(sys.argv[1])
print(bad.nvmlInit_v2(), bad.nvmlDeviceGetMemoryInfo(0, 0), end=" ")
_ctypes.dlclose(bad._handle)
print(is_loaded(sys.argv[1]), total(CDLL("libnvidia-ml.so.1")))
"""
    assert python(code, broken(NVML, 9)) == f"9 9 False {GIB}"


@pytest.mark.parametrize("is_first", [True, False])
def test_a_broken_copy_that_stays_open_changes_nothing(python, broken, is_first):
    code = f"""
steps = [
    lambda: (CDLL(sys.argv[1]).cuInit(0), CDLL(sys.argv[2]).nvmlInit_v2()),
    lambda: (total(CDLL(sys.argv[4])), allocate(CDLL(sys.argv[3]))),
]
print(sorted(step() for step in steps[::{1 if is_first else -1}]))
"""
    assert python(code, broken(CUDA), broken(NVML, 9), CUDA, NVML) == str([(34, 9), (GIB, [0, 2])])
