"""Copies all that the check needs into one folder, laid out like the repository."""

from __future__ import annotations

import shutil
import subprocess
import sys
import time
from pathlib import Path

from harness.machine import ROOT

BOUND = 64 << 20
CONTENTS = [
    "scripts/gpu_check/*.py",
    "tests/harness/*.py",
    "tests/clients/*.py",
    "tests/frameworks/programs/*.py",
    "tests/c/*/cases.txt",
    "target/c-tests/bin/*/*",
    "target/c-tests/lib/*",
    "target/release/libcuota.so",
    "target/release/cuota",
    "target/release/cudarc-client",
    "target/release/sim/*.so.*",
]
ENTRY = """import os, sys
sys.path[:0] = [os.path.join(sys.path[0], folder) for folder in ("scripts", "tests")]
from gpu_check.main import main
sys.exit(main())
"""


def source_version() -> str:
    described = subprocess.getoutput("git describe --always --dirty 2>/dev/null")
    return described or "a source archive"


def build(bundle: Path) -> None:
    shutil.rmtree(bundle, ignore_errors=True)
    for source in (path for pattern in CONTENTS for path in ROOT.glob(pattern)):
        copy = bundle / source.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
    # A link, because the two names must load one library.
    (bundle / "target/release/sim/libcuda.so").symlink_to("libcuda.so.1")
    (bundle / "__main__.py").write_text(ENTRY)
    (bundle / "built.txt").write_text(f"{source_version()}, {time.strftime('%Y-%m-%d %H:%M %Z')}")

    size = sum(path.lstat().st_size for path in bundle.rglob("*"))
    if size > BOUND:
        sys.exit(f"{bundle} holds {size >> 20} MiB, more than the {BOUND >> 20} MiB promised")
    print(f"{bundle} ({size >> 20} MiB) is ready. On the machine with the GPU: python3 {bundle}")


if __name__ == "__main__":
    build(Path(sys.argv[1]))
