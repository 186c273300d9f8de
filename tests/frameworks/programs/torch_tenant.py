"""Holds a model of the given size in MiB, and checks its bytes for each line of input."""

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
        # An answer reads only a part of each layer, another each time.
        part = slice(None) if line.strip() == "check" else slice(turn << 16, (turn + 1) << 16)
        intact = all(
            torch.equal(layer[part].cpu(), base[part] + index) for index, layer in enumerate(layers)
        )
        if graph:
            graph.replay()
            intact &= torch.equal(copied.cpu(), base)
        print("intact" if intact else "DAMAGED", flush=True)


if __name__ == "__main__":
    main()
