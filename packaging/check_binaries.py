"""check_binaries.py GLIBC FOLDER: fails unless a release can run wherever that glibc is."""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

HEADER = Path(__file__).resolve().parents[1] / "include/cuota.h"
PART_OF_GLIBC = re.compile(r"(libc|libm|libdl|libpthread|librt|libutil|ld-linux-[\w-]+)\.so\.\d")
HOOK = re.compile(r"(cu|nvml)[A-Z]\w+|dlsym|dlm?open|__gmon_start__|__tsan_default_suppressions")


def number(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def faults(binary: Path, glibc: str) -> Iterator[str]:
    parts = ["--wide", "--dynamic", "--version-info", "--dyn-syms", "--program-headers"]
    listing = subprocess.check_output(["readelf", *parts, binary], text=True)
    for library in re.findall(r"\(NEEDED\).*\[(.+)\]", listing):
        if not PART_OF_GLIBC.fullmatch(library):
            yield f"needs {library}"
    newest = max(re.findall(r"GLIBC_(\d[\d.]*)", listing), key=number)
    if number(newest) > number(glibc):
        yield f"needs glibc {newest}"
    if not re.search(r"GNU_STACK.* RW ", listing):
        yield "makes the stack executable"
    if binary.suffix != ".so":
        return
    exports = set(re.findall(r"(?:GLOBAL|WEAK) +\w+ +\d+ (\w+)", listing))
    api = set(re.findall(r"\b(cuota_\w+)\(", HEADER.read_text()))
    yield from (f"exports {name}" for name in exports - api if not HOOK.fullmatch(name))
    yield from (f"lacks {name}" for name in {*api, "dlsym", "cuMemAlloc_v2"} - exports)
    # The flags of build.rs, which a linker's wrapper could drop.
    for flag in ("NODELETE", "[libcuota.so]"):
        if flag not in listing:
            yield f"lacks {flag} in its dynamic section"
    if "__cxa_thread_atexit_impl" in listing:
        yield "takes the loader's lock when a thread first waits (see src/tls.rs)"
    if "SYMBOLIC" in listing:
        yield "looks in itself first, and so cannot find another copy of itself"
    relocations = subprocess.check_output(["readelf", "--wide", "--relocs", binary], text=True)
    if exports & set(relocations.split()):
        yield "lets other libraries stand in for its own functions"


def main(glibc: str, folder: str) -> None:
    found = [
        f"{name} {fault}"
        for name in ("cuota", "libcuota.so")
        for fault in faults(Path(folder, name), glibc)
    ]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
