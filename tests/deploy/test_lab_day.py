"""A lab's day, with three users, a service and two containers, as Prometheus sees it."""

import json

import pytest

from deploy.engine import unique
from deploy.lab import CY, SERVICE
from deploy.prometheus import MONITORING, Prometheus
from deploy.sandbox import ANA, BO, held
from harness.machine import GIB, MIB

pytestmark = pytest.mark.frameworks


def test_a_labs_day(lab, labs_engine, image):
    # The administrator writes down limits, and only watches at first.
    lab.write("/etc/cuota/config.toml", '[users.default]\nmax = "25%"\n')
    lab.shell("cuota setup --observe-only").ok()
    prometheus = Prometheus(lab)
    prometheus.wait_for('cuota_group_would_refuse_total{group="/"}', 0)
    greedy = lab.start("hold 2112", ANA)
    assert held(greedy) == 2112
    assert held(lab.start("hold 512", SERVICE)) == 512
    assert held(lab.start("CUOTA_POOL=movable hold 1536", CY)) == 1536
    lab.shell("cuota group set sweep --min 1GiB", BO).ok()
    for name in (unique("web"), unique("worker")):
        arguments = lab.docker_args(f"--name {name} --group demo --max 1GiB", BO)
        assert held(labs_engine.run(arguments, image, "hold", 256)) == 256
    # Each has a context of 64 MiB besides. The movable pool may hold a few pages more.
    by_user = "floor(sum by (user) (cuota_process_held_bytes) / 2^26) * 64"
    prometheus.wait_for(by_user, 2176, 576, 1600, 640)
    prometheus.wait_for('cuota_process_held_bytes{container!=""}', 320 * MIB, 320 * MIB)

    # What would these limits have broken?
    events = json.loads(lab.shell("cuota events --json").ok().stdout)["events"]
    found = [(it["kind"], it["user"], it["request_bytes"], it["limit_bytes"]) for it in events]
    assert found == [("would-refuse", f"user{ANA}", 64 * MIB, 2 * GIB)] * 2
    report = lab.shell("cuota report").ok().stdout.partition("would have refused:")[2]
    assert report.splitlines()[2].split() == [f"user{ANA}", "2", "64", "MiB", "2", "GiB"]
    anas = f'{{group="@user{ANA}"}}'
    prometheus.wait_for(f"cuota_group_would_refuse_total{anas}", 2)
    prometheus.wait_for(f"cuota_group_would_refuse_largest_bytes{anas}", 64 * MIB)
    prometheus.wait_for(f"cuota_group_would_refuse_limit_bytes{anas}", 2 * GIB)
    prometheus.wait_for('cuota_group_refusals_total{group="/"}', 0)

    # From now on they are enforced, and monitors still see the whole device.
    lab.shell("cuota setup --enforce").ok()
    greedy.communicate()
    assert held(lab.start("hold 2112", ANA)) == 1984
    used, total = map(int, lab.shell("watch").ok().stdout.split())
    assert (used // 64 * 64, total) == (2048 + 576 + 1600 + 640, 8192)
    prometheus.wait_for('ALERTS{alertname="CuotaRefusals",alertstate="firing"}', 1)

    # A reservation has been forgotten.
    idle = f'ALERTS{{alertname="CuotaIdleReservation",group="@user{BO}/sweep"}}'
    prometheus.wait_for(idle, 1)
    prometheus.wait_for("cuota_device_unused_reserved_bytes", GIB)
    lab.shell(f"cuota group remove @user{BO}/sweep").ok()
    prometheus.wait_for("cuota_device_unused_reserved_bytes", 0)
    prometheus.wait_for(idle)

    # Urgent work needs more than is left. Nobody is killed for it.
    prometheus.wait_for("ceil(cuota_device_available_bytes / 2^26) * 64", 3328)
    freed = lab.shell("cuota free 0 --need 4608MiB").ok().stdout
    assert f"user user{ANA}) holds 2 GiB" in freed
    prometheus.wait_for("cuota_device_available_bytes >= bool 4608 * 2^20", 1)
    prometheus.wait_for(f'cuota_process_suspended{{user="user{CY}"}}', 1)
    lab.write(
        "/etc/cuota/config.toml", '[users.default]\nmax = "25%"\n[users.root]\nmax = "100%"\n'
    )
    assert held(lab.start("cuota run --reserve 4608MiB -- hold")) == 4608 - 64
    prometheus.wait_for("cuota_jobs_running", 1)
    prometheus.wait_for("count(cuota_process_held_bytes)", 6)

    # Every panel of the dashboard has had something to show.
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    machines = dashboard["templating"]["list"][1]
    queries.append(machines["query"].removeprefix("label_values(").partition(",")[0])
    for query in queries:
        assert prometheus.so_far(query.replace("$instance", machines["allValue"])), query
