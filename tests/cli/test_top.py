"""The jobs and keys of `cuota top`, in a real terminal."""

import re
import subprocess

import pytest

from cli.support import TENANT
from harness.machine import SIMULATOR


@pytest.fixture
def sweep(jobs, one_gpu):
    steps = ["alloc 256", "alloc 512", "free 2", "alloc 3000", "alloc 512", "free 2", "sleep 600"]
    serving = jobs.submit(
        "--name serving --max 2G --pool movable", *TENANT, *steps, CUOTA_IDLE_TRIM="1h"
    )
    jobs.once(jobs.submit("--name training --reserve 4G"), "running")
    jobs.submit("--name later --reserve 7G")
    jobs.first_line(serving)


@pytest.mark.parametrize("width", [44, 130])
def test_a_key_acts_on_the_selected_job_only_after_asking(jobs, sweep, terminal, width):
    terminal.resize(width, 16)
    terminal.type("cuota top -n 100ms")
    terminal.wait_for_match(r"(?s)1  serving.*2  training.*Recent refusals")
    terminal.press("c")
    terminal.wait_for("select a job first")
    terminal.press("Down", "z")
    terminal.wait_for("y/n: suspend job 1 (serving)?")
    terminal.press("y")
    terminal.wait_for("suspended; ")
    assert jobs.cuota.status()["processes"][0]["suspended"]
    terminal.press("Down", "c")
    terminal.wait_for("y/n: cancel job 2 (training)?")
    terminal.press("n", "Down", "t")
    assert re.search(r"^>1 .*later", terminal.wait_for("has not started"), re.MULTILINE)
    terminal.press("c", "y")
    terminal.wait_for("cancelled job 3 (later)")
    assert jobs.states() == ["running", "running", "cancelled"]


def test_a_wide_top_shows_refusals_and_reasons_and_filters_and_trims(sweep, terminal):
    terminal.type("cuota top -n 100ms")
    terminal.wait_for_match(r"(?s)serving +.*2\.93 GiB.*later +7 GiB .*GPU 0 has room")
    terminal.press("/", "S", "e", "r", "q", "BSpace", "Enter")
    filtered = terminal.wait_for("/ filter: Ser ")
    assert "serving" in filtered and "training" not in filtered
    terminal.press("Down", "t", "y")
    terminal.wait_for("gave back")
    terminal.press("Escape")
    terminal.wait_for("training")


def test_utilisation_is_beside_memory_where_nvml_has_it(cuota, machine, terminal):
    assert cuota.status()["devices"][0]["utilisation_percent"] is None
    # The simulator has no utilisation, so this NVML adds it and leaves the rest to the simulator's.
    source = "int nvmlDeviceGetUtilizationRates(void *d, int *out) { *out = 87; return 0; }"
    inner, name = machine.folder / "libnvidia-in.so.1", "libnvidia-ml.so.1"
    inner.write_bytes((SIMULATOR / name).read_bytes().replace(name.encode(), inner.name.encode()))
    library = ["-o", machine.folder / name, "-Wl,--no-as-needed", inner]
    subprocess.run(
        ["cc", "-shared", "-xc", "-", "-xnone", *library], input=source, text=True, check=True
    )
    terminal.type(f"LD_LIBRARY_PATH={machine.folder}:{SIMULATOR} cuota top")
    terminal.wait_for("GPU 0  0 B of 8 GiB used, 87% busy")
