"""Waiting for what a loaded machine may delay."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# After this long without a sign, the shim takes a neighbour to be stopped.
NEIGHBOUR_PATIENCE = 1.3


def eventually(look: Callable[[], T], seconds: float = 60) -> T:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still {found!r} after {seconds} seconds")
        time.sleep(0.05)
    return found


def with_neighbours_help(is_granted: Callable[[], bool]) -> bool:
    """Repeats a refused request only if it took long enough to mean a late answer."""
    start = time.monotonic()
    if is_granted():
        return True
    if time.monotonic() - start < NEIGHBOUR_PATIENCE:
        return False
    eventually(is_granted)
    return True
