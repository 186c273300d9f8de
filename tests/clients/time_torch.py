"""Prints the median time of a training step of a small transformer.

The argument is the number of steps. After those, each line of input makes it run that many more
and print their mean, so that scripts/bench can time several processes in turns.
The model is small on purpose: the host's launches then set the pace, and they are what cuota slows.
"""

from __future__ import annotations

import json
import statistics
import sys
import time

import torch

STEPS = int(sys.argv[1])
WARM_UP = 1 + STEPS // 8

layer = torch.nn.TransformerEncoderLayer(256, 8, 1024, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 6).cuda()
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(8, 128, 256).cuda()


def step_ms() -> float:
    start = time.perf_counter()
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3


times = [step_ms() for _ in range(WARM_UP + STEPS)]
print(json.dumps({"step_ms": statistics.median(times[WARM_UP:])}), flush=True)
for line in sys.stdin:
    mean = statistics.mean(step_ms() for _ in range(int(line)))
    print(json.dumps({"step_ms": mean}), flush=True)
