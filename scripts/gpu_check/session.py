"""One run of the check: its clock, its machine, and the report so far."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from harness.clients import Client
from harness.machine import SHIM, SIMULATED_TOOLKIT, Machine, Outcome

NOT_RUN = Outcome(-1, "not run: the time was up", "", timed_out=True)


@dataclass
class Session:
    simulated: bool
    quick: bool
    # The simulator's CUSIM_PROFILE.
    profile: str | None = None
    # Only the C cases whose names match this are run.
    case_pattern: str = ""
    # Called whenever the report has grown.
    on_progress: Callable[[], None] = lambda: None
    # How many programs may use the device at once.
    workers: int = 1
    deadline: float = 0
    lines: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def time_left(self, at_most: float) -> float:
        return max(0, min(at_most, self.deadline - time.monotonic()))

    def run(
        self, command: Sequence[object], shim: bool, timeout: float, **variables: str
    ) -> Outcome:
        timeout = self.time_left(timeout)
        if not timeout:
            return NOT_RUN
        with self.machine() as machine:
            return machine.run(command, shim, timeout, **variables)

    def run_client(
        self, client: Client, shim: bool, *arguments: object, **variables: str
    ) -> Outcome:
        if not self.computes(client):
            variables["LD_PRELOAD"] = f"{SIMULATED_TOOLKIT}:{SHIM if shim else ''}"
        timeout = 600 if self.simulated else 60
        return self.run(client.command(*arguments), shim, timeout, **client.variables, **variables)

    def computes(self, client: Client) -> bool:
        """Whether the client's results mean anything here."""
        return not (self.simulated and client.uses_runtime)

    def machine(self) -> Machine:
        return Machine(self.simulated, CUSIM_PROFILE=self.profile)

    def cannot_run(self, client: Client) -> str | None:
        if not client.installed():
            return "not installed"
        return "needs a GPU" if client.needs_gpu and self.simulated else None

    def say(self, text: str) -> None:
        self.lines += [text, ""]
        self.on_progress()

    def quote(self, text: str) -> None:
        """Adds a program's output, whose end is kept if it is long."""
        shown = "".join(c if c.isprintable() or c == "\n" else " " for c in text[-6000:])
        self.say("\n".join(f"    {line}" for line in shown.splitlines()))

    def table(self, heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        everything = [heading, ["---"] * len(heading), *rows]
        self.say("\n".join(f"| {' | '.join(row)} |" for row in everything))

    def fail(self, what: str, detail: object) -> None:
        print(f"        failed: {what}", flush=True)
        self.failures.append(what)
        self.say(f"**Failed: {what}**")
        self.quote(str(detail))
