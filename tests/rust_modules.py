"""Reads a Rust crate's source, and finds which of its top-level modules depend on which.

A module depends on another if it names one of its items or macros, directly or through a re-export.
A type's module also depends on any module that adds methods to the type. Tests do not count.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# The names of a path. An absolute one starts below the crate's root, which is the empty path.
RustPath = tuple[str, ...]

TOKEN = re.compile(
    r"""(?P<comment> //[^\n]* | /\*.*?\*/ )
    | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])'
    | \w+ | :: | -> | => | \S""",
    re.VERBOSE | re.DOTALL,
)
TEST_ATTRIBUTE = re.compile(r"test|cfg\(test\)|cfg\(all\(test,.*")
DEFINING = {"struct", "enum", "union", "trait", "type", "fn", "const", "static"}
NESTING = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


@dataclass
class Module:
    """What one module defines and names. Each mention comes with its `file:line`."""

    defined: set[str] = field(default_factory=set)
    imports: dict[str, RustPath] = field(default_factory=dict)
    globs: list[RustPath] = field(default_factory=list)
    mentions: list[tuple[RustPath, str]] = field(default_factory=list)
    macro_calls: list[tuple[str, str]] = field(default_factory=list)
    # For each `impl` block: its type, and the paths in its trait.
    impls: list[tuple[RustPath, list[RustPath], str]] = field(default_factory=list)


class Source:
    """The tokens of one file, without its comments."""

    def __init__(self, file: Path) -> None:
        self.file, self.text = file, file.read_text()
        self.matches = [match for match in TOKEN.finditer(self.text) if not match["comment"]]
        self.tokens = [match[0] for match in self.matches] + ["", "", ""]

    def place(self, at: int) -> str:
        line = self.text.count("\n", 0, self.matches[at].start()) + 1
        return f"{self.file}:{line}"

    def end_of(self, at: int, last: tuple[str, ...]) -> int:
        """The index after the next of `last` outside brackets, or that of an enclosing bracket."""
        depth = 0
        for index in range(at, len(self.matches)):
            depth += NESTING.get(self.tokens[index], 0)
            if depth < 0 or (depth == 0 and self.tokens[index] in last):
                return index + (depth == 0)
        return len(self.matches)

    def path(self, at: int) -> tuple[RustPath, int]:
        """The path that starts at `at`, and the index after it."""
        end = at + 1
        while self.tokens[end] == "::" and self.tokens[end + 1].isidentifier():
            end += 2
        return tuple(self.tokens[at:end:2]), end

    def imports(self, at: int, end: int, prefix: RustPath = ()) -> Iterator[tuple[str, RustPath]]:
        """Each name that a `use` tree brings in, with its path. A glob's name is `*`."""
        path = prefix
        while at < end:
            token, at = self.tokens[at], at + 1
            if token == "{":
                close = self.end_of(at - 1, ("}",))
                yield from self.imports(at, close, path)
                path, at = prefix, close
            elif token in ("as", "*"):
                yield (self.tokens[at] if token == "as" else token), path
                path, at = prefix, at + (token == "as")
            elif token.isidentifier():
                path += () if token == "self" and path else (token,)
                if self.tokens[at] in (",", "}", ";"):
                    yield path[-1], path
                    path = prefix

    def impl_header(self, at: int) -> tuple[RustPath, list[RustPath]]:
        """The type that the `impl` at `at` is for, and the paths in its trait, if it has one."""
        paths: list[RustPath] = []
        trait: list[RustPath] = []
        depth, at = 0, at + 1
        while self.tokens[at] not in ("{", "where", ""):
            token = self.tokens[at]
            depth += {"<": 1, ">": -1}.get(token, 0)
            if token == "for" and depth == 0:
                trait, paths = paths, []
            elif token.isidentifier() and (depth == 0 or paths):
                path, at = self.path(at)
                paths.append(path)
                continue
            at += 1
        return (paths[0] if paths else ("",)), trait


class Crate:
    def __init__(self, root: Path) -> None:
        self.modules: dict[RustPath, Module] = defaultdict(Module)
        self.macros: dict[str, set[RustPath]] = defaultdict(set)
        self._read(Source(root), (), root.parent)
        # For each pair of top-level modules: the first place that makes one depend on the other.
        self.edges: dict[tuple[str, str], str] = {}
        for here, module in self.modules.items():
            for user, used, place in self._dependencies(here, module):
                if top(user) != top(used):
                    self.edges.setdefault((top(user), top(used)), place)

    def _read(
        self, source: Source, here: RustPath, folder: Path, at: int = 0, end: int | None = None
    ) -> None:
        module, tokens, named_file = self.modules[here], source.tokens, None
        while at < (end or len(source.matches)):
            token, name, after = tokens[at], tokens[at + 1], at + 1
            if (token, name) == ("#", "["):
                after = source.end_of(at + 1, ("]",))
                attribute = "".join(tokens[at + 2 : after - 1])
                if TEST_ATTRIBUTE.fullmatch(attribute):
                    after = source.end_of(after, (";", "}"))
                elif attribute.startswith("path="):
                    named_file = source.file.parent / attribute.split('"')[1]
            elif token == "mod" and tokens[at + 2] == "{":
                after = source.end_of(at, ("}",))
                self._read(source, (*here, name), folder / name, at + 3, after)
            elif token == "mod" and tokens[at + 2] == ";":
                files = [named_file, folder / f"{name}.rs", folder / name / "mod.rs"]
                file = next(file for file in files if file and file.exists())
                self._read(
                    Source(file), (*here, name), file.parent if named_file else folder / name
                )
                after, named_file = at + 3, None
            elif token == "use" and name != "<":
                after = source.end_of(at, (";",))
                for imported, path in source.imports(at + 1, after):
                    if imported == "*":
                        module.globs.append(path)
                    else:
                        module.imports[imported] = path
                    # The root's imports only pass names on.
                    module.mentions += [(path, source.place(at))] if here else []
            elif token == "macro_rules":
                self.macros[tokens[at + 2]].add(here)
            elif token == "impl" and tokens[at - 1] in ("", "{", "}", ";", "]", "unsafe"):
                module.impls.append((*source.impl_header(at), source.place(at)))
            elif token in DEFINING and name.isidentifier() and name not in DEFINING:
                module.defined.add(name)
            elif token.isidentifier() and tokens[at - 1] != ".":
                path, after = source.path(at)
                if tokens[after] == "!" and tokens[after + 1] in ("(", "[", "{"):
                    module.macro_calls.append((path[-1], source.place(at)))
                # A lone lower-case word is a variable, unless it is called.
                if len(path) > 1 or token[0].isupper() or tokens[after] == "(":
                    module.mentions.append((path, source.place(at)))
            at = after

    def _route(self, here: RustPath, path: RustPath, seen: frozenset[object]) -> list[RustPath]:
        """The modules through which `path` leads, from `here` to the one that defines its item.

        It is empty for anything outside the crate. `seen` ends loops among glob imports.
        """
        if not path:
            return [here]
        if (here, path[0]) in seen:
            return []
        name, rest, module = path[0], path[1:], self.modules[here]
        seen |= {(here, name)}
        steps = {"crate": (), "super": here[:-1], "self": here}
        step = steps.get(name, (*here, name))
        if step in self.modules:
            onward = self._route(step, rest, seen)
            return [step, *onward] if step else onward
        if name in module.imports:
            return self._route(here, (*module.imports[name], *rest), seen)
        if name in module.defined:
            return [here]
        for glob in module.globs:
            for exporter in self._route(here, glob, seen)[-1:]:
                if route := self._route(exporter, path, seen):
                    return route
        return []

    def _dependencies(
        self, here: RustPath, module: Module
    ) -> Iterator[tuple[RustPath, RustPath, str]]:
        def home(path: RustPath) -> list[RustPath]:
            return self._route(here, path, frozenset())[-1:]

        for path, place in module.mentions:
            if path not in (("crate",), ("super",)):
                yield from ((here, used, place) for used in self._route(here, path, frozenset()))
        for name, place in module.macro_calls:
            if len(self.macros[name]) == 1:
                yield here, min(self.macros[name]), place
        for extended, trait, place in module.impls:
            # Only a module that names a trait of this crate, or its argument, can use the block.
            if not any(map(home, trait)):
                yield from ((owner, here, f"{place}, an impl block") for owner in home(extended))

    def circles(self) -> list[list[str]]:
        """Each largest set of top-level modules that all depend on each other."""
        reach: dict[str, set[str]] = defaultdict(set)
        for user, used in self.edges:
            reach[user].add(used)
        for middle in list(reach):
            for reached in reach.values():
                if middle in reached:
                    reached |= reach[middle]
        found = {
            tuple(sorted(other for other in reached if name in reach.get(other, ())))
            for name, reached in reach.items()
        }
        return [list(circle) for circle in sorted(found) if circle]

    def describe_circles(self) -> str:
        lines = []
        for circle in self.circles():
            lines.append(f"{len(circle)} modules depend on each other: {', '.join(circle)}")
            for (user, used), place in sorted(self.edges.items()):
                if user in circle and used in circle:
                    lines.append(f"  {user} -> {used}: {place}")
        return "\n".join(lines)


def top(module: RustPath) -> str:
    return module[0] if module else "crate"
