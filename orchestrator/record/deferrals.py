"""What a run measured, and what it put off because jobs were in the way."""

import math
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, Protocol

from orchestrator.frozen import Frozen
from orchestrator.lists import grouped
from orchestrator.record.results import Result, node_of


class LastMeasured(Frozen):
    run_id: str
    began: datetime
    age_s: float
    """When the run that asks began."""
    passed: bool


class Deferral(Frozen):
    """Parts that one step left alone, and that were all last measured together."""

    test: str
    """As `name_of` gives it."""
    parts: tuple[str, ...]
    last: LastMeasured | None
    """None where no recent run has measured them."""
    ages: bool = True
    """False for what a fleet in use may never have room for, such as a full load of the uplinks."""
    excused: bool


class Coverage(Frozen):
    """What some of a run's tests came to. They have measured all of `nodes`, but for the parts that are listed."""

    tests: tuple[str, ...] = ()
    nodes: tuple[str, ...]
    failed: tuple[str, ...]
    missed: tuple[str, ...]


class _Step(Protocol):
    check: str
    title: str
    settings: dict[str, Any]
    status: Any
    duration_s: float
    results: list[Result]


def name_of(check: str, title: str, settings: Mapping[str, object]) -> str:
    """The check. But one program of the site's says nothing of another."""
    return f"{check} ({title})" if "run" in settings else check


def parts_tested(result: Result) -> tuple[str, ...]:
    return result.parts or (result.subject,)


def oldest(deferred: Iterable[Deferral]) -> dict[str, LastMeasured | None]:
    """By node, of its tests that were put off. None where one has no recent measurement."""
    lasts = grouped((node_of(part), each.last) for each in deferred if each.ages for part in each.parts)
    return {node: max(own, key=lambda last: last.age_s if last else math.inf) for node, own in lasts.items()}


def coverage(steps: Iterable[_Step]) -> tuple[Coverage, ...]:
    by_test = grouped((name_of(step.check, step.title, step.settings), step) for step in steps)
    alike = grouped((_covered(own), test) for test, own in by_test.items())
    return tuple(each.having(tests=tuple(tests)) for each, tests in alike.items() if each.nodes or each.failed)


def _covered(steps: Iterable[_Step]) -> Coverage:
    nodes, failed, missed = set[str](), set[str](), set[str]()
    for step in steps:
        cut_short = step.status == "blocked" and not step.duration_s
        for result in step.results:
            if result.in_use or result.carried_from or result.status in ("blocked", "error"):
                missed.update(parts_tested(result))
            elif result.status != "fail" and not cut_short:
                nodes.update(map(node_of, result.parts))
            failed.update(_failed(result))
    return Coverage(nodes=tuple(sorted(nodes)), failed=tuple(sorted(failed)), missed=tuple(sorted(missed)))


def _failed(result: Result) -> Iterator[str]:
    """A figure that could not be settled and a tool that hung are no pass either."""
    problem = result.problem
    if problem and (result.status == "fail" or (result.status == "error" and problem.cause.symptom)):
        yield from problem.parts
        # A leaf is at fault, and it is its ports that a later run has to put off.
        if set(map(node_of, problem.parts)).isdisjoint(map(node_of, result.parts)):
            yield from result.parts
