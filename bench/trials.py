"""What the measures of scripts/bench share: rows, and programs that are run in turns."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.machine import ROOT, Machine

PROGRAMS = ROOT / "target/bench"
POOLS = ("native", "movable")


@dataclass
class Options:
    traces: Path | None
    other: Path | None


@dataclass
class Row:
    measure: str
    figure: float
    detail: str
    at_most: float | None = None
    at_least: float | None = None


Figures = dict[str, float]
Trial = Callable[[], Figures]


def trial(machine: Machine, program: str, *arguments: object, **variables: Any) -> Trial:
    command = [PROGRAMS / program, *arguments]
    return lambda: json.loads(machine.run(command, timeout=600, **variables).ok().stdout)


def in_turns(*trials: Trial, times: int = 3) -> list[Figures]:
    """Each trial's least figures. Taking turns spreads the machine's other work over all."""
    rounds = [[run() for run in trials] for _ in range(times)]
    return [
        {name: min(figures[name] for figures in runs) for name in runs[0]}
        for runs in zip(*rounds, strict=True)
    ]


def ratio(measure: str, ns: float, base_ns: float, **target: float) -> Row:
    scale, unit = (1e6, "ms") if base_ns > 1e5 else (1, "ns")
    return Row(measure, ns / base_ns, f"{ns / scale:.4g} / {base_ns / scale:.4g} {unit}", **target)
