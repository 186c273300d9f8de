"""A thousand detached jobs wait for one GPU, and then run one after another."""

import json
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from harness.machine import COMMAND, Machine

WAITERS = 1000
# The longest period at which a waiter wakes.
WATCHED_SECONDS = 30


@dataclass
class Figures:
    submit_ms: float
    cores: float
    kib_each: float
    list_ms: float
    # From the last act of one job's program to the first of the next one's, in order of size.
    gaps_ms: list[float]


def processor_seconds(pids: list[int]) -> float:
    threads = [path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def proportional_kib(pid: int) -> int:
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])


def measure(machine: Machine) -> Figures:
    def cuota(*words: object) -> str:
        return machine.run([COMMAND, *words], shim=False, timeout=600).ok().stdout

    machine.env["CUSIM_DEVICES"] = "8GiB"
    times = machine.folder / "times"
    note = f"date +%s%N >> {times}"
    run = ["run", "--reserve", "8GiB"]
    holder = machine.spawn([COMMAND, *run, "sh", "-c", f"echo; cat; {note}"], shim=False)
    assert holder.stdout
    holder.stdout.readline()
    try:
        start = time.monotonic()
        for _ in range(WAITERS):
            cuota(*run, "--detach", "sh", "-c", note)
        submitted = time.monotonic()
        listed = json.loads(cuota("jobs", "--json", "--state", "waiting"))["jobs"]
        list_ms = (time.monotonic() - submitted) * 1e3
        pids = [job["pid"] for job in listed]
        kib_each = sum(map(proportional_kib, pids)) / WAITERS
        before = processor_seconds(pids)
        time.sleep(WATCHED_SECONDS)
        cores = (processor_seconds(pids) - before) / WATCHED_SECONDS
        holder.communicate()
        cuota("wait", *(job["id"] for job in listed))
    finally:
        cuota("cancel", "--all")
    gaps = [(then - first) / 1e6 for first, then in pairwise(map(int, times.read_text().split()))]
    return Figures((submitted - start) / WAITERS * 1e3, cores, kib_each, list_ms, sorted(gaps))
