"""cuda-bindings finds the driver through cuGetProcAddress and returns its error codes."""

from __future__ import annotations

import array
from typing import Any

from cuda.bindings import driver
from drive import BLOCK, drive


class DriverError(Exception):
    pass


def checked(answer: tuple[Any, ...]) -> Any:
    status, *values = answer
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DriverError(status.name)
    return values[0] if len(values) == 1 else values


class Block:
    address = 0

    def __init__(self, size: int = BLOCK) -> None:
        self.address = checked(driver.cuMemAlloc(size))

    def __del__(self) -> None:
        checked(driver.cuMemFree(self.address))


def use_first_device() -> None:
    checked(driver.cuInit(0))
    checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(0))))


def round_trip() -> int:
    sent, received = array.array("i", range(1000)), array.array("i", [0] * 1000)
    block = Block(4000)
    checked(driver.cuMemcpyHtoD(block.address, sent, 4000))
    checked(driver.cuMemcpyDtoH(received, block.address, 4000))
    return sum(received)


if __name__ == "__main__":
    use_first_device()
    drive(round_trip(), checked(driver.cuMemGetInfo())[1], Block)
