"""`cuota setup`, and the library in every process of a machine."""

import pytest

from deploy.sandbox import ANA, BO, held

LIST, CONFIG = "/etc/ld.so.preload", "/etc/cuota/config.toml"
LIBRARY = "/usr/lib/cuota/libcuota.so"
LIMITS = '[users.default]\nmax = "1GiB"\n'


def made(sandbox):
    return [name for name in (LIST, LIBRARY, "/var/lib/cuota") if sandbox.path(name).exists()]


def test_a_service_with_no_environment_is_limited_until_setup_is_undone(sandbox):
    sandbox.write(CONFIG, LIMITS)
    service = 'env -i CUSIM_DIR="$CUSIM_DIR" /usr/local/bin/hold 2048'
    sandbox.shell("umask 077; cuota setup; rm /usr/local/lib/libcuota.so").ok()
    assert held(sandbox.shell(service, ANA)) == 960
    sandbox.shell("cuota setup --undo").ok()
    after = sandbox.shell(service, ANA)
    assert (held(after), after.stderr) == (2048, "")
    assert made(sandbox) == ["/var/lib/cuota"]
    assert sandbox.path(CONFIG).read_text() == LIMITS


def test_users_share_one_ledger_whose_groups_outlast_an_undo(sandbox):
    sandbox.shell("cuota setup; cuota group set lab --max 1GiB").ok()
    sandbox.shell("cuota setup --undo; cuota setup").ok()
    assert held(sandbox.start("CUOTA_GROUP=lab hold 512", ANA)) == 512
    assert held(sandbox.shell("CUOTA_GROUP=lab hold", BO)) == 384


@pytest.mark.parametrize("start", ["", "\ufeff"], ids=["plain", "saved by Notepad"])
def test_observe_only_counts_without_refusing_until_enforced(sandbox, start):
    sandbox.write(CONFIG, start + LIMITS)
    sandbox.shell("cuota setup --observe-only; cuota setup").ok()
    over = sandbox.start("hold 1984", ANA)
    assert held(over) == 1984
    assert "2 GiB" in sandbox.shell("cuota status").ok().stdout
    assert over.communicate()[1] == ""
    sandbox.shell("cuota setup --enforce").ok()
    assert held(sandbox.shell("hold 1984", ANA)) == 960
    assert sandbox.path(CONFIG).read_text() == LIMITS


def test_a_dry_run_needs_no_root_and_names_what_the_real_run_does(sandbox):
    planned = sandbox.shell("cuota setup --dry-run --observe-only", ANA).ok().stdout.splitlines()
    assert "sudo" in sandbox.shell("cuota setup", ANA).stderr
    assert made(sandbox) == [] and not sandbox.path(CONFIG).exists()
    done = sandbox.shell("cuota setup --observe-only").ok().stdout.splitlines()
    assert len(planned) == 4 and planned == [f"would {line}" for line in done[:-1]]
    assert sandbox.shell("cuota setup --observe-only").ok().stdout == "nothing to change\n"


def test_other_preloads_are_left_as_they_were(sandbox):
    theirs = "# for the tests\nlibm.so.6\n"
    sandbox.write(LIST, theirs)
    sandbox.shell("cuota setup").ok()
    assert sandbox.path(LIST).read_text() == f"{theirs}{LIBRARY}\n"
    sandbox.shell("cuota setup --undo").ok()
    assert sandbox.path(LIST).read_text() == theirs


def test_an_image_is_set_up_without_following_its_links_out(sandbox):
    sandbox.shell("mkdir -p /var/tmp/image/usr/local; ln -s /usr/local /var/tmp/image/etc").ok()
    sandbox.shell("cuota setup --root /var/tmp/image").ok()
    assert sandbox.path("/var/tmp/image/usr/local/ld.so.preload").read_text() == f"{LIBRARY}\n"
    assert sandbox.path(f"/var/tmp/image{LIBRARY}").exists()
    assert made(sandbox) == [] and not sandbox.path("/usr/local/ld.so.preload").exists()


@pytest.mark.parametrize("length", [10, 50_000])
def test_a_library_that_cannot_load_never_replaces_one_that_can(sandbox, length):
    sandbox.shell(f"cuota setup; head -c {length} {LIBRARY} >/var/tmp/cut.so").ok()
    outcome = sandbox.shell("CUOTA_LIB=/var/tmp/cut.so cuota setup")
    assert outcome.status == 1 and "cannot load it" in outcome.stderr
    assert sandbox.shell(f"cmp {LIBRARY} /usr/local/lib/libcuota.so").ok().stderr == ""


@pytest.mark.parametrize(
    ("text", "cause"),
    [('max = "8 gigs"\n', "config.toml:1"), ("[defaults]\nobserve_only = false\n", "by hand")],
)
def test_a_file_that_would_defeat_setup_stops_it_before_any_change(sandbox, text, cause):
    sandbox.write(CONFIG, text)
    outcome = sandbox.shell("cuota setup --observe-only")
    assert outcome.status == 1 and cause in outcome.stderr
    assert made(sandbox) == [] and sandbox.path(CONFIG).read_text() == text


def test_programs_that_never_use_cuda_do_not_notice_even_a_broken_configuration(sandbox):
    programs = "ls /; su root -c id; setpriv --no-new-privs id; perl -MPOSIX -e 'print floor 2.5'"
    before = sandbox.shell(programs).ok()
    sandbox.shell("cuota setup").ok()
    sandbox.write(CONFIG, "not TOML")
    assert sandbox.shell(programs) == before
    assert LIBRARY in sandbox.shell("cat /proc/self/maps", ANA).ok().stdout


def test_a_setuid_program_keeps_the_machines_limit_and_ignores_its_callers_variables(sandbox):
    sandbox.write(CONFIG, LIMITS)
    sandbox.shell("cuota setup; chmod u+s /usr/local/bin/hold").ok()
    variables = "CUOTA_MAX=256M CUOTA_TRACE=/etc/trace CUOTA_STATE_DIR=/etc/state CUOTA_LOG=1"
    outcome = sandbox.shell(f"{variables} CUOTA_QUIET=1 hold", ANA)
    assert held(outcome) == 960 and "user root" in outcome.stderr
    assert not sandbox.path("/etc/trace").exists() and not sandbox.path("/etc/state").exists()


@pytest.mark.parametrize("start", ["LD_PRELOAD=$(cuota lib)", "cuota run --"])
def test_a_users_own_copy_of_the_library_does_not_charge_twice(sandbox, start):
    sandbox.write(CONFIG, LIMITS)
    sandbox.shell("cuota setup").ok()
    assert held(sandbox.shell(f"{start} hold", ANA)) == 960
