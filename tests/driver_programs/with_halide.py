"""Compiles a Halide pipeline for CUDA and runs it."""

import halide as hl
import numpy as np
from hold import BLOCK, hold

target = hl.get_host_target().with_feature(hl.TargetFeature.CUDA)
source = hl.Buffer(np.arange(1000, dtype=np.int32))
source.set_host_dirty()
x, block, thread = hl.Var(), hl.Var(), hl.Var()
doubled = hl.Func()
doubled[x] = source[x % 1000] * 2
doubled.gpu_tile(x, block, thread, 64)
doubled.compile_jit(target)
doubled.realize([1024], target).copy_to_host()

# Clear the host's copy, so that the numbers must come from the device.
np.asarray(source)[:] = 0
source.set_host_dirty(False)
source.set_device_dirty()
source.copy_to_host()


def allocate() -> object:
    buffer = hl.Buffer(hl.Int(32), [BLOCK // 4])
    doubled.realize(buffer, target)
    return buffer


hold(np.asarray(source).tolist(), allocate)
