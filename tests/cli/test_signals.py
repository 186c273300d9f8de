import contextlib
import os
import random
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cli.support import Running, state
from harness.machine import COMMAND
from harness.waiting import eventually

# Of the signals that are pending together, this one is told last.
MARK = signal.SIGRTMAX
# A handler would run only when the interpreter next looks, and could not name the sender.
TELL_SIGNALS = f"""
import os, signal, sys, threading
awaited = {{int(sys.argv[1]), {MARK:d}}}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
def tell():
    while info := signal.sigwaitinfo(awaited):
        os.write(1, b"caught %d from %d\\n" % (info.si_signo, info.si_pid))
threading.Thread(target=tell, daemon=True).start()
os.write(1, b"ready %d\\n" % os.getpid())
os.write(1, b"read %s\\n" % input().encode())
"""


def child_of(pid, name):
    def look():
        statuses = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                statuses[int(folder.name)] = (folder / "status").read_text(errors="replace")
        signs = [f"Name:\t{name}\n", f"PPid:\t{pid}\n"]
        found = [other for other, text in statuses.items() if all(sign in text for sign in signs)]
        return found and found[0]

    return eventually(look)


def witness(pid):
    """That of a `cuota run`, once it has one."""
    return child_of(pid, "cat")


def telling(cuota, number, *wrapper):
    job = cuota.start("--max 1G", *wrapper, sys.executable, "-c", TELL_SIGNALS, int(number))
    job.line()
    return job


def told(number, sender):
    return f"caught {number:d} from {sender}"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP])
def test_a_signal_to_cuota_reaches_the_program(cuota, number):
    job = telling(cuota, number)
    job.process.send_signal(number)
    assert [job.line(), job.do("on")] == [told(number, job.pid), "read on"]
    assert job.finish().status == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGRTMIN])
def test_a_signal_to_the_process_group_reaches_the_program_once(cuota, number):
    job = telling(cuota, number)
    witness(job.pid)
    for _ in range(3):
        os.killpg(job.pid, number)
        assert job.line() == told(number, os.getpid())
        job.process.send_signal(MARK)
        assert job.line() == told(MARK, job.pid)
    job.process.send_signal(number)
    assert job.line() == told(number, job.pid)


def test_a_program_that_has_left_the_process_group_still_gets_its_signals(cuota):
    job = telling(cuota, signal.SIGTERM, "setsid")
    witness(job.pid)
    os.killpg(job.pid, signal.SIGTERM)
    assert job.line() == told(signal.SIGTERM, job.pid)


@pytest.mark.parametrize("stray", [signal.SIGTERM, signal.SIGSTOP, signal.SIGKILL])
def test_no_signal_is_lost_for_what_was_done_to_the_witness(cuota, stray):
    job = telling(cuota, signal.SIGTERM)
    first = witness(job.pid)
    os.kill(first, stray)
    eventually(lambda: state(first) in ("T", None))
    job.process.send_signal(MARK)
    assert job.line() == told(MARK, job.pid)
    job.process.send_signal(signal.SIGTERM)
    assert job.line() == told(signal.SIGTERM, job.pid)
    job.do("on")
    assert job.finish().status == 0


def test_the_witness_ends_with_cuota_however_that_ends(cuota):
    ended, killed = (telling(cuota, signal.SIGTERM) for _ in range(2))
    reaped, orphan = witness(ended.pid), witness(killed.pid)
    ended.do("on")
    ended.finish().ok()
    assert state(reaped) is None
    killed.process.kill()
    eventually(lambda: state(orphan) in ("Z", None))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGSEGV, signal.SIGKILL, signal.SIGPIPE])
def test_cuota_dies_as_the_program_did(cuota, number):
    assert cuota("run sh -c", f"ulimit -c 0; kill -{int(number)} $$").status == -number


@pytest.mark.parametrize("setup", ["", "trap '' HUP INT PIPE CHLD TSTP;"])
def test_the_program_starts_with_the_signals_it_would_have_had(machine, setup):
    def dispositions(wrapper):
        script = f"{setup} exec {wrapper} grep -E 'Sig(Ign|Blk)' /proc/self/status"
        return machine.run(["bash", "-c", script], shim=False).ok().stdout

    assert dispositions(f"{COMMAND} run") == dispositions("")


def test_a_signal_that_the_caller_had_blocked_still_reaches_the_program(cuota):
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCHLD])
    try:
        job = telling(cuota, signal.SIGTERM)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    job.process.terminate()
    assert job.line() == told(signal.SIGTERM, job.pid)


@pytest.fixture
def in_terminal(terminal, machine):
    """Types a command line in which {} is a program that tells of SIGINT. Gives that one's PID."""

    def start(line):
        script = machine.folder / "tell.py"
        script.write_text(TELL_SIGNALS)
        terminal.type(line.format(f"cuota run --max 1G {sys.executable} {script} 2"))
        return int(terminal.wait_for_match(r"ready (\d+)\n")[1])

    return start


def test_the_terminal_interrupts_once_and_job_control_works(terminal, in_terminal):
    program = in_terminal("{}; echo status $?")
    terminal.press("C-c")
    terminal.wait_for(told(signal.SIGINT, 0))
    terminal.press("C-z")
    terminal.wait_for("status 148")
    eventually(lambda: state(program) == "T")
    terminal.type("fg; echo status $?")
    eventually(lambda: state(program) != "T")
    terminal.type("on")
    screen = terminal.wait_for("status 0")
    assert "read on" in screen and screen.count("caught") == 1


def test_ctrl_z_stops_nothing_where_the_shell_ignores_it(terminal, in_terminal):
    # An inner shell, because the kernel stops nobody in the group of the session's leader.
    in_terminal("HISTFILE= bash --norc -ic 'said=$({} >&2)'; echo status $?")
    terminal.press("C-z")
    terminal.type("on")
    terminal.wait_for("status 0")


@pytest.mark.skipif(os.geteuid() != 0, reason="a PID namespace needs root")
def test_as_a_containers_first_process_it_reaps_orphans(machine):
    gone = "for _ in $(seq 600); do [ -e /proc/$orphan ] || exit 0; sleep 0.1; done; exit 1"
    script = f"orphan=$(sh -c 'sleep 0.2 >/dev/null & echo $!'); {gone}"
    container = ["unshare", "--pid", "--fork", "--mount-proc"]
    machine.run([*container, COMMAND, "run", "--", "sh", "-c", script], shim=False).ok()


@pytest.mark.skipif(os.geteuid() != 0, reason="a PID namespace needs root")
def test_as_a_containers_first_process_it_can_be_taken_out_of_the_queue(cuota, machine):
    cuota.hold("--share 1/1 --device 0")
    container = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    words = ["run", "--reserve", "1G", "--device", "0", "--wait", "true"]
    outer = machine.spawn([*container, COMMAND, *words], shim=False)
    assert "wait" in outer.stderr.readline()
    os.kill(child_of(outer.pid, "cuota"), signal.SIGTERM)
    assert outer.wait(60) == 128 + signal.SIGTERM


@pytest.fixture
def stoppable(machine):
    """A job in a process group that is not orphaned, since the kernel does not stop one that is."""
    command = [COMMAND, "run", "--", sys.executable, "-c", TELL_SIGNALS, str(int(signal.SIGUSR1))]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = machine.environment(shim=False)
    with subprocess.Popen(command, env=environment, text=True, process_group=0, **pipes) as process:
        try:
            job = Running(process)
            yield job, int(job.line().split()[1])
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_last_of_sigtstp_and_sigcont_decides_however_close_they_come(stoppable, send):
    job, program = stoppable
    witness(job.pid)
    choose = random.Random(1)
    for turn in range(40):
        send(job.pid, signal.SIGTSTP)
        # Close to the handler's time, or to the end of the wait for a signal to the group.
        time.sleep(choose.choice([0, 0.05]) + choose.uniform(0, 0.0002) ** 1.2)
        send(job.pid, signal.SIGCONT)
        if turn % 8 == 0:
            send(job.pid, signal.SIGTSTP)
            eventually(lambda: state(job.pid) == state(program) == "T")
            send(job.pid, signal.SIGCONT)
        os.kill(job.pid, MARK)
        assert select.select([job.stdout], [], [], 20)[0], f"left stopped in turn {turn}"
        assert job.line() == told(MARK, job.pid)


def test_sigcont_is_not_lost_while_cuota_is_passing_on_sigtstp(stoppable, machine):
    job, program = stoppable
    witness(job.pid)
    slow = ["-e", "trace=kill", "-e", "inject=kill:delay_enter=500000:when=1"]
    if not shutil.which("strace") or machine.run(["strace", "true"], shim=False).status != 0:
        pytest.skip("needs strace, and leave to use it")
    tracer = machine.spawn(["strace", *slow, "-p", job.pid], shim=False)
    assert "attached" in tracer.stderr.readline()
    os.kill(job.pid, signal.SIGTSTP)
    eventually(
        lambda: (
            f" {program:#x} {signal.SIGTSTP:#x} " in Path(f"/proc/{job.pid}/syscall").read_text()
        )
    )
    os.kill(job.pid, signal.SIGCONT)
    os.kill(job.pid, MARK)
    assert select.select([job.stdout], [], [], 20)[0], "left stopped"
    assert job.line() == told(MARK, job.pid)
