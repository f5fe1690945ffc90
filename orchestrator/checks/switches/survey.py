"""Reads all the switches, in band or over SSH."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from orchestrator.checks.base import Context
from orchestrator.checks.switches import discovery, matching
from orchestrator.checks.switches.cables import (
    not_read,
)
from orchestrator.checks.switches.matching import Found
from orchestrator.probes import ethernet, subnet
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import RunState, Session
from orchestrator.record import causes
from orchestrator.record.results import Problem
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Port
from parsers.switch import PortCounters

Counters = dict[str, Mapping[str, PortCounters]]


@dataclass
class Survey:
    """One reading of all the switches."""

    found: Found
    unread: dict[str, Problem]
    """By switch. Under the empty name, why some of a subnet could not be read."""
    evidence: dict[str, list[int]]

    @property
    def counters(self) -> Counters:
        return {name: {port.name: port.counters for port in own.ports} for name, own in self.found.switches.items()}


@dataclass(frozen=True)
class Counted:
    """One reading of the counters alone."""

    by_switch: Counters
    """On InfiniBand by GUID, since which switch is which may not be known yet."""
    evidence: dict[str, list[int]]
    unread: dict[str, Problem]


@dataclass
class _First:
    counted: Counted = field(default_factory=lambda: Counted({}, {}, {}))
    time_s: float = 0


FIRST = RunState(_First)


def _declinable(obstacle: Obstacle) -> Problem:
    return obstacle.problem.having(blocks=(), declinable="switches")


async def _subnets(context: Context, session: Session) -> subnet.Subnets:
    return await subnet.read(session, askers(context))


def askers(context: Context) -> list[Port]:
    """Busy nodes come last. A query disturbs no job, and a leaf is known by the GUIDs of its nodes' ports."""
    plugs = context.fabric.topology.plugs
    return [*(port for port in plugs if not context.blocker(port)), *filter(context.only_in_use, plugs)]


async def read_all(context: Context) -> Survey:
    fabric, names = context.fabric, context.fabric.topology.switches
    if fabric.infiniband:
        seen = await _subnets(context, session := context.nodes.session())
        found = discovery.identify(fabric, seen.switches, seen.adapters)
        unread = {"": _declinable(seen.obstacles[0])} if seen.obstacles else {}
        for name in (name for name in names if name not in found.switches):
            summary, remedy = f"{name} was not found on the subnet.", "Check that it answers management queries."
            unread[name] = unread.get("") or not_read(name, summary, remedy)
        return Survey(found, unread, dict.fromkeys((*names, *found.tiers), session.evidence))
    sessions = {name: context.nodes.session() for name in names}
    answers = await asyncio.gather(*(attempt(ethernet.read(own, name)) for name, own in sessions.items()))
    read = {name: each for name, each in zip(names, answers, strict=True) if not isinstance(each, Obstacle)}
    unread = {
        name: not_read(name, each.problem.summary, each.problem.next)
        if each.problem.cause in (causes.NODE_UNREACHABLE, causes.TOOL_FAILED)
        else _declinable(each)
        for name, each in zip(names, answers, strict=True)
        if isinstance(each, Obstacle)
    }
    found = matching.on_ethernet(fabric, read, context.facts_seen())
    return Survey(found, unread, {name: own.evidence for name, own in sessions.items()})


async def read_counters(context: Context, names: Collection[str]) -> Counted:
    if context.fabric.infiniband:
        seen = await _subnets(context, session := context.nodes.session())
        by_guid: Counters = {each.id or "": {port.name: port.counters for port in each.ports} for each in seen.switches}
        unread = {name: _declinable(obstacle) for obstacle in seen.obstacles[:1] for name in names}
        return Counted(by_guid, dict.fromkeys(names, session.evidence), unread)
    sessions = {name: context.nodes.session() for name in names}
    answers = await asyncio.gather(*(attempt(ethernet.counters(own, name)) for name, own in sessions.items()))
    read: Counters = {name: each for name, each in zip(names, answers, strict=True) if not isinstance(each, Obstacle)}
    unread = {name: _declinable(each) for name, each in zip(names, answers, strict=True) if isinstance(each, Obstacle)}
    return Counted(read, {name: own.evidence for name, own in sessions.items()}, unread)


def by_name(fabric: Fabric, found: Found, counters: Counters) -> Counters:
    keys = {name: own.id if fabric.infiniband else name for name, own in found.switches.items()}
    return {name: counters[key] for name, key in keys.items() if key in counters}
