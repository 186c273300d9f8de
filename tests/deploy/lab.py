"""A lab's server: a sandbox whose three users share one simulated GPU of 8 GiB."""

from __future__ import annotations

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

from deploy.sandbox import Sandbox
from harness.machine import SHIM, Outcome

CY, SERVICE = 61003, 900
GPU = "/var/tmp/gpu"


class Lab(Sandbox):
    """`watch` is on its PATH too. `outside` has those of its files that an engine can mount."""

    def __init__(self, hold: Path, watch: Path) -> None:
        super().__init__(hold)
        self.env.update(CUSIM_DEVICES="8GiB")
        shutil.copy(watch, self.path("/usr/local/bin"))
        self.outside = {"/usr/local/lib/libcuota.so": SHIM}
        for inside, mode in {GPU: 0o777, "/var/lib/cuota": 0o755, "/etc/cuota": 0o755}.items():
            folder = self.outside[inside] = self.folder / inside.strip("/").replace("/", "-")
            folder.mkdir()
            folder.chmod(mode)
            self.shell(f"mkdir {inside}; mount --bind {folder} {inside}").ok()
        with self.path("/etc/passwd").open("a") as users:
            print(f"user{CY}:x:{CY}:{CY}::/:/bin/sh", file=users)

    def start(self, script: str, user: int = 0) -> subprocess.Popen[str]:
        return super().start(f"export CUSIM_DIR={GPU}; {script}", user)

    def shell(self, script: str, user: int = 0, timeout: float = 120) -> Outcome:
        return super().shell(f"export CUSIM_DIR={GPU}; {script}", user, timeout)

    def docker_args(self, flags: str, user: int) -> list[str]:
        """What the command prints for `user`, with the engine's paths for the files."""
        words = self.shell(f"cuota docker-args {flags}", user).ok().stdout
        for inside, outside in self.outside.items():
            words = words.replace(f"source={inside},", f"source={outside},")
        return words.split()

    def status(self) -> Any:
        return json.loads(self.shell("cuota status --json").ok().stdout)

    def reserved(self) -> dict[str, int]:
        """The MiB of each group's own reservation."""
        uses = {group["name"]: group["devices"][0] for group in self.status()["groups"]}
        found = {name: here["reserved_bytes"] for name, here in uses.items()}
        return {name: size >> 20 for name, size in found.items() if size is not None}
