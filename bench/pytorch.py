"""The measures that run real PyTorch, on the simulated runtime."""

import json
import subprocess
from collections.abc import Iterator
from statistics import median

from trials import Options, Row

from harness.machine import ROOT, SHIM, SIMULATED_TOOLKIT, Machine

PYTHON = ROOT / "target/frameworks-venv/bin/python"
# Two processes differ by chance, as by where their memory lies, so each set-up has several.
PROCESSES, ROUNDS = 3, 12


def step_ms(process: subprocess.Popen[str], steps: int = 0) -> float:
    assert process.stdin and process.stdout
    if steps:
        print(steps, file=process.stdin, flush=True)
    return float(json.loads(process.stdout.readline() or process.communicate()[1])["step_ms"])


def training(machine: Machine, _: Options) -> Iterator[Row]:
    setups: dict[str, dict[str, object]] = {
        "bare": {"LD_PRELOAD": SIMULATED_TOOLKIT},
        "off": {"CUOTA_FRAMEWORKS": "off"},
        "on": {},
    }
    machine.env.update(CUOTA_MAX="2GiB", CUSIM_DEVICES="80GiB")
    command = [PYTHON, ROOT / "tests/clients/time_torch.py", 8]
    processes = [
        (
            name,
            machine.spawn(command, True, **{"LD_PRELOAD": f"{SIMULATED_TOOLKIT}:{SHIM}", **setup}),
        )
        for _process in range(PROCESSES)
        for name, setup in setups.items()
    ]
    # The providers are called once a second, so a round must last longer than that.
    steps = int(1200 / min(step_ms(process) for _name, process in processes)) + 1
    times: dict[str, list[float]] = {name: [] for name in setups}
    for _round in range(ROUNDS):
        for name, process in processes:
            times[name].append(step_ms(process, steps))

    def row(measure: str, name: str, base: str, at_most: float) -> Row:
        ratios = [a / b for a, b in zip(times[name], times[base], strict=True)]
        detail = (
            f"median of {len(ratios)} pairs of rounds; a step takes {median(times[base]):.1f} ms"
        )
        return Row(f"training step, {measure}", median(ratios), detail, at_most=at_most)

    yield row("providers on / off", "on", "off", 1.01)
    yield row("under a limit / without cuota", "on", "bare", 1.02)
