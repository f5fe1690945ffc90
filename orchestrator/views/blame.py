"""Which parts a run's findings mark, and the state of each switch and of each cable between switches."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from orchestrator.lists import grouped
from orchestrator.record.results import Finding, Result, severity
from orchestrator.record.run import Record
from orchestrator.record.switches import SeenCable, SeenSwitch
from orchestrator.topology.model import Link, Topology

State = Literal["fail", "warn", "involved", "unread", "idle", "pass"]
"""Worst first. Only a finding that names a part makes it `fail` or `warn`. It is `involved` where the fault is in
a switch that it joins, and `idle` where it looks sound but carried no test traffic."""


def worst_state(states: Iterable[State]) -> State:
    return min(states, key=get_args(State).index)


def marks(record: Record) -> dict[str, Finding]:
    """The worst finding that names each part. The ends of a path that is slow because of it are not among them."""
    mildest_first = sorted(record.findings, key=lambda finding: severity(finding.status))[::-1]
    return {part: finding for finding in mildest_first for part in finding.parts}


@dataclass(frozen=True)
class Switch:
    name: str
    tier: int
    """0 for a leaf, 1 for a spine and 2 for a core."""
    state: State
    seen: SeenSwitch | None


@dataclass(frozen=True)
class Uplink:
    link: Link
    """As designed."""
    state: State
    seen: SeenCable | None
    result: Result | None
    named: str | None
    """What a finding calls it: by itself, or as one of its switch's uplinks where nothing could tell them apart."""

    @property
    def lower(self) -> str:
        return self.link.ends[0].device

    @property
    def upper(self) -> str:
        return self.link.ends[1].device


def _blamed(finding: Finding | None) -> State | None:
    if not finding:
        return None
    return "fail" if finding.status == "fail" else "warn" if finding.status == "warn" else "unread"


def switches(record: Record, topology: Topology) -> list[Switch]:
    """All that the design has, lowest tier first, whether or not they were read."""
    marked, seen = marks(record), {each.name: each for each in record.switches}
    tiers = dict.fromkeys(topology.spines, 1) | dict.fromkeys(topology.cores, 2)

    def state(name: str) -> State:
        return _blamed(marked.get(name)) or ("pass" if name in seen and seen[name].read else "unread")

    return [Switch(name, tiers.get(name, 0), state(name), seen.get(name)) for name in topology.switches]


def uplinks(record: Record, topology: Topology) -> list[Uplink]:
    """Every cable between two switches of the design, whether or not it was seen."""
    marked, seen = marks(record), {each.part: each for each in record.cables}
    results = grouped((result.subject, result) for step, result in record.results() if "switches" in step.traits)
    found = []
    for link in topology.uplinks():
        result = min(results.get(link.part, ()), key=lambda result: severity(result.status), default=None)
        named = next((str(part) for part in link.part.lineage[:-1] if part in marked), None)
        state = _blamed(marked[named] if named else None) or _unblamed(seen.get(link.part), result)
        found.append(Uplink(link, state, seen.get(link.part), result, named))
    return found


def _unblamed(seen: SeenCable | None, result: Result | None) -> State:
    if result and result.status in ("fail", "warn"):
        return "involved"
    if not (seen and result and result.status == "pass"):
        return "unread"
    return "pass" if seen.loaded else "idle"
