"""Holds a Ray task or actor to the fraction of a GPU that it asks for.

    ray.init(runtime_env={"worker_process_setup_hook": "cuota.ray.setup_worker"})

    @ray.remote(**cuota.ray.share(0.25))
    def train(): ...

The limit is part of the runtime environment, and Ray reuses a worker only within one of those. It
is a percentage, so it holds on whichever device Ray assigns after the worker has started.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping
from typing import Any

import cuota

__all__ = ["setup_worker", "share"]


def share(
    num_gpus: float,
    runtime_env: Mapping[str, Any] | None = None,
    library: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Options for `ray.remote` or `.options`: `num_gpus`, and a runtime environment that holds it.

    Pass your own `runtime_env` here, to have it kept. `library` is the path of libcuota.so on the
    workers' machines, if it is not the same as on this one.
    """
    if not num_gpus > 0 or (num_gpus > 1 and num_gpus % 1):
        raise ValueError(f"num_gpus is a fraction such as 0.25 or a whole number, not {num_gpus}")
    environment = dict(runtime_env or {})
    variables = dict(environment.get("env_vars") or {})
    # Ray fills in the worker's own value.
    others = variables.get("LD_PRELOAD", "${LD_PRELOAD}")
    variables["LD_PRELOAD"] = f"{others}:{os.fspath(library or cuota.library())}"
    variables["CUOTA_MAX"] = f"{min(num_gpus, 1) * 100:.4f}%"
    return {"num_gpus": num_gpus, "runtime_env": {**environment, "env_vars": variables}}


def setup_worker() -> None:
    """Makes a worker and the processes that it starts one group, within the worker's share.

    Without it, each of those processes has the whole share. It also fails a worker that has a share
    and could not load the library.
    """
    limit = os.environ.get("CUOTA_MAX")
    if not limit:
        return
    if not hasattr(ctypes.CDLL(None), "cuota_version"):
        preload = os.environ.get("LD_PRELOAD", "")
        raise RuntimeError(f"cuota is not loaded on {os.uname().nodename}: LD_PRELOAD={preload}")
    # A process carries one group's limit, and that of a job or container around Ray comes first.
    if not os.environ.get("CUOTA_GROUP_MAX"):
        outer = os.environ.get("CUOTA_GROUP", "")
        os.environ["CUOTA_GROUP"] = f"{outer}/ray/job-{os.getpid()}-{os.urandom(3).hex()}"
        os.environ["CUOTA_GROUP_MAX"] = limit
