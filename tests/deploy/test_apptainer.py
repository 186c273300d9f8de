"""`cuota apptainer-args` with a real Apptainer, run by a user who has no special rights."""

import shutil

import pytest

from deploy.lab import GPU
from deploy.sandbox import ANA, SIMULATED, first_line, held
from deploy.tools import from_conda_forge

pytestmark = pytest.mark.frameworks


@pytest.mark.parametrize(
    ("setup", "flags"),
    [("true", ""), ("cuota setup --state-only", "--containall")],
    ids=["private", "shared"],
)
def test_two_containers_share_a_limit_on_the_hosts_ledger(lab, image_files, setup, flags):
    prefix = from_conda_forge("apptainer=1.4.5")
    if lab.shell(f"unshare --map-root-user {prefix}/bin/apptainer version", ANA).status != 0:
        pytest.skip("other users cannot make a user namespace, or cannot reach target/tools")
    shutil.copytree(image_files, lab.path("/var/tmp/image"))
    lab.shell(f"chmod 755 /var/tmp/image; {setup}").ok()
    # These stand in for --nv.
    gpu = f"--bind {GPU} --env CUSIM_DIR={GPU} --env CUSIM_DEVICES=8GiB"
    gpu += f" --env LD_LIBRARY_PATH={SIMULATED}"
    # The simulated NVML merges containers that happen to have the same PID.
    gpu += " --env CUOTA_CONTEXT_SIZE=64MiB"

    def start(name, command):
        helper = f"cuota apptainer-args --name {name} --group pair --max 2GiB,0=1GiB"
        apptainer = f"PATH=$PATH:{prefix}/bin apptainer exec {flags} {gpu}"
        return lab.start(f"cd /; {apptainer} $({helper}) /var/tmp/image {command}", ANA)

    first = start("first", "hold 512")
    assert first_line(first) == "512 1024"
    assert held(start("second", "hold")) == 384
    containers = lab.shell("cuota status", ANA).ok().stdout.partition("Containers")[2]
    assert "first" in containers and "second" in containers
    first.communicate()
    assert held(start("third", "hold")) == 512
