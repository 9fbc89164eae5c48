"""Keeps the runbook and its tests in step."""

import re
from collections.abc import Sequence
from itertools import takewhile

from harness.docs import sections

PAGE = "docs/runbook.md"


def commands_in(text: str) -> list[list[str]]:
    """The arguments of each `ringmill` command in the code blocks."""
    lines = re.findall(r"^ *(?:sudo -u ringmill )?ringmill ([^#\n]*)", text, re.MULTILINE)
    return [line.split() for line in lines]


def is_instance(arguments: Sequence[str], documented: Sequence[str]) -> bool:
    """Whether it has the documented subcommand and flags. Names, ids and paths may differ."""
    subcommand = list(takewhile(lambda word: re.fullmatch(r"[a-z][a-z-]*", word), documented[:2]))
    flags = {word.partition("=")[0] for word in arguments}
    has_flags = all(word in flags for word in documented if word.startswith("--"))
    return has_flags and list(arguments[: len(subcommand)]) == subcommand


class Procedure:
    """The commands under one heading that a test has yet to run."""

    def __init__(self, heading: str) -> None:
        self.heading, self.pending = heading, commands_in(sections(PAGE)[heading])

    def on_command(self, arguments: Sequence[str]) -> None:
        self.pending = [documented for documented in self.pending if not is_instance(arguments, documented)]

    def expect_followed(self) -> None:
        assert not self.pending, f'"{self.heading}" has commands that the test has not run: {self.pending}'
