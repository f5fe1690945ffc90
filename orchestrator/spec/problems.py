"""What is wrong with a file, in its author's words."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches

COMMAND_LINE = "command line"
"""Stands in for the file when the input was an argument."""

MAX_PROBLEMS = 200
TOO_MANY_PROBLEMS = "there are more problems than these", "Correct these first"

_MAX_QUOTED_CHARACTERS = 80


@dataclass(frozen=True)
class InputProblem:
    file: str
    line: int | None
    cause: str
    remedy: str

    def __str__(self) -> str:
        file = self.file if self.file.isprintable() else repr(self.file)
        place = file if self.line is None else f"{file}:{self.line}"
        return f"{place}: {self.cause}. {self.remedy}{'' if self.remedy.endswith('?') else '.'}"


class SpecError(Exception):
    """Input that cannot be used, with everything that is wrong with it."""

    def __init__(self, problems: Iterable[InputProblem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class BadValue(ValueError):
    """A fault in one value, raised by code that does not know where the value was written."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}. {remedy}")
        self.cause = cause
        self.remedy = remedy

    def on_command_line(self) -> InputProblem:
        return InputProblem(COMMAND_LINE, None, self.cause, self.remedy)


def quoted(value: object) -> str:
    """Input as a message may show it: short, with control characters escaped, and without a webhook's address."""
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list):
        return "a list"
    text = re.sub(r"(?is)(https?://).+", r"\1...", str(value))
    return repr(text if len(text) <= _MAX_QUOTED_CHARACTERS else text[:_MAX_QUOTED_CHARACTERS] + "...")


def fold(word: str) -> str:
    return word.lower().replace("-", "_").replace(" ", "_")


def spelled(word: str, choices: Collection[str]) -> str:
    """The choice that differs from the word only in letter case, `-`, `_` and spaces; or else the word."""
    return word if word in choices else next((choice for choice in choices if fold(choice) == fold(word)), word)


def nearest(word: str, choices: Iterable[str]) -> str | None:
    matches = get_close_matches(word[:_MAX_QUOTED_CHARACTERS].lower(), list(choices), n=1)
    return matches[0] if matches else None


def unknown(kind: str, word: str, choices: Iterable[str]) -> BadValue:
    valid = list(choices)
    if guess := nearest(word, valid):
        remedy = f"Write it in lower case: {guess!r}" if guess == word.lower() else f"Did you mean {guess!r}?"
    else:
        remedy = f"Use one of: {', '.join(valid)}" if valid else "Remove it: there is nothing to choose here"
    return BadValue(f"unknown {kind} {quoted(word)}", remedy)
