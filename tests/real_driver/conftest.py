"""NVIDIA's own driver libraries, installed under target/ from conda-forge's cuda-compat."""

import fcntl
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.machine import ROOT

# By package version, what cuDriverGetVersion says.
DRIVERS = {"12.9.1": 12090, "13.2.0": 13020}


@dataclass(frozen=True)
class Driver:
    folder: Path
    version: int


def install(package_version, prefix):
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba, to install NVIDIA's driver library from conda-forge")
    shutil.rmtree(prefix, ignore_errors=True)
    command = ["micromamba", "create", "--quiet", "--yes", "--prefix", prefix]
    command += ["--override-channels", "--channel", "conda-forge", f"cuda-compat={package_version}"]
    outcome = subprocess.run(command, capture_output=True, text=True)
    if outcome.returncode != 0:
        pytest.skip(f"cannot install cuda-compat {package_version}: {outcome.stderr.strip()}")


@pytest.fixture(scope="session", params=list(DRIVERS))
def driver(request):
    prefix = ROOT / f"target/cuda-compat-{request.param}"
    with (ROOT / "target/cuda-compat.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            install(request.param, prefix)
            (prefix / "installed").touch()
    return Driver(prefix / "cuda-compat", DRIVERS[request.param])
