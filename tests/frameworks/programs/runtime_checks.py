"""Checks one thing about the simulated toolkit: `runtime_checks.py CHECK MAJOR HEADER`.

HEADER is NVIDIA's `driver_types.h` of that major version, from which the structures and the
errors' numbers come. Each check has a process of its own, because many are about the start.
"""

import ctypes
import os
import re
import sys
import threading
from ctypes import byref, c_char, c_char_p, c_int, c_long, c_size_t, c_void_p
from pathlib import Path
from typing import Any

MIB = 1 << 20
HOST_TO_DEVICE, DEVICE_TO_HOST, DEFAULT = 1, 2, 4

MAJOR = int(sys.argv[2])
HEADER = re.sub(r"/\*.*?\*/|//[^\n]*", "", Path(sys.argv[3]).read_text(), flags=re.DOTALL)
runtime = ctypes.CDLL(f"libcudart.so.{MAJOR}")
runtime.cudaGetErrorName.restype = c_char_p
driver = ctypes.CDLL("libcuda.so.1")


class Dimensions(ctypes.Structure):
    _fields_ = (("x", c_int), ("y", c_int), ("z", c_int))


def constant(name: str) -> int:
    return int(re.findall(rf"\b{name}\s*=\s*(\d+)", HEADER)[0])


def guarded(name: str) -> Any:
    """The header's structure, filled with 0xff, with bytes behind it that must stay so."""
    wide = {"char": c_char, "cudaUUID_t": c_char * 16, "size_t": c_size_t, "long": c_long}
    fields = []
    for line in re.findall(rf"struct \w+ {name}\s*{{(.*?)}}", HEADER, re.DOTALL)[0].split(";")[:-1]:
        kind, star, field, count = re.findall(r"(\w+)\s+(\*?)(\w+)(?:\[(\d+)\])?\s*$", line)[0]
        element: Any = c_void_p if star else wide.get(kind, c_int)
        fields.append((field, element * int(count) if count else element))
    value = type(name, (ctypes.Structure,), {"_fields_": [*fields, ("guard", c_long)]})()
    ctypes.memset(byref(value), 0xFF, ctypes.sizeof(value))
    return value


def call(name: str, *arguments: object, expect: str = "cudaSuccess") -> None:
    status = getattr(runtime, name)(*arguments)
    assert status == constant(expect), f"{name}: {runtime.cudaGetErrorName(status)}"


def fetch(name: str, *arguments: object, kind: Any = c_void_p) -> Any:
    result = kind()
    call(name, byref(result), *arguments)
    return result


def active_devices() -> list[int]:
    flags, active = c_int(), [c_int(), c_int()]
    for device, out in enumerate(active):
        assert driver.cuDevicePrimaryCtxGetState(device, byref(flags), byref(out)) == 0
    return [device for device, out in enumerate(active) if out.value]


def read(address: c_void_p, size: int) -> bytes:
    buffer = ctypes.create_string_buffer(size)
    call("cudaMemcpy", buffer, address, c_size_t(size), DEVICE_TO_HOST)
    return buffer.raw


def register_kernel() -> Any:
    """Does what code from nvcc does as it loads. The result's address stands for the kernel."""
    name = ctypes.create_string_buffer(b"_Z5saxpyifPfS_")
    runtime["__cudaRegisterFunction"](None, name, name, name, -1, None, None, None, None, None)
    return name


def launch(kernel: object, stream: object, threads: int = 32, **expect: str) -> None:
    shape = Dimensions(1, 1, 1), Dimensions(threads, 1, 1)
    call("cudaLaunchKernel", kernel, *shape, None, c_size_t(0), stream, **expect)


def captured_nodes(stream: c_void_p) -> tuple[c_void_p, int]:
    graph, count = c_void_p(), c_size_t()
    call("cudaStreamEndCapture", stream, byref(graph))
    call("cudaGraphGetNodes", graph, None, byref(count))
    return graph, count.value


def check_lazy_start() -> None:
    assert fetch("cudaRuntimeGetVersion", kind=c_int).value // 1000 == MAJOR
    register_kernel()
    assert driver.cuDeviceGetCount(byref(c_int())) == constant("cudaErrorInitializationError")
    assert fetch("cudaGetDeviceCount", kind=c_int).value == 2
    assert fetch("cudaGetDevice", kind=c_int).value == 0
    assert active_devices() == []
    call("cudaSetDevice", 1)
    assert active_devices() == [1]
    # Another thread starts on device 0.
    thread = threading.Thread(target=call, args=("cudaFree", None))
    thread.start()
    thread.join()
    assert active_devices() == [0, 1]
    call("cudaDeviceReset")
    assert (fetch("cudaGetDevice", kind=c_int).value, active_devices()) == (1, [0])
    fetch("cudaMalloc", c_size_t(MIB))
    assert active_devices() == [0, 1]


def check_own_context() -> None:
    assert driver.cuInit(0) == driver.cuCtxCreate_v2(byref(c_void_p()), 0, 1) == 0
    fetch("cudaMalloc", c_size_t(MIB))
    assert (fetch("cudaGetDevice", kind=c_int).value, active_devices()) == (1, [])


def check_errors() -> None:
    call("cudaSetDevice", 2, expect="cudaErrorInvalidDevice")
    assert fetch("cudaMalloc", c_size_t(0)).value is None
    call("cudaPeekAtLastError", expect="cudaErrorInvalidDevice")
    call("cudaGetLastError", expect="cudaErrorInvalidDevice")
    call("cudaGetLastError")
    call("cudaMalloc", byref(c_void_p()), c_size_t(1 << 40), expect="cudaErrorMemoryAllocation")
    call("cudaMemcpy", None, None, c_size_t(1), 7, expect="cudaErrorInvalidMemcpyDirection")
    call("cudaGetSymbolAddress", byref(c_void_p()), c_void_p(8), expect="cudaErrorInvalidSymbol")
    kernel = register_kernel()
    launch(kernel, None, threads=2048, expect="cudaErrorInvalidConfiguration")
    launch(None, None, expect="cudaErrorInvalidDeviceFunction")
    names = {code: runtime.cudaGetErrorName(code).decode() for code in range(1000)}
    known = {code: name for code, name in names.items() if name.startswith("cuda")}
    assert len(known) > 50
    assert all(constant(name) == code for code, name in known.items())


def check_failed_start() -> None:
    count = c_int(5)
    call("cudaGetDeviceCount", byref(count), expect=os.environ["EXPECT"])
    assert count.value == 0
    call("cudaFree", None, expect=os.environ["EXPECT"])


def check_lacking_call() -> None:
    for _ in range(2):
        call("cudaCreateTextureObject", None, None, None, None, expect="cudaErrorNotSupported")


def check_structures() -> None:
    properties = guarded("cudaDeviceProp")
    call("cudaGetDeviceProperties" + ("_v2" if MAJOR == 12 else ""), byref(properties), 1)
    assert (properties.name, properties.totalGlobalMem) == (b"Simulated GPU", 8 << 30)
    assert (set(properties.reserved), properties.guard) == ({0}, -1)
    renamed = {
        "major": "ComputeCapabilityMajor",
        "sharedMemPerBlock": "MaxSharedMemoryPerBlock",
        "sharedMemPerMultiprocessor": "MaxSharedMemoryPerMultiprocessor",
        "sharedMemPerBlockOptin": "MaxSharedMemoryPerBlockOptin",
        "memoryBusWidth": "GlobalMemoryBusWidth",
    }
    attributes = {name.lower(): name for name in re.findall(r"cudaDevAttr(\w+)\s*=", HEADER)}
    compared = 0
    for field, _ in type(properties)._fields_:
        if name := renamed.get(field) or attributes.get(field.lower()):
            value = fetch("cudaDeviceGetAttribute", constant(f"cudaDevAttr{name}"), 1, kind=c_int)
            assert getattr(properties, field) == value.value, field
            compared += 1
    assert compared > 40

    function, kernel = guarded("cudaFuncAttributes"), register_kernel()
    call("cudaFuncGetAttributes", byref(function), kernel)
    assert (function.maxThreadsPerBlock, function.binaryVersion) == (1024, 80)
    assert (set(function.reserved), function.guard) == ({0}, -1)

    call("cudaSetDevice", 1)
    size = c_size_t(MIB)
    for address, kind, device in [
        (fetch("cudaMalloc", size), "Device", 1),
        (fetch("cudaMallocHost", size), "Host", 1),
        (fetch("cudaMallocManaged", size, 1), "Managed", 1),
        (kernel, "Unregistered", -2),
    ]:
        pointer = guarded("cudaPointerAttributes")
        call("cudaPointerGetAttributes", byref(pointer), address)
        assert (pointer.type, pointer.device) == (constant(f"cudaMemoryType{kind}"), device)
        assert (pointer.hostPointer is None, pointer.guard) == (kind == "Device", -1)


def check_copies() -> None:
    data, pitch = bytes(range(256)) * 4, c_size_t()
    width, height = c_size_t(256), c_size_t(4)
    rows = fetch("cudaMallocPitch", byref(pitch), width, height)
    call("cudaMemcpy2D", rows, pitch, data, width, width, height, HOST_TO_DEVICE)
    call("cudaSetDevice", 1)
    peer, stream = fetch("cudaMalloc", c_size_t(1024)), fetch("cudaStreamCreate")
    call("cudaMemcpy2DAsync", peer, width, rows, pitch, width, height, DEFAULT, stream)
    call("cudaMemsetAsync", peer, 7, c_size_t(2), stream)
    call("cudaStreamSynchronize", stream)
    assert read(peer, 1024) == b"\7\7" + data[2:]

    symbol = ctypes.create_string_buffer(b"table")
    runtime["__cudaRegisterVar"](None, symbol, symbol, symbol, 0, c_size_t(16), 0, 0)
    to_symbol = "cudaMemcpyToSymbol", symbol, b"abcd", c_size_t(4)
    call(*to_symbol, c_size_t(12), HOST_TO_DEVICE)
    call(*to_symbol, c_size_t(13), HOST_TO_DEVICE, expect="cudaErrorInvalidValue")
    assert read(fetch("cudaGetSymbolAddress", symbol), 16)[12:] == b"abcd"


def check_capture() -> None:
    stream, memory = fetch("cudaStreamCreate"), fetch("cudaMalloc", c_size_t(4))
    call("cudaMemset", memory, 1, c_size_t(4))
    kernel, status, count = register_kernel(), c_int(), c_size_t()
    call("cudaStreamBeginCapture", stream, 0)
    launch(kernel, stream)
    call("cudaMemsetAsync", memory, 2, c_size_t(4), stream)
    if MAJOR == 12:
        call("cudaStreamGetCaptureInfo_v2", stream, byref(status), None, None, None, byref(count))
    else:
        call("cudaStreamGetCaptureInfo", stream, byref(status), *[None] * 4, byref(count))
    assert (status.value, count.value) == (constant("cudaStreamCaptureStatusActive"), 1)
    graph, nodes = captured_nodes(stream)
    assert (nodes, read(memory, 4)) == (2, b"\1" * 4)
    call("cudaGraphLaunch", fetch("cudaGraphInstantiate", graph, c_long(0)), stream)
    assert read(memory, 4) == b"\2" * 4


def check_per_thread_stream() -> None:
    # The legacy stream cannot be captured, and a thread's own can.
    assert runtime.cudaStreamBeginCapture(None, 0) != 0
    call("cudaStreamBeginCapture_ptsz", None, 0)
    call("cudaStreamEndCapture_ptsz", None, byref(c_void_p()))


def check_blas() -> None:
    blas, light = ctypes.CDLL(f"libcublas.so.{MAJOR}"), ctypes.CDLL(f"libcublasLt.so.{MAJOR}")
    handle, operation, version = c_void_p(), c_void_p(), c_int()
    stream = fetch("cudaStreamCreate")
    assert blas.cublasCreate_v2(byref(handle)) == blas.cublasSetStream_v2(handle, stream) == 0
    assert blas.cublasGetVersion_v2(handle, byref(version)) == 0
    assert version.value // 10000 == light.cublasLtGetVersion() // 10000 == MAJOR
    assert light.cublasLtMatmulDescCreate(byref(operation), 68, 0) == 0
    call("cudaStreamBeginCapture", stream, 0)
    assert blas.cublasSgemm_v2(handle, *[None] * 13) == 0
    assert light.cublasLtMatmul(handle, operation, *[None] * 13, stream) == 0
    assert captured_nodes(stream)[1] == 2
    assert blas.cublasDestroy_v2(handle) == 0
    not_initialized = 1
    assert blas.cublasSgemm_v2(handle, *[None] * 13) == not_initialized


def check_symbol_versions() -> None:
    """With both runtimes preloaded, a program gets the one that it was linked with."""
    find = ctypes.CDLL(None).dlvsym
    find.restype = c_void_p
    for library, symbol in [
        ("cudart", "cudaMalloc"),
        ("cublas", "cublasCreate_v2"),
        ("cublasLt", "cublasLtMatmul"),
    ]:
        soname = f"lib{library}.so.{MAJOR}"
        own = ctypes.cast(ctypes.CDLL(soname)[symbol], c_void_p).value
        assert find(None, symbol.encode(), soname.encode()) == own


def check_limit() -> None:
    free, total = c_size_t(), c_size_t()
    call("cudaMemGetInfo", byref(free), byref(total))
    assert total.value == 256 * MIB
    stream, out, size = fetch("cudaStreamCreate"), byref(c_void_p()), c_size_t(128 * MIB)
    held = fetch("cudaMalloc", size)
    refused = "cudaErrorMemoryAllocation"
    call("cudaMalloc", out, size, expect=refused)
    call("cudaMallocAsync", out, size, stream, expect=refused)
    call("cudaMallocAsync_ptsz", out, size, None, expect=refused)
    call("cudaMallocPitch", out, byref(free), c_size_t(MIB), c_size_t(128), expect=refused)
    floats = (c_int * 5)(32, 0, 0, 0, constant("cudaChannelFormatKindFloat"))
    array = "cudaMallocArray", out, floats, c_size_t(8192), c_size_t(4096), 0
    call(*array, expect=refused)
    call("cudaFree", held)
    call(*array)


if __name__ == "__main__":
    globals()[f"check_{sys.argv[1]}"]()
