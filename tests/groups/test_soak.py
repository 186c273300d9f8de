"""Kills and stops busy members of nested groups, checking the simulator's true usage."""

import random
import time

import pytest

from harness.machine import MODES

LIMITS = {"lab": 700, "lab/a": 400, "lab/b": 400, "lab/a/x": 240, "lab/a/y": 240}
LEAVES = ["lab/a/x", "lab/a/y", "lab/a", "lab/b", "lab/b/z"]

# Device N is used only inside the Nth group, so its true peak is that group's at every instant.
GROUPS = list(LIMITS)


def is_inside(leaf, group):
    return f"{leaf}/".startswith(f"{group}/")


class Soak:
    def __init__(self, lab, size, seed):
        self.lab, self.rng = lab, random.Random(seed)
        self.limits = {group: limit * size // 256 * 2 for group, limit in LIMITS.items()}
        lab.machine.env.update(CUSIM_DEVICES=",".join(["8GiB"] * len(GROUPS)), CUOTA_QUIET=1)
        lab.configure("".join(f'[groups."{g}"]\nmax = "{n}M"\n' for g, n in self.limits.items()))
        self.watcher = lab.watcher()
        self.leaves = [LEAVES[index % len(LEAVES)] for index in range(size)]
        self.members = [self.start(leaf) for leaf in self.leaves]
        self.stopped = []

    def start(self, leaf):
        """It is not waited for, so that it can be hit while it joins."""
        member = self.lab.launch(CUOTA_GROUP=leaf, **self.rng.choice(list(MODES.values())))
        devices = [str(index) for index, group in enumerate(GROUPS) if is_inside(leaf, group)]
        member.tell(f"start\nchurn {self.rng.randrange(1 << 30)} {' '.join(devices)}")
        return member

    def strike(self):
        index = self.rng.randrange(len(self.members))
        if self.rng.random() < 0.5:
            assert self.members[index].kill() == ""
            self.members[index] = self.start(self.leaves[index])
        else:
            self.members[index].stop()
            self.stopped.append(self.members[index])
        if len(self.stopped) > self.rng.randrange(4):
            self.stopped.pop(0).resume()
        time.sleep(self.rng.random() * 0.1)

    def check_every_group_on_every_device(self):
        for member in self.members:
            member.stop()
        pids = " ".join(str(member.process.pid) for member in self.members)
        for device in range(len(GROUPS)):
            uses = [int(use) for use in self.watcher.ask(f"true_use {device} {pids}").split()]
            for group, limit in self.limits.items():
                inside = [use for use, leaf in zip(uses, self.leaves) if is_inside(leaf, group)]
                assert sum(inside) <= limit, (group, device)
        for member in self.members:
            member.resume()


@pytest.mark.crowd
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "size, strikes", [(16, 120), pytest.param(64, 1000, marks=pytest.mark.slow)]
)
def test_kills_and_stops_never_break_a_limit_hang_anybody_or_leak(lab, size, strikes):
    soak = Soak(lab, size, seed=strikes)
    for strike in range(1, strikes + 1):
        soak.strike()
        if strike % 20 == 0:
            soak.check_every_group_on_every_device()

    for member in soak.members:
        member.resume()
        member.tell("progress")
    for member in soak.members:
        assert [member.reply() for _ in range(3)] == ["ok"] * 3
        assert member.kill() == ""

    for device, (group, limit) in enumerate(soak.limits.items()):
        peak = int(soak.watcher.ask(f"true_peak {device}"))
        print(f"{group}: true peak {peak} of {limit} MiB")
        assert limit - 24 < peak <= limit, "the limit should have been reached, and held"
        last = lab.member(CUOTA_GROUP=group).run(f"use {device}")
        assert last.ask("info") == f"{limit} {limit}"
        last.kill()
