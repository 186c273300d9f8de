"""cuota's cache providers for Python frameworks.

The library evaluates this file inside the program's interpreter, from CPython 3.9, and calls
`start`. It imports no framework, and is in nobody's `sys.modules`. To provide for another
framework, write a subclass of `Framework` and list it in `FRAMEWORKS`.
"""

from __future__ import annotations

import _thread
import atexit
import collections
import contextlib
import copy
import ctypes
import gc
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # The fields of `cuota_provider_usage_t`. The peaks may be left out.
    Usage = tuple[int, ...]

# A framework may raise for a moment, as when a capture is about to begin.
ERRORS_IN_A_ROW = 3
WAIT_SECONDS = 5
# CUDA_ERROR_NOT_READY
NOT_READY = 600


class NotUnderstoodError(Exception):
    """The framework is of a version, or in a state, that this file was not written for."""


def imported(name: str) -> Any:
    """The module, if the program has finished importing it, and otherwise None."""
    module = sys.modules.get(name)
    is_loading = getattr(getattr(module, "__spec__", None), "_initializing", False)
    return None if is_loading else module


class Framework:
    """Its methods are called on cuota's thread, and only once the program has imported `module`."""

    name: str
    module: str

    def measure(self, module: Any, device: int) -> Usage | None:
        """None if the program has not initialised the framework."""
        raise NotImplementedError

    def release(self, module: Any, device: int) -> None:
        raise NotImplementedError


class PyTorch(Framework):
    name, module = "PyTorch", "torch"

    def measure(self, torch: Any, device: int) -> Usage | None:
        if not torch.cuda.is_initialized():
            return None
        if not torch.__version__.startswith("2."):
            raise NotUnderstoodError("cuota knows version 2")
        backend = torch.cuda.get_allocator_backend()
        if backend not in ("native", "cudaMallocAsync"):
            raise NotUnderstoodError(f"cuota does not know the allocator {backend}")
        stats = torch.cuda.memory_stats_as_nested_dict(device)
        tensors, held = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
        cached = max(held["current"] - tensors["current"], 0)
        gaps = stats["inactive_split_bytes"]["all"]["peak"]
        return tensors["current"], cached, tensors["peak"], held["peak"], gaps

    def release(self, torch: Any, device: int) -> None:
        # The other allocator would wait for the whole device while holding its lock. Its cache is a
        # pool of the driver's, which the library trims after every release.
        if torch.cuda.get_allocator_backend() == "native":
            torch.cuda.empty_cache()


class CuPy(Framework):
    """The pool's methods apply to the current device, which is that of the current context."""

    name, module = "CuPy", "cupy"

    def measure(self, cupy: Any, device: int) -> Usage | None:
        pool = cupy.get_default_memory_pool()
        # The pool makes its table of devices at the first allocation, and has no public way to ask.
        if not any(isinstance(it, (tuple, dict)) and it for it in gc.get_referents(pool)):
            return None
        return pool.used_bytes(), pool.free_bytes()

    def release(self, cupy: Any, device: int) -> None:
        cupy.get_default_memory_pool().free_all_blocks()


class Tinygrad(Framework):
    name, module = "tinygrad", "tinygrad"

    @staticmethod
    def opened(device: int) -> Any:
        runtime = imported("tinygrad.runtime.ops_cuda")
        name = f"CUDA:{device}" if device else "CUDA"
        devices = runtime.CUDADevice.devices if runtime else []
        return next((it for it in devices if getattr(it, "device", None) == name), None)

    def measure(self, tinygrad: Any, device: int) -> Usage | None:
        opened = self.opened(device)
        if not hasattr(opened, "allocator"):
            return None
        cache = opened.allocator.cache.copy()
        on_device = [key for key in cache if not getattr(key[1], "host", False)]
        in_use = tinygrad.GlobalCounters.mem_used_per_device.get(opened.device, 0)
        return in_use, sum(key[0] * len(cache[key]) for key in on_device)

    def release(self, tinygrad: Any, device: int) -> None:
        # The allocator has no lock. So it gets a new cache, and the old one is freed once no
        # thread can be using it.
        allocator = self.opened(device).allocator
        old = copy.copy(allocator)
        allocator.cache = collections.defaultdict(list)
        while any(map(self.is_in_cache, sys._current_frames().values())):
            time.sleep(0.001)
        old.free_cache()

    @staticmethod
    def is_in_cache(frame: Any) -> bool:
        """Whether a thread, given by its innermost frame, may yet touch the old cache."""
        device = sys.modules["tinygrad.device"]
        caching = device.LRUAllocator
        codes = [it.__code__ for it in (caching.alloc, caching.free, caching.free_cache)]
        while frame and frame.f_code is not device.Allocator.alloc.__code__:
            if frame.f_code in codes:
                return True
            frame = frame.f_back
        return False


FRAMEWORKS = (PyTorch, CuPy, Tinygrad)

# Takes a device and a place for its figures, or NULL to ask for a release.
CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_uint64))


class Library:
    """The functions of src/exports/python.rs, from their addresses."""

    def __init__(self, *addresses: int) -> None:
        register, unregister, report, may_release, self.measure, self.release = addresses
        function, pointer, text = ctypes.CFUNCTYPE, ctypes.c_void_p, ctypes.c_char_p
        self.register = function(ctypes.c_int, pointer, pointer, CALLBACK, pointer)(register)
        self.unregister = function(ctypes.c_int, ctypes.c_uint64)(unregister)
        self.report_problem = function(None, text, text)(report)
        # This one keeps the GIL.
        self.may_release = ctypes.PYFUNCTYPE(ctypes.c_bool)(may_release)


class ForkLock:
    """Keeps a fork from copying a framework's lock while cuota's thread holds it."""

    def __init__(self) -> None:
        self.lock = _thread.RLock()
        os.register_at_fork(before=self.hold, after_in_parent=self.drop, after_in_child=self.drop)

    def hold(self) -> None:
        self.lock.acquire(timeout=WAIT_SECONDS)

    def drop(self) -> None:
        with contextlib.suppress(RuntimeError):
            self.lock.release()


class Provider:
    """One framework, registered with the library. No exception leaves it."""

    def __init__(self, framework: Framework, library: Library, forks: ForkLock) -> None:
        self.framework, self.library, self.forks = framework, library, forks
        self.errors: collections.Counter[str] = collections.Counter()
        self.is_left_alone = False
        self.callback = CALLBACK(self.call)
        self.id = ctypes.c_uint64()

    def call(self, device: int, out: Any) -> int:
        return self.measure(device, out) if out else self.release(device)

    def measure(self, device: int, out: Any) -> int:
        def fill(module: Any) -> bool:
            usage = self.framework.measure(module, device)
            for index, figure in enumerate(usage or ()):
                out[index] = figure
            return usage is not None

        return self.attempt("measure", fill)

    def release(self, device: int) -> int:
        def free(module: Any) -> bool:
            if not self.library.may_release():
                return False
            self.framework.release(module, device)
            return True

        return self.attempt("release", free)

    def attempt(self, action: str, work: Callable[[Any], bool]) -> int:
        module = None
        try:
            module = imported(self.framework.module)
            if module is None or self.is_left_alone:
                return 1
            with self.forks.lock:
                is_done = work(module)
        except BaseException as error:
            self.errors[action] += 1
            if isinstance(error, NotUnderstoodError) or self.errors[action] >= ERRORS_IN_A_ROW:
                self.leave_alone(module, error)
            return 1
        self.errors[action] = 0
        return 0 if is_done else 1

    def leave_alone(self, module: Any, error: BaseException) -> None:
        self.is_left_alone = True
        with contextlib.suppress(Exception):
            name = f"{self.framework.name} {getattr(module, '__version__', '')}".strip()
            reason = str(error) if isinstance(error, NotUnderstoodError) else repr(error)
            self.library.report_problem(name.encode(), reason.encode(errors="replace"))


class Stop:
    """Ends the calls at exit: a thread inside a framework would abort a finalising interpreter.

    A handler that is registered while the others are running is never called, but it is deleted.
    """

    def __init__(self, providers: list[Provider]) -> None:
        self.providers = providers.copy()

    def __call__(self) -> None:
        while self.providers:
            provider = self.providers[-1]
            if provider.library.unregister(provider.id) == NOT_READY:
                # The call is slow, and gets a little longer to leave the framework.
                provider.forks.hold()
                provider.forks.drop()
            self.providers.pop()

    __del__ = __call__


# A call that is stuck may return at any time, so its callback must never be freed.
KEPT: list[Provider] = []


def start(*addresses: int) -> None:
    library, forks = Library(*addresses), ForkLock()
    KEPT.extend(Provider(framework(), library, forks) for framework in FRAMEWORKS)
    for provider in KEPT:
        library.register(
            library.measure, library.release, provider.callback, ctypes.byref(provider.id)
        )
    atexit.register(Stop(KEPT))
