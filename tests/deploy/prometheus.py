"""A real Prometheus in a sandbox, which scrapes the command that the systemd unit runs."""

from __future__ import annotations

import json
import re
import shutil
import time
from typing import Any

import pytest

from deploy.sandbox import Sandbox
from harness.machine import ROOT

MONITORING = ROOT / "packaging/monitoring"
# One of the numbers that DynamicUser=yes chooses from.
DYNAMIC_USER = 61900
SERVER = "127.0.0.1:9090"


def tool(name: str) -> str:
    return shutil.which(name) or pytest.skip(f"needs {name}")


class Prometheus:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox, self.started = sandbox, int(time.time())
        unit = dict(
            re.findall(r"(?m)^(\w+)=(.*)", (MONITORING / "cuota-metrics.service").read_text())
        )
        sandbox.start(f"export {unit['Environment']}; exec {unit['ExecStart']}", DYNAMIC_USER)
        target = {"targets": [unit["Environment"].partition("=")[2]]}
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(MONITORING / "alerts.yml")],
            "scrape_configs": [{"job_name": "cuota", "static_configs": [target]}],
        }
        sandbox.write("/var/tmp/prometheus.yml", json.dumps(config))
        flags = f"--config.file=prometheus.yml --web.listen-address={SERVER}"
        sandbox.start(
            f"cd /var/tmp; exec {tool('prometheus')} {flags} --storage.tsdb.path=data 2>log"
        )

    def _ask(self, kind: str, query: str, *flags: str) -> Any:
        command = [tool("promtool"), "query", "-o", "json", kind, *flags, f"http://{SERVER}", query]
        return self.sandbox.run(command)

    def now(self, query: str) -> list[float]:
        """The values of a query, in rising order. There are none while the server starts."""
        answer = self._ask("instant", query)
        samples = json.loads(answer.stdout) if answer.status == 0 else []
        return sorted(float(sample["value"][1]) for sample in samples)

    def so_far(self, query: str) -> Any:
        """The series that a query has had since the server started."""
        answer = self._ask("range", query, f"--start={self.started}", "--step=1s")
        return json.loads(answer.ok().stdout)

    def wait_for(self, query: str, *values: float) -> None:
        deadline = time.monotonic() + 90
        while (found := self.now(query)) != sorted(values):
            assert time.monotonic() < deadline, f"{query} is still {found}"
            time.sleep(0.3)
