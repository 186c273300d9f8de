"""Runs a Taichi kernel. Taichi loads its core with RTLD_DEEPBIND."""

import os

import numpy as np
import taichi as ti
from hold import BLOCK, hold

# Otherwise ti.init asks a server for the newest version.
os.environ["TI_SKIP_VERSION_CHECK"] = "ON"
ti.init(arch=ti.cuda, enable_fallback=False, offline_cache=False)


@ti.kernel  # type: ignore[untyped-decorator]
def count(numbers: ti.types.ndarray()):  # type: ignore[no-untyped-def, valid-type]
    for index in numbers:
        numbers[index] = index


# Taichi copies a NumPy argument to the device and back. The kernel would leave these as they are.
numbers = np.arange(1000, dtype=np.int32)
count(numbers)
ti.sync()
hold(numbers.tolist(), lambda: ti.ndarray(ti.u8, BLOCK))
