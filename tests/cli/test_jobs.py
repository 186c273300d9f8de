import json
import os
import shutil
import signal
import stat
import sys
from pathlib import Path

import pytest

from cli.detached import FOREVER, is_gone
from cli.support import TENANT, Running
from harness.machine import COMMAND, GIB, MIB
from harness.waiting import eventually


def noting(file, word):
    return ["sh", "-c", f"echo {word} >> {file}"]


def test_a_detached_job_prints_its_id_and_keeps_its_output_and_status(cuota, jobs):
    ended = cuota("run --detach --name first -- sh -c", "echo out; echo err >&2; cat; exit 3")
    assert (ended.status, ended.stdout, ended.stderr) == (0, "1\n", "")
    waited = cuota("wait first")
    assert waited.status == 3 and "job 1 (first): failed: exit status 3" in waited.stderr
    assert jobs.logs("1") == "out\nerr\n"
    assert "first" not in cuota("jobs").ok().stdout
    assert "exit status 3" in cuota("jobs --all").ok().stdout


def test_the_json_of_a_job_keeps_its_fields(cuota, jobs):
    job = jobs.submit("--name n --reserve 1G --device 1", *TENANT, "alloc 100", "sleep 600")
    jobs.first_line(job)
    entry = jobs.all()[job]
    fields = "id kind name user group command state reason exit_code signal pid detached priority"
    fields += " place needs_gpus needs_bytes submitted started ended gib_hours refusals devices"
    assert set(entry) >= set(fields.split())
    (device,) = entry["devices"]
    figures = [device[f"{name}_bytes"] for name in ("reserved", "limit", "held", "peak")]
    assert (device["gpu"], figures) == (1, [GIB, GIB, 164 * MIB, 164 * MIB])


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        ("--reserve 9G true", 69, "can never fit"),
        ("no-such-program", 127, "command not found"),
        ("--name 12 true", 2, "taken for an id"),
        ("--summary-json /no/such/folder true", 125, "/no/such/folder"),
    ],
)
def test_a_mistake_is_reported_to_the_submitter_and_leaves_no_job(cuota, jobs, flags, status, said):
    ended = cuota(f"run --detach {flags}")
    assert (ended.status, ended.stdout) == (status, "") and said in ended.stderr
    assert jobs.all() == {}


def test_a_detached_job_holds_no_descriptor_of_its_submitter(machine, jobs):
    script = f"{COMMAND} run --detach sleep 600 7>&1 >/dev/null | cat"
    machine.run(["sh", "-c", script], shim=False, timeout=60).ok()
    jobs.once("1", "running")


def test_a_detached_job_outlives_its_terminal(cuota, jobs, terminal, machine, one_gpu):
    holder = cuota.hold("--reserve 8G")
    terminal.type("cuota run --detach --reserve 1G echo survived; echo shell=$$")
    shell = int(terminal.wait_for_match(r"shell=(\d+)")[1])
    terminal.close()
    eventually(lambda: is_gone(shell))
    holder.finish()
    cuota("wait 2").ok()
    assert jobs.logs("2") == "survived\n"


def test_waiters_say_why_and_start_by_priority_and_then_in_order(cuota, jobs, machine, one_gpu):
    holder, order = cuota.hold("--reserve 4G"), machine.folder / "order"
    flags = {"a": "", "b": "--priority -1", "c": "", "d": "--priority 5", "e": "--priority 5"}
    ids = {
        name: jobs.submit(f"--reserve 8G {it}", *noting(order, name)) for name, it in flags.items()
    }
    eventually(lambda: "room for 4 GiB" in (jobs.all()[ids["d"]]["reason"] or ""))
    listed = jobs.all()
    assert [listed[ids[name]]["place"] for name in "deacb"] == [1, 2, 3, 4, 5]
    assert listed[ids["a"]]["reason"] == f"behind job {ids['e']}"
    assert len(cuota.status()["queue"]) == 5
    holder.finish()
    cuota("wait", *ids.values()).ok()
    assert order.read_text().split() == list("deacb")


def test_a_detached_job_never_passes_an_earlier_one_that_wants_the_same_devices(cuota, jobs):
    cuota.hold("--reserve 4G --device 0")
    large, small = jobs.submit("--reserve 8G --device 0"), jobs.submit("--reserve 1G --device 0")
    jobs.once(jobs.submit("--reserve 1G --device 1"), "running")
    timed_out = cuota("wait", jobs.submit("--reserve 1G --device 0 --timeout 500ms"))
    assert timed_out.status == 124 and "timed out" in timed_out.stderr
    assert jobs.all()[small]["state"] == "waiting"
    cuota("cancel", large).ok()
    jobs.once(small, "running")


def test_a_stopped_or_killed_waiter_does_not_hold_up_its_lane(cuota, jobs, one_gpu):
    holder = cuota.hold("--reserve 8G")
    stopped, killed, last = (jobs.submit("--reserve 8G", "true") for _ in range(3))
    listed = jobs.all()
    os.kill(listed[stopped]["pid"], signal.SIGSTOP)
    os.kill(listed[killed]["pid"], signal.SIGKILL)
    holder.finish()
    cuota("wait", last).ok()
    os.kill(listed[stopped]["pid"], signal.SIGCONT)
    cuota("wait", stopped).ok()
    assert jobs.states() == ["done", "done", "killed", "done"]


def test_a_lane_outlasts_the_deletion_of_the_ledger(cuota, jobs, machine, one_gpu):
    holder, order = cuota.hold("--reserve 8G"), machine.folder / "order"
    for name in "abc":
        jobs.submit("--reserve 8G", *noting(order, name))
    machine.state_dir.rename(machine.folder / "old")
    shutil.rmtree(machine.folder / "old", ignore_errors=True)
    holder.finish()
    eventually(lambda: order.exists() and len(order.read_text().split()) == 3)
    assert sorted(order.read_text().split()) == list("abc")


def test_a_name_of_several_jobs_lists_them_unless_told_which(cuota, jobs):
    for code in (4, 0):
        jobs.submit("--name sweep", "sh", "-c", f"echo {code}; exit {code}")
    assert (cuota("wait --all sweep").status, cuota("wait --last sweep").status) == (4, 0)
    for command in ("logs", "wait", "cancel", "rerun"):
        ended = cuota(command, "sweep")
        assert ended.status == 2 and "1  failed" in ended.stderr and "2  done" in ended.stderr
    assert cuota("logs --last", " sweep ").stdout == "0\n"
    assert cuota("jobs --ids --state failed,lost").stdout == "1\n"
    assert "did you mean sweep" in cuota("logs swep").stderr


def test_wait_gives_a_signal_as_a_shell_does_and_can_time_out(cuota, jobs):
    assert (
        cuota("wait", jobs.submit("", "sh", "-c", "kill -USR1 $$")).status == 128 + signal.SIGUSR1
    )
    assert cuota("wait --timeout 100ms", jobs.submit("")).status == 124
    assert jobs.states() == ["killed", "running"]


def test_follow_prints_until_the_job_ends(cuota, jobs, machine, one_gpu):
    holder, gate = cuota.hold("--reserve 8G"), machine.folder / "gate"
    os.mkfifo(gate)
    job = jobs.submit("--reserve 1G", "sh", "-c", f"echo one; cat {gate}")
    follower = Running(machine.spawn([COMMAND, "logs", "--follow", job], shim=False))
    holder.finish()
    assert follower.line() == "one"
    gate.write_text("two\n")
    assert follower.finish().ok().stdout == "two\n"


def test_a_long_log_keeps_its_start_and_its_end_within_the_bound(cuota, jobs):
    job = jobs.submit("", "seq", "6000000")
    cuota("wait", job).ok()
    eventually(lambda: jobs.logs(job).endswith("\n6000000\n"))
    shown = cuota("logs", job).ok()
    assert shown.stdout.startswith("1\n2\n") and "left out" in shown.stderr
    assert 16 * MIB <= len(shown.stdout) <= 24 * MIB


def test_old_output_makes_way_and_its_job_can_still_be_rerun(cuota, jobs, machine):
    old = jobs.submit("", "echo", "old")
    cuota("wait", old).ok()
    (log,) = machine.state_dir.glob("jobs-*/*/output.0")
    os.truncate(log, GIB)
    stray = log.parent.with_name("job-1-000000")
    stray.mkdir()
    cuota("wait", jobs.submit("", "seq", "400000")).ok()
    cuota("wait", jobs.submit("", "seq", "400000")).ok()
    assert "made way" in cuota("logs", old).stderr and not stray.exists()
    assert jobs.logs("2").endswith("400000\n")
    assert jobs.first_line(cuota("rerun", old).ok().stdout) == "old"


def test_a_log_that_cannot_be_written_fails_no_write_of_the_jobs(cuota, jobs, machine, one_gpu):
    holder = cuota.hold("--reserve 8G")
    job = jobs.submit("--reserve 1G", "seq", "400000")
    (log,) = machine.state_dir.glob("jobs-*/*/output.0")
    log.unlink()
    # Nothing can be appended to a folder.
    log.mkdir()
    holder.finish()
    cuota("wait", job).ok()


def test_a_full_disk_costs_the_log_and_not_the_job(machine):
    script = f"""mkdir {machine.state_dir} &&
        mount -t tmpfs -o size=256k,mode=700 none {machine.state_dir} &&
        {COMMAND} wait $({COMMAND} run --detach seq 400000) && {COMMAND} logs 1 | wc -c"""
    if machine.run(["unshare", "-rm", "true"], shim=False).status != 0:
        pytest.skip("needs leave to make a mount namespace")
    assert (
        0 < int(machine.run(["unshare", "-rm", "sh", "-c", script], shim=False).ok().stdout) < MIB
    )


def test_a_history_that_cannot_be_written_costs_only_the_record(cuota, jobs, machine):
    cuota("run true").ok()
    (history,) = machine.state_dir.glob("user-*/jobs")
    newer = b"cuota-hs\x02" + history.read_bytes()[9:]
    history.write_bytes(newer)
    ended = cuota("run --detach --reserve 1G", *noting(machine.folder / "ran", "yes")).ok()
    assert ended.stdout == "" and "newer format 2" in ended.stderr
    eventually((machine.folder / "ran").exists)
    assert "newer format 2" in cuota("jobs").stderr and history.read_bytes() == newer


@pytest.mark.parametrize("victim", ["run", "keep-log"])
def test_a_job_and_its_output_go_on_when_one_of_its_helpers_is_killed(cuota, jobs, machine, victim):
    gate = machine.folder / "gate"
    os.mkfifo(gate)
    job = jobs.submit("", "sh", "-c", f"echo one; cat {gate}")
    jobs.first_line(job)
    second = {
        pid: Path(f"/proc/{pid}/cmdline").read_text().split("\0")[1] for pid in jobs.processes()
    }
    (pid,) = (pid for pid, word in second.items() if word == victim)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: is_gone(pid))
    assert jobs.states() == ["running"]
    gate.write_text("two\n")
    assert cuota("wait", job).status == (137 if victim == "run" else 0)
    eventually(lambda: jobs.logs(job) == "one\ntwo\n")


def test_output_and_environment_are_for_the_user_alone(cuota, jobs, machine):
    script = f"umask 0; {COMMAND} wait $({COMMAND} run --detach printenv TOKEN)"
    machine.run(["sh", "-c", script], shim=False, TOKEN="s3cret").ok()
    files = [file for file in machine.state_dir.rglob("*") if file.is_file()]
    telling = [file for file in files if b"s3cret" in file.read_bytes()]
    assert sorted(file.name for file in telling) == ["invocation", "output.0"]
    for path in [*telling, telling[0].parent, telling[0].parent.parent]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_cancel_ends_every_process_of_the_job_and_no_other(cuota, jobs, machine):
    pids = machine.folder / "pids"
    note = f"sh -c 'echo $$ >> {pids}; exec sleep 600'"
    script = f"""{note} & (setsid env -i {note} &) ; (trap '' TERM; {note}) &
        trap 'echo tidied; exit 0' TERM; echo $$ >> {pids}; wait"""
    job, other = jobs.submit("--reserve 1G", "sh", "-c", script), jobs.submit("--reserve 1G")
    bystander = cuota.tenant().take(10)
    eventually(lambda: pids.exists() and len(pids.read_text().split()) == 4)
    assert cuota("cancel --grace 3s", job).ok().stdout == f"cancelled job {job}\n"
    assert all(is_gone(int(pid)) for pid in pids.read_text().split())
    assert cuota("wait", job).status == 143 and "tidied" in jobs.logs(job)
    assert [jobs.all()[it]["state"] for it in (job, other)] == ["cancelled", "running"]
    assert bystander.do("check") == "ok"


def test_cancel_spares_the_shell_of_a_job_that_is_not_detached(cuota, jobs, machine):
    script = f"{COMMAND} run --name here sh -c 'echo; exec sleep 600'; echo shell saw $?"
    shell = Running(machine.spawn(["sh", "-c", script], shim=False))
    shell.line()
    cuota("cancel here").ok()
    assert shell.line() == "shell saw 143"
    assert "was not detached" in cuota("logs here").stderr


def test_cancel_finds_a_job_whose_cuota_run_was_killed(cuota, jobs):
    job = jobs.submit("--reserve 1G", *TENANT, "pid", "sleep 600")
    program = int(jobs.first_line(job))
    os.kill(jobs.all()[job]["pid"], signal.SIGKILL)
    cuota("cancel", job).ok()
    assert is_gone(program) and jobs.states() == ["cancelled"] and cuota.reserved() == [0, 0]


def test_cancelling_a_whole_sweep_starts_none_of_its_waiters(cuota, jobs, one_gpu):
    ids = [jobs.submit("--name sweep --reserve 8G") for _ in range(6)]
    jobs.once(ids[0], "running")
    cuota("cancel --all sweep").ok()
    listed = list(jobs.all().values())
    assert [job["state"] for job in listed] == ["cancelled"] * 6
    assert [job["started"] for job in listed[1:]] == [None] * 5


def test_rerun_has_the_same_command_folder_and_environment(cuota, jobs, machine):
    folder = machine.folder / "a folder"
    folder.mkdir()
    show = "import os, sys; print(ascii([os.getcwd(), sys.argv, os.getenv('A'), os.getenv('B')]))"
    program = [sys.executable, "-c", show, "", "two\nlines", "\udcff"]
    command = ["env", "-C", folder, COMMAND, "run", "--name", "again", "--reserve", "1G", *program]
    first = machine.run(command, shim=False, A="x=\ny").ok().stdout
    job = cuota("rerun again", A="other", B="new").ok().stdout.strip()
    cuota("wait", job).ok()
    assert jobs.logs(job) == first and "two" in first
    assert (jobs.all()[job]["name"], jobs.all()[job]["devices"][0]["reserved_bytes"]) == (
        "again",
        GIB,
    )
    folder.rmdir()
    assert "is gone" in cuota("rerun 1").stderr
    assert "still running" in cuota("rerun", jobs.once(jobs.submit(""), "running")["id"]).stderr


def test_after_every_process_is_killed_jobs_tells_the_truth_and_rerun_works(
    cuota, jobs, machine, one_gpu
):
    cuota("wait", jobs.submit("", "true")).ok()
    gate = machine.folder / "gate"
    program = ["sh", "-c", f'exec "$@" "alloc 100" "sleep $(cat {gate})"', "sh", *TENANT]
    gate.write_text("600")
    ran, waited = (jobs.submit("--reserve 8G", *program) for _ in range(2))
    jobs.first_line(ran)
    jobs.power_cut()
    listed = jobs.all()
    assert jobs.states() == ["done", "killed", "killed"]
    assert listed[ran]["devices"][0]["peak_bytes"] == 164 * MIB
    assert (listed[waited]["started"], listed[waited]["reason"]) == (None, "it never started")
    assert cuota("jobs").stdout == "" and cuota.status()["queue"] == [] and cuota.reserved() == [0]
    assert cuota("wait", ran).status == 137
    gate.write_text("0")
    again = cuota("rerun", *cuota("jobs --ids --state killed").stdout.split()).ok().stdout.split()
    cuota("wait", *again).ok()
    assert [jobs.logs(job) for job in again] == ["ok\nok\n"] * 2


def test_a_job_from_before_a_restart_is_lost(jobs, machine):
    if machine.run(["unshare", "-rm", "true"], shim=False).status != 0:
        pytest.skip("needs leave to make a mount namespace")
    (machine.folder / "boot").write_text("11111111-2222-3333-4444-555555555555\n")
    rebooted = f"mount --bind {machine.folder}/boot /proc/sys/kernel/random/boot_id &&"
    machine.run(["unshare", "-rm", COMMAND, "run", "--detach", "sleep", "600"], shim=False).ok()
    jobs.power_cut()
    listed = machine.run(
        ["unshare", "-rm", "sh", "-c", f"{rebooted} {COMMAND} jobs -a --json"], shim=False
    )
    (job,) = json.loads(listed.ok().stdout)["jobs"]
    assert (job["state"], job["reason"]) == ("lost", "the machine was restarted")


def test_cancelling_an_ended_job_spares_the_jobs_that_it_submitted(cuota, jobs):
    submitter = jobs.submit("", COMMAND, "run", "--detach", "--", *FOREVER)
    jobs.once(submitter, "done")
    submitted = jobs.first_line(submitter)
    jobs.once(submitted, "running")
    assert "had already ended" in cuota("cancel", submitter).ok().stdout
    assert jobs.all()[submitted]["state"] == "running"
