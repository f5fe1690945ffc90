"""The `cabling` check: finds each cable's far end, by the best evidence that its port has."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PrivateAttr

from orchestrator.changes import pending
from orchestrator.checks import base
from orchestrator.checks.base import Check, Collect, Context, Observation, Requires, passed
from orchestrator.checks.cabling import installer, labels, mesh, placement
from orchestrator.checks.cabling.placement import (
    SHARED,
    Misplaced,
    Placing,
    Right,
    Survey,
    by_switch,
    is_shared,
    off_design,
    socket,
)
from orchestrator.checks.cabling.schedule import (
    UPLINK_ROW,
    Schedule,
    UplinkSchedule,
    designed,
    is_named,
    partner,
    recalled,
    recalled_uplinks,
)
from orchestrator.checks.nodes.preflight import uses_root
from orchestrator.checks.ports.addressing import gateway
from orchestrator.diagnosis import rounds
from orchestrator.lists import grouped
from orchestrator.probes import discovery, ethtool, host, mlxlink, network, ping
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.discovery import Neighbour, Unseen
from orchestrator.probes.nodes import Session
from orchestrator.record import causes
from orchestrator.record.results import Problem, Result, fault
from orchestrator.record.run import Change, Facts
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.values import LocalFile
from orchestrator.topology.model import Port

_DUPLICATE_DETECTION_S = 4
# One caller hears its whole segment, so a few on each rail keep the cost linear in the nodes.
_CALLERS_PER_RAIL = 3
_WAVES = 3


async def owners(session: Session, ports: Sequence[Port]) -> Mapping[str, Port]:
    """The plug behind each MAC and link-local address, once those addresses are ready for use."""
    fabric = session.fabric

    async def names(port: Port) -> list[str]:
        for _ in range(2 * _DUPLICATE_DETECTION_S):
            entry = await network.interface(session, port)
            if not (entry.carrier and any(address.tentative for address in network.link_locals(entry))):
                break
            await asyncio.sleep(0.5)
        return [entry.mac or "", *(address.cidr.partition("/")[0] for address in network.link_locals(entry))]

    found = await asyncio.gather(*(attempt(names(port)) for port in ports))
    claims = [
        (name, port) for port, own in zip(ports, found, strict=True) if not isinstance(own, Obstacle) for name in own
    ]
    claimed = Counter(name for name, _ in claims)
    return {name: fabric.topology.plug(port) for name, port in claims if claimed[name] == 1}


async def ping_neighbours(session: Session, port: Port, known: Mapping[str, Port]) -> list[Port] | Unseen:
    """The fabric's other plugs that answer on this port."""
    answers = await ping.far_ends(session, port)
    found = {address: known.get(mac or address) for address, mac in answers.items()}
    own = session.fabric.topology.plug(port)
    if heard := list(dict.fromkeys(other for other in found.values() if other and other != own)):
        return heard
    strangers = [answers[address] or address for address, other in found.items() if not other]
    why = f"only {', '.join(strangers[:3])} answered" if strangers else "nothing answered a link-local ping"
    return Unseen(why, "The check needs IPv6 link-local addresses at both ends; --apply can add them.")


async def placings_by_ping(
    sessions: Mapping[Port, Session], witnesses: Iterable[Port]
) -> dict[Port, placement.Placing | Obstacle]:
    """Where these plugs stand among their neighbours. Each one's session comes to cite the ping that heard it.

    Only the nodes of `witnesses` are recognised: one that is blocked as a whole may have its devices misnamed.
    """
    nodes = next(iter(sessions.values())).nodes
    asked = {port.node for port in witnesses}
    known = await owners(nodes.session(), [port for port in nodes.fabric.ports if port.node in asked])
    placed: dict[Port, placement.Placing | Obstacle] = {}
    silent: dict[Port, Unseen | Obstacle] = {}
    for _ in range(_WAVES):
        callers = _callers([port for port in sessions if port not in placed and port not in silent])
        answers = await asyncio.gather(*(attempt(ping_neighbours(sessions[port], port, known)) for port in callers))
        for caller, heard in zip(callers, answers, strict=True):
            if not isinstance(heard, list):
                silent[caller] = heard
                continue
            for port, where in placement.place(nodes.fabric, [caller, *heard], {}).items():
                if port in sessions and port not in placed:
                    placed[port] = where
                    sessions[port].evidence += sessions[caller].evidence[-2:] if port != caller else []
    unheard = Unseen("it did not answer the other ports' link-local pings", "--apply can add link-local addresses.")
    return {port: placed.get(port) or silent.get(port, unheard) for port in sessions}


def _callers(ports: Sequence[Port]) -> list[Port]:
    chosen, on_rail = [], Counter[int]()
    for port in ports:
        on_rail[port.index] += 1
        if on_rail[port.index] <= _CALLERS_PER_RAIL:
            chosen.append(port)
    return chosen


def judge_direct(fabric: Fabric, port: Port, heard: Sequence[Port]) -> Problem | Unseen | None:
    """`heard` are the other plugs that this one leads to: one, unless there is a switch between."""
    port = fabric.topology.plug(port)
    if is_shared([port, *heard]) and any(other.index == port.index for other in heard):
        return SHARED
    far = next((other for other in heard if other.index != port.index), None)
    if far is None:
        return None
    first, second = sorted((port, far), key=fabric.ports.index)
    remedy = f"Swap the two plugs at {second.node}, so that like ports are joined, then run again."
    if first.node == second.node:
        remedy = f"Run that cable to {partner(fabric, first)} instead, then run again."
    summary = f"{first} is cabled to {second}" + (", on the same node." if first.node == second.node else ".")
    parts = tuple(end.name for end in fabric.ports if fabric.topology.plug(end).index in (port.index, far.index))
    return fault(causes.RAILS_CROSSED, parts, summary, remedy)


def _others(fabric: Fabric, port: Port) -> list[Port]:
    return [other for other in fabric.topology.plugs if other != fabric.topology.plug(port)]


async def by_discovery(session: Session, port: Port) -> list[Port] | Unseen:
    """On InfiniBand: the port that has the far end's GUID, or those that are on the same switch."""
    far, others = await discovery.neighbour(session, port), _others(session.fabric, port)
    if isinstance(far, Unseen):
        return far

    async def is_there(other: Port) -> bool:
        if far.port_guid:
            halves = session.fabric.topology.halves(other)
            return far.port_guid in await asyncio.gather(*(discovery.own_guid(session, half) for half in halves))
        theirs = await discovery.neighbour(session, other)
        return isinstance(theirs, Neighbour) and theirs.chassis == far.chassis

    there = await asyncio.gather(*(attempt(is_there(other)) for other in others))
    heard = [other for other, found in zip(others, there, strict=True) if found is True]
    return heard or Unseen(f"it leads to {far.switch}, where no port of the inventory was found", "Trace that cable.")


async def read_serial(session: Session, port: Port) -> str | None:
    if session.fabric.infiniband:
        module = await attempt(mlxlink.transceiver(session, port))
        return None if isinstance(module, Obstacle) else module.serial
    facts = await attempt(ethtool.cable_facts(session, port))
    return None if isinstance(facts, Obstacle) else facts.get("cable serial")


async def by_serial(session: Session, port: Port) -> list[Port]:
    """Both ends of a copper or active optical cable have one serial number."""
    others = _others(session.fabric, port)
    own, *theirs = await asyncio.gather(*(read_serial(session, end) for end in (port, *others)))
    same = [other for other, number in zip(others, theirs, strict=True) if own and number == own]
    return same if len(same) == 1 else []


# Where each link has a subnet of its own, a cable on the right leaf must also be in the right port of it.
#
# A design does not say which port that is. So cables are only called misplaced on two signs together: they are out of
# their nodes' order, and none of them gets to its gateway.


_WITNESSES = 3


def out_of_order(fabric: Fabric, seen: Mapping[Port, Neighbour]) -> list[dict[Port, Port]]:
    """For each switch, its ports that are out of order, each with the port whose cable is in its place."""
    switches = grouped((seen[port].chassis, port) for port in fabric.topology.plugs if port in seen and seen[port].port)
    places = (
        zip(ports, sorted(ports, key=lambda port: labels.numbers(seen[port].port or "")), strict=True)
        for ports in switches.values()
    )
    return [moved for pairs in places if (moved := {port: holder for port, holder in pairs if port != holder})]


async def misplaced_by_gateway(
    fabric: Fabric, seen: Mapping[Port, Neighbour], sessions: Mapping[Port, Session]
) -> dict[Port, Misplaced]:
    """`seen` has the plugs that are on the right leaf, and that no schedule gives a port of it."""
    if not (suspects := out_of_order(fabric, seen)):
        return {}
    asked = {port: None for moved in suspects for port in moved}
    # A switch may be set to answer no pings, and then its silence shows nothing.
    ports = [*asked, *islice((port for port in seen if port not in asked), _WITNESSES)]
    answers = await asyncio.gather(*(attempt(_gateway_answers(sessions[port], port)) for port in ports))
    answered = dict(zip(ports, answers, strict=True))
    if True not in answered.values():
        return {}
    return {
        port: Misplaced(port, socket(seen[holder]), socket(seen[port]), socket(seen[port]), cut_off=True)
        for moved in suspects
        if all(answered[port] is False for port in moved)
        for port, holder in moved.items()
    }


async def _gateway_answers(session: Session, port: Port) -> bool | None:
    """None for a port whose address and routes do not say which its gateway is."""
    target = gateway(session.fabric.topology.subnet(port), await network.rail_interface(session, port))
    target = target or await network.routed_gateway(session, port)
    return None if target is None else await ping.passes(session, port, target)


# Switches send LLDP every 30 s.
_ANNOUNCED_WITHIN_S = 35
_LOOK_EVERY_S = 5


@dataclass(frozen=True)
class Traced:
    """Where one cable was found to lead."""

    outcome: Right | Problem | Unseen | str
    """A text says why its far end could not have answered, which is no problem of this port's."""
    facts: dict[str, str] = field(default_factory=dict)
    serial: str | None = None


def pings(fabric: Fabric) -> bool:
    """A link-local ping crosses no router, and InfiniBand has a better way."""
    return not (fabric.infiniband or fabric.routed)


async def trace(
    fabric: Fabric,
    installed: Schedule | None,
    sessions: Mapping[Port, Session],
    cables: Mapping[Port, str | None],
    *,
    new_links: bool,
) -> dict[Port, Traced]:
    """`installed` is the installer's schedule. `sessions` has the plugs to be traced, and `cables` their serials."""
    schedule = installed or (designed(fabric) if fabric.switching else None)
    by_rail_alone = not installed and (not schedule or _one_leaf_each(fabric, schedule))
    wait_s = _ANNOUNCED_WITHIN_S if new_links and not (by_rail_alone and pings(fabric)) else 0
    looks = await asyncio.gather(*(attempt(_look(session, port, wait_s)) for port, session in sessions.items()))
    answers = dict(zip(sessions, looks, strict=True))
    seen = {port: answer for port, answer in answers.items() if isinstance(answer, Neighbour)}
    blind = [port for port, answer in answers.items() if isinstance(answer, Unseen)]
    survey = Survey(fabric, schedule, seen, blind) if schedule else None
    placed: dict[Port, Placing | Obstacle] = {p: s for p, s in answers.items() if not isinstance(s, Neighbour)}
    placed |= survey.placings() if survey else by_switch(fabric, seen)

    def open_cases() -> list[Port]:
        return [port for port, where in placed.items() if isinstance(where, Unseen) and not (survey and port in seen)]

    if installed:
        placed |= placement.misplaced_by_serial(installed, {port: cables.get(port) for port in open_cases()})
    if fabric.routed == "link":
        free = (port for port in seen if isinstance(placed[port], Right) and not (schedule and schedule[port].port))
        placed |= await misplaced_by_gateway(fabric, {port: seen[port] for port in free}, sessions)
    if pings(fabric) and (asking := open_cases()):
        pinged = await placings_by_ping({port: sessions[port] for port in asking}, sessions)
        for port, heard in pinged.items():
            placed[port] = _with_ping(placed[port], heard, enough=by_rail_alone)

    problems = placement.misplaced_problems(
        fabric, [where for port in sessions if isinstance(where := placed[port], Misplaced)]
    )
    elsewhere = off_design(fabric, installed) if installed else {}
    traced = {}
    for port, where in placed.items():
        facts = _facts(seen.get(port))
        if isinstance(where, Right):
            warning = elsewhere.get(port) or (survey.misnamed(port) if survey and port in seen else None)
            traced[port] = Traced(warning or where, facts | {"far end": where.far_end})
        elif isinstance(where, Misplaced):
            far_end = survey.leaf(port) if survey and port in seen else where.found.removeprefix("the ")
            traced[port] = Traced(problems[port], facts | ({} if where.rival else {"far end": far_end}))
        else:
            traced[port] = Traced(where.problem if isinstance(where, Obstacle) else where, facts)
    return traced


async def _look(session: Session, plug: Port, wait_s: float) -> Neighbour | Unseen:
    # A NIC may hand LLDP frames to only one of a port's halves.
    answers = await asyncio.gather(
        *(discovery.neighbour(session, half) for half in session.fabric.topology.halves(plug))
    )
    answer = next((answer for answer in answers if isinstance(answer, Neighbour)), answers[0])
    if answer is not discovery.NOT_ANNOUNCED or wait_s <= 0:
        return answer
    await asyncio.sleep(_LOOK_EVERY_S)
    return await _look(session, plug, wait_s - _LOOK_EVERY_S)


def _one_leaf_each(fabric: Fabric, schedule: Schedule) -> bool:
    """Whether being with its rail is all that the design asks of a port."""
    leaves = {(port.index, wanted.switch) for port, wanted in schedule.items()}
    return len(leaves) == len({port.index for port in schedule}) and not is_named(fabric, schedule)


def _with_ping(before: Placing | Obstacle, heard: Placing | Obstacle, *, enough: bool) -> Placing | Obstacle:
    if not isinstance(before, Unseen) or isinstance(heard, Misplaced | Obstacle):
        return heard
    if isinstance(heard, Right):
        return heard if enough else Unseen(f"it is on the right rail, but {before.why}", before.remedy)
    if heard.why == before.why:
        return before
    return Unseen(f"{before.why}, and {heard.why}", f"{before.remedy} {heard.remedy}" if enough else before.remedy)


def _facts(seen: Neighbour | None) -> dict[str, str]:
    facts = {"switch": seen.switch, "switch port": seen.port, "switch version": seen.description} if seen else {}
    return {name: value for name, value in facts.items() if value}


_METRIC = "far end"


class Cabling(Check):
    """Learns where each cable really leads, compares that with the design or a schedule, and says which plug to move.

    It goes by LLDP or InfiniBand's directed queries, then by cable serials and by who answers a link-local ping. A
    port on the wrong switch blocks the steps that need this one. One whose far end is not seen blocks nothing.
    With `routed: link`, cables that are out of their nodes' order on a leaf must still get to their gateways.
    """

    name = "cabling"
    metric = _METRIC
    traits = ("cables",)

    schedule: LocalFile | None = Field(None, description="An installer's CSV, to judge by instead of the design.")
    unseen: Literal["warn", "incomplete"] | None = Field(
        None,
        description="What a far end that cannot be seen does to the run. By default it is `incomplete` where there "
        "are `switches` or a schedule to compare it with, and otherwise `warn`.",
    )
    _installed: Schedule | None = PrivateAttr(None)
    _uplinks: UplinkSchedule = PrivateAttr(())

    @property
    def installed(self) -> Schedule | None:
        """The installer's schedule, once the check is prepared."""
        return self._installed

    @property
    def uplinks(self) -> UplinkSchedule:
        """Its rows for cables between switches, which the `switch` check judges."""
        return self._uplinks

    def prepared(self, fabric: Fabric) -> Self:
        if not self.schedule:
            return self
        installed = installer.load(Path(self.schedule), fabric)
        return self._with(installed, installer.load_uplinks(Path(self.schedule), fabric, installed))

    def as_recorded(self, fabric: Fabric, facts: Facts) -> Self:
        """Prepared with the schedule that a run kept, whatever has become of its file."""
        kept = recalled(fabric, facts) if self.schedule else None
        return self._with(kept, recalled_uplinks(facts)) if kept else self.prepared(fabric)

    def _with(self, installed: Schedule, uplinks: UplinkSchedule) -> Self:
        check = self.model_copy()
        check._installed, check._uplinks = installed, uplinks
        return check

    def absent(self, fabric: Fabric) -> str | None:
        alone = len(fabric.nodes) == 1 and not fabric.switching
        return super().absent(fabric) or ("a single node has no far end to find" if alone else None)

    def gaps(self, fabric: Fabric, *, handover: bool) -> list[Result]:
        titles = {wanted.unknown_column for wanted in (self._installed or {}).values()}
        remedy = "Title it `switch port` or `serial` if it holds those, and otherwise `notes`."
        return [
            rounds.not_covered("schedule-columns", f"The schedule's column {title} was not understood.", remedy)
            for title in sorted(filter(None, titles))
        ]

    def requires(self, fabric: Fabric) -> Requires:
        return Requires(tools=("ip", "ping") if pings(fabric) else ())

    def estimate_s(self, fabric: Fabric) -> float:
        return 2

    def desired(self, fabric: Fabric, *, persist: bool) -> list[str]:
        return ["with a link-local address, where IPv6 is on"] if pings(fabric) else []

    async def changes(self, context: Context, session: Session, port: Port) -> list[Change]:
        if not pings(context.fabric):
            return []
        # Without --apply, the addressing step lists the VLAN.
        return await pending.link_local(session, port) + (
            await pending.switch_vlan(session, port) if context.apply else []
        )

    async def observe(self, context: Context) -> AsyncIterator[Observation]:
        for port, wanted in (self._installed or {}).items():
            yield base.Facts(port.name, wanted.facts())
        for number, row in enumerate(self._uplinks):
            yield base.Facts(f"{UPLINK_ROW}{number}", row.facts())
        async for seen in super().observe(context):
            yield seen

    def subjects(self, fabric: Fabric) -> Sequence[Port]:
        return fabric.ports

    async def collector(self, context: Context) -> Collect[Traced]:
        topology = context.fabric.topology
        trace = self._meshed if topology.meshed else self._direct if topology.switchless else self._switched
        return await trace(context)

    async def _meshed(self, context: Context) -> Collect[Traced]:
        """All the cables are traced first, since which end of one is to move depends on the others."""
        fabric, plug = context.fabric, context.fabric.topology.plug
        known = await owners(context.nodes.session(), fabric.ports)
        sessions = {port: context.nodes.session() for port in fabric.ports if not context.blocker(port)}
        answers = await asyncio.gather(*(attempt(_heard(context, own, port, known)) for port, own in sessions.items()))
        heard = dict(zip(sessions, answers, strict=True))
        # Where a node has a problem as a whole, even the names of its devices may be wrong.
        lone = {plug(port): far[0] for port, far in heard.items() if isinstance(far, list) and len(far) == 1}
        found = {near: far for near, far in lone.items() if not context.blocker(fabric.node(far.node))}
        problems = mesh.miscabled(fabric, found)

        async def collect(session: Session, port: Port) -> Traced:
            session.evidence += sessions[port].evidence
            own, far = heard[port], found.get(plug(port))
            facts = {"far end": fabric.topology.halves(far)[port.index - plug(port).index].name} if far else {}
            if plug(port) in problems:
                return Traced(problems[plug(port)], facts)
            if isinstance(own, Obstacle):
                raise own
            if far and isinstance(own, list):
                return Traced(Right(str(far)), facts, await self._serial(session, port))
            unseen = own if isinstance(own, Unseen) else mesh.crowded(own)
            return Traced(await _far_end_trouble(context, session, partner(fabric, port)) or unseen)

        return collect

    async def _direct(self, context: Context) -> Collect[Traced]:
        fabric = context.fabric
        known = {} if fabric.infiniband else await owners(context.nodes.session(), fabric.ports)

        async def collect(session: Session, port: Port) -> Traced:
            # Where the other node has a problem as a whole, even the names of its devices may be wrong.
            if reason := context.blocker(fabric.node(partner(fabric, port).node)):
                return Traced(reason)
            heard = await _heard(context, session, port, known)
            if isinstance(heard, Unseen):
                return Traced(await _far_end_trouble(context, session, partner(fabric, port)) or heard)
            far = fabric.siblings(heard[0])[port.plane or 0] if fabric.halves else heard[0]
            outcome = judge_direct(fabric, port, heard) or Right(str(heard[0]))
            return Traced(outcome, {"far end": far.name} if len(heard) == 1 else {}, await self._serial(session, port))

        return collect

    async def _switched(self, context: Context) -> Collect[Traced]:
        fabric, plug = context.fabric, context.fabric.topology.plug
        sessions = {plug(port): context.nodes.session() for port in fabric.ports if not context.blocker(port)}
        numbers = await asyncio.gather(*(self._serial(sessions[port], port) for port in sessions if self._installed))
        cables = dict(zip(sessions, numbers, strict=False))
        traced = await trace(fabric, self._installed, sessions, cables, new_links=context.apply)

        async def collect(session: Session, port: Port) -> Traced:
            session.evidence += sessions[plug(port)].evidence
            return replace(traced[plug(port)], serial=cables.get(plug(port)))

        return collect

    def _stated_serial(self, fabric: Fabric, port: Port) -> str | None:
        return self._installed[fabric.topology.plug(port)].serial if self._installed else None

    async def _serial(self, session: Session, port: Port) -> str | None:
        return await read_serial(session, port) if self._stated_serial(session.fabric, port) else None

    def judge(self, fabric: Fabric, port: Port, seen: Traced) -> list[Observation]:
        return [base.Facts(port.name, seen.facts), self._result(fabric, port, seen)]

    def _result(self, fabric: Fabric, port: Port, seen: Traced) -> Result:
        outcome = seen.outcome
        if isinstance(outcome, str):
            return Result(metric=_METRIC, status="blocked", reason=outcome)
        if isinstance(outcome, Unseen):
            unseen = Result.of(_METRIC, self._unknown(fabric, port, outcome))
            return unseen.having(declined="wiring") if self.unseen == "warn" else unseen
        if isinstance(outcome, Problem):
            return Result.of(_METRIC, outcome)
        stated = self._stated_serial(fabric, port)
        far_end = f"the {outcome.far_end}" if outcome.far_end.startswith("switch of ") else outcome.far_end
        return passed(_METRIC, far_end).showing(placement.judge_serial(port, stated, seen.serial) if stated else None)

    def _unknown(self, fabric: Fabric, port: Port, unseen: Unseen) -> Problem:
        needed = self.unseen == "incomplete" if self.unseen else bool(self.schedule or fabric.switching)
        summary = f"The far end of {port} could not be learned: {unseen.why}."
        if needed:
            return fault(causes.WIRING_UNSEEN, [port], summary, unseen.remedy, "error", blocks=(), declinable="wiring")
        remedy = f"Later steps will show whether traffic gets through. {unseen.remedy}"
        return fault(causes.CABLING_UNKNOWN, [port], summary, remedy, "warn", blocks=())


async def _heard(context: Context, session: Session, port: Port, known: Mapping[str, Port]) -> list[Port] | Unseen:
    if context.fabric.infiniband:
        return await by_discovery(session, port)
    heard = await ping_neighbours(session, port, known)
    if isinstance(heard, list):
        return heard
    has_root = uses_root(context) or await host.is_root(session, port.node)
    return (await by_serial(session, port) if has_root else None) or heard


async def _far_end_trouble(context: Context, session: Session, far: Port) -> str | None:
    """Why the other node could not have answered, which is then not this port's problem."""
    if (reason := context.blocker(far)) or context.fabric.infiniband:
        return reason
    seen = await attempt(network.interface(session, far))
    return seen.problem.summary if isinstance(seen, Obstacle) else None
