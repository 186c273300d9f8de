"""The shim and the simulator against NVIDIA's libcuda, whose resolver works without a GPU."""

import functools
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from harness.machine import ROOT, SHIM, SIMULATOR, Machine

pytestmark = pytest.mark.frameworks

RESOLVERS = ("cuGetProcAddress", "cuGetProcAddress_v2")
# Either side of per-thread streams and of each driver's own version, and the newest headers'.
LANDMARKS = {0, 6999, 7000, 11080, 12000, 12090, 12091, 13000, 13020, 13021, 13050}


@functools.cache
def queries():
    """Every name in the headers, at and just below the version of each ABI, with every flag."""
    headers = Path(os.environ["CUDA_INCLUDE_DIR"]).glob("cuda*Typedefs.h")
    text = "".join(header.read_text() for header in headers)
    versions = defaultdict(lambda: set(LANDMARKS))
    for name, version in re.findall(r"\*\s*PFN_(\w+)_v(\d+)(?:_pt[sd][sz])?\s*\)", text):
        versions[name] |= {int(version) - 1, int(version)}
    assert len(versions) > 500, "the headers have changed shape"
    proper = [
        (name, version, flags)
        for name in sorted(versions)
        for version in sorted(versions[name])
        for flags in (0, 1, 2)
    ]
    mistaken = [
        (name, version, flags)
        for name in ("cuMemcpy", "cuMemAlloc", "", "cuNothing", "cuMemAlloc_v2", "cuMemcpy_ptds")
        for version in (-1, 12000, 99999)
        for flags in (0, 2, 3, 4, 1 << 32)
    ]
    return proper + mistaken


def answers(folder, shim=False, **variables):
    """By resolver and query: the result, the status, and the function's library and symbol."""
    with Machine(LD_LIBRARY_PATH=folder, **variables) as machine:
        asked = machine.folder / "queries.json"
        asked.write_text(json.dumps(queries()))
        program = Path(__file__).with_name("look_up.py")
        lines = machine.run([sys.executable, program, asked], shim).ok().stdout.splitlines()
    return {
        (resolver, *query): tuple(answer)
        for resolver, line in zip(RESOLVERS, lines)
        for query, answer in zip(queries(), json.loads(line))
    }


@pytest.fixture(scope="session")
def real_answers(driver):
    found = answers(driver.folder)
    library = (driver.folder / "libcuda.so.1").name
    assert found["cuGetProcAddress_v2", "cuMemAlloc", 12000, 0] == (0, 0, library, "cuMemAlloc_v2")
    return found


def exports(library):
    """The entry points that a library exports. The debugger's, cudbg*, are no part of the API."""
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    return set(re.findall(r" (cu[A-Z]\w*)", listing))


def base_name(symbol):
    return symbol.partition("_")[0]


def assert_same(found, expected):
    wrong = [
        f"{query}: {found[query]}, not {answer}"
        for query, answer in expected.items()
        if found[query] != answer
    ]
    if wrong:
        pytest.fail("\n".join([f"{len(wrong)} of {len(expected)} answers differ:", *wrong[:30]]))


def test_the_shim_changes_no_answer_but_to_its_own_hook(driver, real_answers):
    hooks = exports(SHIM)
    assert "cuMemAlloc_v2" in hooks
    expected = {
        query: (result, status, SHIM.name if symbol in hooks else library, symbol)
        for query, (result, status, library, symbol) in real_answers.items()
    }
    assert_same(answers(driver.folder, shim=True, CUOTA_MAX="1GiB"), expected)


def test_the_simulator_answers_as_the_driver_does(driver, real_answers):
    assert_same(answers(SIMULATOR, CUSIM_DRIVER_VERSION=driver.version), real_answers)


def test_the_table_classifies_every_export(driver):
    """An export is hooked, or no ABI of its name is and the table lists it as undocumented."""
    hooks = exports(SHIM)
    passed = {
        name
        for listing in (ROOT / "crates/driver/src/table").glob("*.txt")
        for name in listing.read_text().split()
    }
    passed -= {base_name(hook) for hook in hooks}
    real = exports(driver.folder / "libcuda.so.1")
    assert len(real) > 600
    assert sorted(symbol for symbol in real - hooks if base_name(symbol) not in passed) == []
