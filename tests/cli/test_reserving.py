import shutil
import signal
import time

import pytest

from cli.support import CONTEXT, TENANT
from harness.machine import COMMAND
from harness.waiting import eventually

SHOW_DEVICES = ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER"]


def devices_for(cuota, flags, **variables):
    devices, order = cuota(f"run {flags}", *SHOW_DEVICES, **variables).ok().stdout.split()
    assert order == "PCI_BUS_ID"
    return devices


def test_a_reservation_is_kept_from_others_before_the_job_uses_it(cuota, one_gpu):
    job = cuota.hold("--reserve 6GiB")
    greedy = cuota.tenant()
    assert greedy.do("alloc 3000") == "refused"
    job.finish().ok()
    assert greedy.do("alloc 3000") == "ok"


@pytest.mark.parametrize(
    ("flags", "total"),
    [("--reserve 1GiB", 1024), ("--reserve 1G --max 3G", 3072), ("--share 1/4", 2048)],
)
def test_a_reservation_is_the_limit_unless_max_says_otherwise(cuota, flags, total):
    assert float(cuota.start(flags).do("total")) == total


def test_a_reservation_outlives_cuota_for_as_long_as_a_cuda_process_does(cuota):
    job = cuota.start("--reserve 3GiB").take(10)
    job.process.kill()
    job.process.wait()
    assert cuota.reserved() == [3072, 0]
    job.stdin.close()
    eventually(lambda: cuota.reserved() == [0, 0])


def test_jobs_are_spread_unless_packed_or_placed(cuota):
    cuota.hold("--reserve 2G")
    assert devices_for(cuota, "--reserve 2G") == "1"
    assert devices_for(cuota, "--reserve 2G --pack") == "0"
    assert devices_for(cuota, "--reserve 7G --pack") == "1"
    assert devices_for(cuota, "--reserve 2G --device 0") == "0"
    assert devices_for(cuota, "--max 2G --device GPU-a1") == "1"
    assert devices_for(cuota, "--gpus 1") == "1"


def test_jobs_that_start_together_fill_both_devices_exactly(cuota):
    jobs = [cuota.start("--share 1/4", "sh", "-c", "echo; exec cat") for _ in range(8)]
    for job in jobs:
        job.line()
    assert cuota.reserved() == [8192, 8192]


def test_no_job_is_refused_for_the_half_made_reservation_of_a_slow_one(cuota, machine, one_gpu):
    slowly = ["strace", "-o", "/dev/null", "-e", "inject=pwrite64:delay_exit=500000"]
    if not shutil.which("strace") or machine.run([*slowly, "true"], shim=False).status != 0:
        pytest.skip("needs strace, and leave to use it")
    slow = machine.spawn([*slowly, COMMAND, "run", "--reserve", "4G", "true"], shim=False)
    while slow.poll() is None:
        cuota("run --reserve 4G true").ok()
        time.sleep(0.1)
    assert slow.returncode == 0


@pytest.mark.parametrize(("part", "totals"), [("1/4", [2048, 2048, 2048, 2042]), ("1/1", [8186])])
def test_the_last_share_does_without_the_little_that_an_idle_device_has_in_use(
    cuota, one_gpu, part, totals
):
    cuota.tenant(shim=False, CUSIM_CONTEXT_COST="6M").do("pid")
    for total in totals:
        assert float(cuota.start(f"--share {part}").take(total - CONTEXT).do("total")) == total
    assert cuota("run --share 1/64 true").status == 75


def test_a_share_is_cut_only_a_little_and_only_if_no_device_has_it_whole(cuota):
    cuota.hold("--reserve 6150M --device 0")
    assert devices_for(cuota, "--share 1/4 --pack") == "1"
    assert cuota("run --reserve 2G --device 0 true").status == 75
    cuota.hold("--reserve 28M --device 0")
    assert cuota("run --share 1/4 --device 0 true").status == 75


def test_several_gpus_get_the_same_amount_each(cuota, machine):
    machine.env["CUSIM_DEVICES"] = "8GiB,1GiB,8GiB"
    cuota.hold("--reserve 2G --gpus 2")
    assert cuota.reserved() == [2048, 0, 2048]
    assert devices_for(cuota, "--reserve 2G --gpus 2") == "0,2"


@pytest.mark.parametrize("sizes", ["8GiB,8GiB", "8GiB,4GiB"])
@pytest.mark.parametrize("visible", ["1", "GPU-a151c0da"])
def test_only_visible_devices_are_used_and_go_by_number(cuota, sizes, visible):
    variables = {"CUDA_VISIBLE_DEVICES": visible, "CUSIM_DEVICES": sizes}
    assert devices_for(cuota, "--reserve 1G", **variables) == "1"
    assert cuota("run --reserve 1G --device 0 true", **variables).status == 69


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--reserve 9GiB", ["needs 9 GiB", "GPU 1 can give at most 8 GiB"]),
        ("--reserve 1G --gpus 3", ["needs 3 GPUs", "can use 2"]),
        ("--reserve 3G --group small", ["at most 2 GiB", 'group "small" is limited to 2 GiB']),
        ("--reserve 2G --gpus 2 --group small", ["4 GiB in all", "3 GiB over all devices"]),
    ],
)
def test_what_can_never_fit_fails_at_once_even_when_told_to_wait(cuota, flags, said):
    cuota("group set small --max 2GiB --total-max 3GiB").ok()
    ended = cuota(f"run --wait {flags} echo started")
    assert (ended.status, ended.stdout) == (69, "")
    assert all(part in ended.stderr for part in said), ended.stderr


def test_what_does_not_fit_yet_names_who_is_in_the_way(cuota, one_gpu):
    reserved = cuota.hold("--reserve 2GiB")
    member = cuota.tenant().take(1024 - CONTEXT)
    stranger = cuota.tenant(shim=False).take(3072 - CONTEXT)
    ended = cuota("run --reserve 3GiB echo started")
    assert (ended.status, ended.stdout) == (75, "")
    assert "GPU 0 has room for 2 GiB" in ended.stderr
    assert all(f"pid {other.pid}" in ended.stderr for other in (reserved, member, stranger))
    cuota("run --reserve 2GiB true").ok()


def test_a_neighbours_cache_makes_way_for_a_reservation(cuota, one_gpu):
    neighbour = cuota.tenant(CUOTA_IDLE_TRIM="1h").take(1024, 4)
    neighbour.do("free")
    assert cuota.status()["processes"][0]["held_bytes"] > 4 << 30
    # Without a timeout, the neighbour would have only a second to answer.
    cuota("run --reserve 7GiB --timeout 90s true").ok()


def test_a_waiter_gets_a_cache_that_forms_while_it_waits(cuota, one_gpu):
    neighbour = cuota.tenant(CUOTA_IDLE_TRIM="1h").take(1024, 4)
    waiter = cuota.queue("--reserve 7GiB --timeout 90s", "true")
    neighbour.do("free")
    waiter.finish().ok()


def test_a_waiter_leaves_alone_a_cache_that_is_inside_a_reservation(cuota, one_gpu):
    job = cuota.start("--reserve 7G", CUOTA_IDLE_TRIM="1h").take(1024, 4)
    job.do("free")
    assert cuota("run --reserve 4GiB --timeout 4s true").status == 124
    assert cuota.status()["processes"][0]["held_bytes"] > 4 << 30


def test_a_groups_guarantee_is_open_to_its_own_jobs_and_closed_to_others(cuota, one_gpu):
    cuota("group set lab --min 6GiB").ok()
    assert "guaranteed to other groups" in cuota("run --reserve 3G true").stderr
    cuota.hold("--reserve 1G")
    cuota.queue("--reserve 2G")
    cuota.hold("--reserve 4G --group lab")
    cuota.hold("--reserve 2G --group lab")
    assert cuota("run --reserve 2G --group lab true").status == 75


@pytest.mark.parametrize("lack", ["memory figures", "NVML"])
def test_devices_come_from_cuda_when_nvml_cannot_tell(cuota, machine, lack):
    if lack == "NVML":
        machine.env["CUSIM_FAIL"] = "nvmlInit*@1+"
    else:
        machine.env["CUSIM_INTEGRATED"] = 1
    machine.env["CUSIM_REPORT"] = report = machine.folder / "calls"
    cuota.hold("--reserve 5G")
    assert devices_for(cuota, "--reserve 5G") == "1"
    assert [device["outside_bytes"] for device in cuota.status()["devices"]] == [None, None]
    assert "cuInit" in report.read_text() and "Ctx" not in report.read_text()


def test_waiters_show_their_place_and_start_in_order(cuota, one_gpu):
    holder = cuota.hold("--reserve 8G")
    first, second = cuota.queue("--reserve 6G"), cuota.queue("--reserve 6G")
    assert [waiter["pid"] for waiter in cuota.status()["queue"]] == [first.pid, second.pid]
    holder.finish()
    first.take(6000)
    eventually(lambda: "number 1 in the queue" in second.stderr.readline())
    first.finish().ok()
    second.take(6000)


def test_a_timeout_ends_the_wait(cuota, one_gpu):
    holder = cuota.hold("--reserve 8G")
    ended = cuota("run --reserve 1G --wait --timeout 500ms echo started")
    assert (ended.status, ended.stdout) == (124, "")
    assert f"pid {holder.pid}" in ended.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_waiter_that_is_ended_leaves_nothing_behind(cuota, one_gpu, number):
    holder = cuota.hold("--reserve 8G")
    waiter = cuota.queue("--reserve 8G")
    waiter.process.send_signal(number)
    assert waiter.finish().status == -number
    holder.finish()
    status = cuota.status()
    assert (status["queue"], [group["name"] for group in status["groups"]]) == ([], ["/"])
    cuota("run --reserve 8G true").ok()


def test_a_stopped_waiter_keeps_nobody_out(cuota, one_gpu):
    holder = cuota.hold("--reserve 8G")
    waiter = cuota.queue("--reserve 8G")
    waiter.stop()
    holder.finish()
    cuota("run --reserve 8G true").ok()
    waiter.process.send_signal(signal.SIGCONT)
    waiter.take(8000)


def test_a_waiter_outlasts_the_deletion_of_the_ledger(cuota, machine, one_gpu):
    holder = cuota.hold("--reserve 8G")
    waiter = cuota.queue("--reserve 8G")
    holder.stop()
    waiter.stop()
    shutil.rmtree(machine.state_dir)
    waiter.process.send_signal(signal.SIGCONT)
    eventually(lambda: cuota.status()["queue"])
    holder.process.send_signal(signal.SIGCONT)
    holder.finish().ok()
    waiter.take(8000)


def test_a_small_job_passes_only_while_earlier_jobs_hold_the_waiter_up(cuota, one_gpu):
    earlier = cuota.hold("--reserve 4G")
    large = cuota.queue("--reserve 7G")
    passer = cuota.hold("--reserve 2G")
    earlier.finish()
    ended = cuota("run --reserve 2G true")
    assert ended.status == 75 and "goes first to" in ended.stderr
    assert f"pid {large.pid}" in ended.stderr
    passer.finish()
    large.take(7000)


def test_a_lent_reservation_is_borrowed_and_comes_back(cuota, machine):
    machine.env["CUSIM_DEVICES"] = "1GiB"
    owner = cuota.start("--reserve 768M --lend")
    owner.do("pid")
    assert cuota.tenant().do("alloc 400") == "refused"
    borrower = cuota.tenant(CUOTA_POOL="movable").take(20, 20)
    # One allocation waits only so long for a borrower that is not being run.
    eventually(lambda: owner.do("alloc 700") == "ok")
    assert borrower.do("check") == "ok"


def test_three_reserved_jobs_see_only_their_own_allocations(cuota, one_gpu, mode):
    sizes = [1024, 2048, 3072]
    steps = ["room", "alloc 100", "sleep 0.02"] * 8
    # Slow contexts overlap, and a neighbour outside any reservation takes and frees what is left.
    neighbour = cuota.tenant()
    neighbour.stdin.write("alloc 1500\nsleep 0.01\nfree\nsleep 0.01\n" * 100)
    neighbour.stdin.flush()
    jobs = [
        cuota.start(f"--reserve {size}M", *TENANT, *steps, CUSIM_CONTEXT_MS=200) for size in sizes
    ]
    for size, job in zip(sizes, jobs):
        rooms = [float(line) for line in job.finish().ok().stdout.split()[::3]]
        assert rooms == [size - CONTEXT - 100 * step for step in range(8)]


def filling(cuota, size, seconds):
    """A job that waits for its reservation and then uses every byte of it."""
    steps = [f"alloc {size - CONTEXT}", f"sleep {seconds}", "check", "exit"]
    return cuota.start(f"--reserve {size}M --wait", *TENANT, *steps)


def test_forty_jobs_of_mixed_sizes_all_finish_and_none_is_refused(cuota):
    sizes = [512, 1024, 7168, 2048, 256, 4096, 3072, 8192, 1536, 5120] * 4
    for job in [filling(cuota, size, 0.2) for size in sizes]:
        assert job.finish().ok().stdout.split() == ["ok"] * 3
    assert cuota.reserved() == [0, 0]
    assert cuota("events").stdout == ""


def test_the_largest_job_is_not_starved_by_a_steady_stream_of_small_ones(cuota):
    running = [cuota.hold("--reserve 2G") for _ in range(8)]
    large, passed = cuota.queue("--reserve 8G"), 0
    # Whenever the oldest small job ends, a new one asks for its room.
    while running and cuota.status()["queue"]:
        running.pop(0).finish().ok()
        newcomer = cuota.start("--reserve 2G", "sh", "-c", "echo; exec cat")
        if newcomer.stdout.readline():
            running.append(newcomer)
            passed += 1
            assert passed < 16
        else:
            assert newcomer.finish().status == 75
    assert passed > 0
    large.take(8192 - CONTEXT)
