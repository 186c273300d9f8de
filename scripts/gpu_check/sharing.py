"""The section in which programs are checkpointed, take turns and overflow to the host."""

from __future__ import annotations

import json
import threading

from gpu_check import moving
from gpu_check.driver import PROGRAMS
from gpu_check.session import Session
from harness.machine import COMMAND, MIB, MODES, Machine
from harness.turns import Taker, time_switch, time_work


def check_sharing(session: Session) -> None:
    _check_turns(session)
    session.say("The same training in the default pool, suspended by the driver's checkpoint.")
    moving.check_programs(session, {**MODES["native"], "CUOTA_LOG": "1"})
    session.say("The C cases under `checkpoint` and `turns` have every allocator, and swap.")


def _start_pair(machine: Machine, mib: int) -> list[Taker]:
    """Two turn-takers under a limit that has no room for half of one."""
    first = Taker(machine, PROGRAMS / "tools/turns", mib, CUOTA_GROUP="pair")
    [process] = json.loads(machine.run([COMMAND, "status", "--json"], False).stdout)["processes"]
    limit = 2 * process["held_bytes"] - mib * MIB // 2
    machine.run([COMMAND, "group", "set", "pair", "--max", limit], False).ok()
    return [first, Taker(machine, PROGRAMS / "tools/turns", mib, CUOTA_GROUP="pair")]


def _check_turns(session: Session) -> None:
    mib, kernels = (32, 20) if session.simulated else (4096, 500)
    with session.machine() as machine:
        # Reading a turn-taker's answer has no deadline of its own.
        deadline = threading.Timer(session.time_left(120), machine.kill_all)
        deadline.start()
        try:
            pair = _start_pair(machine, mib)
            switch = time_switch(machine, pair, mib, rounds=1 if session.quick else 2)
            together_ns, in_series_ns = time_work(pair, kernels)
        except RuntimeError as error:
            session.fail("taking turns", error)
            return
        finally:
            deadline.cancel()
    session.say(
        f"Two turn-takers of {mib} MiB. A switch moves {switch.moved_mib:.0f} MiB each way."
    )
    rows = [
        ("A switch / a one-way copy", switch.ns, switch.copy_ns, "At most 1.3"),
        ("Both one after the other / at once", in_series_ns, together_ns, "At least 0.9"),
    ]
    session.table(
        ["Measure", "Milliseconds", "Ratio", "Aim"],
        [[name, f"{a / 1e6:.0f} / {b / 1e6:.0f}", f"{a / b:.2f}", aim] for name, a, b, aim in rows],
    )
