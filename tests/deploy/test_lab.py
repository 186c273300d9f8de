"""Two users' jobs on a server that they share."""

import json

from cli.recipes import commands
from deploy.sandbox import ANA, BO, held, wait_until


def states(sandbox):
    listed = json.loads(sandbox.shell("cuota jobs --all --json", BO).ok().stdout)["jobs"]
    return {job["id"]: (job["state"], job["place"]) for job in listed}


def test_the_recipe_for_a_labs_server_runs_as_written(sandbox):
    sandbox.write("/usr/local/bin/sudo", '#!/bin/sh\nexec "$@"\n', 0o755)
    sandbox.shell(commands("Share a lab's server")).ok()
    assert held(sandbox.shell("hold 8192", ANA)) == 4096 - 64
    (row,) = json.loads(sandbox.shell("cuota report --json", BO).ok().stdout)["rows"]
    assert (row["key"], row["peak_bytes"]) == (f"user{ANA}", 4 << 30)


def test_a_priority_passes_no_other_user_and_a_job_is_its_own_users(sandbox):
    sandbox.shell("cuota setup --state-only").ok()
    submit = "cd; TOKEN=s3cret-$(id -u) cuota run --detach --reserve 8G --device 0 {}"
    submit += " sh -c 'printenv TOKEN; sleep 600'"
    for user, flags in [(ANA, ""), (ANA, ""), (BO, ""), (ANA, "--priority 9")]:
        sandbox.shell(submit.format(flags), user).ok()
        wait_until(lambda: "s3cret" in sandbox.shell("cuota logs 1", ANA).stdout)
    ana = f"@user{ANA}"
    waiting = {"1": ("waiting", 1), f"{ana}/3": ("waiting", 2), f"{ana}/2": ("waiting", 3)}
    assert states(sandbox) == {f"{ana}/1": ("running", None), **waiting}
    for command in ("logs", "rerun", "cancel"):
        assert sandbox.shell(f"cuota {command} {ana}/1", BO).status == 1
    assert sandbox.shell(f"grep -rls s3cret-{ANA} /var/tmp /var/lib/cuota", BO).stdout == ""
    # The state folder is mounted into containers.
    assert sandbox.shell("grep -rls s3cret /var/lib/cuota").stdout == ""
    sandbox.shell(f"cuota cancel {ana}/1").ok()
    wait_until(lambda: states(sandbox)["1"][0] == "running")
    sandbox.shell("cuota cancel --all", BO).ok()
    wait_until(lambda: states(sandbox)[f"{ana}/3"][0] == "running")
    assert states(sandbox)[f"{ana}/1"][0] == "cancelled"
