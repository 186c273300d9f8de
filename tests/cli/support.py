"""Drives the command, and CUDA programs under it, on one simulated machine."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from harness.machine import COMMAND, Machine, Outcome

TENANT = [sys.executable, "-IS", str(Path(__file__).with_name("tenant.py"))]
# What a context costs on the simulator, in MiB.
CONTEXT = 64


def state(pid: int) -> str | None:
    """The letter that `ps` shows, or None if there is no such process."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return None


class Running:
    """A program that has been started, most often `tenant.py`."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.process, self.pid = process, process.pid
        self.stdin, self.stdout, self.stderr = process.stdin, process.stdout, process.stderr

    def line(self) -> str:
        line = self.stdout.readline()
        if not line:
            raise AssertionError(f"it ended: {self.finish()}")
        return line.strip()

    def do(self, step: str) -> str:
        print(step, file=self.stdin, flush=True)
        return self.line()

    def take(self, mib: float, count: int = 1) -> Running:
        answer = self.do(f"alloc {mib} {count}")
        if answer != "ok":
            raise AssertionError(f"{answer}: {self.finish()}")
        return self

    def stop(self) -> None:
        """Returns once every thread has stopped, which sending the signal does not wait for."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)

    def finish(self) -> Outcome:
        stdout, stderr = self.process.communicate(timeout=200)
        return Outcome(self.process.returncode, stdout, stderr)


class Cuota:
    """Keyword arguments are environment variables. Flags are one string, split at spaces."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def __call__(self, flags: str, *more: object, **variables: Any) -> Outcome:
        return self.machine.run([COMMAND, *flags.split(), *more], shim=False, **variables)

    def start(self, flags: str, *program: object, **variables: Any) -> Running:
        command = [COMMAND, "run", *flags.split(), "--", *(program or TENANT)]
        return Running(self.machine.spawn(command, shim=False, **variables))

    def hold(self, flags: str, **variables: Any) -> Running:
        """A job that has started, and does nothing until it is finished."""
        job = self.start(flags, "sh", "-c", "echo; exec cat", **variables)
        job.line()
        return job

    def queue(self, flags: str, *program: object) -> Running:
        """A job that has said that it is waiting."""
        job = self.start(f"--wait {flags}", *program)
        said = job.stderr.readline()
        if "in the queue" not in said:
            raise AssertionError(f"it did not wait: {said}")
        return job

    def tenant(self, shim: bool = True, **variables: Any) -> Running:
        """Without `cuota run`."""
        return Running(self.machine.spawn(TENANT, shim=shim, **variables))

    def status(self, **variables: Any) -> Any:
        return json.loads(self("status --json", **variables).ok().stdout)

    def reserved(self) -> list[int]:
        """On each device, in MiB."""
        return [device["min_bytes"] >> 20 for device in self.status()["groups"][0]["devices"]]
