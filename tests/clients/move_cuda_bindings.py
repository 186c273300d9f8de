"""Hands a number from block to block while they move. Unlike move_torch.py, it needs no GPU."""

from __future__ import annotations

import array
from collections.abc import Callable

from cuda.bindings import driver
from mover import train
from with_cuda_bindings import Block, checked, use_first_device

WORDS = 1 << 18
number = array.array("I", [1])


def step(move: Callable[[], None]) -> float:
    # Freed at once, so that the next block fills only part of a page.
    Block(16 << 20)
    block = Block(4 * WORDS)
    checked(driver.cuMemsetD32(block.address, number[0] + 1, WORDS))
    move()
    checked(driver.cuMemcpyDtoH(number, int(block.address) + 4 * (WORDS - 1), 4))
    return number[0]


use_first_device()
train(step)
