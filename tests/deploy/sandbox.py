"""A machine that root may change at will: its /etc, /usr and /var are copies that end with it.

It has its own processes and host name, and no network but loopback.
"""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import pytest

from harness.machine import COMMAND, SHIM, SIMULATOR, Machine, Outcome

ANA, BO = 61001, 61002
SIMULATED = "/usr/local/lib/sim"
NAMESPACES = ["--mount", "--net", "--uts", "--ipc", "--pid"]

_START = f"""
set -e
mount -t tmpfs scratch "$1"
for folder in etc usr var; do
    mkdir "$1/$folder" "$1/$folder.work"
    layers=lowerdir=/$folder,upperdir=$1/$folder,workdir=$1/$folder.work
    mount -t overlay copy -o "$layers" /$folder
done
rm -rf /etc/ld.so.preload /etc/cuota /usr/lib/cuota /var/lib/cuota
mount -t tmpfs scratch /var/tmp
hostname localhost
ip link set lo up
# getaddrinfo takes a machine whose only address is 127.0.0.1 to have no IPv4.
ip address add 127.0.0.2/8 dev lo
install -m 755 -t /usr/local/bin "$2" "$3"
install -m 644 -t /usr/local/lib "$4"
install -D -m 644 -t {SIMULATED} "$5"/*
for user in {ANA} {BO}; do
    install -d -o $user /var/home/$user
    echo "user$user:x:$user:$user::/var/home/$user:/bin/sh" >>/etc/passwd
    echo "user$user:x:$user:" >>/etc/group
done
echo ready
exec cat
"""


class Sandbox(Machine):
    """`cuota` and `hold` are on its PATH. Nothing is preloaded, and no variable names a ledger."""

    def __init__(self, hold: Path) -> None:
        super().__init__(
            CUOTA_STATE_DIR=None,
            XDG_CONFIG_HOME=None,
            XDG_DATA_HOME=None,
            XDG_STATE_HOME=None,
            HOME="/var/tmp",
            PATH="/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            LD_LIBRARY_PATH=SIMULATED,
            CUSIM_DIR=None,
        )
        scratch = self.folder / "scratch"
        scratch.mkdir()
        unshare = ["unshare", *NAMESPACES, "--kill-child", "--mount-proc"]
        script = ["sh", "-c", _START, "sh", scratch, COMMAND, hold, SHIM, SIMULATOR]
        keeper = super().spawn([*unshare, *script], shim=False)
        assert first_line(keeper) == "ready"
        init = int(Path(f"/proc/{keeper.pid}/task/{keeper.pid}/children").read_text())
        self._enter: list[object] = ["nsenter", *NAMESPACES, f"--target={init}"]
        self._root = Path(f"/proc/{init}/root")
        self.env["CUSIM_DIR"] = "/var/tmp/sim-0"

    def spawn(
        self, command: Sequence[object], shim: bool = False, **variables: object
    ) -> subprocess.Popen[str]:
        return super().spawn([*self._enter, *command], False, **variables)

    def path(self, inside: str) -> Path:
        """The name by which the tests reach one of its files."""
        return self._root / inside.lstrip("/")

    def write(self, inside: str, text: str, mode: int = 0o644) -> None:
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)
        self.path(inside).chmod(mode)

    def start(self, script: str, user: int = 0) -> subprocess.Popen[str]:
        return self.spawn(_as_user(user, script))

    def shell(self, script: str, user: int = 0, timeout: float = 120) -> Outcome:
        return self.run(_as_user(user, script), timeout=timeout)


def _as_user(user: int, script: str) -> list[object]:
    become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    own = [f"HOME=/var/home/{user}", f"CUSIM_DIR=/var/tmp/sim-{user}"]
    return [*([*become, "env", *own] if user else []), "sh", "-ec", script]


def require_namespaces() -> None:
    if os.geteuid() != 0 or subprocess.run(["unshare", *NAMESPACES, "--fork", "true"]).returncode:
        pytest.skip("needs root, and the right to make namespaces")


def first_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout and process.stderr
    line: str = process.stdout.readline()
    assert line, process.stderr.read()
    return line.strip()


def held(report: Outcome | subprocess.Popen[str]) -> int:
    """The MiB that `hold` got. The simulator's context takes 64 MiB of any limit."""
    line = report.ok().stdout if isinstance(report, Outcome) else first_line(report)
    return int(line.split()[0])


def wait_until(has_happened: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not has_happened():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
