#!/usr/bin/env python3
"""Stands between cargo-zigbuild and `python -m ziglang`, to give Zig -Bsymbolic-functions.

Zig has only -Bsymbolic. That binds the same calls, and also sets a flag which makes the library's
own `dlsym(RTLD_DEFAULT)` look in itself first, so that a second copy would take itself for the
first. This links with it, and then clears the flag.
"""

from __future__ import annotations

import struct
import subprocess
import sys
from pathlib import Path

WANTED, KNOWN = "-Wl,-Bsymbolic-functions", "-Wl,-Bsymbolic"
PT_DYNAMIC, DT_FLAGS, DF_SYMBOLIC = 2, 30, 2


def clear_symbolic_flag(library: Path) -> None:
    """Both architectures are 64-bit and little-endian."""
    image = bytearray(library.read_bytes())
    table, entry_size, entries = struct.unpack_from("<Q14xHH", image, 32)
    for header in range(table, table + entries * entry_size, entry_size):
        kind, start, size = struct.unpack_from("<I4xQ16xQ", image, header)
        for place in range(start, start + size, 16) if kind == PT_DYNAMIC else ():
            tag, value = struct.unpack_from("<qQ", image, place)
            if tag == DT_FLAGS:
                struct.pack_into("<qQ", image, place, tag, value & ~DF_SYMBOLIC)
    library.write_bytes(image)


def main(words: list[str]) -> int:
    status = subprocess.call([sys.executable, *(KNOWN if w == WANTED else w for w in words)])
    if status == 0 and WANTED in words:
        clear_symbolic_flag(Path(words[words.index("-o") + 1]))
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
