"""Reads each tests/c/AREA/cases.txt, and runs the cases for ctest and for scripts/gpu-check.

python -m harness.cases         lists every run
python -m harness.cases NAME    does one run on the simulator
"""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

from harness.machine import C_BUILD, MODES, ROOT, SHIM, Machine, Outcome

SKIPPED = 77
BARE = "bare"
OLD_DRIVERS = ("11080", "12040")
_FLAGS = {"shim", "pooled", "sim", "drivers", "loud", "alone", *MODES}


@dataclass(frozen=True)
class Run:
    """One case in one mode."""

    name: str
    program: str
    mode: str
    flags: frozenset[str]
    variables: dict[str, str]

    @property
    def needs_simulator(self) -> bool:
        return "sim" in self.flags

    def execute(self, machine: Machine, timeout: float) -> Outcome:
        variables = {**MODES.get(self.mode, {}), **self.variables}
        shim = "" if self.mode == BARE else SHIM
        variables = {
            name: value.format(shim=shim, lib=C_BUILD / "lib") for name, value in variables.items()
        }
        command = [C_BUILD / "bin" / self.program]
        outcome = machine.run(command, self.mode != BARE, timeout, **variables)
        unexpected = [line for line in outcome.messages if "out of memory" not in line]
        if outcome.status == 0 and unexpected and "loud" not in self.flags:
            return replace(outcome, status=1, stdout="the shim printed more than refusals:\n")
        return outcome


def _runs_of(line: str) -> Iterator[Run]:
    case, *words = shlex.split(line, comments=True)
    flags = frozenset(word for word in words if "=" not in word)
    if flags - _FLAGS:
        raise ValueError(f"cases.txt: unknown flag in: {line}")
    variables = dict(word.split("=", 1) for word in words if "=" in word)
    if flags & MODES.keys():
        modes = [mode for mode in MODES if mode in flags]
    elif "pooled" in flags:
        modes = [mode for mode in MODES if mode != "off"]
    else:
        modes = list(MODES) if "shim" in flags else [BARE, *MODES]
    for mode in modes:
        run = Run(f"{case}:{mode}", case.partition("+")[0], mode, flags, variables)
        yield run
        for version in OLD_DRIVERS if "drivers" in flags else ():
            older = {**variables, "CUSIM_DRIVER_VERSION": version}
            yield replace(run, name=f"{run.name}:{version}", flags=flags | {"sim"}, variables=older)


def runs() -> list[Run]:
    lists = sorted(ROOT.glob("tests/c/*/cases.txt"))
    lines = [line for path in lists for line in path.read_text().splitlines()]
    cases = [line for line in lines if line.strip() and not line.startswith("#")]
    return [run for line in cases for run in _runs_of(line)]


def main(names: list[str]) -> int:
    by_name = {run.name: run for run in runs()}
    if not names:
        print(*by_name, sep="\n")
        return 0
    with Machine() as machine:
        outcome = by_name[names[0]].execute(machine, timeout=120)
    print(outcome)
    return outcome.status if outcome.status in (0, SKIPPED) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
