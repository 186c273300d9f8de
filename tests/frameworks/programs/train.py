"""Trains a six-layer transformer on sequences that grow. It knows nothing of cuota."""

import argparse

import torch
from torch import nn

VOCABULARY, WIDTH = 8192, 512


def language_model() -> nn.Module:
    layer = nn.TransformerEncoderLayer(WIDTH, nhead=8, dim_feedforward=4 * WIDTH, batch_first=True)
    return nn.Sequential(
        nn.Embedding(VOCABULARY, WIDTH),
        nn.TransformerEncoder(layer, num_layers=6),
        nn.Linear(WIDTH, VOCABULARY),
    )


def prepare() -> tuple[nn.Module, torch.optim.Optimizer]:
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = language_model()
    return model, torch.optim.AdamW(model.parameters())


def train(steps: int, batch: int) -> None:
    fit(*prepare(), steps, batch)


def fit(model: nn.Module, optimizer: torch.optim.Optimizer, steps: int, batch: int) -> None:
    for step in range(steps):
        tokens = torch.randint(VOCABULARY, (batch, 129 + 16 * step)).cuda()
        logits = model(tokens[:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch", type=int, default=12)
    options = parser.parse_args()
    train(options.steps, options.batch)
    print(f"at most {torch.cuda.max_memory_allocated() >> 20} MiB in tensors")
    print(f"at most {torch.cuda.max_memory_reserved() >> 20} MiB reserved")
