"""The sections that time the driver, the shim, and PyTorch with and without the shim."""

from __future__ import annotations

import json

from gpu_check.driver import PROGRAMS
from gpu_check.session import Session
from harness import cases
from harness.clients import Client, report_of
from harness.machine import MODES

TRAINING = Client("PyTorch", "time_torch.py", "torch", "", uses_runtime=True)


def time_calls(session: Session) -> None:
    command = [PROGRAMS / "tools/time_calls", 1 if session.quick else 50]
    columns: dict[str, dict[str, str]] = {}
    for mode, variables in {cases.BARE: {}, **MODES}.items():
        outcome = session.run(command, mode != cases.BARE, 20, CUOTA_MAX="4GiB", **variables)
        if outcome.status == 0:
            columns[mode] = dict(line.split("\t") for line in outcome.stdout.splitlines())
        else:
            session.fail(f"timing, {mode}", outcome)
    session.say("Nanoseconds on an idle context, best of five rounds, with `CUOTA_MAX=4GiB`.")
    calls = next(iter(columns.values()), {})
    session.table(
        ["Call", *columns], [[call, *(times[call] for times in columns.values())] for call in calls]
    )
    if cases.BARE in columns and "deferred" in columns:
        _compare_deferred(session, columns["deferred"], columns[cases.BARE])
    _time_suspension(session)
    _time_driver(session, "Microseconds in the bare driver, median.", 3 if session.quick else 21)
    _time_training(session)


def time_checkpoint(session: Session) -> None:
    _time_driver(session, "Microseconds, once each, in the process itself.", 1, "checkpoint")


def _time_driver(session: Session, caption: str, *arguments: object) -> None:
    outcome = session.run([PROGRAMS / "tools/time_driver", *arguments], False, 30)
    if outcome.status == cases.SKIPPED:
        session.say(outcome.stdout.strip())
    elif outcome.status != 0:
        session.fail("timing the driver", outcome)
    else:
        session.say(caption)
        session.table(["Call", "Time"], [line.split("\t") for line in outcome.stdout.splitlines()])


def _time_training(session: Session) -> None:
    if reason := session.cannot_run(TRAINING):
        session.say(f"PyTorch's step was not timed: {reason}.")
        return
    steps = 3 if session.simulated else 200
    rows: list[list[str]] = []
    # The second bare run shows how far two runs differ by chance.
    for mode in (cases.BARE, "native", "movable", cases.BARE):
        outcome = session.run_client(
            TRAINING, mode in MODES, steps, CUOTA_MAX="8GiB", **MODES.get(mode, {})
        )
        if outcome.status != 0:
            session.fail(f"timing PyTorch, {mode}", outcome)
            return
        ms = report_of(outcome)["step_ms"]
        rows.append([mode, f"{ms:.3f}", f"{ms / float(rows[0][1]) if rows else 1:.3f}"])
    session.say("A training step of a small transformer in PyTorch, median, with `CUOTA_MAX=8GiB`.")
    session.table(["Mode", "Milliseconds", "Ratio"], rows)


def _time_suspension(session: Session) -> None:
    outcome = session.run([PROGRAMS / "tools/suspend"], True, 60, **MODES["movable"])
    if outcome.status != 0:
        session.fail("timing a suspension", outcome)
        return
    ns = json.loads(outcome.stdout)
    session.say(
        f"Suspending and resuming 256 MiB takes {ns['cycle_ns'] / 1e6:.1f} ms. "
        "The aim is at most 1.5 times a copy there and back."
    )
    rows = [
        [buffers, f"{ns[f'{buffers}_ns'] / 1e6:.1f}", f"{ns['cycle_ns'] / ns[f'{buffers}_ns']:.2f}"]
        for buffers in ("new", "kept")
    ]
    session.table(["The copy's buffers", "Milliseconds", "Ratio"], rows)


def _compare_deferred(session: Session, deferred: dict[str, str], bare: dict[str, str]) -> None:
    rows = []
    for call, rival in bare.items():
        if call.startswith("cuMemAllocAsync"):
            own = deferred[call.replace("cuMemAllocAsync", "cuMemAlloc")]
            rows.append([call.rpartition(", ")[2], own, rival, f"{float(own) / float(rival):.2f}"])
    session.say("Deferred frees aim to beat the driver's stream-ordered pool: a ratio below 1.")
    session.table(["Size", "cuMemAlloc, deferred", "cuMemAllocAsync, bare", "Ratio"], rows)
