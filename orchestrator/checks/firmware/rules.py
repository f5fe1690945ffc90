"""One approved version, pattern or range."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from orchestrator.spec.problems import BadValue, quoted

_LONGEST = 200
_VERSION = r"[0-9][\w.()+~-]*"
_BOUND = re.compile(rf"(>=|<=|>|<)\s*({_VERSION})", re.ASCII)
_SPAN = re.compile(rf"({_VERSION})\s+to\s+({_VERSION})", re.ASCII | re.IGNORECASE)
# Other notations for a range, which would be taken for one version that nothing has.
_MISWRITTEN = re.compile(r"[\s,;<>=^]|\.\.|\.[xX]$|^~|^\d+\.\d+\+$|^(\d+)\.[\d.]+-\1\.[\d.]+$")
_FORMS = 'Write 28.43.1014, 28.43.*, 28.40 to 28.43 or ">=28.40, <29"; put several in a list, like [a, b]'

Key = list[tuple[int, str]]
_COMPARISONS: dict[str, Callable[[Key, Key], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}


def _key(version: str) -> Key:
    """Fields order as numbers do, in base 10 or, as in a VBIOS, in base 16: by length and then by digit."""
    fields = (field.lstrip("0") for field in re.findall(r"[0-9a-f]+|[g-z]+", version.lower()))
    return [(len(field), field) for field in fields]


def _within(version: str, sign: str, bound: str) -> bool:
    """Only as many fields count as the bound has, so that `<=28.43` takes in 28.43.1014."""
    limit = _key(bound)
    own = (_key(version) + _key("0") * len(limit))[: len(limit)]
    return version[:1].isdigit() and _COMPARISONS[sign](own, limit)


@dataclass(frozen=True)
class Rule:
    text: str
    bounds: tuple[tuple[str, str], ...] = ()

    def allows(self, version: str) -> bool:
        if self.bounds:
            return all(_within(version, *bound) for bound in self.bounds)
        # Only * is a wildcard.
        return fnmatchcase(version.lower(), re.sub(r"[\[?]", r"[\g<0>]", self.text.lower()))


def refuse_split_range(rules: Sequence[Rule]) -> None:
    """A list approves what any of its items does, so `[">=1", "<2"]` would approve everything."""
    open_ended = [rule.bounds[0] for rule in rules if len(rule.bounds) == 1]
    lows, highs = ([each for each in open_ended if each[0][0] == side] for side in "><")
    if lows and highs:
        low, high = min(lows, key=lambda each: _key(each[1])), max(highs, key=lambda each: _key(each[1]))
        if _within(low[1], *high):
            remedy = f'Write the range as one value: "{"".join(low)}, {"".join(high)}"'
            raise BadValue("this list approves every version", remedy)


def parse_name(text: str) -> Rule:
    """A part number or a PSID, which has no order."""
    text = " ".join(text.split())
    if not text or not text.isprintable() or len(text) > _LONGEST:
        remedy = f"Write 1 to {_LONGEST} visible characters"
        raise BadValue(f"{quoted(text)} is empty, too long, or holds an invisible character", remedy)
    if text[0] in "<>=" or ", " in text or ";" in text:
        raise BadValue(f"{quoted(text)} is not one name", "Put several in a list, like [a, b], or use * as a wildcard")
    return Rule(text)


def parse_version(text: str) -> Rule:
    text = " ".join(text.split())
    if span := _SPAN.fullmatch(text):
        bounds = [(">=", span[1]), ("<=", span[2])]
    elif _BOUND.match(text) and not _BOUND.sub("", text).strip(", "):
        bounds = _BOUND.findall(text)
    elif _MISWRITTEN.search(text) or not text.isascii():
        raise BadValue(f"{quoted(text)} is not a version, a pattern or a range", _FORMS)
    else:
        return parse_name(text)
    lows, highs = ([bound for sign, bound in bounds if sign[0] == side] for side in "><")
    if any(not _within(low, "<=", high) for low in lows for high in highs):
        raise BadValue(f"the range {quoted(text)} runs backwards", "Give the lower version as its lower end")
    return Rule(text, tuple(bounds))
