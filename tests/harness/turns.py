"""Times the turn-takers of bench/turns.c, for scripts/bench and scripts/gpu-check."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.machine import COMMAND, MIB, Machine

# Long enough for the other to count as idle, so that no slice is waited for.
PAUSE_S = 1.5


class Taker:
    def __init__(self, machine: Machine, program: Path, mib: int, **variables: Any) -> None:
        self.process = machine.spawn([program, mib], CUOTA_TURNS=1, **variables)
        self.ask("work 1")

    def tell(self, order: str) -> None:
        print(order, file=self.process.stdin, flush=True)

    def hear(self) -> float:
        line = self.process.stdout.readline() if self.process.stdout else ""
        if not line:
            raise RuntimeError(f"a turn-taker failed: {self.process.communicate()[1]}")
        return float(line)

    def ask(self, order: str) -> float:
        self.tell(order)
        return self.hear()


@dataclass
class Switch:
    moved_mib: float
    ns: float
    copy_ns: float


def time_switch(machine: Machine, pair: list[Taker], mib: int, rounds: int) -> Switch:
    """The quickest switch, and the quickest copy of as many bytes as it brought in."""
    switches, copies = [], []
    for taker in pair * rounds:
        time.sleep(PAUSE_S)
        processes = json.loads(machine.run([COMMAND, "status", "--json"], False).stdout)[
            "processes"
        ]
        away = next(it["evicted_bytes"] for it in processes if it["pid"] == taker.process.pid)
        if away:
            switches.append((taker.ask("touch") / away, away))
        copies.append(taker.ask("copy") / (mib * MIB))
    ns_per_byte, away = min(switches)
    return Switch(away / MIB, ns_per_byte * away, min(copies) * away)


def time_work(pair: list[Taker], kernels: int) -> tuple[float, float]:
    """Nanoseconds for both to do their work at once, and for one after the other with no switch."""
    pair[0].ask("touch")
    alone_ns = pair[0].ask(f"work {kernels}")
    began = time.monotonic_ns()
    for taker in pair:
        taker.tell(f"work {kernels}")
    for taker in pair:
        taker.hear()
    return time.monotonic_ns() - began, 2 * alone_ns
