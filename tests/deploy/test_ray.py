"""`cuota.ray` from the wheel, on a real local Ray that can reach nothing but loopback."""

import subprocess
import sys
import sysconfig

import pytest

from harness.clients import FOLDER, report_of
from harness.machine import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]
RAY = "ray==2.61.0"


def test_a_task_is_refused_at_its_fraction_while_its_neighbour_finishes(sandbox, dist, tmp_path):
    python = tmp_path / "bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, RAY, dist(".whl")], check=True)
    # The tests' own environment lends it the real client.
    next(tmp_path.glob("lib/*/site-packages")).joinpath("clients.pth").write_text(
        f"{FOLDER}\nimport site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    )
    program = [python, ROOT / "tests/deploy/on_ray.py", "/var/tmp/ray"]
    got = report_of(sandbox.run(program, timeout=600, RAY_USAGE_STATS_ENABLED=0).ok())

    first, again = got["quarters"]
    assert first == again, "the worker is reused, with the same limit"
    assert (first["held"], first["refusal"]) == (1984, "CUDA_ERROR_OUT_OF_MEMORY")
    assert got["eighth"]["held"] == 960
    assert (got["neighbour"]["held"], got["neighbour"]["refusal"]) == (3072, None)
    assert first["on"] == got["neighbour"]["on"] and first["pid"] != got["before"]
    assert got["child"] == 4096 - 1024 - 2 * 64
    assert "missing" in got, "a worker that cannot load the library fails its task"
    sandbox.shell("grep -r 'cuota is not loaded' /var/tmp/ray").ok()
