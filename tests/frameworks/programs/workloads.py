"""Runs the named PyTorch workload, whose sizes keep changing. It knows nothing of cuota."""

import random
import sys

import torch
from torch import nn
from train import train


def transformer() -> None:
    train(steps=10, batch=12)


def images() -> None:
    """Trains a convolutional network on pictures of many sizes."""
    sizes = random.Random(0)
    layers = [nn.Conv2d(3, 64, 3)]
    for _ in range(4):
        layers += [nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3)]
    model = nn.Sequential(*layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for step in range(12):
        height, width = (96 + 8 * step + sizes.randrange(32) for _ in range(2))
        model(torch.empty(8, 3, height, width, device="cuda")).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def generation() -> None:
    """Generates text with a cache of keys and values that is copied as it grows."""
    torch.set_grad_enabled(False)
    layers = [nn.Linear(1024, 2048, device="cuda") for _ in range(8)]
    caches = [torch.empty(16, 0, 2048, device="cuda") for _ in layers]
    for _ in range(40):
        tokens = torch.empty(16, 16, 1024, device="cuda")
        for index, layer in enumerate(layers):
            caches[index] = torch.cat([caches[index], layer(tokens)], dim=1)


def serving() -> None:
    """Answers requests of random lengths, and keeps each answer for a random time."""
    torch.set_grad_enabled(False)
    requests, answers = random.Random(0), {}
    layer = nn.TransformerEncoderLayer(512, nhead=8, batch_first=True, device="cuda")
    for _ in range(300):
        batch, length = requests.randrange(1, 33), requests.randrange(16, 512)
        answers[requests.randrange(24)] = layer(torch.empty(batch, length, 512, device="cuda"))


if __name__ == "__main__":
    {it.__name__: it for it in (transformer, images, generation, serving)}[sys.argv[1]]()
    print(torch.cuda.max_memory_allocated())
