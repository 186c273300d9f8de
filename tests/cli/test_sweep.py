"""A sweep as a researcher leaves it, checked against the simulator's own figures."""

import json
import os
import random
import shlex
import signal

import pytest

from cli.detached import send
from cli.support import CONTEXT, TENANT, Running
from harness.machine import COMMAND, MIB
from harness.waiting import eventually

COUNT = 200


@pytest.mark.crowd
def test_two_hundred_jobs_run_once_in_order_and_inside_their_reservations(cuota, jobs, machine):
    chance = random.Random(18)
    truth, started = machine.folder / "truth", machine.folder / "started"
    machine.env.update(CUSIM_DEVICES="8GiB,8GiB,8GiB,8GiB", CUSIM_REPORT=truth)
    holder = cuota.hold("--reserve 8G --gpus 4")
    ids = [str(number) for number in range(2, COUNT + 2)]
    sizes = {job: chance.choice([512, 1024, 2048, 3072, 5120, 8192]) for job in ids}
    uses = {job: chance.randrange(256, sizes[job] + 1, 2) for job in ids}
    picked = chance.sample(ids, 70)
    greedy, cancelled_waiting, killed_waiting = picked[:20], picked[20:35], picked[35:50]
    # These run until they are cancelled or killed.
    cancelled_running, killed_running = picked[50:60], picked[60:]

    def command(job):
        steps = [f"alloc {uses[job] - CONTEXT}", "check"]
        steps += [f"alloc {sizes[job]}"] * (job in greedy) + ["sleep 600"] * (job in picked[50:])
        noting = ["sh", "-c", f'echo {job} $$ >> {started}; exec "$@"', "sh", *TENANT, *steps]
        flags = ["--detach", "--name", f"size-{sizes[job]}", "--reserve", f"{sizes[job]}M"]
        return shlex.join([str(COMMAND), "run", *flags, "--", *noting])

    script = machine.folder / "sweep.sh"
    script.write_text("\n".join([*map(command, ids), "sleep 600"]))
    shell = Running(machine.spawn(["sh", script], shim=False))
    assert [shell.line() for _ in ids] == ids
    os.killpg(shell.pid, signal.SIGKILL)

    listed = jobs.all()
    assert [listed[job]["place"] for job in ids] == list(range(1, COUNT + 1))
    cuota("cancel", *cancelled_waiting).ok()
    for job in killed_waiting:
        send(listed[job]["pid"], signal.SIGKILL)
    eventually(lambda: jobs.states().count("killed") == len(killed_waiting))
    holder.finish()

    def starts():
        return [line.split() for line in started.read_text().splitlines()]

    for job in sorted(cancelled_running + killed_running, key=int):
        eventually(lambda job=job: jobs.logs(job) == "ok\nok\n", seconds=120)
        if job in cancelled_running:
            cuota("cancel", job).ok()
        else:
            send(int(dict(starts())[job]), signal.SIGKILL)
    cuota("wait", *ids)

    listed, pids = jobs.all(), dict(starts())
    ran = [job for job in ids if job not in cancelled_waiting + killed_waiting]
    assert sorted((job for job, _ in starts()), key=int) == ran
    states = dict.fromkeys(ids, "done") | dict.fromkeys(greedy, "failed")
    states |= dict.fromkeys(cancelled_waiting + cancelled_running, "cancelled")
    states |= dict.fromkeys(killed_waiting + killed_running, "killed")
    assert {job: listed[job]["state"] for job in ids} == states
    # The kernel hands out PIDs in order, apart from going round once.
    in_order = [int(pids[job]) for job in ran]
    assert sum(later < earlier for earlier, later in zip(in_order, in_order[1:])) <= 1
    assert in_order == sorted(in_order) or in_order[-1] < in_order[0]

    peaks = {line["pid"]: line["peak"] for line in map(json.loads, truth.read_text().splitlines())}
    for job in ran:
        (device,) = listed[job]["devices"]
        assert (
            device["peak_bytes"] == uses[job] * MIB <= device["reserved_bytes"] == sizes[job] * MIB
        )
        assert device["refusals"] == (job in greedy)
        # The simulator reports only on a process that exits.
        if job not in picked[50:]:
            on_its_device = [device["peak_bytes"] * (gpu == device["gpu"]) for gpu in range(4)]
            assert peaks[int(pids[job])] == on_its_device

    rows = json.loads(cuota("report --by name --json").ok().stdout)["rows"]
    rows = {row["key"]: row for row in rows}
    for size in set(sizes.values()):
        own, row = [job for job in ran if sizes[job] == size], rows[f"size-{size}"]
        assert (row["runs"], row["refusals"]) == (len(own), len(set(own) & set(greedy)))
        assert row["peak_bytes"] == max(uses[job] for job in own) * MIB
        assert row["used_gib_hours"] == pytest.approx(sum(listed[job]["gib_hours"] for job in own))
        assert 0 < row["used_gib_hours"] <= row["reserved_gib_hours"]
    assert cuota.reserved() == [0] * 4 and cuota("jobs").stdout == ""
