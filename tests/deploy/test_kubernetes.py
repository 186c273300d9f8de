"""The Dockerfile and the manifests. Docker stands in for the kubelet and HAMi's plugin."""

import json
import shutil
import subprocess
import sys
import uuid

import pytest

from deploy.engine import docker, require_docker, unique
from deploy.sandbox import first_line, held
from deploy.tools import from_pypi
from harness.machine import ROOT
from harness.waiting import eventually

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(3600)]

MANIFESTS = ROOT / "packaging/kubernetes"
FIRST_GPU = "GPU-a051c0da-0000-4000-8000-000000000000"


def python(program, *arguments):
    packages = {"PYTHONPATH": from_pypi("kubernetes-validate==1.37.0")}
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, env=packages, capture_output=True, text=True)


def pod_of(manifest):
    as_json = "import json, sys, yaml; print(json.dumps(yaml.safe_load(open(sys.argv[1]))))"
    spec = json.loads(python(as_json, MANIFESTS / manifest).stdout)["spec"]
    return spec.get("template", {"spec": spec})["spec"]


def test_the_manifests_fit_kubernetes_schema(tmp_path):
    def validate(*files):
        program = "import sys, kubernetes_validate.__main__ as tool; sys.exit(tool.main())"
        return python(program, "--strict", *files)

    manifests = list(MANIFESTS.glob("*.yaml"))
    checked = validate(*manifests)
    assert (
        checked.returncode == 0
        and checked.stdout.count("passed for resource") == len(manifests) == 3
    ), checked
    misspelt = tmp_path / "misspelt.yaml"
    misspelt.write_text((MANIFESTS / "node.yaml").read_text().replace("hostPID", "hostPid"))
    assert validate(misspelt).returncode != 0


@pytest.fixture(scope="module")
def built(image, dist, tmp_path_factory):
    require_docker()
    name, context = unique("built"), tmp_path_factory.mktemp("context")
    shutil.copy(dist(".tar.gz"), context)
    stages = {
        f"{name}-unpacked": ["--target=unpacked"],
        f"{name}-node": ["--target=node"],
        name: [],
    }
    # Every stage gets a name, so that it can be removed.
    for tag, flags in stages.items():
        dockerfile = ["--file", MANIFESTS / "Dockerfile", f"--build-arg=BASE={image}"]
        docker("build", "--network=none", *dockerfile, *flags, "--tag", tag, context)
    yield name
    docker("rmi", *reversed(stages))


class Node:
    """Its files are in a folder of the test's."""

    def __init__(self, engine):
        self.engine, self.root = engine, engine.machine.folder / "node"

    def path(self, path, kind="DirectoryOrCreate"):
        found = self.root / path.lstrip("/")
        if kind == "DirectoryOrCreate":
            found.mkdir(parents=True, exist_ok=True)
        assert found.is_file() if kind == "File" else found.is_dir()
        return found

    def start(self, pod, container, image, *command, flags=()):
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        words = [f"--env={it['name']}={it['value']}" for it in container.get("env", [])]
        for mount in container["volumeMounts"]:
            host = volumes[mount["name"]].get(
                "hostPath", {"path": unique("empty"), "type": "DirectoryOrCreate"}
            )
            access = "ro" if mount.get("readOnly") else "rw"
            words.append(f"-v{self.path(host['path'], host['type'])}:{mount['mountPath']}:{access}")
        security = container.get("securityContext", {})
        words += ["--read-only"] * security.get("readOnlyRootFilesystem", False)
        words += [f"--cap-add={name}" for name in security.get("capabilities", {}).get("add", [])]
        words += ["--pid=host"] * pod.get("hostPID", False)
        if "resources" in container:
            words += self.from_hami(container)
        return self.engine.run([*words, *flags], image, *(command or container["command"]))

    def from_hami(self, container):
        """What `Allocate` adds in plugin/server.go of HAMi 4707fb02, with its chart's paths."""
        assert {"name": "CUDA_DISABLE_CONTROL", "value": "true"} in container["env"]
        mib = container["resources"]["limits"]["nvidia.com/gpumem"]
        variables = {
            "NVIDIA_VISIBLE_DEVICES": FIRST_GPU,
            "CUDA_DEVICE_MEMORY_LIMIT_0": f"{mib}m",
            "CUDA_DEVICE_SM_LIMIT": 0,
            "CUDA_DEVICE_MEMORY_SHARED_CACHE": f"/usr/local/vgpu/{uuid.uuid4()}.cache",
        }
        own = self.path(f"/usr/local/vgpu/containers/{uuid.uuid4()}_{container['name']}")
        lock, library = self.path("/tmp/vgpulock"), self.path("/usr/local/vgpu") / "libvgpu.so"
        # Nothing loads HAMi's library, since that variable leaves /etc/ld.so.preload unmounted.
        library.touch()
        for folder in (own, lock):
            folder.chmod(0o777)
        mounts = [
            f"{library}:/usr/local/vgpu/libvgpu.so:ro",
            f"{own}:/usr/local/vgpu",
            f"{lock}:/tmp/vgpulock",
        ]
        return [f"--env={name}={value}" for name, value in variables.items()] + [
            f"-v{it}" for it in mounts
        ]


def test_an_image_from_the_dockerfile_is_held_to_hamis_limit(engine, built):
    node, pod = Node(engine), pod_of("pod.yaml")
    [container] = pod["containers"]
    assert (
        first_line(node.start(pod, container, built, "hold", flags=["--read-only"])) == "4032 4096"
    )
    doctor = node.start(pod, container, built)
    assert "was refused" in doctor.communicate()[0] and doctor.returncode == 0


def test_the_node_limits_unchanged_images_and_sees_all_its_pods(engine, built, image):
    node, daemon, pod = Node(engine), pod_of("node.yaml"), pod_of("pod-from-node.yaml")
    for _ in ("installed", "restarted"):
        install = node.start(daemon, *daemon["initContainers"], f"{built}-node")
        assert (install.communicate()[1], install.returncode) == ("", 0)
    name = unique("daemon")
    metrics = node.start(daemon, *daemon["containers"], f"{built}-node", flags=[f"--name={name}"])
    assert "serving" in metrics.stderr.readline()

    def start(host_name, user, *command):
        flags = [f"--hostname={host_name}", f"--user={user}", "--read-only", "--cap-drop=ALL"]
        return node.start(pod, *pod["containers"], image, *command, flags=flags)

    assert first_line(start("monitor", 0, "watch")) == "0 4096"
    assert first_line(start("trainer-a", 0, "hold")) == "4032 4096"
    assert held(start("trainer-b", 4321, "hold", 1024)) == 1024

    def pods():
        status = json.loads(docker("exec", name, "cuota", "status", "--json"))
        assert status["problems"] == [] and all(it["pid"] for it in status["processes"])
        return {it["container"]: it["held_bytes"] >> 20 for it in status["processes"]}

    eventually(lambda: pods() == {"trainer-a": 4096, "trainer-b": 1088})
    assert 'container="trainer-b"' in docker("exec", name, "cuota", "metrics")
