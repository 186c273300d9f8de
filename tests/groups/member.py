"""A CUDA program that takes an order a line and answers each with one. Sizes are in MiB."""

from __future__ import annotations

import ctypes
import os
import random
import sys
import threading
import time

MIB = 1 << 20
OUT_OF_MEMORY = 2

cuda = ctypes.CDLL("libcuda.so.1")


class DriverError(Exception):
    """Holds the result's number."""


def check(result: int) -> None:
    if result:
        raise DriverError(result)


class Member:
    def __init__(self) -> None:
        self.contexts: dict[int, ctypes.c_void_p] = {}
        self.blocks: list[ctypes.c_uint64] = []
        self.rounds = 0
        self.pause = 0.1

    def start(self, device: int = 0) -> None:
        check(cuda.cuInit(0))
        self.use(device)

    def use(self, device: int) -> None:
        if device not in self.contexts:
            context = ctypes.c_void_p()
            check(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device))
            self.contexts[device] = context
        check(cuda.cuCtxSetCurrent(self.contexts[device]))

    def alloc(self, size: int) -> None:
        self.blocks.append(allocate(size * MIB))

    def free(self) -> None:
        check(cuda.cuMemFree_v2(self.blocks.pop()))

    def write(self, byte: int) -> None:
        check(cuda.cuMemsetD8_v2(self.blocks[0], byte, ctypes.c_size_t(MIB)))
        check(cuda.cuCtxSynchronize())

    def read(self) -> str:
        copy = ctypes.create_string_buffer(MIB)
        check(cuda.cuMemcpyDtoH_v2(copy, self.blocks[0], ctypes.c_size_t(MIB)))
        return " ".join(map(str, set(copy.raw)))

    def info(self) -> str:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        check(cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)))
        return f"{free.value // MIB} {total.value // MIB}"

    def true_use(self, device: int, *pids: int) -> str:
        cuda.cusim_process_used.restype = ctypes.c_uint64
        return " ".join(str(cuda.cusim_process_used(device, pid) // MIB) for pid in pids)

    def true_peak(self, device: int) -> str:
        cuda.cusim_peak.restype = ctypes.c_uint64
        return str(cuda.cusim_peak(device) // MIB)

    def churn(self, seed: int, *devices: int) -> None:
        """Allocates and frees in the background from now on. Any error but a refusal is fatal."""

        def run() -> None:
            rng = random.Random(seed)
            held: list[ctypes.c_uint64] = []
            try:
                while True:
                    self.use(rng.choice(devices))
                    try:
                        held.append(allocate(rng.choice([4096, rng.randrange(MIB, 24 * MIB)])))
                    except DriverError as error:
                        if error.args != (OUT_OF_MEMORY,):
                            raise
                    while len(held) > rng.randrange(6):
                        check(cuda.cuMemFree_v2(held.pop(rng.randrange(len(held)))))
                    self.rounds += 1
                    time.sleep(rng.random() * self.pause)
            except DriverError as error:
                print(f"error {error} while churning", file=sys.stderr, flush=True)
                os._exit(1)

        threading.Thread(target=run, daemon=True).start()

    def hurry(self) -> None:
        self.pause = 0

    def progress(self) -> None:
        """Returns once the churning has gone round again."""
        seen = self.rounds
        while self.rounds == seen:
            time.sleep(0.01)

    def fork(self) -> None:
        """The child tries to free its parent's blocks, and leaves by `exit`."""
        child = os.fork()
        if child == 0:
            for block in self.blocks:
                cuda.cuMemFree_v2(block)
            ctypes.CDLL(None).exit(0)
        check(os.waitpid(child, 0)[1])


def allocate(size: int) -> ctypes.c_uint64:
    block = ctypes.c_uint64()
    check(cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(size)))
    return block


def main() -> None:
    member = Member()
    for line in sys.stdin:
        order, *numbers = line.split()
        try:
            reply = getattr(member, order)(*map(int, numbers)) or "ok"
        except DriverError as error:
            reply = "refused" if error.args == (OUT_OF_MEMORY,) else f"error {error}"
        print(reply, flush=True)


if __name__ == "__main__":
    main()
