"""PyTorch trains a small network whose memory moves between the passes of a step."""

from __future__ import annotations

import os
from collections.abc import Callable

import torch
from mover import train

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)


def leave_large_empty_pages() -> None:
    """The next tensors then fill only part of a page, which gives relocation something to do."""
    torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()


leave_large_empty_pages()
layers = [torch.nn.Linear(1024, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 1024)]
model = torch.nn.Sequential(*layers).cuda()
optimizer = torch.optim.Adam(model.parameters())


def step(move: Callable[[], None]) -> float:
    optimizer.zero_grad()
    leave_large_empty_pages()
    inputs = torch.randn(512, 1024).cuda()
    loss = (model(inputs) - inputs).square().mean()
    move()
    loss.backward()
    optimizer.step()
    return float(loss.item())


train(step)
