"""A container's /var/tmp is on overlayfs, where a mapping does not keep a file's lock."""

import os
import subprocess
import sys

import pytest

from harness.waiting import eventually

GROUP = {"CUOTA_GROUP": "lab", "CUOTA_GROUP_MAX": "100MiB"}
# The child outlives its parent, with every descriptor that it inherited.
FORKS_AND_WAITS = """
import ctypes, os, sys
cuda, context, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
result = cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(70 << 20))
if os.fork() == 0:
    print(result, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def on_overlay(lab, tmp_path):
    """The command that runs a program in a mount namespace whose state folder is on an overlay."""
    if os.geteuid() != 0:
        pytest.skip("mounting needs root")
    layers = "lowerdir=lower,upperdir=upper,workdir=work"
    script = (
        "mount -t tmpfs none . && cd $PWD && mkdir lower upper work merged && "
        f"mount -t overlay none -o {layers} merged && echo ready && read end"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["unshare", "-m", "sh", "-c", script], cwd=tmp_path, **pipes) as keeper:
        if keeper.stdout.readline() != "ready\n":
            pytest.skip("overlayfs cannot be mounted here")
        lab.machine.env.update(CUOTA_STATE_DIR=tmp_path / "merged/state")
        yield ["nsenter", f"--mount=/proc/{keeper.pid}/ns/mnt"]


def test_a_group_limit_holds_and_a_dead_members_child_keeps_nothing(lab, on_overlay):
    holder = lab.machine.spawn([*on_overlay, sys.executable, "-c", FORKS_AND_WAITS], **GROUP)
    assert holder.stdout.readline() == "0\n"
    other = lab.launch(on_overlay, **GROUP).run("start")
    assert other.ask("alloc 70") == "refused"
    holder.kill()
    eventually(lambda: other.ask("alloc 70") == "ok")
