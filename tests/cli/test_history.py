import csv
import json
import re
import time
from datetime import datetime

import pytest

from cli.support import CONTEXT, TENANT
from harness.machine import GIB, MIB


def using(mib):
    """A program whose peak is this much."""
    return [*TENANT, f"alloc {mib - CONTEXT}", "exit"]


def report(cuota, flags):
    rows = json.loads(cuota(f"report --json {flags}").ok().stdout)["rows"]
    return {row["key"]: row for row in rows}


def test_a_process_that_was_only_preloaded_is_recorded_however_it_ends(cuota, jobs):
    refused = cuota.tenant(CUOTA_MAX="300M", CUOTA_GROUP="lab").take(100)
    assert refused.do("alloc 300") == "refused"
    assert jobs.states() == ["running"]
    assert refused.finish().status == 1
    killed = cuota.tenant().take(200)
    killed.process.kill()
    killed.finish()
    cuota("run", *using(100)).ok()
    listed = jobs.all()
    assert list(listed) == ["p1", "p2", "1"]
    first, second = listed["p1"], listed["p2"]
    assert (first["exit_code"], first["refusals"], first["group"]) == (1, 1, "lab")
    assert first["devices"][0]["limit_bytes"] == 300 * MIB
    assert (second["state"], second["devices"][0]["peak_bytes"]) == ("killed", 264 * MIB)


@pytest.mark.parametrize("is_job", [True, False])
def test_gib_hours_are_what_was_held_times_how_long(cuota, jobs, is_job):
    before = time.monotonic()
    tenant = (cuota.start("") if is_job else cuota.tenant()).take(2048 - CONTEXT)
    tenant.do("sleep 1")
    tenant.finish().ok()
    (entry,) = jobs.all().values()
    assert 2 * 1 <= entry["gib_hours"] * 3600 <= 2 * (time.monotonic() - before)


def test_auto_without_history_says_what_to_do(cuota):
    ended = cuota("run --reserve auto --name new echo started")
    assert (ended.status, ended.stdout) == (125, "")
    assert '"new"' in ended.stderr and "run it once with a size" in ended.stderr


def test_auto_goes_by_the_name_or_else_the_command(cuota):
    cuota("run --name model", *using(1000)).ok()
    by_name = cuota("run --name model --reserve auto", *TENANT, "total", "exit").ok()
    assert float(by_name.stdout) == 1120
    assert re.search(r'auto is 1.09 GiB: .* named "model" needed up to 1000 MiB', by_name.stderr)
    cuota.machine.run(using(500)).ok()
    assert "auto is 576 MiB" in cuota("run --reserve Auto", *using(500)).ok().stderr


def test_auto_raises_a_limit_that_was_too_low_and_stays_within_the_device(cuota):
    assert cuota("run --name grows --reserve 6G", *using(7000)).status == 1
    said = cuota("run --name grows --reserve auto", *using(7000)).ok().stderr
    assert "auto is 7.97 GiB" in said and "refused memory under 6 GiB" in said


def test_the_summary_file_and_failing_on_a_refusal(cuota, jobs, machine):
    file, carries_on = machine.folder / "summary.json", ["sh", "-c", '"$@"; true', "sh"]
    flags = f"run --max 200M --summary-json {file}"
    cuota(f"{flags} --fail-on-refusal", *carries_on, *using(100)).ok()
    cuota(flags, *carries_on, *using(300)).ok()
    assert cuota(f"{flags} --fail-on-refusal", *using(300)).status == 1
    ended = cuota(f"{flags} --fail-on-refusal", *carries_on, *using(300))
    assert ended.status == 70 and "after 1 refusal" in ended.stderr
    summary = json.loads(file.read_text())
    assert summary == {"version": 1, "job": jobs.all()["4"]}
    assert (summary["job"]["exit_code"], summary["job"]["refusals"]) == (70, 1)
    assert summary["job"]["devices"][0]["limit_bytes"] == 200 * MIB
    assert cuota(f"run --reserve 9G --summary-json {file} true").status == 69
    assert "never fit" in json.loads(file.read_text())["job"]["reason"]


def test_the_report_shows_who_reserved_far_more_than_they_used(cuota, jobs):
    cuota("run --name greedy --group lab/a --reserve 4G", *using(1024)).ok()
    for _ in range(2):
        cuota("run --name exact --group lab/b --reserve 1G", *using(1024)).ok()
    rows = report(cuota, "--by name")
    greedy, entry = rows["greedy"], jobs.all()["1"]
    lasted = datetime.fromisoformat(entry["ended"]) - datetime.fromisoformat(entry["started"])
    assert greedy["reserved_gib_hours"] == pytest.approx(4 * lasted.total_seconds() / 3600)
    assert greedy["above_peak_gib_hours"] == pytest.approx(greedy["reserved_gib_hours"] * 0.75)
    assert (rows["exact"]["runs"], rows["exact"]["above_peak_gib_hours"]) == (2, 0)
    assert re.search(r"^greedy .* 75%$", cuota("report --by name").stdout, re.MULTILINE)
    assert set(report(cuota, "--by group")) == {"lab/a", "lab/b"}
    (everything,) = report(cuota, "").values()
    assert (everything["runs"], everything["peak_bytes"]) == (3, GIB)
    assert report(cuota, "--since 2d --until 1d") == {}
    assert cuota("report --since 1d --until 2d").status == 2


def test_names_and_commands_stay_text_in_a_spreadsheet_and_on_a_terminal(cuota, jobs):
    for name in ("=1+1", "+x", "-x", 'a,"b"'):
        cuota("run", f"--name={name}", "true").ok()
    cuota("run true", "x;=cmd()", "\x1b[2J\n=2").ok()
    rows = list(csv.DictReader(cuota("report --by name --csv").ok().stdout.splitlines()))
    command = r"true x;'=cmd() \u{1b}[2J\n=2"
    assert {row["key"] for row in rows} == {"'=1+1", "'+x", "'-x", 'a,"b"', command}
    in_json = report(cuota, "--by name")["+x"]
    (in_csv,) = (row for row in rows if row["key"] == "'+x")
    assert {name: float(in_csv[name]) for name in in_csv if name != "key"} | {
        "key": "+x"
    } == in_json
    for shown in ("jobs --all", "jobs --all --json", "report --by name"):
        assert "\x1b" not in cuota(shown).ok().stdout


def test_a_damaged_record_costs_only_itself(cuota, jobs, machine):
    for _ in range(3):
        cuota("run true").ok()
    (history,) = machine.state_dir.glob("user-*/jobs")
    with history.open("r+b") as file:
        file.seek(2 * 2048 + 20)
        file.write(b"\xff" * 8)
    cuota("run true").ok()
    assert list(jobs.all()) == ["1", "3", "4"]
