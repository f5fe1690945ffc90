"""Turns a saved or pasted log back into the lines that the tool printed, and finds values in them.

Every pattern in this package is anchored or bounded, so that the work stays linear in the size of the text.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache


class NotThisTool(ValueError):
    """The text is not the output of the tool that it was read as."""

    def __init__(self, tool: str) -> None:
        super().__init__(tool)
        self.tool = tool

    def __str__(self) -> str:
        return f"this is not the output of {self.tool}"


# Bounded, so that int() never refuses a match and float() never gives infinity.
INTEGER = r"[0-9]{1,20}"
DECIMAL = rf"{INTEGER}(?:\.{INTEGER})?"
NUMBER = rf"{DECIMAL}(?:[eE][-+]?[0-9]{{1,2}})?"

_QUOTE_LIMIT = 300
_compiled: Callable[[str], re.Pattern[str]] = lru_cache(maxsize=1024)(re.compile)
_INVISIBLE = re.compile(
    r"(?:\x1b|\^\[|\u241b)(?:\[[0-9;?]{0,40}[A-Za-z]|\(B)"  # an escape sequence, also as `cat -v` and web pages show it
    r"|\x1b\][^\x07\n]{0,200}\x07"  # a prompt's window title
    r"|\ufffd?\[\d\d?(?:;\d{1,3}){0,6}m"  # a colour code that lost its escape character
    r"|\\(?=[#*_\[\]-])"  # Markdown's escapes
    r"|[\ufeff\u200b\0]"
)
# mpirun tags each write, not each line, so its tag also turns up in the middle of a row.
_MPIRUN_TAG = re.compile(r"(?:\[[^\[\]\n]{1,100}\]){1,3}<std(?:out|err|diag)>:")
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[-+]\d\d:?\d\d)?"
_DAY = r"[A-Z][a-z]{2}\ \ ?\d\d?"
_TIME = rf"(?:[A-Z][a-z]{{2}}\ {_DAY}\ {_CLOCK}\ \d{{4}}|(?:\d{{4}}[-/]\d\d[-/]\d\d[T ]|{_DAY}\ )?{_CLOCK})"
_PREFIX = re.compile(
    rf"""(?:\s*+(?:
        {_TIME}<std(?:out|err)>:                        # mpirun --timestamp-output
      | {_TIME}:?(?:\ std(?:out|err)\ [FP])?(?=\s|$)    # ts, CI services, container runtimes
      | \[(?:{_TIME}|\ *+\d++\.\d++)\]:?                # Jenkins, ping -D
      | \[pod/[^\]]{{1,300}}\]                          # kubectl logs --prefix
      | \[\d{{1,6}}\](?=\ |$)                           # MPICH's -prepend-rank
      | \d{{1,6}}:(?=\ |$)                              # srun --label
      | >                                               # a quoted reply
    )){{0,5}}""",
    re.VERBOSE,
)
_LABEL = re.compile(r"([\w.-]{1,100}+(?::| ++\|))(?:\s++|$)")
_RULE_OR_COMMENT = ("#", "---")
# Text straight from a tool needs no cleaning. One quick scan for these signs spares it a search of every line.
_INVISIBLE_SIGNS = ("\x1b", "^[", "\\", "\0")
_COLOUR_SIGN = re.compile(r"\[\d[\d;]{0,26}m")
_PREFIX_SIGN = re.compile(r"\n[^\S\n]*+(?:>|\[[ \dA-Z]|\[pod/|\d{1,6}[-/:]|[A-Z][a-z]{2} (?: ?\d|[A-Z][a-z]{2} ))")
_LABEL_SIGN = re.compile(r":[^\S\n]++(?:#|---)")


@dataclass(frozen=True)
class Lines:
    """`whole` lines ended in a newline. `tail` is what follows the last one, and may have been cut anywhere."""

    whole: tuple[str, ...]
    tail: str

    @property
    def all(self) -> tuple[str, ...]:
        return (*self.whole, self.tail)

    def trusted(self, ending: re.Pattern[str]) -> tuple[str, ...]:
        """The whole lines, and the tail too where it matches a pattern that no cut line would."""
        return self.all if ending.fullmatch(self.tail) else self.whole


def visible(text: str) -> str:
    """Without colour codes and the like."""
    suspect = not text.isascii() or any(map(text.__contains__, _INVISIBLE_SIGNS)) or _COLOUR_SIGN.search(text)
    return _INVISIBLE.sub("", text) if suspect else text


def split(text: str) -> Lines:
    """Split into lines without colour codes, launchers' prefixes, Markdown's backticks or surrounding space."""
    text = visible(text)
    if "<std" in text:
        text = _MPIRUN_TAG.sub(" ", text)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "`" in text or _PREFIX_SIGN.search(f"\n{text}"):
        lines = [_PREFIX.sub("", line, count=1).strip().strip("`").strip() for line in text.split("\n")]
    else:
        lines = list(map(str.strip, text.split("\n")))
    if _LABEL_SIGN.search(text.replace("|", ":")):
        lines = _without_labels(lines)
    return Lines(tuple(lines[:-1]), lines[-1])


def _without_labels(lines: list[str]) -> list[str]:
    """Drop the `name:` of pdsh or the `name |` of Compose. Only a label can stand before a rule or a comment."""
    found = [(line, _LABEL.match(line)) for line in lines]
    labels = {label[1] for line, label in found if label and line.startswith(_RULE_OR_COMMENT, label.end())}
    return [line[label.end() :] if label and label[1] in labels else line for line, label in found]


def first(pattern: str, lines: Iterable[str]) -> str | None:
    """From the first line in which `pattern` is found: its first group."""
    found = next(filter(None, map(_compiled(pattern).search, lines)), None)
    return found[1] if found else None


def first_int(pattern: str, lines: Iterable[str]) -> int | None:
    found = first(pattern, lines)
    return None if found is None else int(found)


def first_float(pattern: str, lines: Iterable[str]) -> float | None:
    found = first(pattern, lines)
    return None if found is None else float(found)


def matching_line(pattern: str, lines: Iterable[str]) -> str | None:
    """The first line in which `pattern` is found, short enough to quote in a message."""
    line = next(filter(_compiled(pattern).search, lines), None)
    return None if line is None else " ".join(line[:_QUOTE_LIMIT].split())


def pairs(lines: Iterable[str]) -> dict[str, str]:
    """The `label : value` lines. Where a label repeats, its first value counts."""
    found: dict[str, str] = {}
    for line in lines:
        label, colon, value = line.partition(":")
        if colon:
            found.setdefault(label.strip(), value.strip())
    return found


def sections(opening: str, lines: Iterable[str]) -> list[list[str]]:
    """Group lines under each one that starts with `opening`. Those before the first are dropped."""
    opens = re.compile(opening).match
    found: list[list[str]] = []
    for line in lines:
        if opens(line):
            found.append([])
        if found:
            found[-1].append(line)
    return found
