"""The sections that run other people's programs, where they are installed."""

from __future__ import annotations

import importlib.util
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

from gpu_check.session import Session
from harness.cases import SKIPPED
from harness.clients import CLIENTS, FOLDER, Client, report_of
from harness.machine import GIB, MIB, MODES, Outcome

LIMIT = 3 * GIB


def _complaint(client: Client, bare: Outcome, limited: Outcome) -> str | None:
    if limited.status != 0:
        return "it did not finish"
    report = report_of(limited)
    if report["result"] != report_of(bare)["result"]:
        return f"without the shim the result was {report_of(bare)['result']}"
    if not report["held"] < report["total"] <= LIMIT:
        return "it saw or held more than the limit"
    if client.refusal not in (report["refusal"] or ""):
        return f"it was not refused with {client.refusal}"
    return None


def _check_client(session: Session, client: Client) -> list[str]:
    # The bare run only supplies the result, so it need not fill anything.
    bare = session.run(client.command(0), False, 60, **client.variables)
    if bare.status == SKIPPED:
        return [bare.stdout.strip()] * len(MODES)
    if bare.status != 0:
        session.fail(f"{client.name}, without the shim", bare)
        return ["not compared"] * len(MODES)

    def run_limited(mode: str) -> Outcome:
        variables = {"CUOTA_MAX": str(LIMIT), **client.variables, **MODES[mode]}
        return session.run(client.command(LIMIT + GIB), True, 60, **variables)

    with ThreadPoolExecutor(session.workers) as pool:
        outcomes = dict(zip(MODES, pool.map(run_limited, MODES)))
    verdicts = []
    for mode, outcome in outcomes.items():
        if complaint := _complaint(client, bare, outcome):
            session.fail(f"{client.name}, {mode}: {complaint}", outcome)
            verdicts.append("FAILED")
        else:
            verdicts.append(f"same result; refused after {report_of(outcome)['held'] // MIB} MiB")
    return verdicts


def check_clients(session: Session) -> None:
    session.say(f"Under a limit of {LIMIT // MIB} MiB, compared with a run without the shim.")
    rows = []
    for client in CLIENTS:
        if not client.installed():
            verdicts = ["not installed"] * len(MODES)
        elif client.needs_gpu and session.simulated:
            verdicts = ["needs a GPU"] * len(MODES)
        elif session.quick and client.name != "cuda-bindings":
            verdicts = ["left out by --quick"] * len(MODES)
        else:
            verdicts = _check_client(session, client)
        rows.append([client.name, *verdicts])
    session.table(["Client", *MODES], rows)


def check_nvidia_smi(session: Session) -> None:
    if session.simulated or not shutil.which("nvidia-smi"):
        session.say("Not run: it needs nvidia-smi and a GPU.")
        return
    query = ["nvidia-smi", "--query-gpu=uuid,memory.total", "--format=csv,noheader,nounits"]
    bare = session.run(query, False, 20)
    limited = session.run(query, True, 20, CUOTA_MAX=str(LIMIT))
    session.quote(f"bare:\n{bare.stdout}under the limit:\n{limited.stdout}")
    wanted = [f"{line.partition(',')[0]}, {LIMIT // MIB}" for line in bare.stdout.splitlines()]
    if not wanted or limited.stdout.splitlines() != wanted:
        session.fail("nvidia-smi does not show the limit", limited)


def trace_libraries(session: Session) -> None:
    if session.simulated or not importlib.util.find_spec("torch"):
        session.say("Not run: it needs PyTorch and a GPU.")
        return
    outcome = session.run([sys.executable, FOLDER / "trace_torch.py"], True, 60)
    session.say("Kernels, copies and memsets that CUPTI saw under the shim, by submitting call.")
    if outcome.status == 0:
        session.quote(outcome.stdout)
    else:
        session.fail("tracing the libraries", outcome)
