import fcntl
import os
import sysconfig

import pytest

from harness.machine import MODES, ROOT, Machine

# For a run of pytest by hand; scripts/test has set it already.
os.environ.setdefault("CUDA_INCLUDE_DIR", sysconfig.get_path("purelib") + "/nvidia/cu13/include")

OPTIONAL_MARKS = ("slow", "frameworks")


def pytest_addoption(parser):
    for mark in OPTIONAL_MARKS:
        parser.addoption(f"--{mark}", action="store_true", help=f"also run the tests marked {mark}")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Gives a test marked `crowd` the machine to itself. The wait counts towards no timeout."""
    folder = ROOT / "target/pytest-turns"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "running").open("w") as running:
        # Whoever waits keeps newcomers out, or there might never be a moment with none running.
        with (folder / "waiting").open("w") as waiting:
            fcntl.flock(waiting, fcntl.LOCK_EX)
            is_crowd = item.get_closest_marker("crowd")
            fcntl.flock(running, fcntl.LOCK_EX if is_crowd else fcntl.LOCK_SH)
        return (yield)


def pytest_runtest_setup(item):
    for mark in OPTIONAL_MARKS:
        if item.get_closest_marker(mark) and not item.config.getoption(f"--{mark}"):
            pytest.skip("runs under scripts/test --all")


@pytest.fixture
def machine():
    """A simulated machine with its own ledger and configuration folder."""
    with Machine() as fresh:
        yield fresh


@pytest.fixture(params=list(MODES))
def mode(request, machine):
    """Repeats a test under each pool mode, which it sets for every program on `machine`."""
    machine.env.update(MODES[request.param])
    return request.param
