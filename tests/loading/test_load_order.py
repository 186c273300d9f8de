"""The library where it is not yet ready, or not ahead of the C library."""

from harness.machine import SHIM


def test_a_resolver_may_call_dlsym_before_the_library_is_relocated(machine, build):
    program = build("caller", "program", build("resolver", "resolver.so"))
    assert machine.run([program]).ok().stdout == "0\n"


def test_the_library_works_when_it_is_linked_behind_the_c_library(machine, build):
    library = build("starter", "starter.so", SHIM, f"-Wl,-rpath,{SHIM.parent}")
    program = build("caller", "program", library)
    assert machine.run([program], shim=False).ok().stdout == "0\n"
