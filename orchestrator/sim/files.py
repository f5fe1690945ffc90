"""A file tree whose parts are worked out only when they are looked at."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import translate
from functools import lru_cache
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
Match = tuple[str, str, Entry]
"""A path, its real path and what is there."""


class Snapshot:
    """The tree at one instant, in which no directory is worked out twice."""

    def __init__(self, root: Entry) -> None:
        self._root = root
        self._found: dict[str, list[Match]] = {"": [("", "", root)]}

    def find(self, pattern: str) -> list[Match]:
        found = self._found.get(pattern)
        if found is None:
            parent, _, part = pattern.rpartition("/")
            found = self._found[pattern] = self._step(self.find(parent), part)
        return found

    def read(self, patterns: Iterable[str], *, as_root: bool) -> list[str]:
        lines = []
        for pattern in patterns:
            for path, _, entry in self.find(pattern):
                if isinstance(entry, int):
                    lines.append(f"{path}\t{entry}")
                elif isinstance(text := entry.text if as_root and isinstance(entry, Private) else entry, str):
                    for line in text.splitlines():
                        lines.append(f"{path}\t{line}")
        return lines

    def _step(self, parents: list[Match], part: str) -> list[Match]:
        if not part:
            return parents
        if part == "..":
            return [(f"{path}/..", *self._follow(real.rpartition("/")[0])) for path, real, _ in parents]
        found: list[Match] = []
        wild = "*" in part or "?" in part
        for path, real, directory in parents:
            if isinstance(directory, dict) and (wild or part in directory):
                for name in sorted(filter(_matcher(part), directory)) if wild else (part,):
                    entry = directory[name]
                    if isinstance(entry, Link):
                        found.append((f"{path}/{name}", *self._follow(entry.target)))
                    else:
                        found.append((f"{path}/{name}", f"{real}/{name}", entry() if callable(entry) else entry))
        return found

    def _follow(self, real: str) -> tuple[str, Entry]:
        """A link's target is a real path, with no link or wildcard in it."""
        entry = self._root
        for name in _names(real):
            entry = entry[name] if isinstance(entry, dict) else None
        return real, entry() if callable(entry) else entry


@lru_cache(maxsize=1024)
def _names(real: str) -> list[str]:
    return real.split("/")[1:]


@lru_cache
def _matcher(part: str) -> Callable[[str], object]:
    return re.compile(translate(part.replace("[", "[[]"))).match
