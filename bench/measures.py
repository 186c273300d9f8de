"""The measures of scripts/bench. Each yields rows whose figures come from one run."""

from collections.abc import Iterator

import long_queue
from pytorch import training
from scaling import idle, scaling, start_members
from traces import traces
from trials import POOLS, PROGRAMS, Options, Row, in_turns, ratio, trial

from harness.machine import SHIM, Machine
from harness.turns import Taker, time_switch, time_work

MEMBERS = 256
# A link of 20 GiB/s and the latencies of the H100 profile, all slowed forty times. Only then is the
# link, and not the simulator's own copying and page faults, what a move waits for.
SLOWED = {
    "CUSIM_LINK_SPEED": "512MiB",
    "CUSIM_LATENCY": "cuMemCreate=3200;cuMemMap=800;cuMemSetAccess=4000;cuMemUnmap=2400;"
    "cuMemRelease=1600;cuMemGetInfo=400",
}


def pairs(machine: Machine, options: Options) -> Iterator[Row]:
    for live in 1, 1000, 100_000:
        name = f"pair at {live:,} live"
        *pooled, deferred, lockless = in_turns(
            *(trial(machine, "pairs", live, 40, CUOTA_POOL=pool) for pool in POOLS),
            trial(machine, "pairs", live, 20, CUOTA_FREE="deferred"),
            trial(machine, "pairs", live, 40, "glibc", shim=False),
        )
        for pool, got in zip(POOLS, pooled, strict=True):
            yield ratio(f"{name}, {pool} / glibc", got["cuda_ns"], got["glibc_ns"], at_most=1)
        native_ns = pooled[0]["cuda_ns"]
        yield ratio(f"{name}, native / glibc without threads", native_ns, lockless["glibc_ns"])
        yield ratio(f"{name}, deferred / glibc", deferred["cuda_ns"], deferred["glibc_ns"])
        share = 100 * max(got["driver_share"] for got in pooled)
        yield Row(f"{name}, % of calls reaching the driver", share, "the worse pool", at_most=1)
        # A library that keeps its blocks in a list would take many minutes over the largest.
        if options.other and live <= 1000:
            got = trial(machine, "pairs", live, 2, LD_PRELOAD=options.other)()
            yield ratio(f"{name}, {options.other.name} / native", got["cuda_ns"], native_ns)


def threads(machine: Machine, _: Options) -> Iterator[Row]:
    [got] = in_turns(trial(machine, "threads", 200))
    crossed_ns = got["crossed_ns"]
    yield ratio("throughput, two threads / one", got["one_ns"], got["two_ns"], at_least=1.7)
    yield ratio("throughput, two threads / one, glibc", got["one_glibc_ns"], got["two_glibc_ns"])
    yield ratio("pair freed by the other thread / by its own", crossed_ns, got["one_ns"])
    yield ratio(
        "pair freed by the other thread / glibc's", crossed_ns, got["crossed_glibc_ns"], at_most=1
    )


def group(machine: Machine, _: Options) -> Iterator[Row]:
    with Machine(CUSIM_DEVICES="80GiB", CUOTA_GROUP="bench", CUOTA_GROUP_MAX="64GiB") as crowd:
        start_members(crowd, ["bench"] * (MEMBERS - 1))
        both = [trial(where, "pairs", 1000, 60) for where in (crowd, machine)]
        among, alone = (got["cuda_ns"] for got in in_turns(*both, times=5))
    yield ratio(f"pair in a group of {MEMBERS} / alone", among, alone, at_most=1.05)


def launch(machine: Machine, options: Options) -> Iterator[Row]:
    setups: dict[str, dict[str, object]] = {pool: {"CUOTA_POOL": pool} for pool in POOLS}
    if options.other:
        setups[options.other.name] = {"LD_PRELOAD": options.other}
    everyone: list[dict[str, object]] = [{"LD_PRELOAD": None}, *setups.values()]
    bare, *rest = in_turns(
        *(trial(machine, "launch", CUSIM_EMPTY_LAUNCH=1, **setup) for setup in everyone), times=9
    )
    for name, got in zip(setups, rest, strict=True):
        target = {"at_most": 2.5} if name in POOLS else {}
        yield ratio(f"launch, {name} / empty call", got["launch_ns"], bare["launch_ns"], **target)


def start_up(machine: Machine, options: Options) -> Iterator[Row]:
    for library in filter(None, (SHIM, options.other)):
        got = trial(machine, "start_up", library, PROGRAMS / "libempty.so", shim=False)()
        name = f"start-up, {library.name} / empty library"
        target = {"at_most": 1.15} if library == SHIM else {}
        yield ratio(name, got["first_ns"], got["second_ns"], **target)


def host_memory(machine: Machine, _: Options) -> Iterator[Row]:
    for pool in POOLS:
        got = trial(machine, "host_memory", CUOTA_POOL=pool)()
        yield Row(f"host bytes a live block, {pool}", got["usual"], "100,000 live", at_most=64)
        growth = got["long"] / got["usual"]
        yield Row(f"host bytes, ten runs / one, {pool}", growth, "1,000,000 pairs", at_most=1.05)


def suspend(machine: Machine, _: Options) -> Iterator[Row]:
    got = trial(machine, "suspend", CUOTA_POOL="movable")()
    name = "suspend and resume / copy there and back"
    yield ratio(f"{name}, new buffers", got["cycle_ns"], got["new_ns"], at_most=1.5)
    yield ratio(f"{name}, kept buffers", got["cycle_ns"], got["kept_ns"])
    got = trial(machine, "suspend", CUOTA_TURNS=1, **SLOWED)()
    yield ratio(f"{name}, turn-taker on a link", got["cycle_ns"], got["kept_ns"])


def turns(machine: Machine, _: Options) -> Iterator[Row]:
    machine.env.update(SLOWED, CUSIM_DEVICES="1GiB")
    pair = [Taker(machine, PROGRAMS / "turns", 640) for _taker in range(2)]
    switch = time_switch(machine, pair, 640, rounds=3)
    name = f"switch of {switch.moved_mib:.0f} MiB / one-way copy, kept buffers"
    yield ratio(name, switch.ns, switch.copy_ns, at_most=1.3)
    together_ns, in_series_ns = time_work(pair, kernels=4000)
    name = "throughput, two turn-takers / one after the other"
    yield ratio(name, in_series_ns, together_ns, at_least=0.9)


def queue(machine: Machine, _: Options) -> Iterator[Row]:
    found = long_queue.measure(machine)
    name, gaps = f"{long_queue.WAITERS:,} waiters", found.gaps_ms
    yield Row(f"{name}: cores", found.cores, f"{found.kib_each:.0f} KiB each", at_most=0.05)
    detail = f"median {gaps[len(gaps) // 2]:.0f}, 99% within {gaps[len(gaps) * 99 // 100]:.0f}"
    yield Row(f"{name}: longest ms from one job to the next", gaps[-1], detail, at_most=100)
    yield Row(f"{name}: ms to submit one", found.submit_ms, f"{found.list_ms:.0f} ms to list all")


MEASURES = {
    measure.__name__.replace("_", "-"): measure
    for measure in (
        pairs,
        threads,
        group,
        launch,
        start_up,
        host_memory,
        suspend,
        turns,
        queue,
        idle,
        scaling,
        traces,
        training,
    )
}
