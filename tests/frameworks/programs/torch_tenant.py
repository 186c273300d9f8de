"""Holds a model of the given size in MiB, and checks every byte of it for each line of input."""

import os
import sys

import torch

LAYER_MIB = 32
WORDS = LAYER_MIB << 18


def main() -> None:
    base = torch.arange(WORDS, dtype=torch.int32)
    layers = [(base + index).cuda() for index in range(int(sys.argv[1]) // LAYER_MIB)]
    graph = None
    if "graph" in sys.argv:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            copied = layers[0].clone()
    print(os.getpid(), torch.cuda.mem_get_info()[1] >> 20, flush=True)
    for turn, line in enumerate(sys.stdin):
        # An answer reads one layer, another each time. The whole model is on the device for it.
        indices = range(len(layers)) if line.strip() == "check" else [turn % len(layers)]
        intact = all(torch.equal(layers[index].cpu(), base + index) for index in indices)
        if graph:
            graph.replay()
            intact &= torch.equal(copied.cpu(), base)
        print("intact" if intact else "DAMAGED", flush=True)


if __name__ == "__main__":
    main()
