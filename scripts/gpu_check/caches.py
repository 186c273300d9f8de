"""The section that takes back the cache of an idle PyTorch."""

from __future__ import annotations

import json
import subprocess
import sys
import threading
import time
from typing import Any

from gpu_check.session import Session
from harness.clients import Client
from harness.machine import COMMAND, MIB, ROOT, SHIM, SIMULATED_TOOLKIT, Machine

PYTORCH = Client("PyTorch", "", "torch", "", uses_runtime=True)
NOTEBOOK = [sys.executable, ROOT / "tests/frameworks/programs/notebook.py"]
# What PyTorch may keep between its tensors.
MOST_LEFT = 192 * MIB


class Lab:
    """Programs in one group, whose limit stands in for the size of a small device."""

    def __init__(self, session: Session, machine: Machine) -> None:
        self.session, self.machine = session, machine
        machine.env["CUOTA_GROUP"] = "lab"

    def cuota(self, *words: object) -> str:
        timeout = self.session.time_left(30)
        return self.machine.run([COMMAND, *words], False, timeout).ok().stdout

    def start(self) -> subprocess.Popen[str]:
        toolkit = SIMULATED_TOOLKIT if self.session.simulated else ""
        return self.machine.spawn(NOTEBOOK, LD_PRELOAD=f"{toolkit}:{SHIM}")

    def do(self, notebook: subprocess.Popen[str], step: str) -> None:
        assert notebook.stdin and notebook.stdout
        deadline = threading.Timer(self.session.time_left(300), notebook.kill)
        deadline.start()
        print(step, file=notebook.stdin, flush=True)
        answer = notebook.stdout.readline()
        deadline.cancel()
        if answer != "ok\n":
            raise AssertionError(f"{step}: {answer}{notebook.communicate()[1]}")

    def train(self, notebook: subprocess.Popen[str]) -> None:
        """Returns once it has been idle for so long that it does not back off from a request."""
        self.do(notebook, "train")
        time.sleep(3)

    def figures(self, notebook: subprocess.Popen[str]) -> Any:
        processes = json.loads(self.cuota("status", "--json"))["processes"]
        own = [it for it in processes if it["pid"] == notebook.pid]
        return max(own, key=lambda it: it["held_bytes"])


def check_caches(session: Session) -> None:
    if reason := session.cannot_run(PYTORCH):
        session.say(f"PyTorch's cache was not checked: {reason}.")
        return
    rows = []
    with session.machine() as machine:
        lab = Lab(session, machine)
        first = lab.start()

        def record(moment: str) -> Any:
            figures = lab.figures(first)
            rows.append([moment, str(figures["held_bytes"] // MIB)])
            return figures

        lab.train(first)
        hoarded = record("Trained, and idle")["held_bytes"]
        lab.cuota("trim", first.pid)
        trimmed = record("After `cuota trim`")
        if trimmed["tensor_bytes"] is None or trimmed["framework_cached_bytes"] > MOST_LEFT:
            session.fail("cuota trim left PyTorch its cache", trimmed)
        # Neither the reservation nor the second program fits unless the cache goes.
        limit = hoarded + 1280 * MIB
        lab.cuota("group", "set", "lab", "--max", limit)
        lab.train(first)
        lab.cuota("run", "--reserve", limit - trimmed["held_bytes"] - 256 * MIB, "true")
        record("Trained again, and a reservation has started")
        lab.train(first)
        lab.do(lab.start(), "load 1536")
        record("Trained again, and a second PyTorch has loaded 1.5 GiB")
    session.say(f"What the first PyTorch holds, in a group of {limit // MIB} MiB.")
    session.table(["Moment", "MiB"], rows)
