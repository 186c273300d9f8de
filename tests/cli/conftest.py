import contextlib
import shutil
import signal

import pytest

from cli.detached import Jobs
from cli.support import Cuota
from cli.terminal import Terminal

# Started in the background by a script, pytest and all its children would ignore this.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def cuota(machine):
    return Cuota(machine)


@pytest.fixture
def jobs(cuota):
    detached = Jobs(cuota)
    yield detached
    detached.power_cut()


@pytest.fixture
def one_gpu(machine):
    machine.env["CUSIM_DEVICES"] = "8GiB"


@pytest.fixture
def terminal(machine):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    with contextlib.closing(Terminal(machine, 130, 40)) as opened:
        yield opened
