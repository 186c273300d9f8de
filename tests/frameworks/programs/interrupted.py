"""Has PyTorch's cache released at random moments, in processes that train, capture, fork and exit.

The arguments are a seed, a number of processes, and the releases that each must see before it
exits with more under way. It prints a line of JSON for each. They are forked before CUDA starts,
to save importing PyTorch again.
"""

import collections
import ctypes
import json
import os
import random
import sys
import threading
import time

import torch
from torch import nn
from torch_scenarios import MIB, holds, pattern

SIZE = MIB // 4


class Program:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.witnesses = {seed: pattern(seed, SIZE).cuda() for seed in range(4)}
        self.model = nn.Sequential(nn.Linear(256, 2048), nn.ReLU(), nn.Linear(2048, 256)).cuda()
        self.optimizer = torch.optim.AdamW(self.model.parameters())

    def train(self) -> None:
        batch = torch.empty(self.random.randrange(64, 2048), 256, device="cuda")
        self.model(batch).sum().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        # Witnesses come and go, so that they lie in segments that have been cache.
        seed = self.random.randrange(4)
        assert holds(self.witnesses[seed], seed)
        self.witnesses[seed] = pattern(seed, SIZE * self.random.randrange(1, 9)).cuda()

    def capture(self) -> None:
        """Not through `torch.cuda.graph`, which would empty the cache beforehand."""
        source, result = pattern(5, SIZE).cuda(), pattern(5, SIZE).cuda()
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            graph.capture_begin()
            scratch = torch.empty_like(source).copy_(source)
            time.sleep(self.random.random() / 200)
            result.copy_(scratch)
            del scratch
            graph.capture_end()
        source.copy_(pattern(6, SIZE))
        graph.replay()
        assert holds(result, 6)

    def fork(self) -> None:
        child = os.fork()
        if child == 0:
            # This takes the allocator's lock, and makes no call to CUDA.
            if torch.cuda.get_allocator_backend() == "native":
                torch._C._cuda_memoryStats(0)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0


def trim_for_ever(seed: int, gave: list[bool]) -> None:
    moments, library, released = random.Random(seed), ctypes.CDLL(None), ctypes.c_uint64()
    while True:
        time.sleep(moments.random() / 100)
        library.cuota_trim(ctypes.byref(released))
        if released.value:
            gave.append(True)


def live(seed: int, wanted: int) -> None:
    program, releases = Program(seed), []
    steps: collections.Counter[str] = collections.Counter()
    empty_cache, backend = torch.cuda.empty_cache, torch.cuda.get_allocator_backend()

    def counted() -> None:
        empty_cache()
        releases.append(True)

    torch.cuda.empty_cache = counted
    # cuota trims the pool of cudaMallocAsync itself, so there the trims that gave something count.
    gave = releases if backend == "cudaMallocAsync" else []
    threading.Thread(target=trim_for_ever, args=(seed, gave), daemon=True).start()
    while len(releases) < wanted or len(steps) < 3:
        step = program.random.choice(["train", "train", "capture", "fork"])
        getattr(program, step)()
        steps[step] += 1
    intact = all(holds(tensor, seed) for seed, tensor in program.witnesses.items())
    print(json.dumps({"releases": len(releases), "intact": intact}), flush=True)
    program.train()


def main(seed: int, processes: int, releases: int) -> None:
    torch.set_num_threads(1)
    # The optimizer imports much of PyTorch's compiler when it is first used.
    torch.optim.AdamW([torch.zeros(1, requires_grad=True)]).zero_grad()
    for index in range(processes):
        child = os.fork()
        if child == 0:
            return live(seed * 1000 + index, releases)
        if status := os.waitpid(child, 0)[1]:
            sys.exit(f"process {index} ended with wait status {status}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
