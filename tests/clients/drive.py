"""The routine that every Python client goes through. It prints one JSON object.

The program's argument is how many bytes to try to hold. Nothing here knows about the shim.
"""

from __future__ import annotations

import gc
import json
import sys
from collections.abc import Callable

BLOCK = 64 << 20


def drive(
    result: object, total: int, allocate: Callable[[], object], flush: Callable[[], object] = list
) -> None:
    """`allocate` returns something that holds one block until it is dropped and flushed."""
    blocks: list[object] = []
    refusal = None
    try:
        while len(blocks) * BLOCK < int(sys.argv[1]):
            blocks.append(allocate())
    except Exception as error:
        refusal = f"{type(error).__name__}: {error}"
    held = len(blocks) * BLOCK
    blocks.clear()
    gc.collect()
    flush()
    allocate()
    print(json.dumps({"result": result, "total": total, "held": held, "refusal": refusal}))
