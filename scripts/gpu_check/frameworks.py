"""The sections that run other people's programs, where they are installed."""

from __future__ import annotations

import shutil
from concurrent.futures import ThreadPoolExecutor

from gpu_check.session import Session
from harness.cases import BARE, SKIPPED
from harness.clients import CLIENTS, Client, report_of
from harness.machine import GIB, MIB, MODES, Outcome

LIMIT = 3 * GIB
TRACING = Client("PyTorch", "trace_torch.py", "torch", "", needs_gpu=True)
# Without a limit, JAX would take three quarters of the device from the runs beside it.
SMALL_JAX = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def _complaint(session: Session, client: Client, bare: Outcome, limited: Outcome) -> str | None:
    if limited.status != 0:
        return "it did not finish"
    report = report_of(limited)
    if session.computes(client) and report["result"] != report_of(bare)["result"]:
        return f"without the shim the result was {report_of(bare)['result']}"
    if not report["held"] < report["total"] <= LIMIT:
        return "it saw or held more than the limit"
    if client.refusal not in (report["refusal"] or ""):
        return f"it was not refused with {client.refusal}"
    return None


def _check_client(session: Session, client: Client) -> list[str]:
    def run_in(mode: str) -> Outcome:
        if mode == BARE:
            # This run only supplies the result, so it need not fill anything.
            return session.run_client(client, False, 0, **SMALL_JAX)
        return session.run_client(client, True, LIMIT + GIB, CUOTA_MAX=str(LIMIT), **MODES[mode])

    with ThreadPoolExecutor(session.workers) as pool:
        outcomes = dict(zip([BARE, *MODES], pool.map(run_in, [BARE, *MODES])))
    bare = outcomes.pop(BARE)
    if bare.status == SKIPPED:
        return [bare.stdout.strip()] * len(MODES)
    if bare.status != 0:
        session.fail(f"{client.name}, without the shim", bare)
        return ["not compared"] * len(MODES)
    verdicts = []
    result = "same result" if session.computes(client) else "result not compared"
    for mode, outcome in outcomes.items():
        if complaint := _complaint(session, client, bare, outcome):
            session.fail(f"{client.name}, {mode}: {complaint}", outcome)
            verdicts.append("FAILED")
        else:
            verdicts.append(f"{result}; refused after {report_of(outcome)['held'] // MIB} MiB")
    return verdicts


def check_clients(session: Session) -> None:
    session.say(f"Under a limit of {LIMIT // MIB} MiB, compared with a run without the shim.")
    rows = []
    for client in CLIENTS:
        if reason := session.cannot_run(client):
            verdicts = [reason] * len(MODES)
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


def private_work(calls_by_library: dict[str, dict[str, int]]) -> list[str]:
    """What is wrong with the output of trace_torch.py. An empty trace proves nothing."""
    problems = []
    for library, calls in calls_by_library.items():
        if not calls:
            problems.append(f"CUPTI saw no work of {library}")
        elif count := calls.get("no public call"):
            problems.append(f"{library} submitted work with no public call ({count} in all)")
    return problems


def trace_libraries(session: Session) -> None:
    if reason := session.cannot_run(TRACING):
        session.say(f"PyTorch was not traced: {reason}.")
        return
    outcome = session.run_client(TRACING, True)
    if outcome.status != 0:
        session.fail("tracing the libraries", outcome)
        return
    session.say("Kernels, copies and memsets that CUPTI saw under the shim, by submitting call.")
    found = report_of(outcome)
    rows = [[name, call, str(n)] for name, calls in found.items() for call, n in calls.items()]
    session.table(["Library", "Call", "Count"], rows)
    for problem in private_work(found):
        session.fail(problem, outcome)
