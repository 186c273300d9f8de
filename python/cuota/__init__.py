"""Finds the command and the library that were installed with this package."""

from __future__ import annotations

import functools
import importlib.metadata
import subprocess
from pathlib import Path

__all__ = ["command", "library"]


def command() -> Path:
    """The `cuota` command, whether or not its folder is on PATH."""
    for file in importlib.metadata.files("cuota") or []:
        if file.match("bin/cuota"):
            return Path(str(file.locate())).resolve()
    raise FileNotFoundError("this installation of cuota has no command; install the wheel again")


@functools.cache
def library() -> Path:
    """The library, for LD_PRELOAD."""
    return Path(subprocess.check_output([command(), "lib"], text=True).rstrip("\n"))
