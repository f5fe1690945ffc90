"""Switches and their ports, as people and switches spell them.

An installer's 12 or 1/12/1 may be the switch's swp12, Ethernet1/12, Ethernet12/1 or InfiniBand port 23. One label
cannot say which of its numbers is the cage, so the reading is chosen that fits most of a fabric's cables.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import product

Numbers = tuple[int, ...]
Reading = Callable[[Numbers], Numbers]

_DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?(?:[ T].*)?|\d\d?[-/.]\d\d?[-/.]\d{4}(?: .*)?"
    r"|(?:\d\d?[-. ]+)?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-., \d]*",
    re.IGNORECASE,
)
# Cumulus and Junos count the legs of a breakout from 0, and everyone else from 1.
_LEG_FROM_ZERO = re.compile(r"\d[s:]\d+$")


def _running(legs: int) -> Reading:
    return lambda numbers: ((numbers[-2] - 1) * legs + numbers[-1],) if len(numbers) > 1 else numbers


_READINGS: tuple[Reading, ...] = (
    lambda numbers: numbers,
    lambda numbers: numbers[-2:],
    lambda numbers: numbers[-1:],
    lambda numbers: numbers[-2:-1] or numbers,
    *map(_running, (2, 4, 8)),
)


def short_name(name: str) -> str:
    """A host name without its domain. An address is left whole."""
    return name.lower() if name.replace(".", "").isdecimal() else name.partition(".")[0].lower()


def looks_like_a_date(label: str) -> bool:
    return bool(_DATE.fullmatch(label))


def numbers(label: str) -> Numbers:
    text = label.lower().removesuffix(".0")
    found = [int(digits) for digits in re.findall(r"\d{1,9}", text)]
    return (*found[:-1], found[-1] + 1) if _LEG_FROM_ZERO.search(text) else tuple(found)


def _shape(label: str) -> str:
    """Labels of one shape count their ports alike."""
    return re.sub(r"^(?:swp|port|p)(?=#$)", "", re.sub(r"\d+", "#", label.lower().removesuffix(".0").replace(" ", "")))


@dataclass(frozen=True)
class Spelling:
    """How a schedule's labels correspond to the switches' own."""

    _readings: Mapping[tuple[str, str], tuple[Reading, Reading]]

    def same(self, stated: str, seen: str) -> bool | None:
        """None where the two cannot be compared."""
        shapes = _shape(stated), _shape(seen)
        if shapes[0] == shapes[1]:
            return numbers(stated) == numbers(seen)
        if readings := self._readings.get(shapes):
            return readings[0](numbers(stated)) == readings[1](numbers(seen))
        return None


def learn(pairs: Iterable[tuple[str, str]]) -> Spelling:
    """From each cable's port as stated and as seen."""
    by_shapes: dict[tuple[str, str], Counter[tuple[Numbers, Numbers]]] = defaultdict(Counter)
    for (stated, seen), count in Counter(pairs).items():
        by_shapes[_shape(stated), _shape(seen)][numbers(stated), numbers(seen)] += count
    best = {shapes: _best(cables) for shapes, cables in by_shapes.items()}
    return Spelling({shapes: readings for shapes, readings in best.items() if readings})


def _best(cables: Counter[tuple[Numbers, Numbers]]) -> tuple[Reading, Reading] | None:
    def keeping_apart(labels: set[Numbers]) -> list[Reading]:
        return [read for read in _READINGS if len(set(map(read, labels))) == len(labels)]

    def agreeing(readings: tuple[Reading, Reading]) -> int:
        return sum(count for (stated, seen), count in cables.items() if readings[0](stated) == readings[1](seen))

    choices = product(keeping_apart({stated for stated, _ in cables}), keeping_apart({seen for _, seen in cables}))
    best = max(choices, key=agreeing)
    return best if 2 * agreeing(best) >= cables.total() else None
