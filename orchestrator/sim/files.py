"""A file tree whose parts are worked out only when they are looked at."""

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
    if isinstance(entry, Link):
        # A link's target is a real path, with no link or wildcard in it.
        real, entry = entry.target, root
        for name in real.split("/")[1:]:
            entry = entry[name] if isinstance(entry, dict) else None
    return real, entry() if callable(entry) else entry


def _names(directory: Mapping[str, Entry], part: str) -> list[str]:
    if part == "*":
        return sorted(directory)
    if "*" in part or "?" in part:
        return sorted(name for name in directory if fnmatchcase(name, part.replace("[", "[[]")))
    return [part] if part in directory else []


def find(root: Entry, pattern: str) -> list[tuple[str, str, Entry]]:
    """Each match as its path, its real path and what is there."""
    found = [("", "", root)]
    for part in filter(None, pattern.split("/")):
        if part == "..":
            found = [(f"{path}/..", *_follow(root, real, Link(real.rpartition("/")[0]))) for path, real, _ in found]
        else:
            found = [
                (f"{path}/{name}", *_follow(root, f"{real}/{name}", entry[name]))
                for path, real, entry in found
                if isinstance(entry, dict)
                for name in _names(entry, part)
            ]
    return found


def read(root: Entry, pattern: str, *, as_root: bool) -> Iterator[str]:
    for path, _, entry in find(root, pattern):
        content = entry.text if isinstance(entry, Private) and as_root else entry
        if isinstance(content, str | int):
            yield from (f"{path}\t{line}" for line in str(content).splitlines())
