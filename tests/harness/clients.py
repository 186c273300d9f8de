"""The programs in tests/clients: libraries that others wrote, used in their ordinary way."""

from __future__ import annotations

import importlib.util
import json
import sys
from dataclasses import dataclass, field
from typing import Any

from harness.machine import RELEASE, ROOT, Outcome

FOLDER = ROOT / "tests/clients"


@dataclass(frozen=True)
class Client:
    name: str
    program: str
    # The Python module that it needs; None for a native program.
    module: str | None
    # What its out-of-memory error says.
    refusal: str
    needs_gpu: bool = False
    variables: dict[str, str] = field(default_factory=dict)
    # Without a GPU it runs on the simulated runtime, where what it computes means nothing.
    uses_runtime: bool = False

    def installed(self) -> bool:
        try:
            return not self.module or importlib.util.find_spec(self.module) is not None
        except ModuleNotFoundError:
            return False

    def command(self, *arguments: object) -> list[object]:
        """Those of `CLIENTS` take the bytes to try to hold. Each prints what `report_of` reads."""
        if self.module:
            return [sys.executable, FOLDER / self.program, *arguments]
        return [RELEASE / self.program, *arguments]


def report_of(outcome: Outcome) -> Any:
    return json.loads(outcome.stdout.splitlines()[-1])


def _torch(name: str, allocator: str) -> Client:
    variables = {"PYTORCH_CUDA_ALLOC_CONF": allocator} if allocator else {}
    if "expandable" in allocator:
        # When refused, PyTorch unmaps the pages that it has just mapped while kernels use others.
        variables["CUSIM_STRICT_UNMAP"] = "0"
    return Client(name, "with_torch.py", "torch", "OutOfMemoryError", False, variables, True)


_CODE = "CUDA_ERROR_OUT_OF_MEMORY"
CLIENTS = [
    _torch("PyTorch", ""),
    _torch("PyTorch, expandable segments", "expandable_segments:True"),
    _torch("PyTorch, cudaMallocAsync", "backend:cudaMallocAsync"),
    Client("CuPy", "with_cupy.py", "cupy", "cudaErrorMemoryAllocation", needs_gpu=True),
    Client("JAX", "with_jax.py", "jax", "RESOURCE_EXHAUSTED", needs_gpu=True),
    Client("cuda-bindings", "with_cuda_bindings.py", "cuda.bindings", _CODE),
    Client("numba-cuda", "with_numba.py", "numba_cuda", _CODE),
    Client("cuda-core", "with_cuda_core.py", "cuda.core", _CODE),
    Client("cudarc", "cudarc-client", None, _CODE),
]
