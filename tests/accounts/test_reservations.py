"""What borrowers may take of a reservation, and what a refused job is told about its own."""

import sys

import pytest

from harness.machine import C_BUILD, COMMAND

# Evaluates each line that it reads, and prints the result.
PROGRAM = """
import ctypes, os, sys
cuda = ctypes.CDLL("libcuda.so.1")
def start():
    context = ctypes.c_void_p()
    return (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
            or cuda.cuCtxSetCurrent(context))
def hold(mib):
    return cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(mib << 20))
def free_mib():
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    return free.value >> 20
def load(path):
    return not ctypes.CDLL(path)
def choose(gpu):
    os.environ["CUDA_VISIBLE_DEVICES"] = str(gpu)
    return 0
for line in sys.stdin:
    print(int(eval(line)), flush=True)
"""
OK, OUT_OF_MEMORY = 0, 2
LOAD_CUFILE = f"load('{C_BUILD}/lib/libcufile_standin.so')"


class Program:
    def __init__(self, machine, *run_options, shim=True, **variables):
        launcher = [COMMAND, "run", *run_options, "--"] if run_options else []
        command = [*launcher, sys.executable, "-c", PROGRAM]
        self.process = machine.spawn(command, shim and not launcher, **variables)

    def __call__(self, expression):
        self.process.stdin.write(f"{expression}\n")
        self.process.stdin.flush()
        return int(self.process.stdout.readline())

    def started(self):
        assert self("start()") == OK
        return self

    def messages(self):
        return self.process.communicate()[1]


@pytest.fixture(autouse=True)
def small_gpus(machine):
    machine.env.update(CUSIM_DEVICES="256MiB,256MiB", CUSIM_CONTEXT_COST=0, CUOTA_CONTEXT_SIZE=0)


@pytest.fixture
def owner(machine):
    return Program(machine, "--reserve", "192MiB", "--lend", "--device", "0").started()


@pytest.mark.parametrize(
    ("first", "variables"),
    [(LOAD_CUFILE, {}), ("0", {"CUOTA_HOST_MAX": "16MiB"}), ("0", {"CUSIM_INTEGRATED": 1})],
    ids=["pinning library", "no room on the host", "unified memory"],
)
def test_what_cannot_be_evicted_does_not_borrow(machine, owner, first, variables):
    borrower = Program(machine, CUOTA_POOL="movable", **variables)
    borrower(first)
    borrower.started()
    assert borrower("hold(128)") == OUT_OF_MEMORY
    assert borrower("hold(64)") == OK
    assert owner("hold(192)") == OK


def test_a_process_that_cannot_borrow_is_not_told_that_lent_memory_is_free(machine, owner):
    borrower = Program(machine, CUOTA_POOL="movable")
    borrower(LOAD_CUFILE)
    assert borrower.started()("free_mib()") == 64


def test_both_are_told_when_a_borrower_loses_the_ability_to_move(machine, owner):
    borrower = Program(machine, CUOTA_POOL="movable").started()
    assert borrower("hold(128)") == OK
    borrower(LOAD_CUFILE)
    assert borrower("hold(32)") == OUT_OF_MEMORY
    # The housekeeper looks at the loan before it answers a request.
    machine.run([COMMAND, "suspend", borrower.process.pid], False)
    assert owner("hold(192)") == OUT_OF_MEMORY
    assert "could not give it back" in owner.messages()
    assert "borrowed reserved memory on device 0, and has loaded libcufile_s" in borrower.messages()


def test_a_job_is_told_that_a_program_outside_cuota_has_its_memory(machine):
    job = Program(machine, "--reserve", "192MiB", "--device", "0").started()
    outsider = Program(machine, shim=False).started()
    assert outsider("hold(160)") == OK
    assert job("free_mib()") == 96
    assert job("hold(128)") == OUT_OF_MEMORY
    assert "a program outside cuota has taken 96 MiB of its reservation" in job.messages()


def test_a_job_on_the_wrong_gpu_is_told_where_its_reservation_is(machine, owner):
    job = Program(machine, "--reserve", "128MiB", "--device", "1")
    job("choose(0)")
    assert job.started()("hold(100)") == OUT_OF_MEMORY
    assert "its reservation of 128 MiB is on GPU 1" in job.messages()


def test_a_request_that_the_driver_refuses_is_no_peak(machine):
    job = Program(machine, "--summary").started()
    assert (job("hold(16)"), job("hold(512)")) == (OK, OUT_OF_MEMORY)
    assert "peak 16 MiB" in job.messages()
