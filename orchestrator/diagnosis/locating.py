"""Which signs belong together, and the parts that they point to."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.diagnosis.causes import CAUSES
from orchestrator.record.results import Problem, Result, Suspect, node_of
from orchestrator.record.run import StepRecord

_RAIL = re.compile(r":rail(\d+)")
# Two nodes are cabled directly.
_PORTS_ON_A_SWITCH = 3


@dataclass(frozen=True)
class Sign:
    """One problem, and where in the run it was seen."""

    result: Result
    check: str
    problem: Problem
    shared: int | Literal["all"] | None = None
    """The rail on whose switch everything that was tested shows this, or `all` where every rail does."""


@dataclass(frozen=True)
class Place:
    parts: tuple[str, ...]
    suspects: tuple[Suspect, ...] = ()


def signs_of(step: StepRecord) -> list[Sign]:
    on_rails: dict[int, list[Result]] = defaultdict(list)
    for result in step.results:
        if (rail := _rail(result)) is not None and result.status not in ("blocked", "skipped"):
            on_rails[rail].append(result)
    throughout = {rail: _shown_by_all(results) for rail, results in on_rails.items()}
    sound = {(r.metric, *end) for r in step.results if r.status == "pass" and _is_path(r) for end in enumerate(r.parts)}
    return [
        Sign(r, step.check, _narrowed(r, r.problem, sound), _shared(r, r.problem.cause, throughout))
        for r in step.results
        if r.problem
    ]


def _is_path(result: Result) -> bool:
    return result.subject == "->".join(result.parts) and len(result.parts) == 2


def _narrowed(result: Result, problem: Problem, sound: Collection[tuple[str, int, str]]) -> Problem:
    """Where one end of a failed path passed in the same role with another partner, the other end is at fault."""
    if not (problem.undecided and _is_path(result) and problem.parts == result.parts):
        return problem
    left = tuple(part for role, part in enumerate(result.parts) if (result.metric, role, part) not in sound)
    return problem.model_copy(update={"parts": left, "undecided": False}) if len(left) == 1 else problem


def _rail(result: Result) -> int | None:
    """The one rail that a result is about, if there is one."""
    rails = {int(found[1]) if (found := _RAIL.search(part)) else None for part in result.parts}
    return rails.pop() if len(rails) == 1 else None


def _shown_by_all(results: Sequence[Result]) -> set[str]:
    """The causes that every one of these ports or paths shows, of those that a switch can have."""
    if len({part for result in results for part in result.parts}) < _PORTS_ON_A_SWITCH:
        return set()
    by_subject: dict[str, set[str]] = {result.subject: set() for result in results}
    for result in results:
        if result.problem and CAUSES[result.problem.cause].in_switch:
            by_subject[result.subject].add(result.problem.cause)
    return set.intersection(*by_subject.values())


def _shared(result: Result, cause: str, throughout: Mapping[int, set[str]]) -> int | Literal["all"] | None:
    rail = _rail(result)
    if rail is None or cause not in throughout.get(rail, ()):
        return None
    return "all" if all(cause in causes for causes in throughout.values()) else rail


def _keys(sign: Sign) -> list[tuple[str, str]]:
    cause, parts = CAUSES[sign.problem.cause], sign.problem.parts
    names = [""] if cause.fabric_wide else [node_of(part) if cause.node_wide else part for part in parts]
    return [(sign.problem.cause, name) for name in (*names, *([] if sign.shared is None else [f":{sign.shared}"]))]


def cluster(signs: Iterable[Sign]) -> list[list[Sign]]:
    """Group the signs of one cause that share a part or a switch, directly or through each other."""
    clusters: list[list[Sign]] = []
    owner: dict[tuple[str, str], int] = {}
    for sign in signs:
        keys = _keys(sign)
        met = sorted({owner[key] for key in keys if key in owner}) or [len(clusters)]
        if met[0] == len(clusters):
            clusters.append([])
        for other in met[1:]:
            clusters[met[0]] += clusters[other]
            owner.update({key: met[0] for moved in clusters[other] for key in _keys(moved)})
            clusters[other] = []
        clusters[met[0]].append(sign)
        owner.update(dict.fromkeys(keys, met[0]))
    return [group for group in clusters if group]


def in_order(parts: Iterable[str]) -> tuple[str, ...]:
    """As people count: node2 before node10."""
    return tuple(sorted(set(parts), key=lambda part: (re.sub(r"\d+", lambda n: n[0].zfill(12), part), part)))


def locate(signs: Sequence[Sign]) -> Place:
    """The parts at fault and, where the evidence cannot decide between them, the suspects in order."""
    problems = [sign.problem for sign in signs]
    if any(sign.shared is not None for sign in signs):
        return Place(in_order(part for problem in problems for part in problem.parts))
    certain = {part for problem in problems if not problem.undecided for part in problem.parts}
    open_cases = {frozenset(p.parts) for p in problems if p.undecided and certain.isdisjoint(p.parts)}
    mentions = Counter(part for case in open_cases for part in case)
    # A part that all the failed paths share, each with a different partner, is the one at fault.
    common = [part for part, count in mentions.items() if count == len(open_cases)]
    candidates = sorted(in_order(common or mentions), key=lambda part: -mentions[part])
    test = "it still fails with another cable, or with another partner where there is one"
    suspects = [Suspect(cause=problems[0].cause, parts=(part,), test=test) for part in candidates]
    return Place(in_order((*certain, *candidates)), tuple(suspects) if len(candidates) > 1 else ())
