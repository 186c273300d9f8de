"""Several programs under the shim, inside one limit."""

import os
import shutil
import subprocess
import time

import pytest

from harness.waiting import eventually

GROUP = {"CUOTA_GROUP": "lab", "CUOTA_GROUP_MAX": "100MiB"}


def test_of_members_racing_for_the_last_bytes_one_wins_and_the_rest_are_refused(lab, mode):
    members = [lab.member(**GROUP, CUOTA_QUIET=1) for _ in range(4)]
    for _ in range(30):
        for member in members:
            member.tell("alloc 60")
        replies = [member.reply() for member in members]
        assert sorted(replies) == ["ok", "refused", "refused", "refused"]
        members[replies.index("ok")].run("free")
    # A winner may take its room while the last one is still giving its cache back, page by page.
    assert 60 <= int(lab.watcher().ask("true_peak 0")) <= 100


def test_a_refusal_names_the_group_and_the_neighbour_and_is_kept_for_later(lab):
    neighbour = lab.member(**GROUP).run("alloc 70")
    refused = lab.member(CUOTA_GROUP="lab/new")
    assert (refused.ask("info"), refused.ask("alloc 40")) == ("30 100", "refused")
    [line] = refused.kill().splitlines()
    assert 'group "lab"' in line and f"pid {neighbour.process.pid}, group lab) holds 70 MiB" in line
    assert 'group "lab"' in lab.cuota("events")


@pytest.mark.parametrize("bound", [GROUP, {"CUSIM_DEVICES": "100MiB"}], ids=["group", "device"])
def test_an_idle_members_cache_yields_to_a_neighbour(lab, bound):
    idle = lab.member(**bound, CUOTA_IDLE_TRIM="never").run("alloc 40", "free")
    watcher = lab.launch(shim=False, **bound)
    assert watcher.ask(f"true_use 0 {idle.process.pid}") == "40"
    needy = lab.member(**bound)
    assert needy.ask("alloc 90") == "ok"
    assert watcher.ask(f"true_use 0 {idle.process.pid}") == "0"


def test_a_stopped_member_keeps_its_share_and_a_killed_one_gives_it_back(lab, mode):
    victim, other = lab.member(**GROUP).run("alloc 70"), lab.member(**GROUP)
    victim.stop()
    assert [other.ask("alloc 40"), other.ask("alloc 10")] == ["refused", "ok"]
    victim.kill()
    assert other.ask("info") == "90 100"
    other.run("alloc 90")


def test_a_child_forked_while_threads_allocate_leaves_its_parents_account_alone(lab, mode):
    parent = lab.member(**GROUP, CUOTA_QUIET=1).run("alloc 70", "hurry", "churn 1 0", "churn 2 0")
    other = lab.member(**GROUP)
    for _ in range(30):
        parent.run("fork", "progress")
    assert other.ask("alloc 32") == "refused"


def test_a_running_jobs_limit_can_be_raised_and_lowered(lab):
    job = lab.member(**GROUP, CUOTA_IDLE_TRIM="never").run("alloc 20", "write 7")
    assert job.ask("alloc 200") == "refused"
    lab.cuota("group", "set", "lab", "--max", "1GiB")
    # For a second after a refusal the pressure is at its highest, and no cache is kept.
    time.sleep(1.2)
    job.run("alloc 200", "free")
    watcher, own_use = lab.watcher(), f"true_use 0 {job.process.pid}"
    assert watcher.ask(own_use) == "220"
    lab.cuota("group", "set", "lab", "--max", "10MiB")
    eventually(lambda: watcher.ask(own_use) == "20")
    assert [job.ask(order) for order in ["read", "info", "alloc 2"]] == ["7", "0 10", "refused"]


@pytest.mark.crowd
def test_300_processes_create_their_contexts_at_the_same_time(lab):
    lab.machine.env.update(CUSIM_DEVICES="80GiB", CUSIM_CONTEXT_COST="64MiB", CUSIM_CONTEXT_MS=300)
    lab.machine.env.update(CUOTA_GROUP="lab", CUOTA_GROUP_MAX="64GiB", CUOTA_CONTEXT_SIZE=None)
    # One context outlasts the test, so any taking of turns would hold up all the rest.
    stuck, watcher = lab.launch(CUSIM_CONTEXT_MS=2_000_000), lab.watcher()
    stuck.tell("start")
    eventually(lambda: "member.py" in lab.cuota("status"))
    members = [lab.launch() for _ in range(300)]
    for member in members:
        member.tell("start")
    assert {member.reply() for member in members} == {"ok"}
    stuck.kill()
    # Not the peak, which includes the test allocations by which a process finds its NVML entry.
    pids = " ".join(str(member.process.pid) for member in members)
    assert watcher.ask(f"true_use 0 {pids}").split() == ["64"] * 300
    eventually(lambda: members[0].ask("info") == f"{65536 - 300 * 64} 65536")


def test_members_go_on_and_share_again_when_the_state_is_deleted(lab):
    first = lab.member(**GROUP).run("alloc 70")
    deleted = lab.machine.state_dir.rename(lab.machine.folder / "deleted")
    # The member may just be making a file in it.
    eventually(lambda: shutil.rmtree(deleted, ignore_errors=True) or not deleted.exists())
    second = lab.member(CUOTA_GROUP="lab")
    eventually(lambda: second.ask("info") == "30 100")
    first.run("alloc 30")
    assert second.ask("alloc 2") == "refused"


def test_the_users_file_applies_when_the_variables_are_lost(lab):
    lab.configure('[commands."member.py"]\ngroup = "lab"\n[groups.lab]\nmax = "100MiB"\n')
    lab.member().run("alloc 70")
    assert lab.member().ask("info") == "30 100"


def in_mount_namespace(script):
    """A wrapper that runs `script`, and then the program, with mounts of their own."""
    unshare = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    wrapper = [*unshare, "sh", "-ec", f'{script}\nexec "$@"', "sh"]
    probe = [*unshare, "mount", "-t", "tmpfs", "none", "/etc"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("cannot make a mount namespace")
    return wrapper


def test_the_machines_file_cannot_be_loosened(lab):
    wrapper = in_mount_namespace(
        """mount -t tmpfs none /etc; mount -t tmpfs none /var/lib; mkdir /etc/cuota
        echo "state_dir = '$STATE'" >/etc/cuota/config.toml
        echo "users.default.max = '100M'" >>/etc/cuota/config.toml"""
    )
    loose = {"CUOTA_MAX": "max", "CUOTA_GROUP_MAX": "1G", "STATE": lab.machine.state_dir}
    lab.member(wrapper=wrapper, CUOTA_GROUP="a", **loose).run("alloc 70")
    other = lab.member(wrapper=wrapper, CUOTA_STATE_DIR=lab.machine.folder / "own", **loose)
    assert other.ask("info") == "30 100"


UNUSABLE = {
    "Read-only": 'mount -t tmpfs -o ro,mode=700 none "$CUOTA_STATE_DIR"',
    "No space": """mount -t tmpfs -o size=4k,mode=700 none "$CUOTA_STATE_DIR"
        echo >"$CUOTA_STATE_DIR/filler" """,
    "damaged": """mkdir -p "$CUOTA_STATE_DIR/user-0"
        echo nonsense >"$CUOTA_STATE_DIR/user-0/accounts" """,
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_an_unusable_state_is_a_warning_unless_a_group_limit_applies(lab, cause):
    lab.machine.state_dir.mkdir()
    wrapper = in_mount_namespace(UNUSABLE[cause])
    alone = lab.member(wrapper=wrapper, CUOTA_MAX="100MiB").run("alloc 70")
    assert alone.ask("alloc 40") == "refused"
    grouped = lab.launch(wrapper, **GROUP)
    assert grouped.ask("start").startswith("error")
    for process in [alone, grouped]:
        line = process.kill().splitlines()[0]
        assert cause in line and str(lab.machine.state_dir) in line
