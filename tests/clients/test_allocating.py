"""Unmodified clients under CUOTA_MAX=1GiB."""

import json
import os
import sys
from pathlib import Path

import pytest

from harness.clients import CLIENTS, report_of
from harness.machine import GIB, MIB

each_client = pytest.mark.parametrize(
    "client",
    [client for client in CLIENTS if not (client.needs_gpu or client.uses_runtime)],
    ids=lambda client: client.name,
)


def run(machine, command, **options):
    """Returns the outcome, and the simulator's own account of the process."""
    account = machine.folder / "account.json"
    outcome = machine.run(command, CUSIM_REPORT=account, **options).ok()
    return outcome, json.loads(account.read_text())


@each_client
def test_a_client_is_refused_at_the_limit_and_recovers(machine, mode, client):
    outcome, account = run(machine, client.command(2 * GIB), CUOTA_MAX="1GiB")
    report = report_of(outcome)
    assert report["result"] == sum(range(1000))
    assert report["total"] == GIB
    assert client.refusal in report["refusal"]
    assert GIB - 192 * MIB <= report["held"] < account["peak"][0] <= GIB
    assert outcome.messages
    assert all("out of memory" in line and "CUOTA_MAX" in line for line in outcome.messages)


@each_client
def test_without_the_shim_the_same_client_passes_the_limit(machine, client):
    outcome, account = run(machine, client.command(GIB), shim=False, CUOTA_MAX="1GiB")
    report = report_of(outcome)
    assert (report["result"], report["refusal"]) == (sum(range(1000)), None)
    assert account["peak"][0] > GIB


def test_the_cuda_runtime_resolves_its_symbols_as_on_the_bare_driver(machine):
    """It stops afterwards, for want of private tables that the simulator does not have."""
    runtime = Path(os.environ["CUDA_INCLUDE_DIR"]).parent / "lib/libcudart.so.13"
    program = (
        "import ctypes, sys;"
        "print(ctypes.CDLL(sys.argv[1]).cudaGetDeviceCount(ctypes.byref(ctypes.c_int())))"
    )
    seen = []
    for shim in (False, True):
        outcome, account = run(machine, [sys.executable, "-c", program, runtime], shim=shim)
        (machine.folder / "account.json").unlink()
        calls = account["calls"]
        lookups = sum(calls[name] for name in calls if name.startswith("cuGetProcAddress"))
        assert lookups > 400
        assert calls["cuGetExportTable"] > 0
        seen.append((outcome.stdout, outcome.stderr))
    assert seen[0] == seen[1]
