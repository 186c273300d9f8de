"""Compiles a Triton kernel to a cubin and launches it, without PyTorch.

Triton allocates nothing itself, so the buffers come straight from the driver.
"""

import ctypes

import triton
import triton.language as tl
from hold import BLOCK, hold

cuda = ctypes.CDLL("libcuda.so.1")


def check(status: int) -> None:
    if status != 0:
        name = ctypes.c_char_p()
        cuda.cuGetErrorName(status, ctypes.byref(name))
        raise RuntimeError(name.value)


class Buffer:
    dtype = "int32"

    def __init__(self, size: int) -> None:
        self.address = ctypes.c_uint64()
        check(cuda.cuMemAlloc_v2(ctypes.byref(self.address), ctypes.c_size_t(size)))

    def data_ptr(self) -> int:
        return self.address.value


@triton.jit  # type: ignore[untyped-decorator]
def double(source, target, count, width: tl.constexpr):  # type: ignore[no-untyped-def]
    offsets = tl.program_id(0) * width + tl.arange(0, width)
    tl.store(target + offsets, 2 * tl.load(source + offsets, offsets < count), offsets < count)


def allocate() -> Buffer:
    block = Buffer(BLOCK)
    double[(4,)](source, block, 1000, 256)
    return block


triton.runtime.driver.active.set_current_device(0)
numbers, returned = (ctypes.c_int32 * 1000)(*range(1000)), (ctypes.c_int32 * 1000)()
size = ctypes.c_size_t(ctypes.sizeof(numbers))
source = Buffer(size.value)
check(cuda.cuMemcpyHtoD_v2(source.address, numbers, size))
double[(4,)](source, Buffer(size.value), 1000, 256)
check(cuda.cuMemcpyDtoH_v2(returned, source.address, size))
hold(list(returned), allocate)
