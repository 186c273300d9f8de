"""`cuota docker-args` on a real engine."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from cli.support import Cuota
from deploy.engine import docker, import_image, install, lay_out, unique
from deploy.sandbox import ANA, first_line, held
from deploy.tools import from_conda_forge
from harness.machine import ROOT, SIMULATOR
from harness.waiting import eventually

pytestmark = pytest.mark.frameworks

PAIR = "--group pair --max 1GiB"


@pytest.fixture
def cuota(machine):
    return Cuota(machine)


def arguments(cuota, flags, **variables):
    return cuota(f"docker-args {flags}", **variables).ok().stdout.split()


def holdings(cuota):
    return {it["container"]: it["held_bytes"] >> 20 for it in cuota.status()["processes"]}


def test_two_containers_share_a_limit_under_their_names_through_a_kill_and_a_restart(
    cuota, engine, image
):
    first, second = unique("first"), unique("second")
    assert held(engine.run(arguments(cuota, f"{PAIR} --name {first}"), image, "hold", 512)) == 512
    assert held(engine.run(arguments(cuota, f"{PAIR} --name {second}"), image, "hold")) == 384
    assert holdings(cuota) == {first: 576, second: 448}
    assert first in cuota("status").stdout and f'container="{second}"' in cuota("metrics").stdout
    pids = {int(docker("inspect", "--format={{.State.Pid}}", name)) for name in (first, second)}
    assert {process["pid"] for process in cuota.status()["processes"]} == pids

    docker("kill", first)
    eventually(lambda: holdings(cuota) == {second: 448})
    docker("restart", "--time=0", second)
    eventually(lambda: holdings(cuota) == {second: 1024})
    assert cuota.status()["devices"][0]["used_bytes"] == 1024 << 20


def test_a_monitor_in_a_container_is_shown_its_limit(cuota, engine, image):
    assert first_line(engine.run(arguments(cuota, "--max 1GiB"), image, "watch")) == "0 1024"


def test_a_container_with_no_rights_and_a_read_only_root_is_limited(lab, labs_engine, image):
    lab.shell("cuota setup --state-only").ok()

    def start(starter, user):
        confined = ["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
        flags = [f"--user={user}", *confined, *lab.docker_args("--max 1GiB", starter)]
        return labs_engine.run(flags, image, "hold")

    assert [held(start(*who)) for who in [(0, 0), (ANA, ANA), (ANA, 4321)]] == [960] * 3
    assert [it["user"] for it in lab.status()["processes"]] == ["root", f"user{ANA}", "4321"]
    stdout, stderr = start(ANA, 0).communicate()
    assert stdout == "" and "without capabilities needs --user" in stderr


def test_a_stranger_to_a_private_ledger_is_told_why_and_gets_nothing(cuota, engine, image):
    stranger = engine.run(["--user=4321", *arguments(cuota, "--max 1GiB")], image, "hold")
    stdout, stderr = stranger.communicate()
    assert (stranger.returncode, stdout) == (1, "") and str(cuota.machine.state_dir) in stderr


def test_docker_starts_nothing_when_the_helper_has_failed(cuota, engine, image):
    words = cuota("docker-args --max 1GiB", CUOTA_LIB="/missing").stdout.split()
    stdout, stderr = engine.run(words, image, "hold").communicate()
    assert stdout == "" and "unknown flag" in stderr


def test_compose_services_share_a_limit_through_a_generated_file(cuota, engine, image, tmp_path):
    has_plugin = subprocess.run("docker compose version >&- 2>&-", shell=True).returncode == 0
    compose = (
        ["docker", "compose"]
        if has_plugin
        else [shutil.which("docker-compose") or pytest.skip("needs Compose")]
    )
    service = {
        "image": image,
        "command": ["hold", "256"],
        "stdin_open": True,
        "network_mode": "none",
        "labels": [engine.label],
        "volumes": [f"{engine.gpu}:/gpu"],
        "environment": engine.variables,
    }
    (tmp_path / "compose.yaml").write_text(
        json.dumps({"services": {"web": service, "worker": service}})
    )
    override = cuota(f"docker-args --compose web,worker {PAIR}").ok().stdout
    (tmp_path / "compose.override.yaml").write_text(override)
    subprocess.run([*compose, "-p", unique("app"), "up", "-d"], cwd=tmp_path, check=True)
    eventually(lambda: holdings(cuota) == {"web": 320, "worker": 320})
    assert held(engine.run(arguments(cuota, "--group pair"), image, "hold")) == 1024 - 640 - 64


@pytest.fixture
def old_image(engine, dist, tmp_path):
    """An image with glibc 2.28, made with the linker that scripts/dist has installed."""
    machine = os.uname().machine
    platform = {"x86_64": "64"}.get(machine, machine)
    [glibc] = from_conda_forge(f"sysroot_linux-{platform}=2.28").glob(
        "*-conda-linux-gnu/sysroot/lib64"
    )
    work, target = ROOT / "target/dist-work", f"{machine}-unknown-linux-gnu"
    tools = os.environ | {"PATH": f"{work}/tools/bin:{os.environ['PATH']}"}
    build = (
        f"cargo zigbuild --release --locked --target {target}.2.28 --target-dir {work}/simulator"
    )
    subprocess.run(
        [*build.split(), "-pcuota-sim", "-pcuota-sim-nvml"], cwd=ROOT, env=tools, check=True
    )
    simulator = work / "simulator" / target / SIMULATOR.relative_to(ROOT / "target")
    compiler = (
        f"python -m ziglang cc -target {machine}-linux-gnu.2.28 -I {os.environ['CUDA_INCLUDE_DIR']}"
    )
    files = [Path(__file__).with_name("hold.c"), simulator / "libcuda.so", "-o", tmp_path / "hold"]
    subprocess.run([*compiler.split(), *files], env=tools, check=True)
    root = tmp_path / "root"
    lay_out(root, [tmp_path / "hold"], simulator)
    for library in glibc.glob("*.so.[0-9]"):
        install(library, root, f"/lib64/{library.name}")
    (root / "lib").symlink_to("lib64")
    name = import_image(root)
    yield name
    engine.close()
    docker("rmi", name)


@pytest.mark.timeout(3600)
def test_the_packaged_library_limits_an_image_with_an_older_glibc(
    cuota, engine, old_image, dist, tmp_path
):
    subprocess.run(
        ["tar", "-xf", dist(".tar.gz"), "--strip-components=1", "-C", tmp_path], check=True
    )
    packaged = arguments(cuota, "--max 1GiB", CUOTA_LIB=tmp_path / "lib/libcuota.so")
    assert held(engine.run(packaged, old_image, "hold")) == 960
    # A build from source may need a newer one. Then the program must not run without its limit.
    stdout, stderr = engine.run(arguments(cuota, "--max 1GiB"), old_image, "hold").communicate()
    assert stdout == "960 1024\n" or (stdout == "" and "GLIBC_" in stderr), stdout + stderr
