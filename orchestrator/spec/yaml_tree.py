"""YAML as a tree of text that remembers its lines, read within fixed limits.

The tree is built from the parser's events, so no scalar is converted, no tag is obeyed,
and a limit stops the reading at the point where it is passed.
"""

import codecs
import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NoReturn

import yaml
from yaml import events
from yaml.reader import ReaderError

from orchestrator.spec.problems import MAX_PROBLEMS, TOO_MANY_PROBLEMS, Problem, SpecError, quoted

MAX_DEPTH = 20
MAX_VALUES = 400_000
MAX_KEYS = 2000
MAX_ALIASED_CHARACTERS = 1_000_000

_TOO_DEEP = f"the file is nested more than {MAX_DEPTH} levels deep", "Flatten it"


class Keys(dict[str, Any]):
    """A mapping, with the line of each key."""

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}


class Items(list[Any]):
    """A list, with the line of each item."""

    def __init__(self) -> None:
        self.lines: list[int] = []


Tree = Keys | Items | str | None
"""None is a key or a dash with nothing after it."""


def parse(content: bytes, file: str) -> tuple[Tree, list[Problem]]:
    """The tree and the problems that did not stop the reading. Raises SpecError for those that did."""
    builder = _Builder(yaml.parse(content, yaml.CBaseLoader), file)
    try:
        return builder.document(), builder.problems
    except yaml.MarkedYAMLError as error:
        builder.stop(*_explain_syntax(error, content.splitlines()))
    except ReaderError as error:
        builder.stop(
            content.count(b"\n", 0, error.position) + 1,
            "the file is not UTF-8 text, or holds a control character",
            "Save it as plain UTF-8",
        )
    except UnicodeDecodeError:
        builder.stop(None, "a YAML tag holds a % escape that cannot be read", "Remove the tag")


def _explain_syntax(error: yaml.MarkedYAMLError, lines: list[bytes]) -> tuple[int, str, str]:
    """The number of the line, the cause and the remedy."""
    number = error.problem_mark.line + 1 if error.problem_mark else 1
    line = b"".join(lines[number - 1 : number])
    # The parser looks ahead, and can meet its own limit before the builder sees a level.
    if "exceeded maximum" in str(error.problem):
        return number, *_TOO_DEEP
    if b"\t" in line:
        return number, "a tab is used where YAML allows only spaces", "Replace the tab with spaces"
    if line.lstrip().removeprefix(codecs.BOM_UTF8).startswith(b"```"):
        return number, "this line is Markdown's code fence", "Remove the lines of backticks"
    # The parser takes it for text, and may stumble only on a later line.
    first = max(min(number - 1, error.context_mark.line + 1 if error.context_mark else number), 1)
    for above, text in reversed(list(enumerate(lines[first - 1 : number], first))):
        if "\N{NO-BREAK SPACE}".encode() in text:
            return above, "this line holds a no-break space", "Replace it with a plain space"
    cause = f"this is not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        cause += f", {error.context} from line {error.context_mark.line + 1}"
    if "escape" in str(error.problem) or "hexdecimal" in str(error.problem):
        return number, cause, "Put text that holds a backslash, such as a Windows path, in single quotes"
    if re.search(rb"\w\[\d", line):
        return number, cause, 'Inside [...] or {...}, put a host range in quotes: "gpu[001-016]"'
    return number, cause, "Check the indentation, brackets and quotes, and quote text that holds ': '"


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _size(tree: Tree) -> int:
    if isinstance(tree, Keys):
        return 1 + sum(len(key) + _size(value) for key, value in tree.items())
    if isinstance(tree, Items):
        return 1 + sum(map(_size, tree))
    return 1 + len(tree or "")


def _depth(tree: Tree) -> int:
    if tree is None or isinstance(tree, str):
        return 0
    return 1 + max(map(_depth, tree.values() if isinstance(tree, Keys) else tree), default=0)


class _Builder:
    def __init__(self, stream: Iterator[events.Event], file: str) -> None:
        self.problems: list[Problem] = []
        self._stream = stream
        self._file = file
        self._anchors: dict[str, Tree] = {}
        self._values = 0
        self._aliased_characters = 0

    def stop(self, line: int | None, cause: str, remedy: str) -> NoReturn:
        raise SpecError([*self.problems, Problem(self._file, line, cause, remedy)]) from None

    def _report(self, event: events.Event, cause: str, remedy: str) -> None:
        if len(self.problems) >= MAX_PROBLEMS:
            self.stop(None, *TOO_MANY_PROBLEMS)
        self.problems.append(Problem(self._file, _line(event), cause, remedy))

    def document(self) -> Tree:
        found: Tree = None
        for event in self._stream:
            if isinstance(event, events.NodeEvent) and (tree := self._value(event, 0)) is not None:
                if found is not None:
                    self.stop(_line(event), "a second YAML document starts here", "Remove the '---' above it")
                found = tree
        return found

    def _value(self, event: Any, depth: int) -> Tree:
        self._values += 1
        if self._values > MAX_VALUES:
            self.stop(_line(event), f"the file has more than {MAX_VALUES:,} keys and values", "Use host ranges")
        if isinstance(event, events.AliasEvent):
            return self._alias(event, depth)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self._report(event, f"the YAML tag {quoted(event.tag)} means nothing here", "Remove it, or quote the text")
        tree: Tree
        if isinstance(event, events.ScalarEvent):
            tree = event.value if event.value or event.style else None
        else:
            self._limit_depth(event, depth + 1)
            tree = self._keys(depth + 1) if isinstance(event, events.MappingStartEvent) else self._items(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = tree
        return tree

    def _limit_depth(self, event: events.Event, depth: int) -> None:
        if depth > MAX_DEPTH:
            self.stop(_line(event), *_TOO_DEEP)

    def _alias(self, event: events.AliasEvent, depth: int) -> Tree:
        if event.anchor not in self._anchors:
            cause = f"the alias {quoted(event.anchor)} has no complete anchor before it"
            self.stop(_line(event), cause, "Define the anchor first, or quote text that starts with '*'")
        tree = self._anchors[event.anchor]
        self._aliased_characters += _size(tree)
        if self._aliased_characters > MAX_ALIASED_CHARACTERS:
            cause = f"aliases expand to more than {MAX_ALIASED_CHARACTERS:,} characters"
            self.stop(_line(event), cause, "Use fewer aliases; a host range can stand for many nodes")
        self._limit_depth(event, depth + _depth(tree))
        return deepcopy(tree)

    def _children(self) -> Iterator[events.Event]:
        while not isinstance(event := next(self._stream), events.CollectionEndEvent):
            yield event

    def _items(self, depth: int) -> Items:
        items = Items()
        for event in self._children():
            items.append(self._value(event, depth))
            items.lines.append(_line(event))
        return items

    def _keys(self, depth: int) -> Keys:
        keys = Keys()
        for count, event in enumerate(self._children(), 1):
            if count > MAX_KEYS:
                self.stop(_line(event), f"a mapping has more than {MAX_KEYS:,} keys", "Check that it is the right file")
            key, value = self._value(event, depth), self._value(next(self._stream), depth)
            if not isinstance(key, str):
                self._report(event, "a key here is not plain text", "Write it as `key: value`")
            elif key in keys:
                self._report(event, f"duplicate key {quoted(key)}, first on line {keys.lines[key]}", "Keep one of them")
            else:
                keys[key], keys.lines[key] = value, _line(event)
        return _merged(keys)


def _merged(keys: Keys) -> Keys:
    """Apply YAML's `<<` key. One that holds anything but mappings stays, to be refused as an unknown key."""
    merge = keys.get("<<")
    sources = merge if isinstance(merge, Items) else [merge]
    if all(isinstance(source, Keys) for source in sources):
        del keys["<<"]
        for source in filter(None, sources):
            for key, value in source.items():
                keys.setdefault(key, value)
                keys.lines.setdefault(key, source.lines[key])
    return keys
