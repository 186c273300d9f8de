"""Submits and follows detached jobs, which leave the sessions that a `Machine` ends."""

from __future__ import annotations

import contextlib
import json
import os
import signal
from pathlib import Path
from typing import Any

from cli.support import Cuota, state
from harness.waiting import eventually

FOREVER = ["sleep", "600"]


def is_gone(pid: int) -> bool:
    return state(pid) in (None, "Z")


class Jobs:
    def __init__(self, cuota: Cuota) -> None:
        self.cuota = cuota

    def submit(self, flags: str, *program: object, **variables: Any) -> str:
        """Returns the job's id."""
        ended = self.cuota(f"run --detach {flags}", "--", *(program or FOREVER), **variables)
        return ended.ok().stdout.strip()

    def all(self) -> dict[str, Any]:
        listed = json.loads(self.cuota("jobs --all --json").ok().stdout)["jobs"]
        return {job["id"]: job for job in listed}

    def states(self) -> list[str]:
        return [job["state"] for job in self.all().values()]

    def once(self, job: str, wanted: str) -> Any:
        """The job's entry, as soon as it is in that state."""
        return eventually(lambda: (entry := self.all()[job])["state"] == wanted and entry)

    def logs(self, job: str) -> str:
        return self.cuota("logs", job).ok().stdout

    def first_line(self, job: str) -> str:
        eventually(lambda: "\n" in self.logs(job))
        return self.logs(job).splitlines()[0]

    def processes(self) -> list[int]:
        """Those that have this test's own state folder among their variables."""
        mark = f"CUOTA_STATE_DIR={self.cuota.machine.state_dir}".encode()
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if mark in path.read_bytes().split(b"\0"):
                    found.append(int(path.parent.name))
        return found

    def power_cut(self) -> None:
        """Ends them all, and stops them first so that none sees another end."""
        stopped: set[int] = set()
        while running := set(self.processes()) - stopped:
            for pid in running:
                send(pid, signal.SIGSTOP)
            stopped |= running
        for pid in stopped:
            send(pid, signal.SIGKILL)
        eventually(lambda: all(map(is_gone, stopped)))


def send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
