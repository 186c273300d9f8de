"""`cuota docker-args` and HAMi's variables. Namespaces stand in for a container engine."""

import os
import shlex
import signal

import pytest

from deploy.sandbox import ANA, BO, SIMULATED, first_line, held, wait_until
from harness.clients import CLIENTS, report_of
from harness.machine import GIB, MIB

TWO_PROGRAMS = "sleep 600 | (hold 512; echo failed) | (head -n 1; sleep 600 | (hold; echo failed))"
EMPTY_ROOT = """
mount -t tmpfs image /mnt
cd /mnt
mkdir -m 1777 usr dev proc tmp
mount --rbind /usr usr
mount --rbind /dev dev
mount -t proc proc proc
for folder in /bin /lib*; do ln -s "usr$folder" .; done
"""


def container(sandbox, arguments, script, user=0, engine_user=0):
    """Does what the arguments ask, in an image that has only /usr. `user` is the one inside."""
    lines, variables = [EMPTY_ROOT], [f"LD_LIBRARY_PATH={SIMULATED}", "PATH=/usr/local/bin:/bin"]
    for word in arguments.split():
        flag, _, value = word.partition("=")
        if flag == "--env":
            variables.append(value)
            continue
        assert flag == "--mount"
        mount = dict(field.partition("=")[::2] for field in value.split(","))
        source, target = mount["source"], "." + mount["target"]
        make = "mkdir -p" if sandbox.path(source).is_dir() else "install -D /dev/null"
        access = "ro" if "readonly" in mount else "rw"
        lines.append(f"{make} {target}; mount --bind -o {access} {source} {target}")
    become = f"--userspec={user}:{user}" if user else ""
    lines.append(f"exec chroot {become} . env -i {' '.join(variables)} sh -ec '{script}'")
    unshare = "unshare --mount --pid --kill-child" + (" --map-root-user" if engine_user else "")
    return sandbox.start(f"exec {unshare} sh -ec {shlex.quote(chr(10).join(lines))}", engine_user)


def arguments_for(sandbox, flags):
    return sandbox.shell(f"cuota docker-args {flags}", ANA).ok().stdout


@pytest.mark.parametrize(
    ("setup", "who"),
    [
        ("true", {"user": 0}),
        ("true", {"user": ANA}),
        ("true", {"engine_user": ANA}),
        ("cuota setup --state-only", {"user": 0}),
        ("cuota setup --state-only", {"user": ANA}),
        ("cuota setup --state-only", {"engine_user": ANA}),
    ],
    ids=[
        who + ledger
        for ledger in ("", ", shared ledger")
        for who in ("root", "same user", "rootless")
    ],
)
def test_a_container_is_one_group_on_its_users_ledger_across_a_restart(sandbox, setup, who):
    sandbox.shell(setup).ok()
    sandbox.shell("cuota group set containers --max 2GiB", ANA).ok()
    arguments = arguments_for(sandbox, "--max 1GiB")
    neighbour = "LD_PRELOAD=$(cuota lib) CUOTA_GROUP=containers hold"
    for _ in ("started", "restarted after a kill"):
        running = container(sandbox, arguments, TWO_PROGRAMS, **who)
        assert [first_line(running), first_line(running)] == ["512 1024", "384 1024"]
        assert held(sandbox.shell(neighbour, ANA)) == 960
        os.killpg(running.pid, signal.SIGKILL)
        wait_until(lambda: held(sandbox.shell(neighbour, ANA)) == 1984)


def test_another_user_in_the_container_is_told_why_or_limited_on_a_shared_ledger(sandbox):
    refused = container(sandbox, arguments_for(sandbox, "--max 1GiB"), "hold", user=BO)
    assert "another user" in refused.communicate()[1] and refused.returncode == 1
    sandbox.shell("cuota setup --state-only").ok()
    assert held(container(sandbox, arguments_for(sandbox, "--max 1GiB"), "hold", user=BO)) == 960


def test_a_rootless_container_tells_the_machines_groups_and_other_users_apart(sandbox):
    sandbox.write("/etc/cuota/config.toml", f'[users.{BO}]\nmax = "512MiB"\n')
    sandbox.shell("cuota setup; cuota group set lab --max 1GiB").ok()
    # The limit that one user sets on their own group is no limit for another.
    sandbox.shell("cuota group set lab --max 384MiB", BO).ok()
    neighbour = sandbox.start("CUOTA_GROUP=lab hold", BO)
    assert held(neighbour) == 320
    running = container(sandbox, arguments_for(sandbox, "--group lab"), "hold", engine_user=ANA)
    assert held(running) == 1024 - 384 - 64
    assert f"user{ANA}" in sandbox.shell("cuota status").ok().stdout
    assert "gave back" in sandbox.shell(f"cuota trim @user{ANA}").ok().stdout


@pytest.mark.parametrize(
    "file", ["/etc/cuota/config.toml", f"/var/home/{ANA}/.config/cuota/config.toml"]
)
def test_the_hosts_configuration_reaches_the_container(sandbox, file):
    sandbox.write(file, '[groups.lab]\nmax = "512MiB"\n')
    running = container(sandbox, arguments_for(sandbox, "--group lab/serving"), "hold")
    assert held(running) == 448
    assert "warning" not in running.communicate()[1]


def test_a_failure_leaves_a_word_that_stops_docker_rather_than_no_limit(sandbox):
    outcome = sandbox.shell("cuota docker-args --max 1GiB --group 'my lab'", ANA)
    assert (outcome.status, outcome.stdout) == (1, "--cuota-docker-args-failed\n")
    assert "my lab" in outcome.stderr


def test_hamis_variables_limit_a_pods_processes_together(machine, hold):
    cache = machine.folder / "pod.cache"
    machine.env.update(
        CUDA_DEVICE_MEMORY_LIMIT_0="4096m",
        CUDA_DEVICE_MEMORY_LIMIT_1="1024m",
        CUDA_DEVICE_MEMORY_SHARED_CACHE=cache,
        CUDA_DEVICE_SM_LIMIT=30,
        CUDA_VISIBLE_DEVICES=1,
    )
    assert held(machine.spawn([hold, 512])) == 512
    client = next(client for client in CLIENTS if client.name == "cuda-bindings")
    outcome = machine.run(client.command(4 * GIB)).ok()
    report = report_of(outcome)
    assert (report["total"], report["held"]) == (GIB, 384 * MIB)
    assert client.refusal in report["refusal"]
    assert sum("CUDA_DEVICE_SM_LIMIT" in line for line in outcome.messages) == 1
    assert held(machine.run([hold], CUDA_DEVICE_MEMORY_SHARED_CACHE="/another.cache")) == 960
    assert held(machine.run([hold], CUDA_VISIBLE_DEVICES=0)) == 4032
    assert not list(machine.folder.rglob("*.cache"))
