"""What a preload cannot prevent is reported: before the job, as it runs, and on request."""

import json
import os
import select
import shlex
import shutil
import subprocess

import pytest

from cli.support import CONTEXT, TENANT
from harness.machine import MIB, SHIM, SIMULATOR
from harness.waiting import eventually

IN_SHELL = shlex.join(TENANT)


@pytest.fixture
def warning_for(cuota, machine):
    """Runs a command line in which every program that the test names is a copy of `true`."""
    folder = machine.folder / "bin"
    folder.mkdir()

    def run(line, *programs):
        for name in programs:
            shutil.copy(shutil.which("true"), folder / name)
        path = f"{folder}:{os.environ['PATH']}"
        return cuota("run --max 1G --", *shlex.split(line), PATH=path).ok().stderr

    return run


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("apptainer exec --nv a.sif python", f"--bind {SHIM},"),
        ("singularity -q run a.sif", f"--env LD_PRELOAD={SHIM}"),
        ("a.sif", "--bind"),
        ("enroot start cuda python", f"--mount {SHIM}:{SHIM}"),
        ("ch-run image -- python", f"mount {SHIM}"),
        ("mpirun -np 2 python", "`mpirun ... cuota run ... PROGRAM`"),
        ("mpiexec.hydra -n 2 python", "other machines"),
        ("srun python", "put `cuota run` in front"),
        ("systemd-run python", "put `cuota run` in front"),
    ],
)
def test_a_launcher_that_loses_the_preload_gets_a_warning_with_a_remedy(warning_for, line, remedy):
    name = line.split()[0]
    for wrapped in (line, f"nice -n 5 env A=1 {line}", f"sh -c 'exec {line}'"):
        said = warning_for(wrapped, name)
        assert said.startswith(f"cuota: warning: {name} ") and remedy in said, wrapped


@pytest.mark.parametrize("start", ["env -i", "env -u LD_PRELOAD", "nice env LD_PRELOAD=libm.so.6"])
def test_a_wrapper_that_drops_the_preload_gets_a_warning(warning_for, start):
    assert "env clears or replaces LD_PRELOAD" in warning_for(f"{start} true")


@pytest.mark.parametrize(
    "line",
    [
        "apptainer pull a.sif",
        f"apptainer exec --bind {SHIM} a.sif python",
        "systemd-run --scope true",
        "nice true mpirun",
        "env A=1 true -i",
        "sh -c 'LD_PRELOAD=libm.so.6:$LD_PRELOAD true'",
    ],
)
def test_a_command_line_that_keeps_the_preload_gets_no_warning(warning_for, line):
    assert warning_for(line, "apptainer", "systemd-run", "mpirun") == ""


def script(machine, text):
    """A script hides its launchers from the check before the start."""
    file = machine.folder / "job.sh"
    file.write_text(f"#!/bin/sh\n{text}\n")
    file.chmod(0o700)
    return file


CLEARED = 'env -i LD_LIBRARY_PATH="$LD_LIBRARY_PATH" CUSIM_DIR="$CUSIM_DIR"'
ROUTES = {
    "cleared environment": (f"{CLEARED} {IN_SHELL}", "environment"),
    "daemon": (f"exec 3<&0; (env -u LD_PRELOAD {IN_SHELL} <&3 &); sleep 300", "environment"),
    "missing library": (f"LD_PRELOAD=/none/libcuota.so {IN_SHELL} 2>/dev/null", "library-missing"),
    "other group": (f"env -u CUOTA_GROUP -u CUOTA_GROUP_MAX {IN_SHELL}", "other-group"),
}


def assert_reported(cuota, job, pid, route):
    said = job.stderr.readline()
    assert f"(pid {pid}) holds " in said and f"the limit of job-{job.pid}-" in said
    (escape,) = cuota.status()["escaped"]
    assert (escape["pid"], escape["route"], escape["confirmed"]) == (pid, route, True)
    assert escape["message"] in cuota("status").ok().stderr
    assert escape["message"] in cuota("doctor").ok().stdout
    assert "cuota_escaped_processes 1\n" in cuota("metrics").ok().stdout


@pytest.mark.parametrize("way", ROUTES)
def test_run_status_and_doctor_name_a_process_that_is_outside_the_limit(cuota, machine, way):
    text, route = ROUTES[way]
    job = cuota.start("--max 1G", script(machine, text)).take(2000)
    assert_reported(cuota, job, int(job.do("pid")), route)


NEW_NAMESPACE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
int main(void) {
    /* The new namespace has its own dlsym, which no preload has replaced. */
    void *libc = dlmopen(LM_ID_NEWLM, "libc.so.6", RTLD_NOW);
    void *(*find)(void *, const char *) = dlsym(libc, "dlsym");
    void *driver = dlmopen(LM_ID_NEWLM, "libcuda.so.1", RTLD_NOW), *context;
    int (*init)(int) = find(driver, "cuInit");
    int (*retain)(void **, int) = find(driver, "cuDevicePrimaryCtxRetain");
    if (init(0) || retain(&context, 0)) return 1;
    printf("%d\\n", getpid());
    fflush(stdout);
    return getchar() != EOF;
}
"""


def test_a_driver_in_another_link_namespace_is_reported(cuota, machine):
    program = machine.folder / "namespaced"
    compiler = ["cc", "-x", "c", "-", "-o", program, "-ldl"]
    subprocess.run(compiler, input=NEW_NAMESPACE, text=True, check=True)
    job = cuota.start("--max 1G --summary", program)
    assert_reported(cuota, job, int(job.line()), "unseen-calls")
    assert "--max" not in job.finish().ok().stderr


BY_PATH = """
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
int main(int count, char **words) {
    void *driver = dlopen(words[1], RTLD_NOW), *context;
    int (*init)(int) = dlsym(driver, "cuInit");
    int (*retain)(void **, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
    if (init(0) || retain(&context, 0)) return 1;
    printf("%d\\n", getpid());
    fflush(stdout);
    return getchar() != EOF;
}
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="giving a file to another group needs root")
def test_a_program_that_the_loader_does_not_preload_is_reported(cuota, machine):
    if os.statvfs(machine.folder).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary folder is mounted nosuid")
    program = machine.folder / "setgid"
    compiler = ["cc", "-x", "c", "-", "-o", program, "-ldl"]
    subprocess.run(compiler, input=BY_PATH, text=True, check=True)
    os.chown(program, -1, 4321)
    program.chmod(0o2755)
    job = cuota.start("--max 1G", script(machine, f"{program} {SIMULATOR}/libcuda.so.1"))
    assert_reported(cuota, job, int(job.line()), "executable")


def test_where_nvml_has_the_hosts_pids_a_driver_without_the_preload_is_reported(cuota, machine):
    machine.env["CUSIM_NVML_PID_OFFSET"] = 5_000_000
    job = cuota.start("--max 1G", script(machine, f"env -u LD_PRELOAD {IN_SHELL}")).take(2000)
    pid = int(job.do("pid"))
    assert f"(pid {pid}) has loaded the GPU driver outside cuota" in job.stderr.readline()
    assert [(one["pid"], one["confirmed"]) for one in cuota.status()["escaped"]] == [(pid, False)]


def test_a_limit_by_variable_without_the_preload_is_reported_and_a_stranger_is_not(cuota):
    meant = cuota.tenant(shim=False, CUOTA_MAX="1G").take(2000)
    cuota.tenant(shim=False).take(100)
    cuota.tenant(CUOTA_MAX="1G", CUOTA_STATE_DIR=cuota.machine.folder / "other").take(100)
    assert [(one["pid"], one["job"]) for one in cuota.status()["escaped"]] == [(meant.pid, None)]


def test_nvmls_process_list_is_not_asked_for_in_a_steady_state(cuota, machine, one_gpu):
    """The first program is a suspect throughout: it has the driver and is not in the ledger."""
    cuota.tenant(shim=False).take(500)
    idle = shlex.join(
        [TENANT[0], "-c", "import ctypes, time; ctypes.CDLL('libcuda.so.1'); time.sleep(3)"]
    )
    text = f"{idle}; env -u LD_PRELOAD {IN_SHELL}"
    # One list is spent on the stranger, and the escape can only be found in the second.
    only_two = "nvmlDeviceGetComputeRunningProcesses*@3+"
    job = cuota.start("--max 1G", script(machine, text), CUSIM_FAIL=only_two)
    pid = job.do("pid")
    assert select.select([job.stderr], [], [], 60)[0]
    assert f"(pid {pid}) holds 64 MiB" in job.stderr.readline()


def test_a_job_that_picks_another_gpu_stays_limited_and_is_told(cuota, machine):
    machine.env["CUSIM_DEVICES"] = "8GiB,8GiB,4GiB"
    machine.env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    stray = ["env", "CUDA_VISIBLE_DEVICES=0", *TENANT]
    job = cuota.start("--share 1/4 --device 1,2", *stray)
    assert job.do("total") == "2048.0"
    told = "the job's reservation is on GPU 1 and GPU 2, but it used GPU 0"
    assert told in job.stderr.readline()
    assert job.do("alloc 3000") == "refused"
    assert told in job.finish().stderr
    said = cuota("run --device 1", *stray, "exit").ok().stderr
    assert said.count("the job was given GPU 1, but it used GPU 0") == 1


def test_the_job_and_status_are_told_when_an_outsider_takes_reserved_memory(cuota, one_gpu):
    job = cuota.start("--reserve 6GiB").take(1024 - CONTEXT)
    stranger = cuota.tenant(shim=False).take(2048 - CONTEXT)
    assert cuota.status()["problems"] == []
    stranger.take(1024)
    told = "programs outside cuota have taken 1 GiB of the memory reserved on GPU 0"
    assert told in job.stderr.readline()
    assert told in cuota("status").ok().stderr
    assert told in cuota("doctor").stdout
    assert cuota.status()["devices"][0]["reserved_taken_bytes"] == 1024 * MIB


def test_lent_memory_is_not_mistaken_for_memory_taken_by_an_outsider(cuota, machine):
    machine.env["CUSIM_DEVICES"] = "1GiB"
    cuota.tenant(shim=False).take(100)
    cuota.hold("--reserve 600MiB --lend")
    cuota.tenant(CUOTA_POOL="movable").take(20, 25)
    eventually(lambda: cuota.status()["processes"][0]["evictable_bytes"] >= 500 * MIB)
    assert json.loads(cuota("status --json").stdout)["problems"] == []
