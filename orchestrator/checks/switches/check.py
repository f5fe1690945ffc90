"""The `switch` check."""

import asyncio
import statistics
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from pydantic import Field, PrivateAttr

from orchestrator.checks.base import Check, Context, Observation, Switches, about, passed
from orchestrator.checks.cabling.check import Cabling
from orchestrator.checks.endurance.drill import Drill
from orchestrator.checks.firmware.check import Firmware
from orchestrator.checks.perftest import runs
from orchestrator.checks.perftest.benchmarks import best_memory
from orchestrator.checks.switches import matching, settings
from orchestrator.checks.switches.cables import (
    LOADED_BYTES,
    Readings,
    growth,
    judge_node_port,
    judge_uplink,
    not_read,
    together,
)
from orchestrator.checks.switches.matching import Cable, Found, Plug
from orchestrator.diagnosis import rounds, schedule
from orchestrator.diagnosis.rounds import Group, Path
from orchestrator.diagnosis.uplinks import Sample, Slow, Trace, one_flow_each
from orchestrator.lists import grouped, some
from orchestrator.probes import ethernet, replay_key, subnet
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import RunState, Session
from orchestrator.record import causes
from orchestrator.record.results import Problem, Result, Suspect, fault, within
from orchestrator.record.switches import SeenCable, SeenSwitch
from orchestrator.record.versions import SWITCH_SOFTWARE, Reading
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Port
from orchestrator.topology.parts import Part
from parsers.switch import PortCounters, Topic
from parsers.versions import switch_version

_REFRESH_S = 3
"""An Ethernet switch shows counters that are up to two seconds old."""
_WATCHED_S = 5
_LOAD_S, _MESSAGE_BYTES, _MANY_QUEUE_PAIRS = 2, 2**20, 64
_ENOUGH_FLOWS = 5
"""For each uplink. Hashing leaves one idle after so many in under 1% of cases."""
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
class _Counted:
    """One reading of the counters alone."""

    by_switch: Counters
    """On InfiniBand by GUID, since which switch is which may not be known yet."""
    evidence: dict[str, list[int]]
    unread: dict[str, Problem]


@dataclass
class _First:
    counted: _Counted = field(default_factory=lambda: _Counted({}, {}, {}))
    time_s: float = 0


_FIRST = RunState(_First)


def _declinable(obstacle: Obstacle) -> Problem:
    return obstacle.problem.having(blocks=(), declinable="switches")


async def _subnets(context: Context, session: Session) -> subnet.Subnets:
    return await subnet.read(session, _askers(context))


def _askers(context: Context) -> list[Port]:
    """A query disturbs no job, so a busy node will do where a network has no other."""
    topology, found = context.fabric.topology, list[Port]()
    for network in topology.networks:
        plugs = [port for port in network if topology.plug(port) is port]
        found += [port for port in plugs if not context.blocker(port)] or filter(context.only_in_use, plugs)
    wanted = set(found)
    return [port for port in topology.plugs if port in wanted]


async def _survey(context: Context) -> Survey:
    fabric, names = context.fabric, context.fabric.topology.switches
    if fabric.infiniband:
        seen = await _subnets(context, session := context.nodes.session())
        found = matching.on_infiniband(fabric, seen.switches, seen.adapters)
        unread = {"": _declinable(seen.obstacles[0])} if seen.obstacles else {}
        for name in (name for name in names if name not in found.switches):
            summary, remedy = f"{name} was not found on the subnet.", "Check that it answers management queries."
            unread[name] = unread.get("") or not_read(name, summary, remedy)
        return Survey(found, unread, dict.fromkeys(names, session.evidence))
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


async def _counters(context: Context, names: Collection[str]) -> _Counted:
    if context.fabric.infiniband:
        seen = await _subnets(context, session := context.nodes.session())
        by_guid: Counters = {each.id or "": {port.name: port.counters for port in each.ports} for each in seen.switches}
        unread = {name: _declinable(obstacle) for obstacle in seen.obstacles[:1] for name in names}
        return _Counted(by_guid, dict.fromkeys(names, session.evidence), unread)
    sessions = {name: context.nodes.session() for name in names}
    answers = await asyncio.gather(*(attempt(ethernet.counters(own, name)) for name, own in sessions.items()))
    read: Counters = {name: each for name, each in zip(names, answers, strict=True) if not isinstance(each, Obstacle)}
    unread = {name: _declinable(each) for name, each in zip(names, answers, strict=True) if isinstance(each, Obstacle)}
    return _Counted(read, {name: own.evidence for name, own in sessions.items()}, unread)


def _by_name(fabric: Fabric, found: Found, counters: Counters) -> Counters:
    keys = {name: own.id if fabric.infiniband else name for name, own in found.switches.items()}
    return {name: counters[key] for name, key in keys.items() if key in counters}


class SwitchCheck(Check):
    """Reads every switch before the run's load and after it, and judges each cable by both of its ends.

    InfiniBand switches are read in band from a node, and Ethernet switches over SSH where `switches.os` is given.
    Uplinks that the run has left idle get a few short loads of their own. Where the nodes have found a leaf's uplinks
    slow and no port's state says why, further loads show which one carries less than its peers.
    """

    name = "switch"
    traits = ("switches",)

    most_loads: int = Field(
        30, ge=0, le=1000, description="How many loads of 2 s it may add. With 0, it only reads the switches."
    )
    without: tuple[Topic, ...] = Field((), description="What the Ethernet switches' release has no command for.")
    _firmware: Firmware = PrivateAttr(default_factory=Firmware)

    @property
    def loads(self) -> bool:
        return self.most_loads > 0

    def absent(self, fabric: Fabric) -> str | None:
        if why := super().absent(fabric) or (None if fabric.topology.leaves else "there is no switch"):
            return why
        return None if fabric.infiniband or fabric.switch_login else "the inventory gives the switches no `os`"

    def gaps(self, fabric: Fabric, *, handover: bool) -> list[Result]:
        if not self.absent(fabric):
            unread = f"The step does without these readings of the switches: {', '.join(self.without)}."
            return [rounds.untested("without", unread)] if self.without else []
        if not fabric.topology.leaves:
            return []
        reason = "The switches were not read, as the inventory has no `switches.os`. Only the nodes tested the fabric."
        return [rounds.untested(self.name, reason)]

    def covers(self, fabric: Fabric) -> Collection[str]:
        return ("idle uplinks",) if fabric.infiniband else ("idle uplinks", "spine software")

    def prepared(self, fabric: Fabric) -> Self:
        ready = self.model_copy()
        if not fabric.infiniband:
            ready._firmware = Firmware.model_validate(fabric.settings.get(Firmware.name, {})).prepared(fabric)
        return ready

    def estimate_s(self, fabric: Fabric) -> float:
        return 30

    async def begin(self, context: Context) -> list[Observation]:
        first = _FIRST.of(context.nodes)
        first.counted = await _counters(context, context.fabric.topology.switches)
        first.time_s = asyncio.get_running_loop().time()
        return []

    async def observe(self, context: Context) -> AsyncIterator[Observation]:
        first, fabric = _FIRST.of(context.nodes), context.fabric
        if fabric.infiniband and not _askers(context):
            yield rounds.blocked(Group("switches", ()), self.name, context.blocker(fabric.topology.plugs[0]) or "")
            return
        await asyncio.sleep(first.time_s + _WATCHED_S - asyncio.get_running_loop().time())
        look = _Look(context, await _survey(context))
        loads = _Loads(context, look, self.most_loads)
        slow = await loads.trace()
        await loads.fill()
        if loads.done:
            with replay_key.scope(f"{replay_key.current()}/after its loads"):
                look = _Look(context, await _survey(context))
        look.blame(slow, loads.evidence)
        firmware = next((check for check in context.checks if isinstance(check, Firmware)), self._firmware)
        for seen in look.observations(firmware, self.without):
            yield seen


class _Look:
    """A survey, matched to the design and judged."""

    def __init__(self, context: Context, survey: Survey) -> None:
        self.context, self.survey = context, survey
        fabric, found = context.fabric, survey.found
        self.readings = Readings(
            fabric, found.switches, _by_name(fabric, found, _FIRST.of(context.nodes).counted.by_switch)
        )
        installed = (row for check in context.checks if isinstance(check, Cabling) for row in check.uplinks)
        drills = context.checks if context.operator.allows_drills else ()
        self._drilled = {check.switch for check in drills if isinstance(check, Drill) and check.switch}
        self._cited: dict[str, Sequence[int]] = {}
        problems = {
            cable: judge_uplink(self.readings, cable, disturbed=any(end.switch in self._drilled for end in cable.ends))
            for cable in matching.cables(fabric, found, tuple(installed))
        }
        self.problems = together(self.readings, problems)

    @property
    def usable(self) -> list[Cable]:
        """The cables that traffic can be seen on, and that have no fault."""
        sound = (cable for cable, problem in self.problems.items() if not problem or problem.status != "fail")
        return [cable for cable in sound if cable.joined and self.readings.loaded([cable.lower]) is not None]

    def blame(self, slow: Sequence[Slow], evidence: Sequence[int]) -> None:
        cables = {str(cable.part): cable for cable, problem in self.problems.items()}
        for each in slow:
            own = [cables[part] for part in each.cables if part in cables]
            if own and not any((problem := self.problems[cable]) and problem.status == "fail" for cable in own):
                self.problems |= dict.fromkeys(own, _slow(each, own))
                self._cited |= dict.fromkeys(each.cables, evidence)

    def observations(self, firmware: Firmware, without: Collection[Topic]) -> Iterator[Observation]:
        fabric, found = self.context.fabric, self.survey.found
        plugs = {port: found.plug(*socket) for port, socket in found.node_ports.items()}
        cables = [self.readings.seen(cable.part, cable.ends) for cable in self.problems]
        cables += (self.readings.seen(port.name, [plug]) for port, plug in plugs.items())
        seen = {cable.part: cable for cable in cables}
        switches = tuple(self._switches())
        yield Switches(switches, tuple(cables))
        if problem := self.survey.unread.get(""):
            yield self._about("switches", fabric.topology.switches[:1], Result.of("switch", problem)).having(parts=())
        for name in fabric.topology.switches:
            yield from (self._about(name, [name], result) for result in self._of_switch(name, without))
        yield from self._versions(firmware, switches)
        for cable, problem in self.problems.items():
            result = passed("uplink", _account(seen[cable.part])).showing(self._deeper(problem))
            yield self._about(cable.part, [end.switch for end in cable.ends], result)
        for port, plug in plugs.items():
            if plug.port and plug.port.up and plug.switch not in self._drilled:
                problem = self._deeper(judge_node_port(self.readings, port, plug))
                result = passed("switch port", _account(seen[port.name])).showing(problem)
                yield self._about(port.name, [plug.switch], result)
        yield from self._untested(seen, [port for port in fabric.topology.plugs if port not in plugs])

    def _about(self, subject: str, switches: Collection[str], result: Result) -> Result:
        sources = (_FIRST.of(self.context.nodes).counted.evidence, self.survey.evidence)
        evidence = [number for own in sources for name in switches for number in own.get(name, ())]
        evidence += self._cited.get(subject, ())
        return about(Group(str(subject), (str(subject),)), result.having(evidence=tuple(evidence)))

    def _deeper(self, problem: Problem | None) -> Problem | None:
        """Where a switch could not be read, that is why its ports were not."""
        if not problem or problem.cause != causes.SWITCH_UNREAD:
            return problem
        unread = _FIRST.of(self.context.nodes).counted.unread | self.survey.unread
        return unread.get(problem.parts[0]) or unread.get("") or problem

    def _of_switch(self, name: str, without: Collection[Topic]) -> Iterator[Result]:
        fabric, switch = self.context.fabric, self.survey.found.switches.get(name)
        own = [problem for cable, problem in self.problems.items() if name in (end.switch for end in cable.ends)]
        if not switch:
            dead = (problem for problem in own if problem and problem.cause == causes.SWITCH_DOWN)
            yield Result.of("switch", next((each for each in dead if name in each.parts), self.survey.unread[name]))
            return
        yield passed("switch", ", ".join(filter(None, (switch.hostname or switch.name, switch.model, switch.version))))
        yield from settings.judge_unread(name, switch, without)
        used = {end.name or "" for cable in self.problems for end in cable.ends if end.switch == name}
        used |= {port for leaf, port in self.survey.found.node_ports.values() if leaf == name}
        yield from settings.judge_roce(fabric.roce, name, switch, used)
        yield from settings.judge_bgp(name, switch, sum(bool(each and each.status == "fail") for each in own))

    def _switches(self) -> Iterator[SeenSwitch]:
        topology, found = self.context.fabric.topology, self.survey.found
        above = grouped((link.part.device, link.ends[1].device) for link in topology.uplinks())
        ports = {leaf.name: tuple(port.name for port in leaf.ports) for leaf in topology.leaves}
        for name in topology.switches:
            own = found.switches.get(name)
            yield SeenSwitch(
                name=name,
                tier=0 if name in ports else 1 if name in topology.spines else 2,
                read=own is not None,
                called=found.plug(name, None).called,
                # As in LLDP, which the `firmware` check goes by.
                version=(switch_version(f"version {own.version}") or own.version) if own and own.version else None,
                model=own.model if own else None,
                serial=own.serial if own else None,
                ports=ports.get(name, ()),
                above=tuple(dict.fromkeys(above[name])),
            )

    def _versions(self, firmware: Firmware, switches: Sequence[SeenSwitch]) -> Iterator[Result]:
        seen = [Reading(SWITCH_SOFTWARE, each.name, each.version, each.model) for each in switches if each.version]
        for _, problem in firmware.deviations(self.context.fabric, seen, ()):
            result = Result.of("version", problem.nonblocking())
            yield from (self._about(name, [name], result) for name in problem.parts)

    def _untested(self, seen: Mapping[str, SeenCable], unplaced: Sequence[Port]) -> Iterator[Result]:
        idle = [str(cable.part) for cable in self.usable if not seen[cable.part].loaded]
        if idle:
            count = f"{len(idle)} of {len(self.problems)} uplinks"
            reason = f"{count} carried no test traffic, so only their state and errors were judged: {some(idle, 8)}."
            yield rounds.untested("load", reason)
        if self._drilled:
            reason = f"The errors and flaps of {some(sorted(self._drilled))}, which a drill was to take out of service."
            yield rounds.untested("counters", reason)
        faulty = self.context.at_fault()
        unseen = [p.name for p in unplaced if not (self.context.blocker(p) or any(n in faulty for n in within(p.name)))]
        if unseen and not self.survey.unread:
            reason = f"The switch's end of the cables of {some(unseen)}, since which port that is was not learned."
            yield rounds.untested("switch port", reason)


def _account(cable: SeenCable) -> str:
    near = cable.ends[0]
    counts = {"pauses": [end.pauses for end in cable.ends], "ECN marks": [end.ecn_marks for end in cable.ends]}
    said = [" to ".join(map(str, cable.ends)), *([f"{cable.speed_gbps:g} Gb/s"] if cable.speed_gbps else [])]
    if near.tx_bytes is not None and near.rx_bytes is not None:
        said.append(f"{near.tx_bytes / 1e9:.0f} GB out and {near.rx_bytes / 1e9:.0f} GB in")
    said += (f"{sum(filter(None, own))} {what}" for what, own in counts.items() if any(own))
    return ", ".join(said)


def _slow(slow: Slow, cables: Sequence[Cable]) -> Problem:
    carried = f"never carried more than {slow.share:.0%} of one flow, with {slow.loads} flows tried"
    remedy = "Look for a rate limit or a buffer setting on its ports. Failing that, replace the cable."
    if slow.spine and not slow.undecided:
        summary = f"{cables[0].upper.called} is slow: its cables {carried}, and those of the other spines did."
        remedy = "Read that switch's log, temperatures and buffer settings, or take it out of service."
        return fault(causes.BAD_LEAF_SPINE, [slow.spine], summary, remedy, blocks=())
    if not slow.undecided:
        return fault(causes.SLOW_UPLINK, slow.cables, f"{cables[0]} is slow: it {carried}.", remedy, blocks=())
    summary = f"{cables[0]} or t{str(cables[1])[1:]} is slow: every flow of one took the other, and they {carried}."
    test = "the loss goes away once it is replaced"
    places = (*slow.cables, *filter(None, [slow.spine]))
    suspects = tuple(Suspect(cause=causes.SLOW_UPLINK, parts=(part,), test=test) for part in places)
    return fault(causes.SLOW_UPLINK, places, summary, remedy, blocks=(), undecided=True, suspects=suspects)


class _Loads:
    """Short loads across the spines, with the switches' counters read after each."""

    def __init__(self, context: Context, look: _Look, most: int) -> None:
        self._context, self._look, self._most = context, look, most
        # A job's traffic would be taken for that of the loads.
        self._shared = context.shared_leaves()
        shared = {leaf.name for leaf in self._shared}
        self._counters = look.survey.counters
        self._cables = [cable for cable in look.usable if cable.lower.switch not in shared]
        self._idle = {cable for cable in self._cables if not look.readings.loaded(cable.ends)}
        self.done = 0
        self.evidence: list[int] = []

    def _field(self, switches: Collection[str]) -> schedule.Field:
        """The ports that this run has already sent across the spines, on the rails that use these switches."""
        context, topology = self._context, self._context.fabric.topology
        rates = (
            r
            for r in context.earlier()
            if r.value and r.unit == "Gb/s" and r.parameters.get("hop") in ("spine", "core")
        )
        proven = {part for result in rates for part in result.parts}
        # Only a miss inside a leaf is surely the port's. Across the spines, it may be what is being looked for.
        missed = (r for r in context.earlier() if r.status == "fail" and r.parameters.get("hop") == "switch")
        faulty = {part for result in missed if result.problem for part in result.problem.parts}
        # A cable that drops large frames would fail whatever flow took it.
        unsafe = {
            end.switch
            for cable, problem in self._look.problems.items()
            if problem and problem.cause == causes.MTU_SWITCH_BLACKHOLE
            for end in cable.ends
        }
        networks = []
        for network in topology.networks:
            leaves = {port: leaf for port in network if (leaf := topology.leaf(port)) and topology.plug(port) is port}
            used = {name for leaf in leaves.values() for name in (leaf.name, *leaf.spines)}
            if not used.isdisjoint(switches) and used.isdisjoint(unsafe):
                free = (port for port in leaves if port.name in proven and not context.blocker(port))
                free = (port for port in free if leaves[port] not in self._shared)
                networks.append([port for port in free if not any(part in faulty for part in within(port.name))])
        return schedule.Field(context.fabric, networks, turn=context.rotation)

    async def _load(self, field: schedule.Field, queue_pairs: int) -> list[Sample] | None:
        """None where there is nothing to send, or no load is left."""
        context, fabric = self._context, self._context.fabric
        memory = best_memory(fabric)
        uplinks = Counter(cable.lower.switch for cable in self._cables)
        paths = one_flow_each(field, fabric.rails if memory == "gpu" else 1, uplinks, self.done)
        if not paths or self.done >= self._most:
            return None
        self.done += 1
        with replay_key.scope(f"{replay_key.current()}/load {self.done}"):
            writes = runs.Writes(_LOAD_S, _MESSAGE_BYTES, queue_pairs, memory)
            return await context.unbroken(partial(self._sampled, paths, writes))

    async def _sampled(self, paths: Sequence[Path], writes: runs.Writes) -> list[Sample] | None:
        context, found = self._context, self._look.survey.found
        results = await runs.bandwidth(context.nodes, paths, writes)
        await asyncio.sleep(0 if context.fabric.infiniband else _REFRESH_S)
        read = await _counters(context, {end.switch: None for cable in self._cables for end in cable.ends})
        before, self._counters = self._counters, _by_name(context.fabric, found, read.by_switch)
        self.evidence += {number: None for own in read.evidence.values() for number in own}

        def grown(plug: Plug) -> PortCounters:
            then, now = (each.get(plug.switch, {}).get(plug.name or "") for each in (before, self._counters))
            return (now and growth(then, now)) or PortCounters()

        carried = {
            (cable, upwards): count
            for cable in self._cables
            for upwards, (sender, receiver) in ((True, cable.ends), (False, cable.ends[::-1]))
            if (count := grown(sender).tx_bytes or grown(receiver).rx_bytes or 0) >= LOADED_BYTES
        }
        self._idle -= {cable for cable, _ in carried}
        if not all(result.value for result in results):
            return None
        sockets = (found.node_ports[path.target] for path in paths if path.target in found.node_ports)
        fastest = max((grown(found.plug(*socket)).tx_bytes or 0 for socket in sockets), default=0)
        fastest = fastest or statistics.median_high(carried.values() or [1])
        return [
            Sample(str(cable.part), upwards, count / fastest, (own.ecn_marks or 0) / count, (own.waits or 0) / count)
            for (cable, upwards), count in carried.items()
            for own in [grown(cable.lower if upwards else cable.upper)]
        ]

    def _suspects(self) -> list[Cable]:
        """Where the nodes have seen a loss that no cable's state accounts for."""
        problems = (result.problem for result in self._context.earlier() if result.problem and result.value)
        named = {part for each in problems for own in (each.parts, *(s.parts for s in each.suspects)) for part in own}
        faulty = self._faulty_spines()
        explained = {cable.lower.switch for cable in self._look.problems if cable.upper.switch in faulty}
        return [
            cable
            for cable in self._cables
            if not named.isdisjoint((Part.uplinks(cable.lower.switch), cable.upper.switch))
            and cable.lower.switch not in explained
        ]

    def _faulty_spines(self) -> set[str]:
        """Those with a faulty cable, which holds back the flows on their other cables."""
        return {cable.upper.switch for cable, each in self._look.problems.items() if each and each.status == "fail"}

    async def trace(self) -> list[Slow]:
        if not (suspects := self._suspects()):
            return []
        trace = Trace({str(cable.part): (cable.lower.switch, cable.upper.switch) for cable in self._cables})
        fabric, wanted = self._context.fabric, [str(cable.part) for cable in suspects]
        # The spines' other leaves clear them, and GPUs can load those at no cost in time.
        sides = 2 if best_memory(fabric) == "gpu" else 1
        field = self._field({end.switch for cable in suspects for end in cable.ends[:sides]})
        while not trace.settled(wanted) and (samples := await self._load(field, 1)) is not None:
            trace.add(samples)
        faulty = self._faulty_spines()
        return [each for each in trace.slow() if trace.ends[each.cables[0]][1] not in faulty]

    async def fill(self) -> None:
        """Static routes may never use some uplinks, so it gives up once new loads stop reaching any."""
        # Routing goes round a faulty cable, and the run has to be repeated once that is mended.
        if self._faulty_spines():
            return
        topology, flows = self._context.fabric.topology, 0.0
        ports = (port for network in self._field(topology.switches).networks for port in network)
        sending = {*(leaf.name for leaf in map(topology.leaf, ports) if leaf), *topology.spines}
        while flows < _ENOUGH_FLOWS:
            idle = len(self._idle)
            field = self._field({cable.lower.switch for cable in self._idle} & sending)
            if (samples := await self._load(field, _MANY_QUEUE_PAIRS)) is None:
                return
            leaves = {topology.leaf(port) for network in field.networks for port in network}
            uplinks = sum(leaf.uplinks for leaf in leaves if leaf)
            flows = flows + max(len(samples), 1) / uplinks if len(self._idle) == idle else 0
