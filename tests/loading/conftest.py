import functools
import os
import subprocess
from pathlib import Path

import pytest

from harness.machine import SIMULATOR

SOURCES = Path(__file__).with_name("sources")


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compiles one of `sources` in a folder of its own. A name with `.so` makes a library."""

    @functools.cache
    def compile_once(source, name, *flags):
        output = tmp_path_factory.mktemp(source) / name
        kind = ["-shared", "-fPIC"] if ".so" in name else []
        paths = ["-isystem", os.environ["CUDA_INCLUDE_DIR"], f"-L{SIMULATOR}"]
        command = ["cc", "-D_GNU_SOURCE", *kind, *paths, "-o", output, SOURCES / f"{source}.c"]
        subprocess.run([*command, *flags, "-ldl"], check=True)
        return output

    return compile_once


@pytest.fixture(scope="session")
def thin_driver(build, tmp_path_factory):
    """A `libcuda.so.1` that forwards to the file that the variable INNER names."""
    listing = ["nm", "--dynamic", "--defined-only", SIMULATOR / "libcuda.so.1"]
    names = [word for word in subprocess.check_output(listing, text=True).split() if "cu" in word]
    functions = tmp_path_factory.mktemp("thin") / "functions.h"
    functions.write_text("".join(f"FORWARD({name})\n" for name in names))
    flags = [f'-DFUNCTIONS="{functions}"', "-fcf-protection=none", "-Wl,-soname,libcuda.so.1"]
    return build("thin_driver", "libcuda.so.1", *flags)
