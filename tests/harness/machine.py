"""Runs programs on a machine of their own: a private ledger, and a private simulated GPU."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# The same layout holds in the repository and in the bundle of scripts/gpu-check.
ROOT = Path(__file__).resolve().parents[2]
RELEASE = ROOT / "target/release"
SHIM = RELEASE / "libcuota.so"
COMMAND = RELEASE / "cuota"
SIMULATOR = RELEASE / "sim"
# What `cuota run --sim` preloads, so that a framework does not load its own copies.
SIMULATED_TOOLKIT = "libcudart.so.13:libcublas.so.13:libcublasLt.so.13:libcudnn.so.9"
C_BUILD = ROOT / "target/c-tests"

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# Every way in which the shim can serve allocations. Tests run under each of them.
MODES: dict[str, dict[str, str]] = {
    "native": {"CUOTA_POOL": "native"},
    "deferred": {"CUOTA_POOL": "native", "CUOTA_FREE": "deferred"},
    "movable": {"CUOTA_POOL": "movable"},
    "off": {"CUOTA_POOL": "off"},
}

_USERS_OWN = ("CUOTA_", "AIS_MINMEM_", "CUSIM_", "CUDA_DEVICE_", "LD_PRELOAD")


@dataclass(frozen=True)
class Outcome:
    """How a program ended. A negative status is a signal."""

    status: int
    stdout: str
    stderr: str
    timed_out: bool = False

    @property
    def messages(self) -> list[str]:
        """The lines that the shim printed."""
        return [line for line in self.stderr.splitlines() if line.startswith("cuota: ")]

    def ok(self) -> Outcome:
        if self.status != 0:
            raise AssertionError(str(self))
        return self

    def __str__(self) -> str:
        ending = "timed out" if self.timed_out else f"exit status {self.status}"
        return f"{ending}\n{self.stdout}{self.stderr}"


class Machine:
    """Leaving the `with` block ends what was started and removes the machine's files.

    Keyword arguments in capitals are environment variables; the value None unsets one. `env`
    holds those that every program on the machine gets.
    """

    def __init__(self, simulated: bool = True, **variables: object) -> None:
        # Not pytest's folder: the path of a socket in it would pass the limit of 108 bytes.
        self.folder = Path(tempfile.mkdtemp(prefix="cuota-"))
        self.state_dir = self.folder / "state"
        self.config_home = self.folder / "config"
        self.simulated = simulated
        self._started: list[subprocess.Popen[str]] = []
        self.env: dict[str, object] = {
            name: value for name, value in os.environ.items() if not name.startswith(_USERS_OWN)
        }
        self.env.update(
            CUOTA_STATE_DIR=self.state_dir,
            XDG_CONFIG_HOME=self.config_home,
            XDG_STATE_HOME=self.folder / "home-state",
        )
        if simulated:
            (self.folder / "sim").mkdir()
            self.env.update(
                CUSIM_DIR=self.folder / "sim", LD_LIBRARY_PATH=SIMULATOR, CUDA_VISIBLE_DEVICES=None
            )
        self.env.update(variables)

    def environment(self, shim: bool = True, **variables: object) -> dict[str, str]:
        merged = {**self.env, "LD_PRELOAD": SHIM if shim else None, **variables}
        return {name: str(value) for name, value in merged.items() if value is not None}

    def spawn(
        self, command: Sequence[object], shim: bool = True, **variables: object
    ) -> subprocess.Popen[str]:
        """Starts a program in a session of its own, with text pipes on all three streams."""
        process = subprocess.Popen(
            [str(word) for word in command],
            env=self.environment(shim, **variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="backslashreplace",
            start_new_session=True,
        )
        self._started.append(process)
        return process

    def run(
        self, command: Sequence[object], shim: bool = True, timeout: float = 120, **variables: Any
    ) -> Outcome:
        process = self.spawn(command, shim, **variables)
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            _kill_session(process)
            stdout, stderr = process.communicate()
            return Outcome(-signal.SIGKILL, stdout, stderr, timed_out=True)
        return Outcome(process.returncode, stdout, stderr)

    def __enter__(self) -> Machine:
        return self

    def kill_all(self) -> None:
        for process in self._started:
            # Once a process has been waited for, its number may be someone else's.
            if process.returncode is None:
                _kill_session(process)

    def __exit__(self, *_: object) -> None:
        self.kill_all()
        for process in self._started:
            with contextlib.suppress(BrokenPipeError), process:
                pass
        shutil.rmtree(self.folder, ignore_errors=True)


def _kill_session(process: subprocess.Popen[str]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
