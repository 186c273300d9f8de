"""Puts the command in a wheel's bin/ and the library in its lib/, where the command looks."""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeFiles(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # scripts/dist has built the files already, for an older glibc than this machine's.
        built = Path(os.environ.get("WHEEL_BINARIES") or self.compile())
        platform = os.environ.get("WHEEL_PLATFORM") or sysconfig.get_platform().replace("-", "_")
        build_data.update(tag=f"py3-none-{platform}", pure_python=False)
        build_data["shared_scripts"][str(built / "cuota")] = "cuota"
        build_data["shared_data"][str(built / "libcuota.so")] = "lib/libcuota.so"

    def compile(self) -> Path:
        if not shutil.which("cargo"):
            raise SystemExit("Building cuota needs Rust: install it with rustup, or use a wheel.")
        target = Path(self.root, os.environ.get("CARGO_TARGET_DIR", "target"))
        build = ["cargo", "build", "--release", "--locked", "--target-dir", str(target)]
        subprocess.run([*build, "-p", "cuota", "-p", "cuota-shim"], cwd=self.root, check=True)
        return target / "release"
