"""What many idle processes cost, and how time and memory grow with ten times the input."""

import random
import subprocess
import time
from array import array
from collections.abc import Iterator
from pathlib import Path

from trials import PROGRAMS, Figures, Options, Row, in_turns, trial

from harness.machine import COMMAND, MIB, Machine

IDLERS = 300
# The watch includes one of the whole rounds that a resting process makes.
SETTLING_SECONDS, WATCHED_SECONDS = 15, 120


def start_members(machine: Machine, groups: list[str]) -> list[subprocess.Popen[str]]:
    members = [machine.spawn([PROGRAMS / "member"], CUOTA_GROUP=group) for group in groups]
    for member in members:
        if not (member.stdout and member.stdout.readline()):
            raise RuntimeError(f"a member did not start: {member.communicate()[1]}")
    return members


def idle(machine: Machine, _: Options) -> Iterator[Row]:
    machine.env.update(CUSIM_DEVICES="80GiB", CUOTA_GROUP_MAX="64GiB")
    members = start_members(machine, ["bench"] * IDLERS)

    def seconds_on_cores() -> float:
        threads = [path for it in members for path in Path(f"/proc/{it.pid}/task").iterdir()]
        return sum(int((it / "schedstat").read_text().split()[0]) for it in threads) / 1e9

    time.sleep(SETTLING_SECONDS)
    before = seconds_on_cores()
    time.sleep(WATCHED_SECONDS)
    cores = (seconds_on_cores() - before) / WATCHED_SECONDS
    yield Row(f"{IDLERS} idle processes: cores", cores, f"over {WATCHED_SECONDS} s", at_most=0.02)


def write_trace(path: Path, allocations: int) -> Path:
    """One block in twenty stays, so that the live blocks grow with the trace too."""
    draws, lines = random.Random(1), []
    for block in range(allocations):
        lines.append(f"a {block} {int(2 ** draws.uniform(9, 23))}\n")
        if block >= 100 and block % 20:
            lines.append(f"f {block - 100}\n")
    path.write_text("".join(lines))
    return path


def crowd_costs(size: int) -> dict[str, Figures]:
    """With `size` processes, each in a group of its own."""
    with Machine(CUSIM_DEVICES="80GiB", CUOTA_GROUP_MAX="1GiB") as machine:
        start_members(machine, [f"bench/{index}" for index in range(size)])
        events = machine.folder / "events"
        pairs = (number for block in range(200) for number in (block, 2 * MIB, block, 0))
        events.write_bytes(array("Q", pairs).tobytes())
        charges = trial(machine, "replay", events, CUOTA_POOL="off", CUOTA_GROUP="bench/own")
        status, charge = in_turns(trial(machine, "cost", COMMAND, "status", shim=False), charges)
        return {"status": status, "a charge": {"time": charge["ns"]}}


def scaling(machine: Machine, _: Options) -> Iterator[Row]:
    usual, tenfold = crowd_costs(30), crowd_costs(300)
    for costs, allocations in (usual, 10_000), (tenfold, 100_000):
        trace = write_trace(machine.folder / "scaled.trace", allocations)
        costs["replay"] = trial(machine, "cost", COMMAND, "replay", trace, shim=False)()
    for name, figures in usual.items():
        for figure, base in figures.items():
            growth = tenfold[name][figure] / base
            yield Row(f"{name}, ten times the input: {figure}", growth, "", at_most=10)
