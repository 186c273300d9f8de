import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from deploy import engine as containers
from deploy.lab import GPU, Lab
from deploy.sandbox import SIMULATED, Sandbox, require_namespaces
from harness.machine import ROOT, SIMULATOR


@pytest.fixture(scope="session")
def hold(tmp_path_factory):
    program = tmp_path_factory.mktemp("programs") / "hold"
    source = ["-I", os.environ["CUDA_INCLUDE_DIR"], Path(__file__).with_name("hold.c")]
    # A setuid program has no LD_LIBRARY_PATH.
    driver = ["-L", SIMULATOR, "-lcuda", f"-Wl,-rpath,{SIMULATED}"]
    subprocess.run(["cc", *source, "-o", program, *driver], check=True)
    return program


@pytest.fixture(scope="session")
def watch(tmp_path_factory):
    program = tmp_path_factory.mktemp("programs") / "watch"
    nvml = ["-L", SIMULATOR, "-lnvidia-ml", f"-Wl,-rpath,{SIMULATED}"]
    subprocess.run(["cc", Path(__file__).with_name("watch.c"), "-o", program, *nvml], check=True)
    return program


@pytest.fixture
def lab(hold, watch):
    require_namespaces()
    with Lab(hold, watch) as fresh:
        yield fresh


@pytest.fixture(scope="session")
def image_files(tmp_path_factory, hold, watch):
    root = tmp_path_factory.mktemp("image")
    containers.lay_out(root, [hold, watch])
    containers.add_this_system(root)
    return root


@pytest.fixture(scope="session")
def image(image_files):
    """A Docker image with `hold`, `watch` and the simulated driver, and without cuota."""
    containers.require_docker()
    name = containers.import_image(image_files)
    yield name
    containers.docker("rmi", name)


@pytest.fixture
def engine(machine):
    containers.require_docker()
    with contextlib.closing(containers.Engine(machine, machine.folder / "sim")) as fresh:
        yield fresh


@pytest.fixture
def labs_engine(lab):
    containers.require_docker()
    with contextlib.closing(containers.Engine(lab, lab.outside[GPU])) as fresh:
        yield fresh


@pytest.fixture
def sandbox(hold):
    require_namespaces()
    with Sandbox(hold) as fresh:
        yield fresh


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """Runs scripts/dist, and returns a function that finds a file by how its name ends."""
    # Tests in several processes would otherwise rewrite the files under each other.
    folder = tmp_path_factory.mktemp("dist")
    make = 'scripts/dist && cp -p target/dist/* "$0"'
    subprocess.run(["flock", "target/dist.lock", "sh", "-c", make, folder], cwd=ROOT, check=True)
    architecture = os.uname().machine
    debian = {"x86_64": "amd64", "aarch64": "arm64"}[architecture]

    def find(ending):
        files = folder.glob(f"*{debian if ending == '.deb' else architecture}*{ending}")
        return max(files, key=os.path.getmtime)

    return find
