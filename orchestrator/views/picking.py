"""Which few of many to show."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from orchestrator.record.results import Result
from orchestrator.record.run import Record

T = TypeVar("T")


def in_turn(items: Iterable[T], kind: Callable[[T], Hashable]) -> list[T]:
    """One of each kind before a second of any, and otherwise in their order."""
    seen: Counter[Hashable] = Counter()

    def turn(item: T) -> int:
        seen[its := kind(item)] += 1
        return seen[its]

    return sorted(items, key=turn)


def by_finding(record: Record, results: Iterable[Result]) -> list[Result]:
    """The findings take turns, so that a bad leaf's hundred paths do not hide one bad port's."""
    finding_of = {result: index for index, finding in enumerate(record.findings) for result in finding.results}
    return in_turn(results, lambda result: finding_of.get(result.id))
