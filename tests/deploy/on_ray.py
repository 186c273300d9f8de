"""Uses cuota.ray on a local Ray with one GPU, and prints what each task got as one JSON object."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from typing import Any

import ray

from cuota.ray import share

MIB = 1 << 20


class Holder:
    def __init__(self) -> None:
        self.blocks: list[object] = []

    def take(self, mib: int) -> dict[str, Any]:
        import with_cuda_bindings as cuda

        cuda.use_first_device()
        refusal = None
        try:
            while len(self.blocks) * 64 < mib:
                self.blocks.append(cuda.Block(64 * MIB))
        except cuda.DriverError as error:
            refusal = str(error)
        device = os.environ["CUDA_VISIBLE_DEVICES"]
        return {"held": len(self.blocks) * 64, "refusal": refusal, "on": device, "pid": os.getpid()}

    def child(self) -> int:
        return int(subprocess.check_output(["hold"], stdin=subprocess.DEVNULL).split()[0])


def fill() -> dict[str, Any]:
    return Holder().take(8192)


def main() -> None:
    hook = {"worker_process_setup_hook": "cuota.ray.setup_worker"}
    ray.init(
        address="local",
        num_cpus=2,
        num_gpus=1,
        include_dashboard=False,
        log_to_driver=False,
        object_store_memory=100 * MIB,
        runtime_env=hook,
        _node_ip_address="127.0.0.1",
        _temp_dir=sys.argv[1],
    )
    results = {"before": ray.get(ray.remote(lambda: os.getpid()).remote())}
    neighbour = ray.remote(**share(0.5))(Holder).remote()
    ray.get(neighbour.take.remote(1024))
    # Without max_calls=0, Ray would end each worker that has had a GPU.
    task = ray.remote(max_calls=0, **share(0.25))(fill)
    results["quarters"] = [ray.get(task.remote()) for _ in range(2)]
    results["eighth"] = ray.get(task.options(**share(0.125)).remote())
    results["child"] = ray.get(neighbour.child.remote())
    results["neighbour"] = ray.get(neighbour.take.remote(3072))
    try:
        ray.get(task.options(max_retries=0, **share(0.25, library="/missing.so")).remote())
    except ray.exceptions.RayError as error:
        results["missing"] = str(error)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
