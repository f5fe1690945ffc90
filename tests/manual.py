"""The manual's pages, and the blocks and commands that they show."""

import re
import shlex
from dataclasses import dataclass
from itertools import takewhile

import pytest

from devtools.reference import DOCS, command_tree

PAGES = [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]


def path_of(page):
    return page.relative_to(DOCS.parent).as_posix()


every_page = pytest.mark.parametrize("page", PAGES, ids=path_of)

_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_COMMAND = re.compile(r"^(?: *- run: |Exec\w+=-?|\$ | *)(?:\S*/bin/)?railcheck (.*)", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def file(self):
        """The name under which the reader is to save it, where its first line is a comment such as `# fabric.yaml`."""
        named = re.match(r"# ([\w.-]+\.ya?ml)\n", self.text)
        return named and named[1]


@dataclass(frozen=True)
class Line:
    """What follows `railcheck` on a line of shell."""

    text: str

    @property
    def words(self):
        return list(takewhile(lambda word: word not in ("<", ">", ">>", "|"), shlex.split(self.text, comments=True)))

    @property
    def command(self):
        """Such as `baseline save`. None where the line names none that exists."""
        return next((name for size in (2, 1) if (name := " ".join(self.words[:size])) in command_tree()), None)

    @property
    def stdin(self):
        named = re.search(r" < (\S+)", self.text)
        return named and named[1]

    @property
    def exit_status(self):
        stated = re.search(r"# exits (\d)", self.text)
        return int(stated[1]) if stated else 0


def blocks(page):
    return [Block(*found) for found in _FENCED.findall(page.read_text(encoding="utf-8"))]


def prose(page):
    return _FENCED.sub("", page.read_text(encoding="utf-8"))


def lines(text):
    return [Line(found) for found in _COMMAND.findall(text.replace("\\\n", ""))]
