"""PyTorch trains a small network and replays a captured graph."""

from __future__ import annotations

import os

import torch
from drive import BLOCK, drive

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)


def train() -> list[float]:
    layers = [torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Flatten()]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(16 * 30 * 30, 10)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    losses = []
    for step in range(20):
        images, targets = torch.randn(8 + step, 3, 32, 32), torch.randn(8 + step, 10)
        loss = (model(images.cuda()) - targets.cuda()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        # Sends the frees on to the driver, and so to the shim.
        torch.cuda.empty_cache()
    return losses


def replay() -> float:
    source = torch.ones(1 << 20).cuda()
    (source * 2 + 1).sum().item()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        target = source * 2 + 1
    source.fill_(3)
    graph.replay()
    return float(target.sum().item())


drive(
    [*train(), replay()],
    torch.cuda.mem_get_info()[1],
    lambda: torch.zeros(BLOCK, dtype=torch.uint8, device="cuda"),
    torch.cuda.synchronize,
)
