"""Runs the commands of the README and of docs/recipes.md as they are written."""

import json
import os
import re
import sys

import pytest

from cli.recipes import TASKS, commands, write_programs
from cli.support import CONTEXT
from harness.machine import GIB, MIB, RELEASE, ROOT
from harness.waiting import eventually


@pytest.fixture
def follow(machine, jobs):
    """Runs a recipe in a folder that has its programs."""
    write_programs(machine.folder)
    (machine.folder / "python").symlink_to(sys.executable)
    machine.env.update(
        CUSIM_DEVICES="24GiB", PATH=f"{machine.folder}:{RELEASE}:{os.environ['PATH']}"
    )

    def run(task):
        script = f"cd {machine.folder}\n{commands(task)}"
        return machine.run(["bash", "-eo", "pipefail", "-c", script], shim=False).ok()

    return run


def test_the_readme_opens_with_the_recipes_own_commands():
    readme = (ROOT / "README.md").read_text()
    shown = re.findall(r"^\*\*\[(.*?)\]\(docs/recipes.*?```sh\n(.*?)```", readme, re.M | re.S)
    assert [task for task, _ in shown] == TASKS
    for task, block in shown:
        assert block in commands(task)


def test_limit_a_job(follow, jobs, machine):
    said = follow("Limit a job").stderr
    assert (
        f"would fit in --max {4096 + CONTEXT}MiB" in said and "--reserve auto is 4.47 GiB" in said
    )
    assert jobs.states() == ["done"] * 4
    (device,) = json.loads((machine.folder / "gpu.json").read_text())["job"]["devices"]
    assert (device["limit_bytes"], device["peak_bytes"]) == (8 * GIB, (4096 + CONTEXT) * MIB)


def test_run_a_sweep(follow, jobs):
    shown = follow("Run a sweep").stdout
    assert "trained with --lr 1e-4" in shown and re.search(r"^sweep +3 ", shown, re.M)
    assert jobs.states() == ["done"] * 3


def test_keep_several_models_on_one_gpu(follow, jobs, machine):
    # Either model takes most of this device.
    machine.env["CUSIM_DEVICES"] = "512MiB"
    follow("Keep several models on one GPU")
    assert [jobs.first_line(model) for model in ("chat", "code")] == ["loaded"] * 2
    for model in ("chat", "code"):
        (machine.folder / f"{model}.requests").write_text("hello")
        eventually(lambda model=model: jobs.logs(model) == "loaded\nok\n")
    assert [(job["state"], job["refusals"]) for job in jobs.all().values()] == [("running", 0)] * 2
