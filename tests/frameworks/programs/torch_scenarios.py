"""Runs the named PyTorch scenarios in one process, and prints a line of JSON for each.

It knows nothing of cuota, and checks only bytes that were copied, so it runs alike on a GPU and on
the simulator. Give it a device, or a limit, of about 2 GiB.
"""

import contextlib
import gc
import json
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from train import train

MIB = 1 << 20

Report = dict[str, Any]
SCENARIOS: dict[str, Callable[[], Report]] = {}


def scenario(function: Callable[[], Report]) -> Callable[[], Report]:
    SCENARIOS[function.__name__] = function
    return function


def pattern(seed: int, size: int = 4 * MIB) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(1 << 31, (size // 4,), dtype=torch.int32, generator=generator)


def holds(tensor: torch.Tensor, seed: int) -> bool:
    return bool(torch.equal(tensor.cpu(), pattern(seed, tensor.nbytes)))


def fill(device: int) -> tuple[int, str]:
    """Allocates until PyTorch refuses, frees it all, and returns the bytes and the error."""
    held = []
    try:
        while True:
            held.append(torch.empty(64 * MIB, dtype=torch.uint8, device=f"cuda:{device}"))
    except torch.OutOfMemoryError as error:
        return len(held) * 64 * MIB, str(error)


@scenario
def totals() -> Report:
    return {
        "allocator": torch.cuda.get_allocator_backend(),
        "properties": torch.cuda.get_device_properties(0).total_memory,
        "mem_get_info": torch.cuda.mem_get_info()[1],
    }


@scenario
def training() -> Report:
    witness = pattern(1).cuda()
    torch.cuda.reset_peak_memory_stats()
    train(steps=10, batch=12)
    report = {"tensors": torch.cuda.max_memory_allocated(), "intact": holds(witness, 1)}
    if torch.cuda.get_allocator_backend() == "native":
        report["expandable"] = any(part["is_expandable"] for part in torch.cuda.memory_snapshot())
    return report


@scenario
def recovery() -> Report:
    witness = pattern(2).cuda()
    refusal = None
    try:
        train(steps=1, batch=256)
    except torch.OutOfMemoryError as error:
        refusal = str(error)
    gc.collect()
    train(steps=2, batch=12)
    gc.collect()
    filled = [fill(0)[0] for _ in range(2)]
    return {"refusal": refusal, "filled": filled, "intact": holds(witness, 2)}


@scenario
def other_layers() -> Report:
    """Layers that go through cuDNN, and attention in half precision."""
    convolution = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.MaxPool2d(2))
    recurrent = nn.LSTM(32, 64, num_layers=2, dropout=0.1, bidirectional=True, proj_size=16)
    attention = nn.TransformerEncoderLayer(256, nhead=4, batch_first=True)
    weights = [weight.detach().clone() for weight in recurrent.parameters()]
    layers = nn.ModuleList([convolution, recurrent, attention]).cuda()
    convolution(torch.randn(8, 3, 32, 32).cuda()).sum().backward()
    recurrent(torch.randn(5, 4, 32).cuda())[0].sum().backward()
    with torch.autocast("cuda", torch.bfloat16):
        attention(torch.randn(4, 64, 256).cuda()).sum().backward()
    moved = (weight.cpu() for weight in recurrent.parameters())
    return {
        "cudnn": torch.backends.cudnn.is_acceptable(torch.empty(1, device="cuda")),
        "gradients": all(weight.grad is not None for weight in layers.parameters()),
        "intact": all(map(torch.equal, moved, weights)),
    }


@scenario
def graph() -> Report:
    """Each replay carries new bytes through memory that was allocated during the capture."""
    source, result = pattern(0).cuda(), pattern(0).cuda()
    layer, batch = nn.Linear(256, 256).cuda(), torch.randn(8, 256).cuda()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.no_grad(), torch.cuda.stream(stream):
        layer(batch)
    captured = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(captured, stream=stream):
        scratch = torch.empty(64 * MIB, dtype=torch.int32, device="cuda")
        scratch[: len(source)].copy_(source)
        layer(batch)
        result.copy_(scratch[: len(source)])
        del scratch
    replays = []
    for seed in (3, 4, 5):
        source.copy_(pattern(seed))
        captured.replay()
        replays.append(holds(result, seed))
        filled, _ = fill(0)
    return {"replays": replays, "filled": filled}


@scenario
def data_loader() -> Report:
    rows = pattern(6, 16 * MIB).view(64, -1)
    loader = DataLoader(TensorDataset(rows), batch_size=8, num_workers=2, pin_memory=True)
    pinned, batches = [], []
    for (batch,) in loader:
        pinned.append(batch.is_pinned())
        batches.append(batch.cuda(non_blocking=True))
    return {"pinned": pinned, "intact": torch.equal(torch.cat([b.cpu() for b in batches]), rows)}


def borrow(parent: Connection) -> None:
    tensor = parent.recv()
    arrived = holds(tensor, 7)
    tensor.copy_(pattern(8))
    torch.cuda.synchronize()
    del tensor
    parent.send(arrived)


@scenario
def sharing() -> Report:
    """Must come first: the other process is forked, to save importing PyTorch again."""
    processes = torch.multiprocessing.get_context("fork")
    ours, theirs = processes.Pipe()
    borrower = processes.Process(target=borrow, args=(theirs,), daemon=True)
    borrower.start()
    theirs.close()
    neighbour, shared = pattern(9).cuda(), pattern(7).cuda()
    ours.send(shared)
    arrived = ours.recv()
    borrower.join()
    return {
        "arrived": arrived,
        "came_back": holds(shared, 8),
        "intact": holds(neighbour, 9),
        "status": borrower.exitcode,
    }


@scenario
def two_devices() -> Report:
    if torch.cuda.device_count() < 2:
        return {"skipped": "there is one device"}
    there = pattern(10).to("cuda:0").to("cuda:1")
    ballast = torch.empty(1024 * MIB, dtype=torch.uint8, device="cuda:0")
    filled, refusal = fill(1)
    del ballast
    return {"filled": filled, "refusal": refusal, "intact": holds(there.to("cuda:0"), 10)}


def main() -> int:
    status = 0
    for name in sys.argv[1:] or sorted(SCENARIOS, key=lambda name: name != "sharing"):
        try:
            with contextlib.redirect_stdout(sys.stderr):
                report = SCENARIOS[name]()
        except Exception:
            report, status = {"error": traceback.format_exc()}, 1
        print(json.dumps({"scenario": name, **report}), flush=True)
        gc.collect()
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
    return status


if __name__ == "__main__":
    sys.exit(main())
