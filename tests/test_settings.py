"""Settings as people type them, seen from a program under the shim."""

import pytest

from harness.machine import C_BUILD, GIB, MIB

SHOW = [C_BUILD / "bin/tools/show_devices"]


def totals(outcome):
    return [int(line.split()[0]) for line in outcome.ok().stdout.splitlines()[1:]]


@pytest.mark.parametrize(
    "typed, expected",
    [
        *((text, [GIB, GIB]) for text in ["1GiB", "1g", " 1 GB ", "1Gi", "1024m", "1073741824"]),
        ("1.5G", [1536 * MIB] * 2),
        ("25 %", [2 * GIB] * 2),
        ("max", [8 * GIB] * 2),
        ("", [8 * GIB] * 2),
        ("1T", [8 * GIB] * 2),
        ("1=2GiB", [8 * GIB, 2 * GIB]),
        ("0=1GiB, GPU-a1=50%", [GIB, 4 * GIB]),
    ],
)
def test_a_limit_is_read_as_typed(machine, typed, expected):
    outcome = machine.run(SHOW, CUOTA_MAX=typed)
    assert (totals(outcome), outcome.stderr) == (expected, "")


@pytest.mark.parametrize(
    "name, value",
    [
        *(("CUOTA_MAX", text) for text in ["8 gigs", "-1G", "1,5G", "150%", "0=", "99999999999T"]),
        ("AIS_MINMEM_FREE", "lots"),
        ("AIS_MINMEM_PCT_TOTAL", "101"),
        ("AIS_MINMEM_PCT_FREE", "half"),
        ("CUOTA_POOL", "fast"),
        ("CUOTA_IDLE_TRIM", "soon"),
        ("CUOTA_MANAGED", "perhaps"),
        ("CUOTA_NVML", "fake"),
    ],
)
def test_a_bad_value_fails_cuinit_with_one_line_that_names_it(machine, name, value):
    outcome = machine.run(SHOW, CUOTA_QUIET=1, **{name: value})
    assert outcome.stdout.startswith("CUDA_ERROR_INVALID_VALUE ")
    [line] = outcome.stderr.splitlines()
    assert line.startswith("cuota: ") and name in line and value in line


def test_a_bad_value_cannot_drive_the_terminal(machine):
    [line] = machine.run(SHOW, CUOTA_MAX="1\x1b[2J\nG").stderr.splitlines()
    assert line.isprintable()


def test_a_misspelt_name_is_warned_of(machine):
    outcome = machine.run(SHOW, CUOTA_MXA="1GiB")
    [line] = outcome.messages
    assert "CUOTA_MXA" in line
    assert totals(outcome) == [8 * GIB] * 2
