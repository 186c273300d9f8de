import gzip
import json
import os
import pickle
import random
import shutil
import subprocess

import pytest

from cli.support import TENANT
from harness.machine import C_BUILD, COMMAND, MIB

HEADER = "Thread,Time,Action,Pointer,Size,Stream"
# Peak live is 7 MiB and 1,024 bytes; the plain driver then holds 4 + 4 + 2 MiB.
ROWS = [
    "71,23:59:59.900000,allocate,0x7f0000000000,3145728,0x0",
    "71,23:59:59.950000,allocate,0x7f0000400000,1024,0x0",
    "72,00:00:00.000100,allocate failure,(nil),99000000000,0x0",
    "72,00:00:00.100000,allocate,(nil),0,0x0",
    "72,00:00:00.200000,allocate,0x7f0000600000,4194304,0x55d0",
    "71,00:00:00.300000,free,0x7f0000000000,3145728,0x0",
    "71,00:00:00.400000,free,0x7f0000600000,4194304,0x55d0",
]
CSV = "\n".join([HEADER, *ROWS]) + "\n"
LETTERS = "# a comment\na 0 3145728\na 1 1024\na 2 4194304\nf 0\nf 2\n"


@pytest.fixture
def replay(machine):
    def run(log, *flags, name="log"):
        path = machine.folder / name
        path.write_bytes(log.encode() if isinstance(log, str) else log)
        return machine.run([COMMAND, "replay", path, *flags], shim=False)

    return run


def found(outcome):
    return json.loads(outcome.ok().stdout)


def pool(summary, name):
    return next(pool for pool in summary["pools"] if pool["pool"] == name)


def fragmenting_log():
    lines = [f"a {block} {2 * MIB}" for block in range(128)]
    lines += [f"f {block}" for block in range(128) if block % 8]
    return "\n".join([*lines, f"a 200 {200 * MIB}", ""])


def test_a_log_is_summed_up_as_worked_out_by_hand(replay):
    summary = found(replay(CSV, "--json"))
    assert (summary["events"], summary["allocations"], summary["warnings"]) == (5, 3, [])
    assert (summary["peak_live"], summary["recorded_failures"]) == (7 * MIB + 1024, 1)
    limits = {pool["pool"]: pool["smallest_limit"] // MIB for pool in summary["pools"]}
    assert limits == {"off": 10, "native": 10, "movable": 8}
    assert (pool(summary, "off")["driver_calls"], pool(summary, "native")["driver_calls"]) == (5, 3)
    for figures in (summary, *summary["devices"]):
        figures["recorded_failures"] = 0
    assert found(replay(LETTERS, "--json")) == summary


SAVED_FORMS = {
    "gzip": gzip.compress(CSV.encode()),
    "two gzip members": gzip.compress(CSV[:99].encode()) + gzip.compress(CSV[99:].encode()),
    "windows": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CSV.replace("\n", "\r"),
    "unicode text": CSV.replace(",", "\t").encode("utf-16"),
    "german": CSV.replace(",", ";").replace(".", ",").replace("3145728", "3.145.728"),
    "thousands": CSV.replace("3145728", '"3,145,728"').replace("1024", '"1,024"'),
    "decimals": CSV.replace("1024", "1024.0"),
    "times as minutes": CSV.replace("23:59:", "59:").replace("00:00:", "00:"),
    "title and empty rows": "Run 7,,,,,\n,,,,,\n" + CSV.replace("\n", ",,\n,,,,,\n"),
    "columns reversed": "".join(",".join(row.split(",")[::-1]) + "\n" for row in [HEADER, *ROWS]),
    "error cells": CSV.replace("71,", "#N/A,") + "# a remark\n",
    "no last line end": CSV.rstrip(),
    "spaces before quotes": CSV.replace(",", ", ").replace("3145728", '"3,145,728"'),
    "no header": CSV.removeprefix(HEADER + "\n"),
    "no header, and a prefix": "".join(f'[stage 1, 5" left] {row}\n' for row in ROWS),
    "far down": "INFO starting, please wait\n" * 5000 + CSV,
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_log_gives_the_same_result_however_it_was_saved(replay, form):
    assert found(replay(SAVED_FORMS[form], "--json")) == found(replay(CSV, "--json"))


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (CSV.replace("4194304", "4.19E+06"), 'line 6: the size "4.19E+06" has been rounded'),
        (CSV.replace("1024", "1,024"), "line 3: the header has 6 fields, and this row 7"),
        (CSV.replace("0x7f0000400000", "1.4E+14"), 'line 3: the pointer "1.4E+14"'),
        (CSV.replace("free", "\x1b[2J"), "line 7: the action"),
        (LETTERS.replace("f 0", "f"), "line 5: expected `a ID BYTES` or `f ID`"),
        ("a 1 99999999999999\n", "line 1: the size 99999999999999 is above the 1 TiB"),
        (HEADER + "\n", "holds no allocation"),
        ("", "found neither a header"),
        ("x" * 200_000, "line 1: too long"),
    ],
    ids=range(9),
)
def test_what_cannot_be_read_is_named_with_its_line(replay, log, message):
    outcome = replay(log)
    assert (outcome.status, outcome.stdout) == (1, "")
    assert message in outcome.stderr
    assert "\x1b" not in outcome.stderr


def test_a_log_cut_anywhere_in_a_row_gives_the_rows_before_and_says_so(replay):
    whole = "\n".join([HEADER, *ROWS[:2]]) + "\n"
    expected = found(replay(whole, "--json"))["pools"]
    for length in range(1, ROWS[4].rindex(",") + 1):
        summary = found(replay(whole + ROWS[4][:length], "--json"))
        assert summary["pools"] == expected
        assert summary["warnings"][0].startswith("line 4: the log looks cut short")


def test_cut_compressed_data_gives_what_came_before_and_says_so(replay):
    sizes = random.Random(1)
    log = "".join(f"a {block} {sizes.randrange(1, 9999)}\nf {block}\n" for block in range(20_000))
    packed = gzip.compress(log.encode())
    summary = found(replay(packed[: len(packed) // 2], "--json"))
    assert 10_000 < summary["events"] < 30_000
    assert "compressed data ends early" in summary["warnings"][0]


def test_rows_that_were_sorted_or_lost_are_pointed_out(replay):
    shuffled = CSV.replace("00:00:00.3", "23:00:00.3") + ROWS[1] + "\n" + ROWS[5] + "\n"
    warnings = replay(shuffled).ok().stderr
    assert "line 7: time runs backwards" in warnings
    assert "line 9: a live block is allocated again" in warnings
    assert "line 10: a free of a block that is not live" in warnings


def test_the_smallest_limit_is_enough_and_two_mebibytes_less_is_not(replay):
    draw = random.Random(2)
    lines, live = [], []
    for block in range(1500):
        lines.append(f"a {block} {int(2 ** draw.uniform(6, 24))}\n")
        live.append(block)
        if len(live) > 60:
            lines.append(f"f {live.pop(draw.randrange(len(live)))}\n")
    log = "".join(lines)
    for each in found(replay(log, "--json"))["pools"]:
        enough, short = (
            pool(found(replay(log, "--json", "--max", limit)), each["pool"])
            for limit in (each["smallest_limit"], each["smallest_limit"] - 2 * MIB)
        )
        assert enough["refusals"] == 0 < short["refusals"]
        assert enough["peak_held"] <= each["smallest_limit"]


def test_a_log_can_come_through_a_pipe(machine, replay):
    process = machine.spawn([COMMAND, "replay", "-"], shim=False)
    assert process.communicate(CSV) == (replay(CSV).ok().stdout, "")


def test_the_page_never_replaces_the_log(machine, replay):
    assert replay(CSV, "--html", machine.folder / "log").status == 1
    assert (machine.folder / "log").read_text() == CSV


def test_the_page_marks_relocations_and_refusals_and_keeps_the_name_as_text(machine, replay):
    page = machine.folder / "page.html"
    log = fragmenting_log() + f"a 201 {100 * MIB}\n"
    replay(log, "--max", "256MiB", "--html", page, name="<img src=x>.trace").ok()
    markup = page.read_text()
    if browser := shutil.which("chromium"):
        flags = [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            f"--user-data-dir={machine.folder / 'profile'}",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
        ]
        command = [browser, *flags, "--dump-dom", page.as_uri()]
        markup = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert markup.count("<svg") == 4
    assert markup.count("<title>1 refused</title>") == 3
    assert "MiB relocated</title>" in markup
    assert "&lt;img src=x&gt;.trace" in markup
    assert not any(part in markup for part in ("<img", "<script", "href", "url("))


def trace(*rows):
    """A log in cuota's own layout, from rows of action, pointer, MiB, device and allocator."""
    lines = [f"1,,{do},{at:#x},{mib * MIB},0x0,{device},{by}" for do, at, mib, device, by in rows]
    return "\n".join([f"{HEADER},Device,Allocator", *lines, ""])


TWO_DEVICES = [
    ("allocate", 0x2, 64, 0, "context"),
    ("allocate", 0x102, 64, 1, "context"),
    ("allocate", 0x7F00, 100, 0, "linear"),
    ("allocate", 0x7F01, 30, 1, "linear"),
    ("allocate", 0x104, 32, 1, "async"),
    ("allocate", 0x7F02, 20, 1, "async-block"),
    ("free", 0x7F00, 100, 0, "linear"),
    # The pool's cache makes way for this.
    ("allocate", 0x3, 120, 0, "vmm"),
]


def test_each_device_has_its_own_limit_with_its_context_and_every_allocator(replay):
    summary = found(replay(trace(*TWO_DEVICES), "--json"))
    limits = {
        figures.get("device"): [pool["smallest_limit"] // MIB for pool in figures["pools"]]
        for figures in (summary, *summary["devices"])
    }
    assert limits == {None: [184] * 3, 0: [184] * 3, 1: [126] * 3}
    assert (summary["events"], summary["lower_bound"], summary["warnings"]) == (3, False, [])
    table = replay(trace(*TWO_DEVICES)).ok().stdout
    assert "Device 1." in table
    assert "at least" not in table


TRACE = trace(*TWO_DEVICES)
SAVED_TRACES = {
    "semicolons": TRACE.replace(",", ";"),
    "upper case": TRACE.upper(),
    "quoted": "".join('"' + row.replace(",", '","') + '"\r\n' for row in TRACE.splitlines()),
    "devices with decimals": TRACE.replace(",1,", ",1.0,"),
    "no last line end": TRACE.rstrip(),
}


@pytest.mark.parametrize("form", SAVED_TRACES)
def test_devices_and_allocators_are_read_however_the_trace_was_saved(replay, form):
    summary = found(replay(SAVED_TRACES[form], "--json"))
    assert [figures["peak_live"] // MIB for figures in summary["devices"]] == [184, 126]
    assert summary == found(replay(TRACE, "--json"))


def test_a_trace_cut_inside_async_block_is_not_taken_for_a_whole_one(replay):
    summary = found(replay(trace(*TWO_DEVICES[:6]).removesuffix("-block\n"), "--json"))
    assert summary["warnings"][0].startswith("line 7: the log looks cut short")


def test_a_deleted_column_is_not_blamed_on_the_headers_length(replay):
    rows = [row.split(",") for row in CSV.splitlines()]
    outcome = replay("".join(",".join(row[:3] + row[4:]) + "\n" for row in rows))
    assert outcome.status == 1
    assert "line 2: no header names Action, Pointer and Size" in outcome.stderr


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (trace(*TWO_DEVICES, ("allocate failure", 0, 900, 0, "linear")), "1 request failed"),
        (trace(*TWO_DEVICES) + "1,,alloc", "the end of the log is missing"),
        (LETTERS, "this log leaves out the job's contexts"),
    ],
    ids=["failure", "cut short", "no context"],
)
def test_a_lower_bound_is_called_one(replay, log, reason):
    assert found(replay(log, "--json"))["lower_bound"]
    table = replay(log).ok().stdout
    assert "at least" in table
    assert f"The limits are lower bounds: {reason}" in table


def test_a_pool_that_makes_more_calls_than_it_serves_saves_none(replay):
    rows = [row for row in replay(f"a 0 {1024 * MIB}\n").ok().stdout.splitlines() if "MiB " in row]
    assert len(rows) == 3
    assert all(" none " in row for row in rows)


def test_a_job_runs_in_the_limit_that_its_trace_names_and_not_far_below(machine, mode, tmp_path):
    job, path = [C_BUILD / "bin/replay/job"], tmp_path / "job.csv"
    machine.env.update(CUOTA_CONTEXT_SIZE="64MiB")
    machine.run(job, CUOTA_TRACE=path).ok()
    allocators = {row.rpartition(",")[2] for row in path.read_text().splitlines()[1:]}
    assert allocators == {"linear", "context", "vmm", "async", "async-block", "graph"}
    summary = found(machine.run([COMMAND, "replay", "--json", path], shim=False))
    assert (summary["lower_bound"], summary["warnings"]) == (False, [])
    assert [figures["device"] for figures in summary["devices"]] == [0, 1]
    limit = pool(summary, "native" if mode == "deferred" else mode)["smallest_limit"]
    machine.run(job, CUOTA_MAX=limit + 2 * MIB).ok()
    assert "out of memory" in machine.run(job, CUOTA_MAX=limit - 32 * MIB).stderr


@pytest.mark.parametrize("header", [[HEADER], []], ids=["header", "no header"])
def test_rows_among_other_output_give_the_same_figures(replay, header):
    noise = ["WARN spill: total,used,free", 'at "Task.run(0x1f', "a,b,c,d,e,f", "jar:" * 50_000]
    lines = [*noise, *header, *(line for row in ROWS for line in (row, *noise)), ""]
    warning = f"line {6 + len(header)}: a line that is not a row is left out (28 in all)"
    expected = {**found(replay(CSV, "--json")), "warnings": [warning]}
    assert found(replay("\n".join(lines), "--json")) == expected


def snapshot(**more):
    """Blocks of 10 and 20 MiB on device 0 are older than its trace. Device 1 has no trace."""
    base, frames = 0x7F0000000000, [{"filename": "train.py", "line": 7, "name": "step"}]

    def block(mib, state):
        return {"size": mib * MIB, "requested_size": mib * MIB, "state": state, "frames": frames}

    def entry(action, offset, mib):
        return {"action": action, "addr": base + offset * MIB, "size": mib * MIB, "frames": frames}

    blocks = [block(10, "active_allocated"), block(6, "active_allocated"), block(44, "inactive")]
    events = [
        entry("segment_alloc", 0, 60),
        entry("alloc", 30, 30),
        entry("free_requested", 10, 20),
        entry("free_completed", 10, 20),
        entry("alloc", 10, 6),
        entry("free_completed", 30, 30),
        {"action": "oom", "size": 1 << 50, "device_free": 0, "frames": frames},
    ]
    segments = [
        {"device": 0, "address": base, "blocks": blocks},
        {"device": 1, "address": 2 * base, "blocks": [block(8, "active_allocated")]},
    ]
    return {"segments": segments, "device_traces": [events, [], []], **more}


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pytorch_snapshot_counts_the_blocks_that_were_live_before_its_trace(replay, protocol):
    data = pickle.dumps(snapshot(), protocol)
    summary = found(replay(data, "--json"))
    devices = [(it["device"], it["peak_live"] // MIB, it["events"]) for it in summary["devices"]]
    assert devices == [(0, 60, 6), (1, 8, 1)]
    assert (summary["recorded_failures"], summary["warnings"]) == (1, [])
    assert summary["lower_bound"]
    assert found(replay(gzip.compress(data), "--json")) == summary


def test_a_snapshot_is_only_data(replay, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    assert found(replay(pickle.dumps(snapshot(extra=MakesAFolder())), "--json"))["events"] == 7
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "data", [pickle.dumps({"weights": 1}), pickle.dumps(snapshot())[:-40]], ids=["other", "cut"]
)
def test_another_pickle_or_part_of_a_snapshot_is_refused(replay, data):
    outcome = replay(data)
    assert outcome.status == 1
    assert "not a whole PyTorch memory snapshot" in outcome.stderr


DEPTH = 500_000
NESTED = {
    "lists": pickle.EMPTY_LIST * DEPTH + pickle.APPEND * (DEPTH - 1),
    "memoized lists": (pickle.EMPTY_LIST + pickle.MEMOIZE) * DEPTH + pickle.APPEND * (DEPTH - 1),
    "tuples that are dropped": pickle.NONE + pickle.TUPLE1 * DEPTH + pickle.POP + pickle.NONE,
}


@pytest.mark.parametrize("kind", NESTED)
def test_a_deeply_nested_pickle_is_refused(machine, kind):
    path = machine.folder / "nested.pickle"
    path.write_bytes(b"\x80\x04}\x8c\x05extra" + NESTED[kind] + pickle.SETITEM + pickle.STOP)
    script = 'ulimit -s 2048 && exec "$0" replay "$1"'
    outcome = machine.run(["sh", "-c", script, COMMAND, path], shim=False)
    assert (outcome.status, outcome.stdout) == (1, "")
    [line] = outcome.stderr.splitlines()
    assert "nested too deeply" in line


@pytest.mark.parametrize("name", ["native", "movable"])
def test_the_model_holds_what_the_library_held(machine, name, tmp_path):
    sizes, steps = random.Random(17), []
    for _ in range(60):
        steps.append(f"alloc {2 ** sizes.uniform(-2, 6):.3f} {sizes.randrange(1, 9)}")
        steps += [f"free {sizes.randrange(2, 5)}"] * (sizes.random() < 0.3)
    path, report = tmp_path / "job.csv", tmp_path / "report.json"
    settings = {"CUOTA_POOL": name, "CUOTA_IDLE_TRIM": "600s", "CUSIM_DEVICES": "80GiB"}
    machine.run([*TENANT, *steps], CUOTA_TRACE=path, CUSIM_REPORT=report, **settings).ok()
    summary = found(machine.run([COMMAND, "replay", "--json", path], shim=False))
    assert summary["peak_live"] < pool(summary, name)["peak_held"]
    assert pool(summary, name)["peak_held"] == json.loads(report.read_text())["peak"][0]
