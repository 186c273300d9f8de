"""The files for monitoring. test_lab_day.py runs them against a real Prometheus."""

import subprocess
from pathlib import Path

import pytest

from deploy.prometheus import MONITORING, tool


@pytest.mark.frameworks
def test_each_alert_fires_for_its_cause_and_not_short_of_it():
    command = [tool("promtool"), "test", "rules", Path(__file__).with_name("alerts_test.yml")]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_systemd_finds_no_fault_in_the_unit(sandbox):
    checked = sandbox.run(
        [tool("systemd-analyze"), "verify", "--man=no", MONITORING / "cuota-metrics.service"]
    )
    assert checked.status == 0 and "cuota" not in checked.stdout + checked.stderr, checked
