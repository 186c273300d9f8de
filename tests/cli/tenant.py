"""A CUDA program that does what its arguments, and then the lines of its input, tell it to.

Each step prints one line. Sizes are in MiB. It exits with 1 if it was refused anything.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import sys
import time
from ctypes import byref, c_size_t, c_uint64, c_void_p

MIB = 1 << 20
OUT_OF_MEMORY = 2
cuda = ctypes.CDLL("libcuda.so.1")


def must(result: int) -> None:
    if result != 0:
        sys.exit(f"CUDA error {result}")


class Tenant:
    def __init__(self) -> None:
        context = c_void_p()
        must(cuda.cuInit(0))
        must(cuda.cuDevicePrimaryCtxRetain(byref(context), 0))
        must(cuda.cuCtxSetCurrent(context))
        self.blocks: list[c_uint64] = []
        self.was_refused = False

    def _memory(self) -> tuple[int, int]:
        free, total = c_size_t(), c_size_t()
        must(cuda.cuMemGetInfo_v2(byref(free), byref(total)))
        return free.value, total.value

    def pid(self) -> object:
        return os.getpid()

    def room(self) -> object:
        return self._memory()[0] / MIB

    def total(self) -> object:
        return self._memory()[1] / MIB

    def alloc(self, size: str, count: str = "1") -> object:
        for _ in range(int(count)):
            block = c_uint64()
            result = cuda.cuMemAlloc_v2(byref(block), c_size_t(int(float(size) * MIB)))
            if result == OUT_OF_MEMORY:
                self.was_refused = True
                return "refused"
            must(result)
            must(cuda.cuMemcpyHtoD_v2(block, byref(block), c_size_t(8)))
            self.blocks.append(block)
        return "ok"

    def free(self, keep_one_in: str = "0") -> object:
        kept = self.blocks[:: int(keep_one_in)] if int(keep_one_in) else []
        for block in self.blocks:
            if block not in kept:
                must(cuda.cuMemFree_v2(block))
        self.blocks = kept
        return "ok"

    def check(self) -> object:
        """Each block starts with its own address."""
        for block in self.blocks:
            stored = c_uint64()
            must(cuda.cuMemcpyDtoH_v2(byref(stored), block, c_size_t(8)))
            if stored.value != block.value:
                return "damaged"
        return "ok"

    def sleep(self, seconds: str) -> object:
        time.sleep(float(seconds))
        return "ok"


def obey(tenant: Tenant) -> None:
    for line in itertools.chain(sys.argv[1:], sys.stdin):
        step, *arguments = line.split()
        if step == "exit":
            break
        print(getattr(tenant, step)(*arguments), flush=True)
    sys.exit(tenant.was_refused)


if __name__ == "__main__":
    obey(Tenant())
