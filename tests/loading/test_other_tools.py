"""Tools that have expectations of their own about what is loaded: the sanitizers, and UCX."""

import shutil
import subprocess

import pytest

from frameworks.support import installed
from harness.machine import SHIM, SIMULATOR


@pytest.fixture
def sanitized(machine, build):
    def run(sanitizer, *arguments, flags=()):
        try:
            program = build("sanitized", "program", f"-fsanitize={sanitizer}", "-lcuda", *flags)
        except subprocess.CalledProcessError:
            pytest.skip(f"the compiler has no {sanitizer} sanitizer")
        if machine.run([program], shim=False).status != 0:
            pytest.skip(f"the {sanitizer} sanitizer does not work on this machine")
        # ThreadSanitizer cannot see the simulator's locks.
        suppressions = machine.folder / "suppressions"
        suppressions.write_text("race:libcuda.so\n")
        options = f"suppressions={suppressions}"
        return machine.run([program, *arguments], CUOTA_MAX="1GiB", TSAN_OPTIONS=options)

    return run


@pytest.mark.parametrize("sanitizer", ["address", "thread", "leak", "undefined"])
def test_a_sanitized_program_runs_and_is_limited(sanitized, sanitizer):
    idle = sanitized(sanitizer).ok()
    assert (idle.stdout, idle.stderr) == (f"{SHIM}\n", "")
    assert sanitized(sanitizer, "cuda").ok().stdout == f"{SHIM}\n0 2\n"


@pytest.mark.parametrize(("flags", "status"), [((), 1), (("-DOWN_OPTIONS",), 42)])
def test_address_sanitizer_still_finds_faults_with_the_programs_options(sanitized, flags, status):
    outcome = sanitized("address", "overrun", flags=flags)
    assert "heap-buffer-overflow" in outcome.stderr
    assert outcome.status == status


@pytest.mark.frameworks
@pytest.mark.parametrize("hooks", ["bistro", "reloc"])
def test_ucx_hears_of_every_allocation_and_free(machine, build, thin_driver, tmp_path, mode, hooks):
    ucx = installed("libucx/lib")
    libraries = [f"{ucx}/libucs.so.0", f"{ucx}/libucm.so.0", f"-Wl,-rpath,{ucx}"]
    program = build("with_ucx", "program", "-lcuda", "-Wl,--no-as-needed", *libraries)
    outcome = machine.run(
        [program, f"{ucx}/ucx/libucm_cuda.so.0"],
        CUOTA_MAX="1GiB",
        LD_LIBRARY_PATH=f"{thin_driver.parent}:{SIMULATOR}",
        INNER=shutil.copy(SIMULATOR / "libcuda.so.1", tmp_path / "libcuda.so.1.1"),
        UCX_MEM_CUDA_HOOK_MODE=hooks,
        UCX_VFS_ENABLE="n",
    )
    assert outcome.ok().stdout == "20 20 2\n"
