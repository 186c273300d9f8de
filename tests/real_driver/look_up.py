"""Puts queries to `cuGetProcAddress` of whichever `libcuda.so.1` the loader finds. It needs no GPU.

The argument is a JSON file of [name, version, flags]. For each of the resolver's two ABIs, prints
a JSON list with one [result, status, library, symbol] for each query.
"""

from __future__ import annotations

import ctypes
import json
import sys
from pathlib import Path

# What the results hold if the resolver does not write them.
UNTOUCHED = 77


class DlInfo(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_size_t),
        ("symbol", ctypes.c_char_p),
        ("address", ctypes.c_size_t),
    )


def describe(address: int) -> tuple[str, str]:
    """The library and its export at that address, or the offset if it exports nothing there."""
    if address in (0, UNTOUCHED):
        return "", "untouched" if address else "null"
    info = DlInfo()
    if not libc.dladdr(ctypes.c_size_t(address), ctypes.byref(info)):
        sys.exit(f"{address:#x} is in no library")
    library = Path(info.file.decode()).name
    return library, info.symbol.decode() if info.address == address else hex(address - info.base)


def ask(resolver: str, name: str, version: int, flags: int) -> tuple[int, int, str, str]:
    address, status = ctypes.c_size_t(UNTOUCHED), ctypes.c_int(UNTOUCHED)
    result = getattr(driver, resolver)(
        name.encode(), ctypes.byref(address), version, ctypes.c_uint64(flags), ctypes.byref(status)
    )
    return result, status.value, *describe(address.value)


libc = ctypes.CDLL(None)
driver = ctypes.CDLL("libcuda.so.1")
queries = json.loads(Path(sys.argv[1]).read_text())
for resolver in ("cuGetProcAddress", "cuGetProcAddress_v2"):
    print(json.dumps([ask(resolver, *query) for query in queries]))
