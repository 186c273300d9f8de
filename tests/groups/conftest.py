import os
import signal
import sys
from pathlib import Path

import pytest

from harness.machine import COMMAND

PROGRAM = [sys.executable, "-S", "-E", Path(__file__).with_name("member.py")]


class Member:
    """A running member.py."""

    def __init__(self, process):
        self.process = process

    def tell(self, order):
        print(order, file=self.process.stdin, flush=True)

    def reply(self):
        line = self.process.stdout.readline()
        assert line, f"it ended with {self.process.wait()}: {self.process.stderr.read()}"
        return line.strip()

    def ask(self, order):
        self.tell(order)
        return self.reply()

    def run(self, *orders):
        for order in orders:
            assert self.ask(order) == "ok", order
        return self

    def stop(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        """Returns what it wrote to standard error."""
        self.process.kill()
        with self.process:
            errors = self.process.stderr.read()
        assert self.process.returncode == -signal.SIGKILL, errors
        return errors


class Lab:
    """A simulated machine whose contexts cost nothing, so that every figure is exact."""

    def __init__(self, machine):
        self.machine = machine
        machine.env.update(CUSIM_CONTEXT_COST=0, CUOTA_CONTEXT_SIZE=0)

    def launch(self, wrapper=(), **variables):
        return Member(self.machine.spawn([*wrapper, *PROGRAM], **variables))

    def member(self, **variables):
        return self.launch(**variables).run("start")

    def watcher(self):
        """Reads the simulator's true figures."""
        return self.launch(shim=False)

    def cuota(self, *arguments):
        return self.machine.run([COMMAND, *arguments], shim=False).ok().stdout

    def configure(self, text):
        file = self.machine.config_home / "cuota/config.toml"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)


@pytest.fixture
def lab(machine):
    return Lab(machine)
