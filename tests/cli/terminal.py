"""A real terminal: a shell in a tmux server of the test's own."""

from __future__ import annotations

import re
import shlex
import subprocess

from harness.machine import RELEASE, Machine
from harness.waiting import eventually


class Terminal:
    def __init__(self, machine: Machine, width: int, height: int) -> None:
        self._tmux = ["tmux", "-u", "-f", "/dev/null", "-S", str(machine.folder / "tmux")]
        self._env = machine.environment(
            shim=False, PATH=f"{RELEASE}:{machine.env['PATH']}", PS1="$ ", LANG="C.UTF-8"
        )
        for name in ("NO_COLOR", "CLICOLOR", "TMUX"):
            self._env.pop(name, None)
        shell = shlex.join(["env", "PS1=$ ", "HISTFILE=", "bash", "--norc", "--noprofile"])
        self._run("new-session", "-d", "-x", width, "-y", height, shell)
        self._is_open = True
        self.wait_for("$")

    def _run(self, *words: object) -> str:
        command = [*self._tmux, *map(str, words)]
        return subprocess.check_output(command, env=self._env, encoding="utf-8", timeout=60)

    def type(self, line: str) -> None:
        self._run("send-keys", "-l", line)
        self.press("Enter")

    def press(self, *keys: str) -> None:
        self._run("send-keys", *keys)

    def resize(self, width: int, height: int) -> None:
        self._run("resize-window", "-x", width, "-y", height)

    def screen(self, styled: bool = False) -> str:
        return self._run("capture-pane", "-p", *(["-e"] if styled else []))

    def wait_for(self, text: str) -> str:
        return self.wait_for_match(re.escape(text)).string

    def wait_for_match(self, pattern: str) -> re.Match[str]:
        try:
            found = eventually(lambda: re.search(pattern, self.screen()))
        except AssertionError:
            raise AssertionError(f"no {pattern!r} in\n{self.screen()}") from None
        assert found
        return found

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._run("kill-server")
