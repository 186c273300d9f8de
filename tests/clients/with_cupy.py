"""CuPy with its own pool turned off, so that every array reaches the shim. Needs a GPU."""

import cupy
import numpy
from drive import BLOCK, drive

cupy.cuda.set_allocator(None)
values = cupy.asarray(numpy.arange(1 << 20, dtype=numpy.int64))
drive(
    [int((values[: 1 << bits] * 3 + 1).sum()) for bits in range(21)],
    cupy.cuda.runtime.memGetInfo()[1],
    lambda: cupy.zeros(BLOCK, dtype=cupy.uint8),
)
