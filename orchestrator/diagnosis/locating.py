"""Which signs belong together, and the parts that they point to."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator.diagnosis.causes import CAUSES
from orchestrator.record.results import Problem, Result, Suspect, node_of, within
from orchestrator.record.run import StepRecord


@dataclass(frozen=True)
class Sign:
    """One problem, and where in the run it was seen."""

    result: Result
    check: str
    problem: Problem


@dataclass(frozen=True)
class Place:
    parts: tuple[str, ...]
    suspects: tuple[Suspect, ...] = ()


def signs_of(step: StepRecord) -> list[Sign]:
    return [Sign(result, step.check, result.problem) for result in step.results if result.problem]


def _keys(sign: Sign) -> list[tuple[str, str]]:
    """The planes of a rail count as one part."""
    problem, cause = sign.problem, CAUSES[sign.problem.cause]
    wholes = [node_of(part) if cause.node_wide else within(part)[-2:][0] for part in problem.parts]
    names = [""] if cause.fabric_wide else [*wholes, *([f":{problem.shared}"] if problem.shared else [])]
    return [(problem.cause, name) for name in names]


def cluster(signs: Iterable[Sign]) -> list[list[Sign]]:
    """Group the signs of one cause that share a part, directly or through each other."""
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
    certain = {part for problem in problems if not problem.undecided for part in problem.parts}
    open_cases = {frozenset(p.parts) for p in problems if p.undecided and certain.isdisjoint(p.parts)}
    mentions = Counter(part for case in open_cases for part in case)
    # A part that all the failed paths share, each with a different partner, is the one at fault.
    common = [part for part, count in mentions.items() if count == len(open_cases)]
    candidates = sorted(in_order(common or mentions), key=lambda part: -mentions[part])
    test = "it still fails with another cable, or with another partner where there is one"
    suspects = [Suspect(cause=problems[0].cause, parts=(part,), test=test) for part in candidates]
    return Place(in_order((*certain, *candidates)), tuple(suspects) if len(candidates) > 1 else ())
