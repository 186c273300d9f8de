"""Docker, with images that are made from local files, since the tests may have no registry."""

from __future__ import annotations

import re
import shutil
import subprocess
import uuid
from collections.abc import Sequence
from pathlib import Path

import pytest

from deploy.sandbox import SIMULATED
from harness.machine import SIMULATOR, Machine

TOOLS = ["sh", "cat", "sleep", "mkdir", "uname", "tar", "gzip"]


def docker(*arguments: object) -> str:
    done = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def require_docker() -> None:
    if not shutil.which("docker") or subprocess.run("docker info >&- 2>&-", shell=True).returncode:
        pytest.skip("needs a Docker engine")


def unique(name: str) -> str:
    return f"cuota-test-{name}-{uuid.uuid4().hex[:8]}"


def install(file: Path | str, root: Path, place: str) -> None:
    target = root / place.lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(file, target)


def lay_out(root: Path, programs: Sequence[Path], simulator: Path = SIMULATOR) -> None:
    """Puts the programs and the simulated driver in an image's files. cuota is not among them."""
    for folder in ("etc", "tmp", "var/tmp", "proc", "sys", "dev"):
        (root / folder).mkdir(parents=True)
    for program in programs:
        install(program, root, f"/bin/{program.name}")
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        install(simulator / name, root, f"{SIMULATED}/{name}")


def add_this_system(root: Path) -> None:
    """Adds a few tools, and this machine's C library."""
    tools = [shutil.which(name) or name for name in TOOLS]
    for tool in tools:
        install(tool, root, f"/bin/{Path(tool).name}")
    needs = subprocess.check_output(["ldd", *tools, SIMULATOR / "libcuda.so.1"], text=True)
    libraries = {Path(path) for path in re.findall(r"\s(/\S+) \(0x", needs)}
    # Programs that were linked against an older C library name its parts.
    libc = next(path for path in libraries if path.name == "libc.so.6")
    libraries |= {libc.with_name(name) for name in ("libm.so.6", "libdl.so.2", "libpthread.so.0")}
    for library in libraries:
        install(library, root, str(library))


def import_image(root: Path) -> str:
    name, archive = unique("image"), root.with_suffix(".tar")
    root.chmod(0o755)
    subprocess.run(["tar", "-C", root, "-cf", archive, "."], check=True)
    docker("import", "--change", f"ENV LD_LIBRARY_PATH={SIMULATED}", archive, name)
    return name


class Engine:
    """Starts containers on the simulated GPUs of `machine`, and removes them when it is closed."""

    def __init__(self, machine: Machine, gpu: Path) -> None:
        gpu.chmod(0o777)
        self.machine, self.label = machine, unique("run")
        # These stand in for --gpus all.
        self.gpu, devices = gpu, machine.env.get("CUSIM_DEVICES", "8GiB,8GiB")
        self.variables = {"CUSIM_DIR": "/gpu", "CUSIM_DEVICES": devices}
        # The simulated NVML merges containers that have the same PID, so that their contexts may
        # have to be estimated.
        self.variables["CUOTA_CONTEXT_SIZE"] = "64MiB"

    def run(self, flags: Sequence[object], image: str, *command: object) -> subprocess.Popen[str]:
        own = ["--interactive", "--network=none", f"--label={self.label}", f"-v{self.gpu}:/gpu"]
        own += [f"--env={name}={value}" for name, value in self.variables.items()]
        return self.client("docker", "run", *own, *flags, image, *command)

    def client(self, *command: object) -> subprocess.Popen[str]:
        """Runs a client of the engine on the real machine, even if `machine` is a sandbox."""
        return Machine.spawn(self.machine, command, shim=False)

    def close(self) -> None:
        if containers := docker("ps", "--all", "--quiet", f"--filter=label={self.label}").split():
            docker("rm", "--force", *containers)
