"""The routine that every program here ends with. Nothing in it knows about the shim.

The program's argument is how many bytes to try to hold. It prints one JSON object.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable

BLOCK = 64 << 20


def hold(round_trip: list[int], allocate: Callable[[], object]) -> None:
    """`round_trip` has been to the device and back. `allocate` returns what holds one block."""
    blocks: list[object] = []
    refusal = None
    try:
        while len(blocks) * BLOCK < int(sys.argv[1]):
            blocks.append(allocate())
    except Exception as error:
        refusal = f"{type(error).__name__}: {error}"
    print(json.dumps({"sum": sum(round_trip), "held": len(blocks) * BLOCK, "refusal": refusal}))
