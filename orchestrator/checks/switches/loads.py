"""The loads that the `switch` check adds, for uplinks that are idle or suspected."""

import asyncio
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial

from orchestrator.checks.base import Context
from orchestrator.checks.perftest import runs
from orchestrator.checks.perftest.benchmarks import best_memory
from orchestrator.checks.switches.cables import (
    LOADED_BYTES,
    growth,
)
from orchestrator.checks.switches.judged import Judged
from orchestrator.checks.switches.matching import Cable, Plug
from orchestrator.checks.switches.survey import by_name, read_counters
from orchestrator.diagnosis import schedule
from orchestrator.diagnosis.rounds import Path
from orchestrator.diagnosis.uplinks import Sample, Slow, Trace, one_flow_each
from orchestrator.probes import replay_key
from orchestrator.record import causes
from orchestrator.record.results import within
from orchestrator.topology.parts import Part
from parsers.switch import PortCounters

_REFRESH_S = 3
"""An Ethernet switch shows counters that are up to two seconds old."""
_LOAD_S, _MESSAGE_BYTES, _MANY_QUEUE_PAIRS = 2, 2**20, 64
_ENOUGH_FLOWS = 5
"""For each uplink. Hashing leaves one idle after so many in under 1% of cases."""


class Loads:
    """Short loads across the spines, with the switches' counters read after each."""

    def __init__(self, context: Context, judged: Judged, most: int) -> None:
        self._context, self._judged, self._most = context, judged, most
        # A job's traffic would be taken for that of the loads.
        self._shared = context.shared_leaves()
        shared = {leaf.name for leaf in self._shared}
        self._counters = judged.survey.counters
        self._cables = [cable for cable in judged.usable if cable.lower.switch not in shared]
        self._idle = {cable for cable in self._cables if not judged.readings.loaded(cable.ends)}
        self._flows = Counter[str]()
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
            for cable, problem in self._judged.problems.items()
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
        ways = (way for path in paths for way in schedule.ways(fabric, path))
        self._flows = Counter(leaf.name for leaf, way in ways if way == "up")
        with replay_key.scope(f"{replay_key.current()}/load {self.done}"):
            writes = runs.Writes(_LOAD_S, _MESSAGE_BYTES, queue_pairs, memory)
            return await context.unbroken(partial(self._sampled, paths, writes))

    async def _sampled(self, paths: Sequence[Path], writes: runs.Writes) -> list[Sample] | None:
        context, found = self._context, self._judged.survey.found
        results = await runs.bandwidth(context.nodes, paths, writes)
        await asyncio.sleep(0 if context.fabric.infiniband else _REFRESH_S)
        read = await read_counters(context, {end.switch: None for cable in self._cables for end in cable.ends})
        before, self._counters = self._counters, by_name(context.fabric, found, read.by_switch)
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
        explained = {cable.lower.switch for cable in self._judged.problems if cable.upper.switch in faulty}
        return [
            cable
            for cable in self._cables
            if not named.isdisjoint((Part.uplinks(cable.lower.switch), cable.upper.switch))
            and cable.lower.switch not in explained
        ]

    def _faulty_spines(self) -> set[str]:
        """Those with a faulty cable, which holds back the flows on their other cables."""
        return {cable.upper.switch for cable, each in self._judged.problems.items() if each and each.status == "fail"}

    async def trace(self) -> list[Slow]:
        if not (suspects := self._suspects()):
            return []
        trace = Trace({str(cable.part): (cable.lower.switch, cable.upper.switch) for cable in self._cables})
        fabric, wanted = self._context.fabric, [str(cable.part) for cable in suspects]
        # The spines' other leaves clear them, and GPUs can load those at no cost in time.
        sides = 2 if best_memory(fabric) == "gpu" else 1
        field = self._field({end.switch for cable in suspects for end in cable.ends[:sides]})
        while not trace.settled(wanted) and (samples := await self._load(field, 1)) is not None:
            trace.add(samples, self._flows)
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
