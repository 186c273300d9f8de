"""Shows which call submitted each piece of GPU work in NVIDIA's libraries. Needs a GPU.

PyTorch's profiler reads CUPTI, which sees the work however it was submitted. Work with no public
call behind it would not pass the shim's gate.
"""

from __future__ import annotations

import collections
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch


def submitters(work: Callable[[], object], trace: Path) -> dict[str, int]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
        torch.cuda.synchronize()
    profile.export_chrome_trace(str(trace))
    events = json.loads(trace.read_text())["traceEvents"]
    calls = {
        event["args"]["correlation"]: event["name"]
        for event in events
        if event.get("cat") in ("cuda_runtime", "cuda_driver")
    }
    return dict(
        collections.Counter(
            calls.get(event["args"]["correlation"], "no public call")
            for event in events
            if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")
        )
    )


def main(folder: Path) -> None:
    images, weights = torch.randn(8, 16, 256, 256).cuda(), torch.randn(16, 16, 3, 3).cuda()
    torch.distributed.init_process_group("nccl", f"file://{folder}/group", rank=0, world_size=1)
    libraries: dict[str, Callable[[], object]] = {
        "cuBLAS": lambda: images @ images,
        "cuDNN": lambda: torch.nn.functional.conv2d(images, weights),
        "cuFFT": lambda: torch.fft.fft2(images),
        "NCCL, one rank": lambda: torch.distributed.all_gather([images.clone()], images),
    }
    found = {name: submitters(work, folder / "trace.json") for name, work in libraries.items()}
    torch.distributed.destroy_process_group()
    print(json.dumps(found))


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch))
