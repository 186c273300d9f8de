"""The shim in programs that never use CUDA."""

import pytest


@pytest.mark.parametrize("driver", ["installed", "absent"])
def test_any_program_runs_silently(machine, driver):
    path = {} if driver == "installed" else {"LD_LIBRARY_PATH": None}
    outcome = machine.run(["sh", "-c", "echo hello | tr a-z A-Z; exit 3"], CUOTA_MAX="1GiB", **path)
    assert (outcome.status, outcome.stdout, outcome.stderr) == (3, "HELLO\n", "")
