"""The section that relocates and suspends the memory of a program while it trains."""

from __future__ import annotations

from typing import Any

from gpu_check.session import Session
from harness.clients import Client, report_of
from harness.machine import MIB, MODES

PROGRAMS = [
    Client("PyTorch", "move_torch.py", "torch", "", uses_runtime=True),
    Client("cuda-bindings", "move_cuda_bindings.py", "cuda.bindings", ""),
]
VARIABLES = {
    **MODES["movable"],
    "CUOTA_LOG": "1",
    # A trim in the middle of a step would leave less to relocate.
    "CUOTA_IDLE_TRIM": "never",
}
HEADING = ["Program", "Losses", "Relocated", "Suspended", "Stayed", "Suspend", "Resume"]


def complaint(bare: Any, moved: Any, relocates: bool = True) -> str | None:
    """Equal losses prove nothing unless memory really moved."""
    if moved["losses"] != bare["losses"]:
        return f"without the shim the losses were {bare['losses']}"
    for figure in ("relocated", "suspended") if relocates else ("suspended",):
        if not moved[figure]:
            return f"nothing was {figure}; the obstacle was {moved['obstacle']} (see cuota.h)"
    return ", ".join(dict.fromkeys(moved["errors"])) or None


def _check(session: Session, program: Client, variables: dict[str, str]) -> list[str]:
    bare, moved = session.run_client(program, False), session.run_client(program, True, **variables)
    for outcome, how in ((bare, "without the shim"), (moved, "while its memory moves")):
        if outcome.status != 0:
            session.fail(f"{program.name}, {how}", outcome)
            return ["FAILED"]
    report = report_of(moved)
    expected = report_of(bare) if session.computes(program) else report
    if problem := complaint(expected, report, variables["CUOTA_POOL"] == "movable"):
        session.fail(f"{program.name}: {problem}", moved)
    losses = "the same" if report["losses"] == expected["losses"] else "DIFFERENT"
    return [
        losses if session.computes(program) else "not compared",
        *(f"{report[figure] // MIB} MiB" for figure in ("relocated", "suspended", "stayed")),
        *(f"{report[request] * 1e3:.1f} ms" for request in ("suspend", "resume")),
    ]


def check_moves(session: Session) -> None:
    session.say(
        "Twenty steps, each with a compaction halfway and every fifth with a suspension, compared "
        "with a run without the shim. The last four columns are of the last suspension."
    )
    check_programs(session, VARIABLES)


def check_programs(session: Session, variables: dict[str, str]) -> None:
    rows = []
    for program in PROGRAMS:
        reason = session.cannot_run(program)
        cells = [reason] if reason else _check(session, program, variables)
        rows.append([program.name, *cells, *[""] * (len(HEADING) - 1 - len(cells))])
    session.table(HEADING, rows)
