"""JAX, which takes three quarters of what it believes the device to have. Needs a GPU."""

import sys

import jax
from drive import BLOCK, drive

device = jax.devices()[0]
if device.platform != "gpu":
    print("this JAX has no CUDA support")
    sys.exit(77)
values = jax.numpy.arange(1 << 12)
drive(
    int(jax.jit(lambda numbers: (numbers * 3 + 1).sum())(values)),
    device.memory_stats()["bytes_limit"],
    lambda: jax.numpy.zeros(BLOCK, dtype="uint8").block_until_ready(),
)
