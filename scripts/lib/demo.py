"""A program written with NVIDIA's cuda-bindings. Only its last step asks whether cuota is there."""

from __future__ import annotations

import ctypes
import random

from cuda.bindings import driver
from with_cuda_bindings import Block, DriverError, checked, use_first_device

MIB = 1 << 20
PAIRS = 10_000


class Statistics(ctypes.Structure):
    """The start of cuota_stats_t, from include/cuota.h."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in (
            *("limit", "charged", "peak", "live", "cached", "overhead"),
            *("allocations", "frees", "driver_allocations", "driver_frees"),
        )
    )


def say(text: str) -> None:
    print(text, flush=True)


def allocate_too_much() -> None:
    blocks = []
    say("Allocating 12 blocks of 128 MiB...")
    try:
        for _ in range(12):
            blocks.append(Block(128 * MIB))
    except DriverError as error:
        say(f"Block {len(blocks) + 1} was refused: {error}")
    say(f"Held {len(blocks) * 128} MiB, and freed it.")


def churn() -> None:
    say(f"Allocating and freeing {PAIRS:,} small blocks, 100 alive at a time...")
    chance = random.Random(0)
    alive = {}
    for turn in range(PAIRS):
        alive[turn % 100] = Block(int(512 * 256 ** chance.random()))


def show_driver_calls() -> None:
    statistics = getattr(ctypes.CDLL(None), "cuota_stats", None)
    if not statistics:
        say("Every allocation and free was a call to the driver's allocator.")
        return
    figures = Statistics()
    checked((statistics(0, ctypes.byref(figures), ctypes.c_size_t(ctypes.sizeof(figures))),))
    made = figures.allocations + figures.frees
    passed_on = figures.driver_allocations + figures.driver_frees
    say(
        f"Of {made:,} allocations and frees, {passed_on:,} reached the driver's allocator:"
        f" {1 - passed_on / made:.1%} saved. Peak use was {figures.peak // MIB} MiB."
    )


use_first_device()
free, total = checked(driver.cuMemGetInfo())
say(f"The device has {total // MIB} MiB, of which {free // MIB} MiB are free.")
allocate_too_much()
churn()
show_driver_calls()
