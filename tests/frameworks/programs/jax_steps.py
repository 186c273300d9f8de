"""Takes gradient steps in JAX, allocates until it is refused, and prints a line of JSON."""

import json

import jax
import numpy

# JAX ignores CUDA unless /dev/nvidia0 exists, and has no setting for that.
jax._src.hardware_utils.has_visible_nvidia_gpu = lambda: True

BLOCK = 64 << 20


def loss(weights: jax.Array, batch: jax.Array) -> jax.Array:
    return jax.numpy.tanh(batch @ weights).sum()


def step(weights: jax.Array, batch: jax.Array) -> jax.Array:
    return weights - 0.1 * jax.grad(loss)(weights, batch)


values = numpy.arange(256 * 256, dtype=numpy.float32).reshape(256, 256)
weights, batch = jax.device_put(values), jax.device_put(values)
for _ in range(3):
    weights = jax.jit(step)(weights, batch).block_until_ready()

held: list[jax.Array] = []
refusal = None
try:
    while len(held) < 32:
        held.append(jax.numpy.zeros(BLOCK, dtype="uint8").block_until_ready())
except (jax.errors.JaxRuntimeError, ValueError) as error:
    refusal = str(error)
report = {
    "platform": batch.device.platform,
    "planned": batch.device.memory_stats()["bytes_limit"],
    "held": len(held) * BLOCK,
    "refusal": refusal,
    "intact": numpy.array_equal(batch, values),
}
print(json.dumps(report))
