"""The `soak` check."""

import asyncio
import functools
import itertools
import math
import statistics
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta

from pydantic import Field

from orchestrator.checks.base import Check, Context, Observation, Requires, Running, Sampled, about, passed, tested
from orchestrator.checks.endurance import burn_in, full_load
from orchestrator.checks.endurance.burn_in import Burner
from orchestrator.checks.perftest.benchmarks import Load, WriteBandwidth, best_memory
from orchestrator.checks.ports import counters
from orchestrator.checks.ports.counters import BerMode
from orchestrator.diagnosis import limits, peers, schedule
from orchestrator.diagnosis.peers import PEER_LOSS_PERCENT, PeerLoss, below_usual
from orchestrator.diagnosis.rounds import Path, marginal
from orchestrator.lists import grouped
from orchestrator.probes import dcgm, mlxlink, network, rdma, replay_key
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.nodes import Nodes, Session
from orchestrator.record import causes
from orchestrator.record.results import Limit, Result, amount, fault, severity
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.playbook import LimitShape
from orchestrator.topology.model import Node, Port


@dataclass(frozen=True)
class Window:
    """In seconds since the soak began."""

    from_s: float
    to_s: float


@dataclass(frozen=True)
class _Entry:
    worst: Result
    first: Window
    first_value: float | None
    count: int = 1


def clock_time(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _worse(result: Result, than: Result) -> bool:
    if result.status != than.status:
        return severity(result.status) < severity(than.status)
    if result.value is not None and than.value is not None and result.unit in ("C", "MHz"):
        return result.value > than.value if result.unit == "C" else result.value < than.value
    if result.value is None or than.value is None or result.limit is None:
        # A problem is told as it first was, and a healthy part as it last was.
        return result.problem is None
    return result.value < than.value if result.limit.min is not None else result.value > than.value


class Summary:
    """Reduces any number of windows to one result for each subject, metric and cause.

    A problem is published when it is first seen, so that an interrupted soak has it. A pass waits for the end.
    """

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str, str | None], _Entry] = {}

    def add(self, results: Iterable[Result], window: Window) -> Iterator[Running]:
        for result in results:
            key = (result.subject, result.metric, result.problem.cause if result.problem else None)
            if old := self._entries.get(key):
                entry = replace(old, worst=result if _worse(result, old.worst) else old.worst, count=old.count + 1)
            else:
                entry = _Entry(result, window, result.value)
            self._entries[key] = entry
            if result.problem and not (old and self._trouble(old, "").status == self._trouble(entry, "").status):
                yield Running(key, self._trouble(entry, ""))

    def close(self, windows: int, planned: int, elapsed_s: float, breaks: int = 0) -> Iterator[Running | Result]:
        span = clock_time(elapsed_s) + (
            f", with the load broken by {breaks} stall{'s' * (breaks > 1)}" if breaks else ""
        )
        troubled = {key[:2] for key in self._entries if key[2]}
        for key, entry in self._entries.items():
            if key[2]:
                yield Running(key, self._trouble(entry, f", and in {entry.count} of {windows} windows"))
            elif key[:2] not in troubled:
                yield self._healthy(entry, planned, span)

    def _trouble(self, entry: _Entry, how_often: str) -> Result:
        result, first = entry.worst, entry.first
        assert result.problem
        when = f"First seen between {clock_time(first.from_s)} and {clock_time(first.to_s)} into the soak{how_often}."
        problem = result.problem.having(summary=f"{result.problem.summary} {when}")
        if entry.count == 1 and problem.cause == causes.BELOW_LIMIT and marginal(result):
            remedy = "It missed narrowly, and only once. Soak it again, and treat it as failing if it misses again."
            problem = problem.having(status="warn", cause=causes.MARGINAL, next=remedy)
        return result.showing(problem)

    def _healthy(self, entry: _Entry, planned: int, span: str) -> Result:
        result = entry.worst
        if result.status == "skipped":
            return result
        if entry.count < planned:
            reason = f"it was seen in only {entry.count} of {planned} windows"
            return result.having(status="blocked", reason=reason)
        span = f"{entry.count} windows over {span}"
        if result.value and entry.first_value:
            reason = f"the worst of {span}; {amount(entry.first_value, result.unit)} in the first"
        else:
            reason = f"none in {span}" if result.value == 0 else f"{result.reason}, at the end of {span}"
        return result.having(reason=reason)


# Provisional. Every module warms up under load, so only one this near its alarm, or this far from the rest, is hot.
_NEAR_ALARM_C = 5
_ABOVE_PEERS_C = 15
_COOL_IT = "Check the airflow over that cage and its heat sink. If it happens again, change the module."


@dataclass
class PortSampler:
    """One port, and the little that has to be remembered of it from one window to the next."""

    port: Port
    counted: counters.Snapshot | None = None
    first_c: float | None = None
    latest_c: float | None = None
    alarm_c: float | None = None

    async def errors(self, nodes: Nodes) -> list[Result]:
        """What its counters and its address show since the last look. The first look only takes note."""
        session, port, before, results = nodes.session(), self.port, self.counted, []
        try:
            self.counted = await counters.snapshot(session, port)
            if before:
                session.evidence += before.evidence
                judged = counters.judge_growth(nodes.fabric, port, before, self.counted)
                results += [await _down_for_good(session, port, result) for result in judged]
            if nodes.fabric.addressed:
                address = await network.address(session, port)
                results += [passed("address", f"still {address}")] if before else []
        except Obstacle as obstacle:
            metric = "address" if obstacle.problem.status == "fail" else "counters"
            results.append(Result.of(metric, obstacle.problem))
        return [about(port, result, session) for result in results]

    async def signal(self, nodes: Nodes, mode: counters.BerMode) -> list[Result]:
        session, port = nodes.session(), self.port
        planes = await mlxlink.read(session, port)
        if unread := [each for each in planes if isinstance(each, Obstacle)]:
            self.latest_c, heat = None, counters.ber_unread("temperature", unread[0], mode)
        else:
            modules = (each.module for each in planes if not isinstance(each, Obstacle))
            hottest = max(modules, key=lambda module: module.temperature_c or 0)
            self.latest_c, self.alarm_c = hottest.temperature_c, hottest.alarm_c
            self.first_c = self.latest_c if self.first_c is None else self.first_c
            heat = judge_temperature(nodes.fabric, port, self.latest_c, self.alarm_c)
        return [about(port, result, session) for result in (counters.judge_ber(nodes.fabric, port, planes, mode), heat)]


def judge_temperature(fabric: Fabric, port: Port, celsius: float | None, alarm_c: float | None) -> Result:
    if celsius is None or alarm_c is None:
        reason = "the module gives no temperature or no alarm level, as a copper cable does not"
        return Result(metric="temperature", status="skipped", reason=reason)
    limit = Limit(max=alarm_c, basis="its alarm level", source="the module")
    result = Result(metric="temperature", status="pass", value=celsius, unit="C", limit=limit)
    summary = f"The module in {port} is at {amount(celsius, 'C')}; the limit is {limit.describe('C')}."
    too_hot = fault(causes.MODULE_OVERHEAT, fabric.topology.cable(port), summary, _COOL_IT)
    return result.showing(too_hot if limit.miss(celsius) else None)


async def _down_for_good(session: Session, port: Port, result: Result) -> Result:
    """A counter of flaps also counts a link that has not come back."""
    if not result.problem or result.problem.cause != causes.LINK_FLAP or await rdma.is_active(session, port):
        return result
    summary = f"{port} lost its link under load, and has not got it back."
    return result.amended(cause=causes.LINK_DOWN, summary=summary)


def hot_ports(ports: Sequence[PortSampler]) -> dict[Port, PortSampler]:
    known = [(each, each.latest_c) for each in ports if each.latest_c is not None]
    usual_c = statistics.median_low(celsius for _, celsius in known) if known else 0
    return {
        each.port: each
        for each, celsius in known
        if celsius >= usual_c + _ABOVE_PEERS_C or (each.alarm_c and celsius >= each.alarm_c - _NEAR_ALARM_C)
    }


def blame_heat(path: Path, result: Result, heated: Mapping[Port, PortSampler]) -> Result:
    """A path that misses its limit while the module at an end is hot is that module's fault."""
    ends = [heated[port] for port in (path.source, path.target) if port in heated]
    if not (ends and result.problem and result.problem.cause == causes.BELOW_LIMIT):
        return result
    heat = " ".join(
        f"The module in {end.port} went from {amount(end.first_c or 0, 'C')} to {amount(end.latest_c or 0, 'C')}."
        for end in ends
    )
    summary = f"{result.problem.summary} {heat}"
    return result.showing(fault(causes.THERMAL_DECAY, (end.port for end in ends), summary, _COOL_IT))


@dataclass
class _Pattern:
    """Paths that run together, and what has to be remembered of them from one window to the next."""

    name: str
    paths: Sequence[Path]
    floors: Mapping[Path, Limit | None] = field(default_factory=dict)
    low_for: Counter[Path] = field(default_factory=Counter)


def _patterns(context: Context, across: Sequence[Path]) -> list[_Pattern]:
    filling, _ = full_load.everything(context, "bandwidth", filling_ports=True)
    return [_Pattern("load", across), *[_Pattern("inside", filling)] * (set(filling) != set(across))]


def _once_each(rates: Iterable[Result]) -> list[Result]:
    """A port that is alone on its leaf can have the same path in both patterns."""
    alike = grouped((rate.subject, rate) for rate in rates).values()
    return [min(reversed(own), key=lambda rate: severity(rate.status)) for own in alike]


_LEAST_WINDOWS = 6
_WINDOW_S = range(4, 301)
# With no figure from any path in so many windows in a row, there is no load to soak under.
_DEAD_WINDOWS = 3
# How far into a window the modules are read, which is when they are hottest and still loaded.
_SIGNAL_AT = 0.75


class Soak(Check):
    """Every port sends and receives for a long time, in windows. Each window is judged, and a finding says when.

    It samples bandwidth, error counters, addresses, BER and module temperature. With no limit of its own it uses that
    of `load`, and a path also fails that is below its like peers in three more windows than not. Oversubscribed
    uplinks cannot fill the ports, so there the second half of each window stays inside the leaves.

    With `burn_in`, gpu_burn or else DCGM loads every GPU in each window, and nvidia-smi has to show it busy. It then
    also samples each GPU's temperature and clock, and all that `gpu-health` reads.
    """

    name = "soak"
    traits = ("rail-bandwidth", "gpudirect")
    limit_shape = LimitShape("min", "Gb/s")

    seconds: int = Field(1800, ge=1, le=30 * 86400, description="How long the load lasts, in all.")
    window_seconds: int | None = Field(
        None, ge=1, le=3600, description="How often to sample. Default: a sixth of the time, and at most 300."
    )
    ber: BerMode = Field(
        "try", description="As for `counters`. It also covers module temperature, which mlxlink gives too."
    )
    peer_loss_percent: PeerLoss = PEER_LOSS_PERCENT
    burn_in: bool = Field(False, description="Load the GPUs too, where there are any. The hand-over does.")

    @property
    def _windows(self) -> int:
        usual_s = min(max(self.seconds / _LEAST_WINDOWS, _WINDOW_S[0]), _WINDOW_S[-1])
        return math.ceil(round(self.seconds / (self.window_seconds or usual_s), 6))

    @property
    def _window_s(self) -> int:
        return math.ceil(self.seconds / self._windows)

    def requires(self, fabric: Fabric) -> Requires:
        return full_load.requires(fabric, root=self.ber == "require")

    def gaps(self, fabric: Fabric, *, handover: bool) -> list[Result]:
        return counters.ber_skipped(self.ber)

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        return limits.known(bandwidth=full_load.limit(fabric, self.name, fabric.port_gbps))

    def estimate_s(self, fabric: Fabric) -> float:
        lead_s = burn_in.LEAD_S + dcgm.START_S if self.burn_in and fabric.gpus.count else 0
        patterns = 2 if fabric.switching and fabric.switching.oversubscription > 1 else 1
        return self._windows * (lead_s + self._window_s + patterns * full_load.SET_UP_S)

    async def observe(self, context: Context) -> AsyncIterator[Observation]:
        try:
            async for seen in self._soak(context):
                yield seen
        finally:
            await dcgm.stop_unfinished(context.nodes)

    async def _burners(self, context: Context, paths: Sequence[Path]) -> list[Burner | Result]:
        """For each node that the soak loads, or why it has none."""
        loaded = {end.node for path in paths for end in (path.source, path.target)}
        nodes = [node for node in context.fabric.nodes if node.name in loaded and context.fabric.gpus.count]

        async def burner(session: Session, node: Node) -> list[Burner]:
            return [await Burner.of(session, node.name)]

        return await tested(context, burn_in.LOAD, nodes if self.burn_in else (), burner)

    async def _soak(self, context: Context) -> AsyncIterator[Observation]:
        clock, nodes, summary = asyncio.get_running_loop().time, context.nodes, Summary()
        paths, left_out = full_load.everything(context, "bandwidth")
        for result in left_out:
            yield result
        if not paths:
            return
        patterns = _patterns(context, paths)
        ports = [
            PortSampler(port) for port in dict.fromkeys(end for path in paths for end in (path.source, path.target))
        ]
        first = await asyncio.gather(*(each.errors(nodes) for each in ports))
        await self._signal(context, ports, 0)
        found = await self._burners(context, paths)
        for result in (each for each in found if isinstance(each, Result)):
            yield result
        burners = [each for each in found if isinstance(each, Burner)]
        lead_s = burn_in.LEAD_S if any(each.programs for each in burners) else 0
        each_s = math.ceil(self._window_s / len(patterns))
        last_s = lead_s + (len(patterns) - 1) * (each_s + full_load.SET_UP_S)
        hottest_s, burn_s = last_s + _SIGNAL_AT * each_s, last_s + each_s + full_load.SET_UP_S
        for running in summary.add(itertools.chain(*first), Window(0, 0)):
            yield running
        began_s, begun, done, dead = clock(), 0, 0, 0

        async def traffic() -> list[list[Result]]:
            await asyncio.sleep(lead_s)
            return [await full_load.measure(nodes, each.paths, each_s, each.name) for each in patterns]

        async def samples() -> list[list[Result]]:
            burns = (each.load(nodes, burn_s, hottest_s) for each in burners)
            return await asyncio.gather(*(self._signal(context, ports, hottest_s), *burns))

        def under_load() -> Awaitable[tuple[list[list[Result]], list[list[Result]]]]:
            nonlocal begun
            begun += 1
            return asyncio.gather(traffic(), samples())

        while done < self._windows and dead < _DEAD_WINDOWS:
            done, from_s = done + 1, clock() - began_s
            with replay_key.scope(f"{replay_key.current()}/window {done}"):
                figures, sampled = await context.unbroken(under_load)
                errors = await asyncio.gather(*(p.errors(nodes) for p in ports), *(b.errors(nodes) for b in burners))
            window, rates = Window(from_s, clock() - began_s), list[Result]()
            for pattern, own in zip(patterns, figures, strict=True):
                pattern.floors = pattern.floors or self._floors(context, pattern.paths, own)
                judged = self.judge_window(context.fabric, pattern.floors, own, pattern.low_for, hot_ports(ports))
                rates += judged
                yield Sampled(judged)
            for running in summary.add(itertools.chain(*errors, *sampled, _once_each(rates)), window):
                yield running
            dead = 0 if any(rate.value for rate in rates) else dead + 1
        for seen in summary.close(done, self._windows, clock() - began_s, breaks=begun - done):
            yield seen

    def judge_window(
        self,
        fabric: Fabric,
        floors: Mapping[Path, Limit | None],
        figures: Sequence[Result],
        low_for: Counter[Path],
        hot: Mapping[Port, PortSampler],
    ) -> list[Result]:
        rates = {
            path: figure if figure.problem else _judged(fabric, path, figure.having(limit=floor))
            for (path, floor), figure in zip(floors.items(), figures, strict=True)
        }
        rates |= self._below_peers(fabric, rates, low_for)
        return [blame_heat(path, rate, hot) for path, rate in rates.items()]

    def _below_peers(self, fabric: Fabric, rates: Mapping[Path, Result], low_for: Counter[Path]) -> dict[Path, Result]:
        """`low_for` is how far a path's low windows are ahead of its others. An owner's limit accepts uneven flows."""
        possible = {path: r.limit.reference for path, r in rates.items() if r.value and r.limit and r.limit.reference}
        shares = {path: (rates[path].value or 0) / gbps for path, gbps in possible.items()}
        if not shares or fabric.limit(self.name) or fabric.limit(Load.name):
            return {}
        usual = peers.usual(shares.values(), most=1)
        bar, _ = peers.low_flow(usual, self.peer_loss_percent / 100)
        slow = {}
        for path, share in shares.items():
            low = usual.loss(share) > bar
            low_for[path] = low_for[path] + 1 if low else max(low_for[path] - 1, 0)
            if low and low_for[path] >= peers.FEWEST_SAMPLES and rates[path].status == "pass":
                judge = functools.partial(_judged, fabric, path)
                slow[path] = below_usual(
                    rates[path], peers.Usual(usual.figure * possible[path]), bar, "like paths", judge
                )
        return slow

    async def _signal(self, context: Context, ports: Sequence[PortSampler], after_s: float) -> list[Result]:
        await asyncio.sleep(after_s)
        read = await asyncio.gather(*(each.signal(context.nodes, self.ber) for each in ports if self.ber != "skip"))
        return [result for results in read for result in results]

    def _floors(self, context: Context, paths: Sequence[Path], first: Sequence[Result]) -> dict[Path, Limit | None]:
        """Where host memory plainly cannot feed all the rails, each path is compared with its first window."""
        fabric = context.fabric
        expected = schedule.expected_gbps(fabric, paths)
        floors = {path: full_load.path_limit(context, self.name, path, expected[path]) for path in paths}
        begun = [(path, figure, floor) for (path, floor), figure in zip(floors.items(), first, strict=True)]
        missed = [floor.miss(figure.value) for _, figure, floor in begun if floor and figure.value]
        starved = best_memory(fabric) == "host" and fabric.rails > 1 and missed and all(missed)
        # Some other step has to compare each port with the design.
        if fabric.limit(self.name) or not starved or WriteBandwidth.name not in context.checks_with("rail-bandwidth"):
            return floors
        when = "in the first window, as host memory cannot feed every rail"
        return floors | {
            path: full_load.as_before(floor, figure, when) for path, figure, floor in begun if figure.value
        }


def _judged(fabric: Fabric, path: Path, figure: Result) -> Result:
    return limits.judge_path(fabric, path, figure, figure.limit, "Sustained bandwidth")
