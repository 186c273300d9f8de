"""Observe-only mode, following events, serving metrics, expiry, and freeing a GPU."""

import json
import signal
import socket
import urllib.error
import urllib.request

import pytest

from cli.support import CONTEXT, Running
from harness.machine import COMMAND, GIB, MIB
from harness.waiting import eventually

pytestmark = pytest.mark.usefixtures("one_gpu")

OBSERVING = {"CUOTA_OBSERVE_ONLY": 1, "CUOTA_IDLE_TRIM": "never"}


def events(cuota):
    return json.loads(cuota("events --json").ok().stdout)["events"]


@pytest.mark.parametrize(
    ("variables", "limit"),
    [
        ({"CUOTA_MAX": "1GiB"}, GIB),
        ({"CUOTA_GROUP": "lab", "CUOTA_GROUP_MAX": "1GiB"}, GIB),
        ({"AIS_MINMEM_FREE": "7GiB"}, 7 * GIB),
    ],
    ids=["process", "group", "floor"],
)
def test_observe_only_records_just_what_enforcing_refuses(cuota, mode, variables, limit):
    steps = ["alloc 600", "free", "alloc 400", "alloc 560", "alloc 100", "free", "alloc 900"]
    enforced = cuota.tenant(**variables)
    assert [step for step in steps if enforced.do(step) != "ok"] == ["alloc 100"]
    enforced.finish()

    observed = cuota.tenant(**variables, **OBSERVING)
    assert {observed.do(step) for step in steps} == {"ok"}
    [event] = [event for event in events(cuota) if event["kind"] == "would-refuse"]
    assert (event["request_bytes"], event["limit_bytes"]) == (100 * MIB, limit)
    assert "cuMemAlloc of 100 MiB on device 0 would have been refused" in event["message"]
    counted = cuota.status()["groups"][0]["devices"][0]["would_refuse"]
    assert counted == {"requests": 1, "largest_bytes": 100 * MIB, "limit_bytes": limit}
    assert observed.finish().ok().messages == []


def test_observe_only_counts_a_neighbours_memory_but_not_its_cache(cuota):
    group = {"CUOTA_GROUP": "lab", "CUOTA_GROUP_MAX": "1GiB", **OBSERVING}
    neighbour = cuota.tenant(**group).take(500)
    cuota.tenant(**group).take(500).finish()
    assert len(events(cuota)) == 1
    neighbour.do("free")
    eventually(lambda: cuota.status()["processes"][0]["cached_bytes"] == 500 * MIB)
    cuota.tenant(**group).take(500).finish()
    assert len(events(cuota)) == 1


def test_the_report_has_what_would_have_been_refused_in_jobs_and_outside_them(cuota):
    cuota.start("--name big --max 1GiB", **OBSERVING).take(1500).take(100).finish().ok()
    cuota.tenant(CUOTA_MAX="512MiB", **OBSERVING).take(600).finish().ok()
    rows = json.loads(cuota("report --by name --json").ok().stdout)["rows"]
    fields = [f"would_refuse{end}" for end in ("", "_largest_bytes", "_limit_bytes")]
    found = sorted([row[field] for field in fields] for row in rows)
    assert found == [[1, 600 * MIB, 512 * MIB], [2, 1500 * MIB, GIB]]
    titles, values = (line.split(",") for line in cuota("report --csv").ok().stdout.splitlines())
    assert [int(values[titles.index(field)]) for field in fields] == [3, 1500 * MIB, GIB]


def test_following_prints_each_event_once_as_it_happens(cuota):
    tenant = cuota.tenant(CUOTA_MAX="1GiB")
    tenant.do("alloc 2000")
    lines, text = (
        Running(cuota.machine.spawn([COMMAND, "events", "--follow", *more], shim=False))
        for more in (["--json"], [])
    )
    for size in ("1.95 GiB", "3 GiB", "4 GiB"):
        assert size in json.loads(lines.line())["message"] and size in text.line()
        tenant.do(f"alloc {3072 if size == '1.95 GiB' else 4096}")


def serve(cuota, address="0", **variables):
    command = [COMMAND, "metrics", "--listen", address]
    said = cuota.machine.spawn(command, shim=False, **variables).stderr.readline()
    assert said.startswith("cuota: serving http://127.0.0.1:"), said
    return said.split()[-1]


def scrape(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=12) as reply:
        assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        lines = reply.read().decode().splitlines()
    samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
    return {name.partition("{")[0]: float(value) for name, _, value in samples}


def test_the_server_follows_the_machine_and_slow_clients_block_no_scrape(cuota):
    url = serve(cuota)
    port = int(url.split(":")[2].partition("/")[0])
    slow = [socket.create_connection(("127.0.0.1", port)) for _ in range(300)]
    for client in slow[-100:]:
        client.sendall(b"GET /metr")
    assert scrape(url)["cuota_device_held_bytes"] == 0
    cuota.tenant().take(100)
    eventually(lambda: scrape(url)["cuota_device_held_bytes"] == (100 + CONTEXT) * MIB)
    eventually(lambda: scrape(url)["cuota_driver_up"] == 1)
    with pytest.raises(urllib.error.HTTPError, match="404"):
        scrape(url + "/other")
    for client in slow:
        client.close()
    taken = cuota(f"metrics --listen :{port}")
    assert taken.status == 1 and f"cannot listen on 127.0.0.1:{port}" in taken.stderr


@pytest.mark.parametrize("call", ["nvmlInit*", "nvmlDeviceGetComputeRunningProcesses*"])
def test_a_hung_driver_leaves_the_ledgers_figures(cuota, call):
    cuota.tenant().take(100)
    found = scrape(serve(cuota, CUSIM_LATENCY=f"{call}=600000000"))
    assert (found["cuota_driver_up"], found["cuota_process_held_bytes"]) == (
        0,
        (100 + CONTEXT) * MIB,
    )


def test_a_reservation_expires_for_a_running_process_and_leaves_the_other_limits(cuota):
    cuota("group set sweep --min 6GiB --max 7GiB --expires 2d").ok()
    cuota("group set brief --min 1GiB").ok()
    tenant = cuota.tenant()
    assert tenant.do("alloc 4096") == "refused"
    assert "1d23h" in cuota("group list").stdout
    assert "cuota_group_reservation_expiry_seconds" in cuota("metrics").stdout
    cuota("group set sweep --expires never").ok()
    assert {group["expires_in_seconds"] for group in cuota.status()["groups"]} == {None}

    for group in ("sweep", "brief"):
        cuota(f"group set {group} --expires 2s").ok()
    eventually(lambda: tenant.do("alloc 8000") == "ok")
    limits = {it["name"]: it["devices"][0]["max_bytes"] for it in cuota.status()["groups"]}
    assert (limits, cuota.reserved()) == ({"/": None, "sweep": 7 * GIB}, [0])
    # A new reservation does not inherit the old one's end.
    cuota("group set sweep --min 2MiB").ok()
    assert cuota.reserved() == [2]
    mistaken = cuota("group set other --max 1GiB --expires 1h")
    assert mistaken.status == 1 and "add --min" in mistaken.stderr


def test_free_takes_caches_first_and_suspends_only_what_it_must(cuota):
    cached = cuota.tenant(CUOTA_IDLE_TRIM="never").take(1024)
    cached.do("free")
    notebook = cuota.tenant(CUOTA_POOL="movable").take(2, 256)

    def suspended():
        return [it["pid"] for it in cuota.status()["processes"] if it["suspended"]]

    assert "caches: 1 GiB came back" in cuota("free 0 --need 7GiB").ok().stdout
    assert suspended() == []
    cuota("free gpu-a051 --need 7900MiB").ok()
    assert notebook.pid in suspended()
    assert notebook.do("check") == "ok"


def test_free_says_who_still_holds_what_and_why(cuota):
    stranger = cuota.tenant(shim=False).take(512)
    stopped = cuota.tenant().take(256)
    stopped.stop()
    cuota("group set serving --min 1GiB").ok()
    outcome = cuota("free 0 --need 8GiB --timeout 1s")
    assert f"(pid {stranger.pid}) holds 576 MiB: it is outside cuota" in outcome.stdout
    assert f"(pid {stopped.pid}) holds 320 MiB: no answer in time" in outcome.stdout
    assert "group serving has 1 GiB reserved and unused" in outcome.stdout
    assert outcome.status == 1 and "of the 8 GiB could not be freed" in outcome.stderr
    stopped.process.send_signal(signal.SIGCONT)
    assert stopped.do("check") == stranger.do("check") == "ok"
    assert (cuota("free 3").status, cuota("free 0 --need 9GiB").status) == (2, 1)
