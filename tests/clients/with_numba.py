"""numba-cuda's device arrays. It queues frees, and flushes them when refused."""

import numpy
from drive import BLOCK, drive
from numba import cuda

on_device = cuda.to_device(numpy.arange(1000))
drive(
    int(on_device[:500].copy_to_host().sum() + on_device[500:].copy_to_host().sum()),
    cuda.current_context().get_memory_info().total,
    lambda: cuda.device_array(BLOCK, dtype=numpy.uint8),
)
