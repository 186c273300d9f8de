"""The commands of docs/recipes.md, and the programs that they start."""

from __future__ import annotations

import re
from pathlib import Path

from harness.machine import ROOT

TASKS = ["Limit a job", "Run a sweep", "Keep several models on one GPU", "Share a lab's server"]

_START = f"""import os, sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
from tenant import Tenant
gpu = Tenant()
"""
_TRAIN = """assert gpu.alloc("4096") == "ok"
print("trained with", *sys.argv[1:])
"""
_SERVE = """assert gpu.alloc("20", "15") == "ok"
requests = sys.argv[1] + ".requests"
os.mkfifo(requests)
print("loaded", flush=True)
while open(requests).read():
    print(gpu.check(), flush=True)
"""


def commands(task: str) -> str:
    """Every shell block under the heading."""
    section = (ROOT / "docs/recipes.md").read_text().split(f"\n## {task}\n")[1].split("\n## ")[0]
    return "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))


def write_programs(folder: Path) -> None:
    (folder / "train.py").write_text(_START + _TRAIN)
    (folder / "serve.py").write_text(_START + _SERVE)
