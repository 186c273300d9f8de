"""Programs that only a few tests need, installed under target/ when they are first asked for."""

from __future__ import annotations

import fcntl
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

from harness.machine import ROOT


def _installed(package: str, command: Callable[[Path], list[str | Path]]) -> Path:
    prefix = ROOT / "target/tools" / package.replace("=", "-")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (ROOT / "target/tools.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            outcome = subprocess.run(command(prefix.resolve()), capture_output=True, text=True)
            if outcome.returncode != 0:
                pytest.skip(f"cannot install {package}: {outcome.stderr.strip()}")
            (prefix / "installed").touch()
    return prefix.resolve()


def from_conda_forge(package: str) -> Path:
    """Returns the package's prefix."""
    if not shutil.which("micromamba"):
        pytest.skip(f"needs micromamba, to install {package} from conda-forge")
    create = [
        "micromamba",
        "create",
        "--quiet",
        "--yes",
        "--override-channels",
        "--channel",
        "conda-forge",
    ]
    return _installed(package, lambda prefix: [*create, package, "--prefix", prefix])


def from_pypi(package: str) -> Path:
    """Returns a folder for PYTHONPATH."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    return _installed(package, lambda prefix: [*pip, package, "--target", prefix])
