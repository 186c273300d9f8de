"""Imports point one way: no crate but the simulator has a circle among its top-level modules."""

import pytest
import tomllib

from harness.machine import ROOT
from rust_modules import Crate


def crate_roots():
    for manifest in sorted([ROOT / "Cargo.toml", *ROOT.glob("crates/**/Cargo.toml")]):
        if not manifest.is_relative_to(ROOT / "crates/sim"):
            library = tomllib.loads(manifest.read_text()).get("lib", {}).get("path", "src/lib.rs")
            roots = [manifest.parent / library, manifest.parent / "src/main.rs"]
            yield from (str(root.relative_to(ROOT)) for root in roots if root.exists())


@pytest.mark.parametrize("root", list(crate_roots()))
def test_top_level_modules_form_no_circle(root):
    crate = Crate(ROOT / root)
    if crate.circles():
        pytest.fail(crate.describe_circles(), pytrace=False)


def test_the_commands_dependencies_are_seen():
    assert ("run", "library") in Crate(ROOT / "crates/cli/src/main.rs").edges


def circles_in(folder, changes):
    """`high` uses `low`, and `changes` adds to that crate's files."""
    files = {
        "lib.rs": "mod high; mod low;",
        "high.rs": "use crate::low::Low; pub struct High; pub fn run() {}",
        "low.rs": "pub struct Low;",
    }
    for name in files | changes:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"{files.get(name, '')}\n{changes.get(name, '')}")
    return Crate(folder / "lib.rs").circles()


PLANTED = {
    "import": {"low.rs": "use crate::high::High;"},
    "path in an expression": {"low.rs": "fn f() { crate::high::run() }"},
    "group": {"low.rs": "use crate::{low::{self as me}, high::{self, High}};"},
    "super": {"low.rs": "use super::high;"},
    "super from a folder": {"low.rs": "mod deep;", "low/deep.rs": "use super::super::high::run;"},
    "super from an inline module": {"low.rs": "mod deep { fn f() { super::super::high::run() } }"},
    "path attribute": {"low.rs": '#[path = "x.rs"] mod deep;', "x.rs": "use crate::high;"},
    "re-export": {"lib.rs": "pub use high::High;", "low.rs": "use crate::High;"},
    "renamed re-export": {"lib.rs": "pub use self::high::{High as H};", "low.rs": "use crate::H;"},
    "glob re-export": {"lib.rs": "pub use high::*;", "low.rs": "fn f(_: crate::High) {}"},
    "glob import": {"lib.rs": "use high::High;", "low.rs": "use super::*; fn f(_: High) {}"},
    "$crate": {"low.rs": "macro_rules! m { () => { $crate::high::run() } }"},
    "macro": {"high.rs": "macro_rules! m { () => {} }", "low.rs": "fn f() { m!() }"},
    "methods": {"high.rs": "impl Low { fn f() {} }"},
    "generic methods": {"high.rs": "impl<T: Fn() -> u8> crate::low::Low<T> where T: Copy {}"},
    "foreign trait": {"high.rs": "impl std::fmt::Display for Low {}"},
    "after a test": {"low.rs": "#[cfg(test)] mod tests {} use crate::high;"},
    "after a quote": {"low.rs": """fn f<'a>() { '"'; crate::high::run(); "" }"""},
}


@pytest.mark.parametrize("route", PLANTED)
def test_a_planted_circle_is_found(tmp_path, route):
    assert circles_in(tmp_path, PLANTED[route]) == [["high", "low"]]


def test_a_circle_through_a_third_module_or_the_root_is_found(tmp_path):
    third = {"lib.rs": "mod top;", "top.rs": "use crate::high;", "low.rs": "use crate::top;"}
    assert circles_in(tmp_path, third) == [["high", "low", "top"]]
    root = {"lib.rs": "struct All(high::High);", "low.rs": "use crate::All;"}
    assert circles_in(tmp_path, root) == [["crate", "high", "low"]]


HARMLESS = {
    "nothing": {},
    "comments": {"low.rs": "/// [`crate::high`]\n/* crate::high::run */ fn f() {}"},
    "strings": {"low.rs": 'const A: [&str; 2] = ["crate::high", r#"" crate::high"#];'},
    "tests": {
        "low.rs": "#[cfg(test)] mod t { use crate::high; } #[test] fn f() { super::high::run() }"
    },
    "super within a module": {"low.rs": "mod high {} mod deep { use super::high; }"},
    "own trait": {"high.rs": "trait Own {} impl Own for Low {} impl From<High> for Low {}"},
    "returned impl": {"high.rs": "fn f() -> impl Into<Low> { Low }"},
}


@pytest.mark.parametrize("case", HARMLESS)
def test_what_is_no_circle_passes(tmp_path, case):
    assert circles_in(tmp_path, HARMLESS[case]) == []
