"""Trains while the memory is moved about, and prints one JSON object for scripts/gpu-check.

Without the shim it only trains, which gives the losses to compare with.
"""

from __future__ import annotations

import ctypes
import json
import time
from collections.abc import Callable

STEPS = 20
SUSPEND_EVERY = 5
# Positions in cuota_stats_t, whose fields are all 64 bits wide.
FIELDS = {"charged": 1, "moved": 12, "obstacle": 15, "evicted": 16}

_process = ctypes.CDLL(None)
_shimmed = hasattr(_process, "cuota_version")


def _figure(name: str) -> int:
    figures = (ctypes.c_uint64 * (max(FIELDS.values()) + 1))()
    if status := _process.cuota_stats(0, figures, ctypes.c_size_t(ctypes.sizeof(figures))):
        raise RuntimeError(f"cuota_stats gave error {status}")
    return int(figures[FIELDS[name]])


def train(step: Callable[[Callable[[], None]], float]) -> None:
    """`step` returns a loss, and calls its argument halfway, with work still queued."""
    losses: list[float] = []
    errors: list[str] = []
    report = {"relocated": 0, "suspended": 0, "stayed": 0, "obstacle": 0}
    seconds = {"suspend": 0.0, "resume": 0.0}

    def timed(request: str) -> None:
        start = time.perf_counter()
        status = getattr(_process, f"cuota_{request}")()
        seconds[request] = time.perf_counter() - start
        if status:
            errors.append(f"cuota_{request} gave error {status}")

    def move() -> None:
        if not _shimmed:
            return
        before = _figure("moved")
        _process.cuota_compact(None)
        report["relocated"] += _figure("moved") - before
        if len(losses) % SUSPEND_EVERY == SUSPEND_EVERY - 1:
            timed("suspend")
            report.update(suspended=_figure("evicted"), stayed=_figure("charged"))
            # The other times, the rest of the step wakes the process.
            if len(losses) == STEPS - 1:
                timed("resume")
        report["obstacle"] = _figure("obstacle") or report["obstacle"]

    for _ in range(STEPS):
        if _shimmed:
            # Pages left from the last move would fit the step's blocks exactly.
            _process.cuota_trim(None)
        losses.append(step(move))
        # The program would run on from the host, with the same losses.
        if _shimmed and _figure("evicted"):
            errors.append("memory did not come back to the device")
    print(json.dumps({"losses": losses, "errors": errors, **report, **seconds}))
