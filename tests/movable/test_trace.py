"""What CUOTA_TRACE writes."""

import csv
import os
import re
import resource

from harness.machine import MIB
from harness.waiting import eventually

HEADER = "Thread,Time,Action,Pointer,Size,Stream,Device,Allocator"


def rows_of(path):
    with path.open(newline="") as file:
        reader = csv.DictReader(file)
        assert reader.fieldnames == HEADER.split(",")
        return list(reader)


def test_a_trace_has_each_allocation_refusal_and_free_in_order(site, mode, tmp_path):
    path = tmp_path / "trace.csv"
    tenant = site.tenant(CUOTA_TRACE=path).do("hold 1", "hold 8")
    assert tenant.is_refused("hold 512")
    tenant.do("release").finish()

    rows = rows_of(path)
    assert [(row["Action"], int(row["Size"]) // MIB) for row in rows] == [
        ("allocate", 1),
        ("allocate", 8),
        ("allocate failure", 512),
        ("free", 8),
        ("free", 1),
    ]
    small, large, refused, *freed = (int(row["Pointer"], 16) for row in rows)
    assert 0 != small != large != 0
    assert (refused, freed) == (0, [large, small])
    assert {(row["Thread"], row["Stream"]) for row in rows} == {(str(tenant.pid), "0x0")}
    assert {(row["Device"], row["Allocator"]) for row in rows} == {("0", "linear")}
    assert all(re.fullmatch(r"\d\d:\d\d:\d\d\.\d{6}", row["Time"]) for row in rows)


def test_moves_leave_no_lines_and_a_kill_loses_only_the_last_moment(site, tmp_path):
    path = tmp_path / "trace.csv"
    tenant = site.tenant(CUOTA_TRACE=path).do("hold 8", "suspend", "work", "hold 2")
    eventually(lambda: path.exists() and path.read_text().count("\n") == 3)
    tenant.kill()
    assert [int(row["Size"]) for row in rows_of(path)] == [8 * MIB, 2 * MIB]


def test_a_second_process_writes_a_file_of_its_own(site, tmp_path):
    site.env["CUOTA_TRACE"] = tmp_path / "trace.csv"
    site.tenant().do("hold 1").finish()
    second = site.tenant().do("hold 2")
    second.finish()
    sizes = {path.name: [row["Size"] for row in rows_of(path)] for path in tmp_path.iterdir()}
    assert sizes == {"trace.csv": [str(MIB)], f"trace.{second.pid}.csv": [str(2 * MIB)]}


def test_a_trace_that_cannot_be_written_is_reported_once_and_the_program_goes_on(site, tmp_path):
    tenant = site.tenant(CUOTA_TRACE=tmp_path / "missing/trace.csv").do("hold 1", "release")
    tenant.finish()
    assert tenant.process.stderr.read().count("CUOTA_TRACE: cannot write") == 1


def test_a_trace_goes_to_standard_error_when_that_is_its_name(site):
    tenant = site.tenant(CUOTA_TRACE="/dev/stderr").do("hold 1", "release")
    tenant.finish()
    header, *rows = tenant.process.stderr.read().splitlines()
    assert (header, [row.split(",")[2] for row in rows]) == (HEADER, ["allocate", "free"])


def test_a_named_pipe_gets_the_whole_trace(site, tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        site.tenant(CUOTA_TRACE=path).do("hold 1", "release").finish()
        assert len(reader.readlines()) == 3
    assert list(tmp_path.iterdir()) == [path]


def test_a_named_pipe_with_no_reader_stops_the_trace_and_not_the_program(site, tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    tenant = site.tenant(CUOTA_TRACE=path).do("hold 1")
    tenant.finish()
    assert tenant.process.stderr.read().count("the trace stops here") == 1


def test_the_file_size_limit_stops_the_trace_with_a_warning(site, tmp_path):
    tenant = site.tenant(CUOTA_TRACE=tmp_path / "trace.csv").do("hold 1", "release")
    resource.prlimit(tenant.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    tenant.do(*["hold 1", "release"] * 20).process.stdin.close()
    assert tenant.process.wait() == 0
    assert tenant.process.stderr.read().count("the trace stops here: File too large") == 1
    assert (tmp_path / "trace.csv").stat().st_size == 1000
