"""Checks cuota on a real GPU, in at most nine minutes, and writes one report.

It needs Python 3.9 and the folder that `scripts/gpu-check --prepare` leaves in target/gpu-check.
It changes no setting of the device. The exit status is 1 if anything failed.
"""

from __future__ import annotations

import argparse
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from gpu_check import caches, driver, frameworks, moving, sharing, timing
from gpu_check.session import Session
from harness.machine import ROOT

# What we most need to learn comes first. Each section has this many seconds, and whatever the
# ones before it have left.
SECTIONS: dict[str, tuple[str, Callable[[Session], None], int]] = {
    "moving": ("Relocation and suspension under a running program", moving.check_moves, 60),
    "clients": ("Frameworks and clients", frameworks.check_clients, 80),
    "caches": ("Taking back PyTorch's cache", caches.check_caches, 30),
    "libraries": ("Do libraries submit work privately?", frameworks.trace_libraries, 20),
    "probes": ("What the driver does where its documentation is silent", driver.ask_probes, 50),
    "timing": ("Time per call", timing.time_calls, 60),
    "sharing": ("Turns, and suspension by checkpoint", sharing.check_sharing, 50),
    "cases": ("The C tests", driver.run_cases, 160),
    "nvidia-smi": ("nvidia-smi", frameworks.check_nvidia_smi, 10),
    "checkpoint": ("The driver's checkpoint", timing.time_checkpoint, 20),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("gpu-check", description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"), metavar="FILE")
    parser.add_argument("--only", action="append", choices=SECTIONS, help="may be repeated")
    parser.add_argument("--cases", default="", metavar="REGEX", help="only these C cases")
    parser.add_argument("--sim", action="store_true", help="use the simulated driver")
    parser.add_argument("--profile", help="with --sim: a profile of the simulator, such as h100")
    parser.add_argument("--quick", action="store_true", help="run a sample of everything")
    return parser.parse_args()


def run_sections(session: Session, chosen: list[str], start: float) -> None:
    session.deadline = start
    for name, (title, section, seconds) in SECTIONS.items():
        # The deadlines protect time on a GPU. A simulator on a few cores may need far longer.
        session.deadline += seconds * (10 if session.simulated else 1)
        if name not in chosen:
            continue
        print(f"[{time.monotonic() - start:3.0f} s] {title}", flush=True)
        session.say(f"## {title}")
        try:
            section(session)
        except Exception:
            # Time on a GPU is scarce: a fault in one section must not cost the others.
            session.fail(f"the check's own section {name}", traceback.format_exc())


def verdicts(session: Session) -> list[str]:
    return [f"- Failed: {what}" for what in session.failures] or ["Nothing failed."]


def write_report(session: Session, path: Path, start: float, finished: bool) -> None:
    seconds = f"{time.monotonic() - start:.0f} s"
    parts = [
        "# cuota on the SIMULATED driver" if session.simulated else "# cuota on a GPU",
        f"Built from {(ROOT / 'built.txt').read_text()}.",
        f"Took {seconds}." if finished else f"UNFINISHED: this is the report after {seconds}.",
        "\n".join(verdicts(session)),
        "\n".join(session.lines),
    ]
    path.write_text("\n\n".join(parts), encoding="utf-8")


def main() -> int:
    arguments = parse_arguments()
    start = time.monotonic()
    session = Session(
        arguments.sim, arguments.quick, arguments.profile, arguments.cases, deadline=start + 60
    )
    session.on_progress = lambda: write_report(session, arguments.report, start, finished=False)
    try:
        session.on_progress()
    except OSError as error:
        print(f"gpu-check: cannot write the report: {error}")
        return 2
    try:
        if driver.describe_devices(session):
            run_sections(session, arguments.only or list(SECTIONS), start)
    except KeyboardInterrupt:
        session.failures.append("the check was interrupted")
    write_report(session, arguments.report, start, finished=True)
    print(*verdicts(session), f"The report is {arguments.report}", sep="\n")
    return 1 if session.failures else 0
