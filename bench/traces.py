"""Replays allocation traces through the library and PyTorch's allocator, on a slow driver."""

import csv
import gzip
import itertools
import json
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from pytorch import PYTHON
from trials import POOLS, PROGRAMS, Figures, Options, Row, Trial, in_turns, trial

from harness.machine import COMMAND, MIB, ROOT, SHIM, SIMULATED_TOOLKIT, Machine

# In microseconds. These are assumed: no GPU has measured them.
LATENCY = (
    "cuMemAlloc,cuMemFree=65;cuMemCreate=80;cuMemMap=20;cuMemSetAccess=100;"
    "cuMemUnmap=60;cuMemRelease=40;cuMemGetInfo=10"
)
WORKLOADS = ("transformer", "images", "generation", "serving")
TORCH = {"PyTorch": None, "expandable": "expandable_segments:True"}
TARGET_TIMES = {"native": 1.0, "movable": 0.5}


@dataclass
class Trace:
    name: str
    log: Path
    # The file that replay.c reads.
    events: Path
    peak_live: int


def read_log(path: Path) -> Iterator[tuple[str, int]]:
    """Each event's block, and its size or 0 for a free."""
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
        if ".csv" in path.suffixes:
            for row in csv.DictReader(file):
                if (
                    row.get("Allocator", "linear") == "linear"
                    and row["Action"] != "allocate failure"
                ):
                    yield row["Pointer"], int(row["Size"]) * (row["Action"] == "allocate")
        else:
            for action, block, *size in (line.split() for line in file if line[0] in "af"):
                yield block, max(int(size[0]), 1) if action == "a" else 0


def prepare(log: Path, folder: Path) -> Trace:
    live: dict[str, tuple[int, int]] = {}
    events, numbers, total, peak = array("Q"), itertools.count(), 0, 0
    for block, size in read_log(log):
        if size:
            live[block] = next(numbers), size
            events.extend(live[block])
            total += size
            peak = max(peak, total)
        elif block in live:
            number, freed = live.pop(block)
            events.extend((number, 0))
            total -= freed
    path = folder / f"{log.name}.events"
    path.write_bytes(events.tobytes())
    return Trace(log.name.split(".trace")[0].removesuffix(".csv"), log, path, peak)


def record(workload: str) -> Path:
    """What a PyTorch workload asks for with its own cache turned off. It is recorded once."""
    log = PROGRAMS / f"torch-{workload}.csv"
    if not log.exists():
        with Machine(PYTORCH_NO_CUDA_MEMORY_CACHING=1) as machine:
            command = [PYTHON, ROOT / "tests/frameworks/programs/workloads.py", workload]
            draft, preload = machine.folder / log.name, f"{SIMULATED_TOOLKIT}:{SHIM}"
            machine.run(command, timeout=600, LD_PRELOAD=preload, CUOTA_TRACE=draft).ok()
            log.write_bytes(draft.read_bytes())
    return log


def replay(machine: Machine, trace: Trace, allocator: str, **variables: object) -> Trial:
    if allocator not in TORCH:
        return trial(machine, "replay", trace.events, CUOTA_POOL=allocator, **variables)
    variables.update(LD_PRELOAD="libcudart.so.13", PYTORCH_CUDA_ALLOC_CONF=TORCH[allocator])
    return trial(machine, "replay", trace.events, PROGRAMS / "libtorch_allocator.so", **variables)


def measure(machine: Machine, trace: Trace) -> dict[str, Figures]:
    """Each allocator's figures. A pool's also tell of a tight limit, and of the model."""
    allocators = (*TORCH, *POOLS)
    trials = [replay(machine, trace, it, CUSIM_LATENCY=LATENCY) for it in allocators]
    results = dict(zip(allocators, in_turns(*trials, times=5), strict=True))
    plain = replay(machine, trace, "off")()
    limit = int(plain["held"] * 1.03 + 16 * MIB + plain["context"])
    model = json.loads(machine.run([COMMAND, "replay", "--json", trace.log], False).ok().stdout)
    for pool in (it for it in model["pools"] if it["pool"] in POOLS):
        limited = replay(machine, trace, pool["pool"], CUOTA_MAX=limit)()
        modelled = pool["peak_held"] - model["peak_unpooled"]
        results[pool["pool"]].update(refusals=limited["refusals"], modelled=modelled)
    for figures in results.values():
        figures["time"] = figures["ns"] / results["PyTorch"]["ns"]
        figures["held / live"] = figures["held"] / trace.peak_live
    return results


def summarise(label: str, results: list[dict[str, Figures]]) -> Iterator[Row]:
    def mean(allocator: str, figure: str) -> float:
        return geometric_mean(it[allocator][figure] for it in results)

    most_held = {"native": round(mean("PyTorch", "held / live"), 3), "movable": 1.07}
    for name in (*TORCH, *POOLS):
        calls = f"{mean(name, 'calls'):.0f} driver calls, {mean(name, 'ns') / 1e6:.1f} ms"
        yield Row(
            f"{label}, {name}: time / PyTorch's", mean(name, "time"), calls, TARGET_TIMES.get(name)
        )
        yield Row(
            f"{label}, {name}: held / live", mean(name, "held / live"), "", most_held.get(name)
        )
    for pool in POOLS:
        refusals = sum(it[pool]["refusals"] for it in results)
        yield Row(f"{label}, {pool}: refusals under the tight limit", refusals, "", at_most=0)
        error = max(abs(it[pool]["modelled"] / it[pool]["held"] - 1) for it in results)
        yield Row(f"{label}, {pool}: % error of the model", 100 * error, "the worst", at_most=1)


def traces(machine: Machine, options: Options) -> Iterator[Row]:
    machine.env["CUSIM_DEVICES"] = "80GiB"
    sets = {"recorded": [record(workload) for workload in WORKLOADS]}
    if options.traces:
        logs = sorted(it for it in options.traces.iterdir() if {".trace", ".csv"} & {*it.suffixes})
        if not logs:
            raise SystemExit(f"bench: no .trace or .csv file, gzipped or not, in {options.traces}")
        sets["given"] = logs
    everything = []
    for label, logs in sets.items():
        results = []
        for trace in (prepare(log, machine.folder) for log in logs):
            results.append(measure(machine, trace))
            for name, got in results[-1].items():
                detail = f"held / live {got['held / live']:.3f}, {got['calls']:.0f} driver calls"
                yield Row(f"  {trace.name}, {name}: time / PyTorch's", got["time"], detail)
        yield from summarise(f"{label} traces", results)
        everything += results
    if options.traces:
        yield from summarise("all traces", everything)
