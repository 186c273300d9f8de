"""Every way to install cuota, into a temporary place, with a real client refused at its limit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from deploy.sandbox import ANA, held
from harness.clients import FOLDER, report_of
from harness.machine import COMMAND, GIB, ROOT, SHIM

pytestmark = pytest.mark.timeout(3600)
CLIENT = [sys.executable, FOLDER / "with_cuda_bindings.py", 4 * GIB]
# These tests are about the route, and an optimised build of every dependency takes minutes.
QUICK_BUILD = {"CARGO_PROFILE_RELEASE_OPT_LEVEL": "0", "CARGO_PROFILE_RELEASE_LTO": "off"}
USES_THE_API = "#include <cuota.h>\n#include <stdio.h>\nint main(void) { puts(cuota_version()); }\n"
CMAKE_PROJECT = """cmake_minimum_required(VERSION 3.11)
project(user C)
find_package(cuota 0.1 REQUIRED)
add_executable(by-cmake user.c)
target_link_libraries(by-cmake cuota::cuota)
"""


def call(*command, **options):
    words = [str(word) for word in command]
    return subprocess.check_output(words, text=True, **options)


def assert_limits(machine, command, place):
    """Both through `cuota run` and through `cuota lib`, with a library that is under `place`."""
    library = machine.run([command, "lib"], False).ok().stdout.strip()
    assert Path(library).is_relative_to(place)
    for outcome in (
        machine.run([command, "run", "--max", "1GiB", "--", *CLIENT], False),
        machine.run(CLIENT, False, LD_PRELOAD=library, CUOTA_MAX="1GiB"),
    ):
        report = report_of(outcome.ok())
        assert "CUDA_ERROR_OUT_OF_MEMORY" in report["refusal"]
        assert report["total"] == GIB and 0.9 * GIB < report["held"] <= GIB


def pip_install(machine, place, source, **variables):
    call(sys.executable, "-m", "venv", "--without-pip", place)
    pip = [sys.executable, "-m", "pip", "--python", place / "bin/python"]
    call(*pip, "install", source, env={**os.environ, **variables})
    asked = machine.run([place / "bin/python", "-c", "import cuota; print(cuota.library())"], False)
    assert asked.ok().stdout == f"{place}/lib/libcuota.so\n"


@pytest.fixture
def repository(tmp_path):
    """A git repository of the working tree, as it is now."""
    place = tmp_path / "repository"
    call("git", "init", "--quiet", place)
    git = [
        "git",
        f"--git-dir={place}/.git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@invalid",
    ]
    call(*git, f"--work-tree={ROOT}", "add", "--all", "--", ".", ":!shared", cwd=ROOT)
    call(*git, "commit", "--quiet", "--message", "Test", cwd=ROOT)
    return place


@pytest.mark.slow
def test_cargo_install_of_a_git_url(machine, repository, tmp_path):
    # Not a folder that is kept: Cargo would reuse another commit's objects from it.
    cargo = [
        "cargo",
        "install",
        "--locked",
        "--root",
        tmp_path,
        "--target-dir",
        repository / "built",
    ]
    call(*cargo, "--git", repository.as_uri(), "cuota", env=os.environ | QUICK_BUILD)
    shutil.rmtree(repository)
    machine.env.update(HOME=tmp_path, XDG_DATA_HOME=None)
    assert_limits(machine, tmp_path / "bin/cuota", tmp_path / ".local/share/cuota")


@pytest.mark.slow
def test_pip_install_of_a_git_url(machine, repository, tmp_path):
    source = f"git+{repository.as_uri()}"
    built = str(repository / "built")
    pip_install(machine, tmp_path / "venv", source, CARGO_TARGET_DIR=built, **QUICK_BUILD)
    shutil.rmtree(repository)
    assert_limits(machine, tmp_path / "venv/bin/cuota", tmp_path / "venv")


@pytest.mark.slow
def test_pip_install_of_the_wheel(machine, dist, tmp_path):
    pip_install(machine, tmp_path, dist(".whl"))
    assert_limits(machine, tmp_path / "bin/cuota", tmp_path)


@pytest.mark.slow
def test_the_tarball_runs_and_builds_programs_wherever_it_is_unpacked(machine, dist, tmp_path):
    call("tar", "-xf", dist(".tar.gz"), "--strip-components=1", "-C", tmp_path)
    assert_limits(machine, tmp_path / "bin/cuota", tmp_path)
    (tmp_path / "user.c").write_text(USES_THE_API)
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_PROJECT)
    script = """
        cc user.c -o by-pkg-config $(PKG_CONFIG_PATH=lib/pkgconfig pkg-config --cflags --libs cuota)
        cmake -B build -G Ninja -DCMAKE_PREFIX_PATH="$PWD" >&2
        cmake --build build >&2
        LD_LIBRARY_PATH=lib ./by-pkg-config
        build/by-cmake
    """
    version = call(tmp_path / "bin/cuota", "--version").split()[1]
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert call("sh", "-ec", script, cwd=tmp_path, env=os.environ | path).split() == [version] * 2


@pytest.mark.slow
def test_the_deb_installs_renews_the_machines_copy_and_leaves_no_preload(sandbox, dist):
    sandbox.shell(f"cuota setup; dpkg -i {dist('.deb')}").ok()
    sandbox.shell("rm /usr/local/bin/cuota /usr/local/lib/libcuota.so").ok()
    sandbox.shell("cmp /usr/lib/libcuota.so /usr/lib/cuota/libcuota.so").ok()
    assert_limits(sandbox, "cuota", "/usr/lib")
    listed = call("dpkg-deb", "--contents", dist(".deb"))
    for name in (
        "cuota.h",
        "cuota.pc",
        "cuota-config.cmake",
        "cuota-run.1.gz",
        "completions/cuota",
    ):
        assert f"/{name}\n" in listed
    assert sandbox.shell("dpkg --remove cuota; true").ok().stderr == ""
    assert not sandbox.path("/etc/ld.so.preload").exists()
    assert held(sandbox.shell("CUOTA_MAX=1G hold 2048", ANA)) == 2048


def test_a_library_whose_path_has_a_space_is_copied_to_one_that_can_be_preloaded(machine, hold):
    prefix = machine.folder / "my tools"
    prefix.mkdir()
    for file in (COMMAND, SHIM):
        shutil.copy(file, prefix)
    asked = machine.run([prefix / "cuota", "lib"], False, XDG_DATA_HOME=machine.folder)
    library = asked.ok().stdout.strip()
    assert held(machine.run([hold], False, LD_PRELOAD=library, CUOTA_MAX="1GiB")) == 960


def test_a_user_with_no_home_gets_a_copy_elsewhere(sandbox):
    sandbox.shell("install -D /usr/local/lib/libcuota.so '/var/tmp/a b/libcuota.so'").ok()
    script = "HOME=/nonexistent CUOTA_LIB='/var/tmp/a b/libcuota.so' cuota lib"
    assert sandbox.shell(script, ANA).ok().stdout.startswith(f"/var/tmp/cuota-lib-{ANA}/")
