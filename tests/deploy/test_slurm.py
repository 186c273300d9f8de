"""The task prolog, under a real slurmctld and two slurmd, over the simulator."""

import shutil
import subprocess
import sys

import pytest

from deploy.sandbox import ANA, Sandbox, first_line, held, require_namespaces, wait_until
from harness.clients import FOLDER, report_of
from harness.machine import COMMAND, GIB

PACKAGES = ["slurmctld", "slurmd", "slurm-client"]
SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation=/var/tmp/slurm
SlurmdSpoolDir=/var/tmp/slurm/%n
SlurmctldPidFile=/var/tmp/slurm/controller.pid
SlurmdPidFile=/var/tmp/slurm/%n.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
GresTypes=gpu,shard
NodeName=quarters NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=8 Port=7001 Gres=gpu:2,shard:8
NodeName=eighths NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=8 Port=7002 Gres=gpu:sim:2,shard:16
PartitionName=all Nodes=ALL Default=YES State=UP

TaskProlog=/usr/local/bin/cuota
"""
GRES_CONF = """
NodeName=quarters Name=gpu File=/var/tmp/nvidia[0-1]
NodeName=quarters Name=shard Count=8
NodeName=eighths Name=gpu Type=sim File=/var/tmp/nvidia[0-1]
NodeName=eighths Name=shard Count=16
"""


@pytest.fixture(scope="module")
def cluster(hold):
    require_namespaces()
    if not shutil.which("slurmctld"):
        # In namespaces, so that a daemon which a package starts reaches nothing and ends at once.
        install = ["apt-get", "install", "--yes", "--no-install-recommends", *PACKAGES]
        subprocess.run(["apt-get", "update"], check=True)
        subprocess.run([*install, "--download-only"], check=True)
        subprocess.run(
            ["unshare", "--net", "--pid", "--fork", "--mount-proc", *install], check=True
        )
    with Sandbox(hold) as sandbox:
        sandbox.env["SLURM_CONF"] = "/var/tmp/slurm/slurm.conf"
        sandbox.write("/var/tmp/slurm/slurm.conf", SLURM_CONF)
        sandbox.write("/var/tmp/slurm/gres.conf", GRES_CONF)
        sandbox.shell("mknod /var/tmp/nvidia0 c 1 3; mknod /var/tmp/nvidia1 c 1 3").ok()
        for daemon in ("slurmctld -i", "slurmd -N quarters", "slurmd -N eighths"):
            sandbox.start(f"exec {daemon} -D >>/var/tmp/slurm/log 2>&1")
        wait_until(lambda: sandbox.shell("sinfo -hN -o %T").stdout.split() == ["idle", "idle"])
        yield sandbox


@pytest.mark.slow
def test_a_job_is_refused_at_its_share_while_its_neighbour_finishes(cluster):
    srun = "srun -w quarters --gres=shard"
    announce = "sh -c 'echo $CUDA_VISIBLE_DEVICES; exec \"$@\"' sh"
    neighbour = cluster.start(f"{srun}:3 {announce} hold 5120")
    device = first_line(neighbour)
    assert held(neighbour) == 5120
    client = f"{sys.executable} {FOLDER}/with_cuda_bindings.py {8 * GIB}"
    greedy = cluster.shell(f"{srun}:1 {announce} {client}").ok()
    report = report_of(greedy)
    assert greedy.stdout.split()[0] == device
    assert report["total"] == 2 * GIB and 1.9 * GIB < report["held"] <= 2 * GIB
    assert "CUDA_ERROR_OUT_OF_MEMORY" in report["refusal"] and "slurm/job-" in greedy.stderr
    assert neighbour.communicate()[1] == "" and neighbour.returncode == 0


@pytest.mark.slow
def test_a_users_batch_script_and_its_steps_share_one_limit(cluster):
    script = "sleep 600 | hold 1024 >first & until [ -s first ]; do sleep 0.1; done; "
    script += "srun hold; srun cuota run --group mine hold; touch done"
    submit = f"sbatch -o out -e errors -w quarters --gres=shard:1 --wrap '{script}'"
    cluster.shell(f"cd; {submit}", ANA).ok()
    wait_until(cluster.path(f"/var/home/{ANA}/done").exists)
    got = cluster.shell("cd; cat first out", ANA).ok().stdout.splitlines()
    assert got == ["1024 2048", "896 2048", "896 2048"], cluster.shell("cd; cat errors", ANA)


@pytest.mark.slow
def test_each_node_gives_its_own_share(cluster):
    # Real nodes share no ledger. These two would put their tasks in one group.
    task = "echo $SLURMD_NODENAME $(CUOTA_STATE_DIR=/var/tmp/state-$SLURMD_NODENAME hold 0)"
    outcome = cluster.shell(f"srun -N2 --gres=shard:2 sh -c '{task}'").ok()
    assert sorted(outcome.stdout.splitlines()) == ["eighths 0 2048", "quarters 0 4096"]


@pytest.mark.slow
def test_a_job_with_a_whole_gpu_is_left_alone_though_a_job_with_shards_submitted_it(cluster):
    inherited = "CUOTA_GROUP=slurm/job-999-shards CUOTA_GROUP_MAX=25% SLURM_SHARDS_ON_NODE=1"
    job = "srun --gres=gpu:1 sh -c 'echo \"[$CUOTA_GROUP$CUOTA_GROUP_MAX$LD_PRELOAD]\"'"
    assert cluster.shell(f"{inherited} {job}").ok().stdout == "[]\n"


@pytest.mark.slow
def test_a_task_whose_share_is_unknown_says_so_and_does_not_run(cluster):
    outcome = cluster.shell("PATH=/nowhere /usr/bin/srun --gres=shard:1 /bin/echo ran")
    assert outcome.status != 0 and "ran" not in outcome.stdout.split()
    assert "cuota: the job's share is unknown" in outcome.stdout


def test_unequal_shares_in_a_newer_slurms_report_follow_their_devices(machine, hold):
    scontrol = machine.folder / "scontrol"
    report = "JobId=7 JobName=x\n   Nodes=n CPU_IDs=0 Mem=0 GRES=shard:5(0/4,1/4,0/4,4/8)"
    scontrol.write_text(f"#!/bin/sh\necho '{report}'\n")
    scontrol.chmod(0o755)
    task = {"SLURM_JOB_ID": 7, "SLURMD_NODENAME": "n", "SLURM_SHARDS_ON_NODE": 5}
    # As when cgroups hide the other GPUs, and CUDA numbers these from 0.
    task.update(SLURM_STEP_GPUS="1,3", CUDA_VISIBLE_DEVICES="0,1", PATH=machine.folder)
    lines = machine.run([COMMAND, "slurm-prolog"], False, **task).ok().stdout.splitlines()
    exported = dict(line.removeprefix("export ").split("=", 1) for line in lines)
    got = [held(machine.run([hold, 8192, device], False, **exported)) for device in (0, 1)]
    assert got == [1984, 4032]
