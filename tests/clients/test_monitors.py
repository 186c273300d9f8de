"""Monitoring tools under a limit show that limit, and the usage that CUDA sees."""

import json
import sys

import pytest

from harness.machine import GIB, MIB

ALLOCATE = """
from cuda.bindings import driver
driver.cuInit(0)
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
assert not driver.cuMemAlloc(256 << 20)[0]
"""
HELD = 256 * MIB + 64 * MIB

# Each prints the device's total and used bytes, and each process's bytes by its number.
MONITORS = {
    "nvidia-ml-py": """
import json, pynvml
pynvml.nvmlInit()
device = pynvml.nvmlDeviceGetHandleByIndex(0)
memory = pynvml.nvmlDeviceGetMemoryInfo(device)
second = pynvml.nvmlDeviceGetMemoryInfo(device, pynvml.nvmlMemory_v2)
assert (second.total, second.free) == (memory.total, memory.free)
listed = pynvml.nvmlDeviceGetComputeRunningProcesses(device)
print(json.dumps([memory.total, memory.used, {p.pid: p.usedGpuMemory for p in listed}]))
""",
    "nvitop": """
import json, nvitop
device = nvitop.Device(0)
listed = {pid: process.gpu_memory() for pid, process in device.processes().items()}
print(json.dumps([device.memory_total(), device.memory_used(), listed]))
""",
    "gpustat": """
import json, gpustat
device = gpustat.new_query()[0]
listed = {process["pid"]: process["gpu_memory_usage"] << 20 for process in device.processes}
print(json.dumps([device.memory_total << 20, device.memory_used << 20, listed]))
""",
}
each_monitor = pytest.mark.parametrize("monitor", MONITORS)


def view(machine, program, **variables):
    outcome = machine.run([sys.executable, "-c", program], **variables).ok()
    assert not outcome.messages
    return json.loads(outcome.stdout)


def start_job(machine, **variables):
    job = machine.spawn(
        [sys.executable, "-c", ALLOCATE + "print(flush=True); input()"], **variables
    )
    assert job.stdout.readline() == "\n"
    return job


@each_monitor
def test_inside_the_job_a_monitor_shows_the_limit_and_the_usage(machine, monitor):
    total, used, listed = view(machine, ALLOCATE + MONITORS[monitor], CUOTA_MAX="1GiB")
    assert (total, used, list(listed.values())) == (GIB, HELD, [HELD])


@each_monitor
def test_beside_the_job_a_monitor_shows_its_group_and_not_a_stranger(machine, monitor):
    group = {"CUOTA_GROUP": "team", "CUOTA_GROUP_MAX": "1GiB"}
    job = start_job(machine, **group)
    start_job(machine, shim=False)
    total, used, listed = view(machine, MONITORS[monitor], **group)
    assert (total, used, listed) == (GIB, HELD, {str(job.pid): HELD})


@each_monitor
def test_on_request_a_monitor_shows_the_physical_device(machine, monitor):
    total, used, _ = view(
        machine, ALLOCATE + MONITORS[monitor], CUOTA_MAX="1GiB", CUOTA_NVML="real"
    )
    assert (total, used) == (8 * GIB, HELD)


@pytest.mark.parametrize(
    "command, total", [(["nvitop", "--once"], "1024MiB"), (["gpustat"], " 1024 MB")], ids=str
)
def test_the_commands_print_the_limit(machine, command, total):
    assert total in machine.run([sys.executable, "-m", *command], CUOTA_MAX="1GiB").ok().stdout
