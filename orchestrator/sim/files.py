"""A file tree whose parts are worked out only when they are looked at."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeAlias


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Private:
    """A file that only root may read."""

    text: str


Entry: TypeAlias = "str | int | Private | Link | Mapping[str, Entry] | Callable[[], Entry] | None"
"""None is a file that exists and fails when read."""


def _follow(root: Entry, real: str, entry: Entry) -> tuple[str, Entry]:
    while callable(entry):
        entry = entry()
    if isinstance(entry, Link):
        _, real, entry = next(find(root, entry.target))
    return real, entry


def _walk(root: Entry, shown: str, real: str, entry: Entry, parts: list[str]) -> Iterator[tuple[str, str, Entry]]:
    if not parts:
        yield shown, real, entry
        return
    if not isinstance(entry, Mapping):
        return
    part, rest = parts[0], parts[1:]
    if part == "..":
        _, above, parent = next(find(root, real.rpartition("/")[0]))
        yield from _walk(root, f"{shown}/..", above, parent, rest)
        return
    if "*" in part or "?" in part:
        names = sorted(name for name in entry if fnmatchcase(name, part.replace("[", "[[]")))
    else:
        names = [part] if part in entry else []
    for name in names:
        yield from _walk(root, f"{shown}/{name}", *_follow(root, f"{real}/{name}", entry[name]), rest)


def find(root: Entry, pattern: str) -> Iterator[tuple[str, str, Entry]]:
    """Each match as its path, its real path and what is there."""
    return _walk(root, "", "", root, re.findall("[^/]+", pattern))


def read(root: Entry, pattern: str, *, as_root: bool) -> Iterator[str]:
    for path, _, entry in find(root, pattern):
        content = entry.text if isinstance(entry, Private) and as_root else entry
        if isinstance(content, str | int):
            yield from (f"{path}\t{line}" for line in str(content).splitlines())
