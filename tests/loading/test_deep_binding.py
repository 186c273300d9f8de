"""Libraries that bind to their own dependencies first. Each asks for 2 GiB of a 1 GiB limit."""

import os
import sys

import pytest

DEEP_NOW, DEEP_LAZY = os.RTLD_DEEPBIND | os.RTLD_NOW, os.RTLD_DEEPBIND | os.RTLD_LAZY
LINKED = ("-DLINKED", "-lcuda")
BASE_NAMESPACE, NEW_NAMESPACE = 0, -1


@pytest.fixture
def host(machine, build):
    def run(*arguments, **variables):
        command = [build("host", "host", "-rdynamic"), *arguments]
        return machine.run(command, CUOTA_MAX="1GiB", **variables).ok()

    return run


@pytest.mark.parametrize("early", [(), ("-DEARLY",)], ids=["later", "in a constructor"])
@pytest.mark.parametrize(
    ("flags", "routes"),
    [
        ((), ["handle", "resolver"]),
        ((*LINKED, "-Wl,-z,lazy"), ["call", "pointer", "default", "next"]),
        ((*LINKED, "-Wl,-z,now,-z,relro"), ["call", "pointer", "handle"]),
        ((*LINKED, "-fno-plt"), ["call", "resolver"]),
    ],
    ids=["not linked", "lazy", "read-only imports", "no PLT"],
)
def test_the_limit_holds_and_other_symbols_still_bind_deeply(host, build, flags, routes, early):
    plugin = build("plugin", "plugin.so", *flags, *early)
    for route in routes:
        assert host(plugin, DEEP_LAZY, shim=False, ROUTE=route).stdout == "0 own\n"
        for mode in (DEEP_NOW, DEEP_LAZY):
            assert host(plugin, mode, ROUTE=route).stdout == "2 own\n", (route, mode)


def test_a_library_with_no_start_files_is_held_too(host, build):
    plugin = build("plugin", "plugin.so", "-nostartfiles")
    assert host(plugin, DEEP_NOW, ROUTE="handle").stdout == "2 own\n"


def test_a_dependency_of_the_library_is_held_too(host, build):
    plugin = build("plugin", "plugin.so", *LINKED, "-DEARLY")
    outer = build("thin_driver", "outer.so", "-Wl,--no-as-needed", plugin)
    assert host(outer, DEEP_NOW, ROUTE="handle").stdout == "2 own\n"


@pytest.mark.parametrize("outer_mode", [os.RTLD_NOW, DEEP_NOW])
@pytest.mark.parametrize(("inner_is_deep", "owner"), [(None, "host's"), (1, "own")])
def test_what_it_loads_is_held_and_is_found_by_its_runpath_or_origin(
    host, build, outer_mode, inner_is_deep, owner
):
    plugin = build("plugin", "plugin.so", *LINKED, "-DEARLY")
    folder = f"$ORIGIN/../{plugin.parent.name}"
    opener = build("opener", "opener.so", f"-Wl,--enable-new-dtags,-rpath,{folder}")
    for name in ("plugin.so", f"{folder}/plugin.so"):
        outcome = host(opener, outer_mode, ROUTE="call", INNER=name, INNER_IS_DEEP=inner_is_deep)
        assert outcome.stdout == f"2 {owner}\n"


def test_dlmopen_into_the_programs_own_namespace_is_like_dlopen(host, build):
    plugin = build("plugin", "plugin.so", *LINKED)
    assert host(plugin, DEEP_NOW, BASE_NAMESPACE, ROUTE="call").stdout == "2 own\n"


def test_the_driver_in_a_new_namespace_works_and_is_reported(host, build):
    outcome = host(build("plugin", "plugin.so", *LINKED), os.RTLD_NOW, NEW_NAMESPACE, ROUTE="call")
    assert outcome.stdout == "0 own\n"
    assert len(outcome.messages) == 1
    assert "dlmopen" in outcome.messages[0]


def test_a_new_namespace_without_the_driver_is_not_reported(host, build):
    outcome = host(build("opener", "opener.so"), os.RTLD_NOW, NEW_NAMESPACE, INNER="none.so")
    assert (outcome.stdout, outcome.stderr) == ("-2 host's\n", "")


def test_dlvsym_is_no_way_to_the_drivers_allocator(machine):
    program = """
import ctypes
dlvsym = ctypes.CDLL(None).dlvsym
driver = ctypes.c_void_p(ctypes.CDLL("libcuda.so.1")._handle)
print([dlvsym(driver, b"cuMemAlloc_v2", name) for name in (b"Base", b"libcuda.so.1")])
"""
    assert machine.run([sys.executable, "-c", program]).ok().stdout == "[0, 0]\n"


@pytest.mark.parametrize("mode", [DEEP_NOW, DEEP_LAZY])
def test_a_function_that_a_dependency_defines_ahead_of_the_driver_is_still_used(host, build, mode):
    own = build("broken_driver", "own.so", "-DERROR=77")
    ahead = build("starter", "plugin.so", "-Wl,-z,lazy,--no-as-needed", own, "-lcuda")
    assert host(ahead, mode).stdout == "77 own\n"


@pytest.mark.parametrize("mode", [DEEP_NOW, DEEP_LAZY])
def test_a_definition_behind_the_driver_does_not_lift_the_limit(host, build, mode):
    own = build("broken_driver", "own.so", "-DERROR=77")
    behind = build("plugin", "plugin.so", "-Wl,-z,lazy,--no-as-needed", *LINKED, own)
    assert host(behind, mode, ROUTE="call").stdout == "2 own\n"


@pytest.mark.parametrize("namespace", [BASE_NAMESPACE, NEW_NAMESPACE])
def test_dlsym_in_a_forked_child_takes_no_lock_that_fork_leaves_held(machine, build, namespace):
    program = build("forking", "program", "-pthread")
    machine.run([program, build("opener", "opener.so"), namespace]).ok()


def test_failed_loads_do_not_get_the_program_itself_rebound(machine, build):
    program = build("failed_loads", "program", "-fno-pie", "-no-pie")
    unresolvable = build("caller", "bad.so")
    machine.run([program, unresolvable, build("opener", "opener.so")], timeout=20).ok()
