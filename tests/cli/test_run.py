import os
import re
import shlex
import shutil
import signal
import subprocess

import pytest

from cli.support import CONTEXT, TENANT
from harness.machine import COMMAND, SHIM
from harness.waiting import eventually

IN_SHELL = shlex.join(TENANT)


def test_the_limit_is_what_the_program_sees_and_gets(cuota):
    job = cuota.start("--max 1GiB")
    assert job.do("total") == "1024.0"
    assert [job.do("alloc 900"), job.do("alloc 200")] == ["ok", "refused"]


def test_children_share_one_limit(cuota):
    script = f"{IN_SHELL} 'alloc 600' 'sleep 300' | (read first; {IN_SHELL} 'alloc 600' exit)"
    assert cuota.start("--max 1GiB", "sh", "-c", script).line() == "refused"


def test_a_job_inside_a_job_cannot_leave_its_limit(cuota):
    inner = [COMMAND, "run", "--max", "4GiB", "--group", "other", "--", *TENANT]
    assert cuota.start("--max 1GiB", *inner).do("total") == "1024.0"


def test_a_job_in_a_container_with_a_limit_stays_in_its_group(cuota):
    container = {"CUOTA_GROUP": "containers/web", "CUOTA_GROUP_MAX": "1GiB"}
    cuota.tenant(**container).take(600)
    assert cuota.start("--group lab", **container).do("alloc 600") == "refused"
    assert cuota.start("--group lab").do("total") == "8192.0"


def test_the_limit_holds_for_a_child_that_starts_after_cuota_has_gone(cuota):
    job = cuota.start("--max 1GiB", "sh", "-c", f"echo; read go; exec {IN_SHELL} total exit")
    job.line()
    job.process.kill()
    job.process.wait()
    assert job.do("go") == "1024.0"


def test_group_and_pool_reach_the_program(cuota):
    cuota.start("--group lab/training --pool off").take(4)
    (process,) = cuota.status()["processes"]
    assert process["group"].startswith("lab/training/job-")
    eventually(lambda: cuota.status()["processes"][0]["pool"] == "off")


def test_streams_arguments_and_the_exit_status_are_the_programs_own(cuota):
    script = 'cat; printf "%s|" "$@" >&2; exit 42'
    job = cuota.start("--max 1G", "sh", "-c", script, "sh", "--max", "a b", "", "--sim")
    assert job.do("hello") == "hello"
    ended = job.finish()
    assert (ended.status, ended.stderr) == (42, "--max|a b||--sim|")


def test_flags_after_the_program_are_its_own_without_a_separator(cuota):
    assert cuota("run --max 1G echo --summary --sim").ok().stdout == "--summary --sim\n"


def test_a_reader_sees_the_program_close_its_output(cuota):
    job = cuota.start("--max 1G", "sh", "-c", "exec >&-; read line")
    assert job.stdout.read() == ""
    assert job.process.poll() is None


def test_an_existing_preload_is_kept_and_the_library_is_not_added_twice(cuota):
    def preload(existing):
        return cuota("run printenv LD_PRELOAD", LD_PRELOAD=existing).ok().stdout.strip()

    assert preload("libm.so.6") == f"libm.so.6:{SHIM}"
    assert preload(f"{SHIM} libm.so.6") == f"{SHIM} libm.so.6"


def test_the_library_may_lie_in_a_folder_with_a_space(cuota, machine):
    folder = machine.folder / "my tools"
    folder.mkdir()
    assert cuota.start("--max 1G", CUOTA_LIB=shutil.copy(SHIM, folder)).do("total") == "1024.0"


def test_a_program_that_cannot_start_gets_the_shells_codes(cuota, machine):
    missing = cuota("run --reserve 1G no-such-program")
    assert (missing.status, missing.messages) == (
        127,
        ["cuota: no-such-program: command not found"],
    )
    assert cuota("run", machine.folder).status == 126


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--max 8GX", "8GiB"),
        ("--reserve 20", "takes a unit"),
        ("--reserve none", "takes an amount"),
        ("--share 5/4", "1/4"),
        ("--reserve 1G --share 1/2", "cannot be used with"),
        ("--reserve 2G --max 1G", "could then never use"),
        ("--wait", "--reserve"),
        ("--gpus 0", "--gpus"),
        ("--pool fast", "movable"),
    ],
)
def test_a_mistake_in_the_flags_starts_nothing(cuota, flags, said):
    ended = cuota(f"run {flags} -- echo started")
    assert (ended.status, ended.stdout) == (2, "")
    assert said in ended.stderr


@pytest.mark.parametrize("variable", ["CUOTA_MAX", "CUOTA_LIB"])
def test_cuotas_own_failure_has_its_own_code(cuota, variable):
    ended = cuota("run echo started", **{variable: "lots"})
    assert (ended.status, ended.stdout) == (125, "")
    assert variable in ended.stderr


def test_programs_that_the_preload_cannot_reach_get_a_warning_and_still_run(cuota, machine):
    static, setuid, docker = (machine.folder / name for name in ("alone", "raised", "docker"))
    compiler = ["cc", "-static", "-x", "c", "-", "-o", static]
    subprocess.run(compiler, input=b"int main(void) { return 0; }", check=True)
    for copy, mode in [(setuid, 0o4700), (docker, 0o700)]:
        os.chmod(shutil.copy(shutil.which("true"), copy), mode)
    script = machine.folder / "script"
    script.write_text(f"#!{static}\n")
    script.chmod(0o700)
    cases = [
        (static, "statically"),
        (script, "statically"),
        (setuid, "setuid"),
        (docker, "container"),
    ]
    for program, said in cases:
        assert said in cuota("run --max 1G", program, "run").ok().stderr
    assert cuota("run --max 1G", docker, "ps").ok().stderr == ""


def test_sim_needs_no_other_setting(cuota):
    job = cuota.start("--sim --share 1/4", LD_LIBRARY_PATH=None)
    assert job.do("total") == "2048.0"


def test_the_summary_gives_a_limit_that_the_job_fits_in(cuota):
    steps = ["alloc 300", "alloc 0.01 1000", "free", "exit"]
    said = cuota("run --summary", *TENANT, *steps).ok().stderr
    assert "0 refusals" in said
    assert int(re.search(r"(\d+) saved", said)[1]) > 1900
    limit = int(re.search(r"--max (\d+)MiB", said)[1])
    assert 310 + CONTEXT <= limit <= 330 + CONTEXT
    cuota(f"run --max {limit}MiB", *TENANT, *steps).ok()


def test_a_failure_after_a_refusal_names_the_limit_and_the_neighbours(cuota):
    cuota("group set lab --max 2GiB").ok()
    colleague = cuota.tenant(CUOTA_GROUP="lab").take(1024)
    stranger = cuota.tenant(shim=False).take(512)
    quiet = f"exec {IN_SHELL} 'alloc 1500' exit 2>/dev/null"
    ended = cuota("run --max 4G --group lab sh -c", quiet)
    assert ended.status == 1
    assert "exited with status 1 after 1 refusal" in ended.stderr
    assert 'of 2 GiB (the limit of group "lab")' in ended.stderr
    assert f"(pid {colleague.pid}, group lab) holds" in ended.stderr
    assert f"(pid {stranger.pid}) holds 576 MiB outside cuota" in ended.stderr


def test_a_death_by_signal_names_the_limit_and_the_neighbours(cuota):
    neighbour = cuota.tenant().take(100)
    job = cuota.start("--max 1G").take(448)
    os.kill(int(job.do("pid")), signal.SIGKILL)
    said = job.finish().stderr
    assert "killed by signal 9" in said
    assert "GPU 0: peak 512 MiB of 1 GiB (the job's limit)" in said
    assert f"pid {neighbour.pid}" in said


def test_the_summary_counts_one_call_in_the_singular(cuota):
    said = cuota("run --summary", *TENANT, "alloc 4", "exit").ok().stderr
    assert "1 call to allocate or free took 1 driver call" in said


def test_a_job_starts_under_fakeroot(machine):
    if not shutil.which("fakeroot"):
        pytest.skip("needs fakeroot")
    if os.getuid() != 0 or not shutil.which("setpriv"):
        as_user = []
    else:
        as_user = ["setpriv", "--reuid=61001", "--regid=61001", "--clear-groups"]
        for folder in (machine.folder, machine.folder / "sim"):
            os.chown(folder, 61001, 61001)
    job = [COMMAND, "run", "--max", "1GiB", "--", "sh", "-c", "id -u"]
    outcome = machine.run([*as_user, "fakeroot", *job], shim=False).ok()
    assert (outcome.stdout, outcome.messages) == ("0\n", [])
