"""A tenant with a stand-in for PyTorch or CuPy, whose few functions can be made to misbehave.

The first argument is the module to stand in for. Real PyTorch is in tests/frameworks.
"""

from __future__ import annotations

import ctypes
import gc
import os
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

sys.path.append(str(Path(__file__).parents[1]))
from cli import tenant


class Pool:
    """As in CuPy 14, the table of devices is None until the first allocation."""

    __slots__ = ("free_all_blocks", "free_bytes", "pools", "used_bytes")
    free_all_blocks: object
    free_bytes: object
    pools: object
    used_bytes: object


class Hoarder(tenant.Tenant):
    def __init__(self, module: str) -> None:
        super().__init__()
        self.cache: list[tuple[ctypes.c_uint64, int]] = []
        self.in_use = self.measures = self.releases = 0
        self.fault = ""
        self.pool = pool = Pool()
        pool.pools, pool.free_all_blocks = None, self._release
        pool.used_bytes, pool.free_bytes = self._in_use, self._cached
        cuda = SimpleNamespace(
            is_initialized=lambda: pool.pools is not None,
            get_allocator_backend=lambda: "native",
            memory_stats_as_nested_dict=self._stats,
            empty_cache=self._release,
        )
        self.module = SimpleNamespace(
            __version__="2.9.0", cuda=cuda, get_default_memory_pool=lambda: pool
        )
        sys.modules[module] = self.module  # type: ignore[assignment]

    def _in_use(self) -> int:
        self.measures += 1
        return self.in_use

    def _cached(self) -> int:
        return sum(size for _, size in self.cache)

    def _stats(self, device: int) -> object:
        held = self._in_use() + self._cached()
        return {
            "allocated_bytes": {"all": {"current": self.in_use, "peak": self.in_use}},
            "inactive_split_bytes": {"all": {"peak": 0}},
            "reserved_bytes": {"all": {"current": held, "peak": held}},
        }

    def _release(self) -> None:
        self.releases += 1
        if self.fault == "raise":
            raise RuntimeError("on purpose")
        time.sleep({"": 0, "dawdle": 2, "block": 3600}[self.fault])
        while self.cache:
            tenant.must(tenant.cuda.cuMemFree_v2(self.cache.pop()[0]))

    def tensor(self, mib: str) -> object:
        answer = self.alloc(mib)
        self.in_use += int(mib) * tenant.MIB
        self.pool.pools = (0,)
        return answer

    def hoard(self, mib: str) -> object:
        return self.abandon(mib) if self.alloc(mib) == "ok" else "refused"

    def abandon(self, mib: str) -> object:
        """Turns the latest block, which has this size, into cache."""
        self.cache.append((self.blocks.pop(), int(mib) * tenant.MIB))
        self.pool.pools = (0,)
        return "ok"

    def reset(self) -> object:
        """Ends the context and starts another, without the framework's knowledge."""
        tenant.must(tenant.cuda.cuDevicePrimaryCtxReset_v2(0))
        super().__init__()
        return "ok"

    def collections(self) -> object:
        """Whether a collection runs on cuota's thread, when any allocation can start one."""
        main, elsewhere = threading.get_ident(), []
        gc.callbacks.append(lambda *_: elsewhere.append(threading.get_ident() != main))
        gc.set_threshold(1)
        for _ in range(20):
            ctypes.CDLL(None).cuota_trim(None)
        return f"{any(elsewhere)} {gc.isenabled()}"

    def version(self, version: str) -> object:
        self.module.__version__ = version
        return "ok"

    def misbehave(self, fault: str) -> object:
        self.fault = fault
        return "ok"

    def calls(self) -> object:
        return f"{self.measures} {self.releases}"

    def threads(self) -> object:
        tasks = Path(f"/proc/{os.getpid()}/task").iterdir()
        return " ".join((task / "comm").read_text().strip() for task in tasks)


if __name__ == "__main__":
    tenant.obey(Hoarder(sys.argv.pop(1)))
