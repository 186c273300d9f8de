"""The sections that run the C programs of tests/c."""

from __future__ import annotations

import json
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
    session.workers = max(1, min(8, min(int(free) for _, free, _ in devices) // (4 * GIB)))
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


def run_cases(session: Session) -> None:
    runs = [run for run in cases.runs() if not run.needs_simulator]
    # ctest runs them all on the simulator; a sample shows that the bundle is whole.
    runs = runs[::7] if session.quick else runs

    def execute(run: cases.Run) -> Outcome:
        timeout = session.time_left(60)
        return run.execute(session.simulated, timeout) if timeout else NOT_RUN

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
