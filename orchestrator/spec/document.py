"""One file being loaded: its values, their lines, and the problems found in it so far."""

import codecs
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from yaml import events
from yaml.reader import ReaderError

from orchestrator.spec import secrets
from orchestrator.spec.problems import (
    MAX_PROBLEMS,
    TOO_MANY_PROBLEMS,
    BadValue,
    InputProblem,
    SpecError,
    fold,
    nearest,
    quoted,
    spelled,
    unknown,
)

# YAML as a tree of text that remembers its lines, read within fixed limits.
#
# The tree is built from the parser's events, so no scalar is converted, no tag is obeyed,
# and a limit stops the reading at the point where it is passed.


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


def parse(content: bytes, file: str) -> tuple[Tree, list[InputProblem]]:
    """The tree and the problems that did not stop the reading. Raises SpecError for those that did."""
    builder = _Builder(yaml.parse(content, yaml.CBaseLoader), file)
    try:
        return builder.document(), builder.problems
    except yaml.MarkedYAMLError as error:
        builder.stop(*explain_syntax(error, content.splitlines()))
    except ReaderError as error:
        builder.stop(
            content.count(b"\n", 0, error.position) + 1,
            "the file is not UTF-8 text, or holds a control character",
            "Save it as plain UTF-8",
        )
    except UnicodeDecodeError:
        builder.stop(None, "a YAML tag holds a % escape that cannot be read", "Remove the tag")


def explain_syntax(error: yaml.MarkedYAMLError, lines: list[bytes]) -> tuple[int, str, str]:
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
        self.problems: list[InputProblem] = []
        self._stream = stream
        self._file = file
        self._anchors: dict[str, Tree] = {}
        self._values = 0
        self._aliased_characters = 0

    def stop(self, line: int | None, cause: str, remedy: str) -> NoReturn:
        raise SpecError([*self.problems, InputProblem(self._file, line, cause, remedy)]) from None

    def _report(self, event: events.Event, cause: str, remedy: str) -> None:
        if len(self.problems) >= MAX_PROBLEMS:
            self.stop(None, *TOO_MANY_PROBLEMS)
        self.problems.append(InputProblem(self._file, _line(event), cause, remedy))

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
            mapping = isinstance(event, events.MappingStartEvent)
            tree = self._keys(depth + 1, in_braces=event.flow_style) if mapping else self._items(depth + 1)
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

    def _keys(self, depth: int, *, in_braces: bool) -> Keys:
        keys = Keys()
        for count, event in enumerate(self._children(), 1):
            if count > MAX_KEYS:
                self.stop(_line(event), f"a mapping has more than {MAX_KEYS:,} keys", "Check that it is the right file")
            key, value = self._value(event, depth), self._value(next(self._stream), depth)
            if not isinstance(key, str):
                self._report(event, "a key here is not plain text", "Write it as `key: value`")
            elif in_braces and keys and value is None:
                # It is not quoted, since it may be the end of a secret.
                self._report(event, "what follows a comma in these braces has no value", "Quote a value with a comma")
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


Where = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""

_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "bool": "true or false",
    "string": "text",
    "list": "a list",
    "tuple": "a list",
    "set": "a list",
    "frozen": "a list",
    "dict": "a mapping of `key: value`",
}
"""By the first word of the error's type."""

_BOUNDS = {
    "greater_than": "more than {gt}",
    "greater_than_equal": "at least {ge}",
    "less_than": "less than {lt}",
    "less_than_equal": "at most {le}",
    "multiple_of": "a multiple of {multiple_of}",
    "string_too_short": "text of at least {min_length} characters",
    "string_too_long": "text of at most {max_length} characters",
    "string_pattern_mismatch": "text that matches {pattern}",
    "literal_error": "{expected}",
    "enum": "{expected}",
}


def explain(error: ErrorDetails, model: type[BaseModel], key: str) -> BadValue:
    """`key` is the nearest key that the file has above the faulty value."""
    kind, context, location = error["type"], error.get("ctx", {}), error["loc"]
    if isinstance(raised := context.get("error"), BadValue):
        return raised
    if kind == "extra_forbidden":
        return unknown("key", str(location[-1]), keys_at(model, location[:-1]))
    if kind == "missing":
        return BadValue(f"{quoted(location[-1])} is missing", "Add it")
    if kind == "too_long":
        return BadValue(f"{quoted(key)} has too many items", f"List at most {context['max_length']:,}")
    if kind == "too_short":
        return BadValue(f"{quoted(key)} has too few items", f"List at least {context['min_length']:,}")
    if isinstance(raised, Exception):
        return BadValue(f"{quoted(key)} is not valid: {str(raised).rstrip('.')}", "Correct it")
    expected = _BOUNDS[kind].format(**context) if kind in _BOUNDS else _EXPECTED.get(kind.split("_")[0])
    if kind.startswith("model"):
        expected = f"a mapping of `key: value`, with keys from: {', '.join(keys_at(model, location))}"
    subject = f"an item of {quoted(key)}" if location and isinstance(location[-1], int) else quoted(key)
    cause = f"{subject} cannot be {quoted(error['input'])}"
    return BadValue(cause, f"Make it {expected}" if expected else "Correct it, or remove it")


def keys_at(model: type[BaseModel], where: Where) -> list[str]:
    """The keys that are valid in the mapping at `where`."""
    for step in where:
        for name, field in model.model_fields.items():
            if step == (field.alias or name):
                model = _model_within(field.annotation) or model
                break
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_within(annotation: Any) -> type[BaseModel] | None:
    if arguments := get_args(annotation):
        return next(filter(None, map(_model_within, arguments)), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None


FORMAT = 1
MAX_FILE_BYTES = 4 * 1024 * 1024
_QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")

Model = TypeVar("Model", bound=BaseModel)


class Document:
    """A faulty value is reported and then dropped, so that the rest of the file can still be checked."""

    def __init__(self, path: Path, excerpt: bytes | None = None) -> None:
        """Raises SpecError if there is nothing in the file to go on with. An `excerpt` is read in its place."""
        self.path = path
        tree, self.problems = parse(self._read() if excerpt is None else excerpt, str(path))
        if not isinstance(tree, Keys):
            cause = "the file is empty" if tree is None else f"the file holds {quoted(tree)} instead of keys"
            raise self._refusal(None, cause, "Write it as lines of `key: value`")
        self._tree = tree
        self._damaged: set[Where] = set()
        self.respell((), ("format",))
        self._refuse_newer_format()
        self._drop(list(self._report_blanks(tree, ())))

    def _refusal(self, line: int | None, cause: str, remedy: str) -> SpecError:
        return SpecError([InputProblem(str(self.path), line, cause, remedy)])

    def _read(self) -> bytes:
        try:
            with self.path.open("rb") as stream:
                content = stream.read(MAX_FILE_BYTES + 1)
                stat = os.fstat(stream.fileno())
                self.saved = max(stat.st_mtime, stat.st_ctime)
        except OSError as error:
            raise self._refusal(None, f"cannot read the file: {error.strerror}", "Check the path") from None
        if len(content) > MAX_FILE_BYTES:
            cause = f"the file is larger than {MAX_FILE_BYTES // 1024**2} MiB"
            raise self._refusal(None, cause, "Check that it is the right file; host ranges keep an inventory short")
        return content

    def _refuse_newer_format(self) -> None:
        # Nothing else is reported, because its other keys may be right for that format.
        written = self._tree.get("format")
        if isinstance(written, str) and written.isdecimal() and float(written) > FORMAT:
            cause = f"the file is format {quoted(written)}, and this railcheck reads format {FORMAT}"
            raise self._refusal(self.line(("format",)), cause, "Upgrade railcheck")

    def _report_blanks(self, tree: Any, where: Where) -> Iterator[Where]:
        if tree is None:
            blank = quoted(where[-1]) if isinstance(where[-1], str) else "a list item"
            self.report(where, f"{blank} has no value", "Give it one, or remove it")
            yield where
        elif not isinstance(tree, str):
            for step, child in tree.items() if isinstance(tree, Keys) else enumerate(tree):
                yield from self._report_blanks(child, (*where, step))

    def _trail(self, where: Where) -> list[Any]:
        """The values from the root towards `where`, as far as the file has them."""
        trail: list[Any] = [self._tree]
        for step in where:
            here = trail[-1]
            steps = range(len(here)) if isinstance(here, Items) else here if isinstance(here, Keys) else ()
            if step not in steps:
                break
            trail.append(trail[-1][step])
        return trail

    def _written(self, where: Where) -> Where:
        return where[: len(self._trail(where)) - 1]

    def has(self, *where: str | int) -> bool:
        return self._written(where) == where

    def line(self, where: Where) -> int | None:
        written = self._written(where)
        return self._trail(written)[-2].lines[written[-1]] if written else None

    def report(self, where: Where, cause: str, remedy: str) -> None:
        if len(self.problems) >= MAX_PROBLEMS:
            more = InputProblem(str(self.path), None, *TOO_MANY_PROBLEMS)
            raise SpecError([*_in_order(self.problems), more])
        if any(step in secrets.KEYS for step in _folded(where)):
            keys = {quoted(step) for step in where if not re.search("[=/]", str(step))}
            cause = _QUOTED.sub(lambda found: found[0] if found[0] in keys else "the text here", cause)
        self.problems.append(InputProblem(str(self.path), self.line(where), cause, remedy))

    @contextmanager
    def reporting(self, *where: str | int) -> Iterator[None]:
        """Report a BadValue from the block against this place, and carry on after the block."""
        try:
            yield
        except BadValue as bad:
            self.report(where, bad.cause, bad.remedy)
            self._damage(where)

    def intact(self, *where: str | int) -> bool:
        """Whether all that was written here was understood. If not, what seems to be missing may not be."""
        return _folded(where) not in self._damaged

    def require(self, keys: Iterable[str], *where: str | int) -> None:
        """Report those of the keys that the mapping here was written without."""
        for key in keys:
            if not self.has(*where, key) and self.intact(*where, key):
                self.report(where, f"{key!r} is missing", "Add it")

    def _damage(self, where: Where) -> None:
        self._damaged.update(_folded(where[:length]) for length in range(len(where) + 1))

    def _drop(self, places: Iterable[Where]) -> None:
        # Last first, so that the list positions of the others stay true.
        for where in sorted(set(places), reverse=True):
            self._damage(where)
            parent = self._trail(where)[-2]
            del parent[where[-1]], parent.lines[where[-1]]

    def respell(self, where: Where, valid: Collection[str]) -> dict[str, str]:
        """Take `MTU` and `Link-Layer` for the valid keys that they spell. Gives what was renamed, by its old name."""
        keys = self._trail(where)[-1]
        if not (self.has(*where) and isinstance(keys, Keys)):
            return {}
        renamed = {key: meant for key in keys if (meant := spelled(key, valid)) != key}
        for key, meant in renamed.items():
            if meant in keys:
                first, second = sorted((key, meant), key=keys.lines.__getitem__)
                cause = f"duplicate key {quoted(second)}, first on line {keys.lines[first]} as {quoted(first)}"
                self.report((*where, second), cause, "Keep one of them")
            keys[meant], keys.lines[meant] = keys.pop(key), keys.lines.pop(key)
        return renamed

    def keep_only(self, keys: Collection[str]) -> None:
        self._drop((key,) for key in self._tree if fold(key) not in keys)

    def root(self, model: type[Model]) -> Model:
        """The file as a model whose every key has a default, so that something always remains."""
        return self.validate(model, ()) or model()

    def validate(self, model: type[Model], where: Where) -> Model | None:
        """What can be kept of the mapping at `where`, or None if it is unusable as a whole."""
        value = self._trail(where)[-1] if self.has(*where) else {}
        while True:
            try:
                return model.model_validate(value, context=self.path.parent)
            except ValidationError as failure:
                # Unknown keys come first: they may explain a missing one.
                errors = sorted(failure.errors(include_url=False), key=lambda e: e["type"] != "extra_forbidden")
            unknown = dict.fromkeys(error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden")
            if [place for place in unknown if self.respell((*where, *place), keys_at(model, place))]:
                continue
            places = [self._report_error(error, model, where) for error in errors]
            if any(len(place) <= len(where) for place in places):
                self._damage(where)
                return None
            self._drop(places)

    def _report_error(self, error: ErrorDetails, model: type[BaseModel], base: Where) -> Where:
        where = (*base, *error["loc"])
        written = self._written(where)
        if error["type"] == "extra_forbidden":
            meant = nearest(str(where[-1]), keys_at(model, error["loc"][:-1]))
            self._damage((*where[:-1], meant) if meant else where)
        if error["type"] != "missing" or self.intact(*where):
            key = next((step for step in reversed(written) if isinstance(step, str)), self.path.name)
            bad = explain(error, model, key)
            self.report(where, bad.cause, bad.remedy)
        return written


def _folded(where: Where) -> Where:
    """A key can be dropped before it is respelled."""
    return tuple(fold(step) if isinstance(step, str) else step for step in where)


def _in_order(problems: Iterable[InputProblem]) -> list[InputProblem]:
    return sorted(dict.fromkeys(problems), key=lambda problem: (problem.file, problem.line or 0))


def raise_problems(documents: Iterable[Document]) -> None:
    if problems := [problem for document in documents for problem in _in_order(document.problems)]:
        raise SpecError(problems)
