"""The sections that run the C programs of tests/c."""

from __future__ import annotations

import os
import re
from concurrent.futures import ThreadPoolExecutor

from gpu_check.session import NOT_RUN, Session
from harness import cases
from harness.machine import C_BUILD, GIB, MIB, MODES, Outcome

PROGRAMS = C_BUILD / "bin"


def describe_devices(session: Session) -> bool:
    """Returns whether there is a device to check."""
    outcome = session.run([PROGRAMS / "tools/show_devices"], False, 60)
    if outcome.status != 0:
        session.fail("finding a GPU (--sim uses the simulator)", outcome)
        return False
    first, *lines = outcome.stdout.splitlines()
    devices = [line.split(maxsplit=2) for line in lines]
    session.say(f"Driver API version {first.split()[1]}.")
    session.table(
        ["Device", "Total MiB", "Free MiB"],
        [[name, str(int(total) // MIB), str(int(free) // MIB)] for total, free, name in devices],
    )
    # A case and its peer process take up to 4 GiB.
    fit = min(int(free) for _, free, _ in devices) // (4 * GIB)
    session.workers = max(1, min(8, fit, 2 * (os.cpu_count() or 1)))
    return True


def ask_probes(session: Session) -> None:
    """One at a time, because several read the whole device's figures."""
    for program in sorted((PROGRAMS / "probes").iterdir()):
        listing = session.run([program], False, 10)
        if listing.status != 0:
            session.fail(f"listing the probes of {program.name}", listing)
            continue
        for position, question in enumerate(listing.stdout.splitlines()):
            session.say(f"### {question}")
            outcome = session.run([program, position], False, 20)
            if outcome.status in (0, cases.SKIPPED):
                session.quote(outcome.stdout)
            elif session.simulated and outcome.stderr.startswith("cusim: fault:"):
                # The simulator's answer to an open question is to forbid the call.
                session.quote(outcome.stdout + outcome.stderr)
            else:
                session.fail(question, outcome)


def run_cases(session: Session) -> None:
    runs = [run for run in cases.runs() if not run.needs_simulator]
    runs = [run for run in runs if re.search(session.case_pattern, run.name)]
    # ctest runs them all on the simulator; a sample shows that the bundle is whole.
    runs = runs[::7] if session.quick else runs

    def execute(run: cases.Run) -> Outcome:
        timeout = session.time_left(60)
        with session.machine() as machine:
            return run.execute(machine, timeout) if timeout else NOT_RUN

    outcomes = {run.name: execute(run) for run in runs if "alone" in run.flags}
    together = [run for run in runs if run.name not in outcomes]
    with ThreadPoolExecutor(session.workers) as pool:
        outcomes.update(zip((run.name for run in together), pool.map(execute, together)))

    modes = [cases.BARE, *MODES]
    rows: dict[str, dict[str, str]] = {}
    for run in runs:
        outcome = outcomes[run.name]
        verdict = {0: "passed", cases.SKIPPED: outcome.stdout.strip()}.get(outcome.status, "FAILED")
        rows.setdefault(run.name.partition(":")[0], {})[run.mode] = verdict
    session.say("A case that fails bare expects something of the driver that is not so.")
    session.table(
        ["Case", *modes],
        [[case, *(row.get(mode, "") for mode in modes)] for case, row in rows.items()],
    )
    for name, outcome in outcomes.items():
        if outcome.status not in (0, cases.SKIPPED):
            session.fail(name, outcome)
