"""Trains a small network in tinygrad, whose JIT replays the step as a CUDA graph."""

from hold import BLOCK, hold
from tinygrad import Context, Tensor, TinyJit, nn

layer = nn.Linear(16, 4)
layer.weight, layer.bias = Tensor.ones(4, 16).contiguous(), Tensor.zeros(4).contiguous()
optimizer = nn.optim.SGD([layer.weight, layer.bias])


def step(batch: Tensor) -> Tensor:
    optimizer.zero_grad()
    loss = layer(batch).relu().mean().backward()
    optimizer.step()
    return loss.realize()


def allocate() -> Tensor:
    block = Tensor.empty(BLOCK, dtype="uint8")
    block.uop.buffer.allocate()
    return block


kept = Tensor(list(range(1000))).realize()
jitted = TinyJit(step)
with Context(TRAINING=1):
    for number in range(5):
        jitted(Tensor([[float(number)] * 16] * 8).realize()).item()
hold(kept.tolist(), allocate)
