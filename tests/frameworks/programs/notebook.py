"""Uses PyTorch as a notebook does: it does what a line of its input says, answers, and idles.

It knows nothing of cuota.
"""

import contextlib
import os
import sys

import torch
from torch_scenarios import MIB, holds, pattern
from train import fit, prepare


class Notebook:
    def __init__(self) -> None:
        self.witness = pattern(1).cuda()
        self.kept: list[object] = []

    def pid(self) -> object:
        return os.getpid()

    def train(self) -> object:
        """The model and the optimizer's state stay on the device."""
        self.kept.clear()
        model, optimizer = prepare()
        with contextlib.redirect_stdout(None):
            fit(model, optimizer, steps=10, batch=12)
        self.kept += [model, optimizer]
        return "ok" if holds(self.witness, 1) else "damaged"

    def least(self) -> object:
        """What PyTorch holds once the program itself has emptied the cache."""
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    def load(self, mib: str) -> object:
        self.kept.append(torch.empty(int(mib) * MIB, dtype=torch.uint8, device="cuda"))
        return "ok"


if __name__ == "__main__":
    notebook = Notebook()
    for line in sys.stdin:
        step, *arguments = line.split()
        print(getattr(notebook, step)(*arguments), flush=True)
