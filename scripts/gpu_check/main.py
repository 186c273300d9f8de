"""Checks cuota on a real GPU, in under eight minutes, and writes one report.

It needs Python 3.9 and the folder that `scripts/gpu-check --prepare` leaves in target/gpu-check.
It changes no setting of the device. The exit status is 1 if anything failed.
"""

from __future__ import annotations

import argparse
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from gpu_check import driver, frameworks, moving
from gpu_check.session import Session
from harness.machine import ROOT

# Each section must end this many seconds after the start, so what one leaves goes to the next.
SECTIONS: dict[str, tuple[str, Callable[[Session], None], int]] = {
    "probes": ("What the driver does where its documentation is silent", driver.ask_probes, 70),
    "timing": ("Time per call", driver.time_calls, 100),
    "cases": ("The C tests", driver.run_cases, 240),
    "nvidia-smi": ("nvidia-smi", frameworks.check_nvidia_smi, 250),
    "clients": ("Frameworks and clients", frameworks.check_clients, 380),
    "moving": ("Relocation and suspension under a running program", moving.check_moves, 430),
    "libraries": ("Do libraries submit work privately?", frameworks.trace_libraries, 460),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("gpu-check", description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"), metavar="FILE")
    parser.add_argument("--only", action="append", choices=SECTIONS, help="may be repeated")
    parser.add_argument("--sim", action="store_true", help="use the simulated driver")
    parser.add_argument("--quick", action="store_true", help="run a sample of everything")
    return parser.parse_args()


def run_sections(session: Session, chosen: list[str], start: float) -> None:
    for name in chosen:
        title, section, ends_at = SECTIONS[name]
        print(f"[{time.monotonic() - start:3.0f} s] {title}", flush=True)
        session.say(f"## {title}")
        session.deadline = start + ends_at
        try:
            section(session)
        except Exception:
            # Time on a GPU is scarce: a fault in one section must not cost the others.
            session.fail(f"the check's own section {name}", traceback.format_exc())


def main() -> int:
    arguments = parse_arguments()
    try:
        report = arguments.report.open("w", encoding="utf-8")
    except OSError as error:
        print(f"gpu-check: cannot write the report: {error}")
        return 2
    start = time.monotonic()
    session = Session(arguments.sim, arguments.quick, deadline=start + 60)
    try:
        if driver.describe_devices(session):
            chosen = [name for name in SECTIONS if name in (arguments.only or SECTIONS)]
            run_sections(session, chosen, start)
    except KeyboardInterrupt:
        session.failures.append("the check was interrupted")

    failures = [f"- Failed: {what}" for what in session.failures] or ["Nothing failed."]
    head = [
        "# cuota on the SIMULATED driver" if session.simulated else "# cuota on a GPU",
        f"Built from {(ROOT / 'built.txt').read_text()}. Took {time.monotonic() - start:.0f} s.",
        "\n".join(failures),
    ]
    with report:
        print(*head, "\n".join(session.lines), sep="\n\n", file=report)
    print(*failures, f"The report is {arguments.report}", sep="\n")
    return 1 if session.failures else 0
