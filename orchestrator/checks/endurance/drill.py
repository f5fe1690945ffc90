"""The `drill` check: railcheck switches a port off, or a person removes a switch or a cable."""

import asyncio
import itertools
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import Self

from pydantic import Field, model_validator

from orchestrator.changes import temporary
from orchestrator.checks.base import Check, Context, Requires, about, judged, passed
from orchestrator.checks.endurance import full_load
from orchestrator.checks.endurance.full_load import KEPT_SHARE
from orchestrator.checks.ports import counters, link
from orchestrator.diagnosis import limits, rounds, schedule
from orchestrator.diagnosis.rounds import Group, Path, blocked
from orchestrator.lists import some
from orchestrator.probes import network, ping, rdma, replay_key
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Nodes, Session
from orchestrator.record import causes
from orchestrator.record.causes import Cause
from orchestrator.record.results import Limit, Problem, Result, Status, amount, fault
from orchestrator.spec import values as v
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.playbook import LimitShape
from orchestrator.spec.problems import BadValue, unknown
from orchestrator.topology.model import FailureDomain, Port
from orchestrator.transport.base import Prompter

NAME = "drill"
_DETECT, _RECOVER = "time to detect", "time to recover"
# More than the 0.25 s within which a replay takes two looks for one.
_LOOK_EVERY_S = 0.3
_AT_THE_LINK = ("flaps", "corruption", "drops")
_AT_A_PARTNER = ("drops",)


async def inactive(session: Session, ports: Sequence[Port]) -> list[Port]:
    active = await asyncio.gather(*(rdma.is_active(session, port) for port in ports))
    return [port for port, up in zip(ports, active, strict=True) if not up]


async def poll(until_s: float, holds: Callable[[], Awaitable[bool]]) -> bool:
    """Look until it holds. The last look begins at that time on the loop's clock, or later."""
    while True:
        last = asyncio.get_running_loop().time() >= until_s
        if await holds():
            return True
        if last:
            return False
        await asyncio.sleep(_LOOK_EVERY_S)


def _duration(metric: str, seconds: float, reason: str) -> Result:
    return Result(metric=metric, status="pass", value=round(seconds, 2), unit="s", reason=reason)


def as_before(fabric: Fabric, before: Result, expected_gbps: float, share: float = 1) -> Limit:
    """The floor for a path of which this share is left."""
    return full_load.as_before(full_load.limit(fabric, NAME, expected_gbps * share), before, "before the drill", share)


def judge_path(path: Path, figure: Result, limit: Limit, metric: str, blame: Problem) -> Result:
    """`blame` is what a loss would show, with a summary that begins the sentence."""
    result = figure.having(metric=metric, limit=limit)
    if figure.problem and figure.problem.status != "fail":
        return result
    if figure.value is not None and not limit.miss(figure.value):
        return result
    said = f"RDMA from {path.source} to {path.target}"
    if figure.value is None:
        said += f" failed: {figure.reason}"
    else:
        said += f" ran at {amount(figure.value, 'Gb/s')}; the limit is {limit.describe('Gb/s')}."
    return about(path, result.showing(blame.having(summary=f"{blame.summary}, {said}")))


@asynccontextmanager
async def _ignored_by_counters(nodes: Nodes, lost: Collection[Port], partners: Collection[Port]) -> AsyncIterator[None]:
    """Keep what the drill does to these ports from the `counters` check, which still judges all before and after."""
    ports = [port for port in dict.fromkeys((*lost, *partners)) if port in counters.FIRST_SNAPSHOTS.of(nodes)]

    async def snapshots(when: str) -> Sequence[counters.Snapshot | Obstacle]:
        with replay_key.scope(f"{replay_key.current()}/counters {when}"):
            return await asyncio.gather(*(attempt(counters.snapshot(nodes.session(), port)) for port in ports))

    earlier = await snapshots("before")
    yield
    for port, before, after in zip(ports, earlier, await snapshots("after"), strict=True):
        first = counters.FIRST_SNAPSHOTS.of(nodes)[port]
        if not (isinstance(first, Obstacle) or isinstance(before, Obstacle) or isinstance(after, Obstacle)):
            metrics = _AT_THE_LINK if port in lost else _AT_A_PARTNER
            names = {name for family in counters.FAMILIES if family.metric in metrics for name in family.names}
            names &= first.counters.keys() & before.counters.keys() & after.counters.keys()
            moved = {
                name: first.counters[name] + max(after.counters[name] - before.counters[name], 0) for name in names
            }
            counters.FIRST_SNAPSHOTS.of(nodes)[port] = replace(first, counters=first.counters | moved)


# Far more than a round takes beyond its traffic. It only bounds an outage that railcheck never ends.
_ROUND_SLACK_S = 90
# Two are run while the port is down, and each may take three tries.
_MOST_ROUNDS = 6


def _partner(context: Context, port: Port) -> Port | None:
    """On the same leaf if it can be, where nothing but the two ports limits the rate."""
    fabric = context.fabric
    others = (other for other in fabric.topology.network(port) if other != port)
    ordered = sorted(others, key=lambda other: fabric.topology.leaf(other) is not fabric.topology.leaf(port))
    return next((other for other in ordered if not context.blocker(Path(port, other))), None)


async def prepare(session: Session, port: Port) -> list[temporary.PortSetup]:
    """Raises an obstacle for a port that must not be switched off."""
    for end in session.fabric.topology.cable(port):
        await temporary.refuse_login_port(session, end)
    # A link that has halves stays up until both are off.
    return [await temporary.restorable(session, half) for half in session.fabric.topology.halves(port)]


@dataclass(frozen=True)
class Recovery:
    """How far a port got, once it was switched on again. Each stage is only waited for after the one before."""

    seconds: float
    still_off: Sequence[Port] = ()
    linked: bool = False
    lacking: Sequence[str] = ()
    """Addresses and routes that it had before."""
    answers: bool = False


def judge_detection(port: Port, partner: Port, limit_s: float, seen_s: float | None, *, answers: bool) -> Result:
    """`seen_s` is when its RDMA port went down, if it did. `answers` is whether it could then still be pinged."""
    if seen_s is None:
        summary = f"{port} was switched off, but its RDMA port was still ACTIVE {limit_s:g} s later."
        remedy = "Jobs would not be told of a lost link. Check for a bond, and read `dmesg` for driver errors."
    elif answers:
        summary = f"{port} was switched off, but its address still answers pings from {partner}."
        remedy = "Another port or node answers for it. Run the addressing and cabling checks."
    else:
        return _duration(_DETECT, seen_s, f"its RDMA port went down, and {partner} lost it")
    return Result.of(_DETECT, fault(causes.LOSS_NOT_SEEN, [port], summary, remedy))


def judge_recovery(fabric: Fabric, port: Port, partner: Port, limit_s: float, seen: Recovery) -> Result:
    cause, late = causes.LINK_STAYS_DOWN, f"{limit_s:g} s after the drill"
    parts, halves = fabric.topology.cable(port), fabric.topology.halves(port)
    if seen.still_off:
        parts, summary = halves, f"{port} is still off, {late}."
        remedy = "`railcheck revert latest` switches it on. Read `dmesg` there if that fails."
    elif not seen.linked:
        summary = f"{port} is on, but has no link {late}."
        remedy = f"Reseat the cable, and drill it again. {limits.swap_test(fabric, port)}"
    elif seen.lacking:
        cause, parts = causes.SETTINGS_LOST, halves
        summary = f"{port} has its link back, but {late} it lacks {', '.join(seen.lacking)}."
        remedy = "Put that back, and have whatever configures the port do so each time that its link returns."
    elif not seen.answers:
        summary = f"{port} has its link back, but {late} no ping gets to it from {partner}."
        remedy = "See whether the switch port is blocked, by spanning tree or as a penalty for flapping."
    else:
        return _duration(_RECOVER, seen.seconds, "link, addresses and routes are back, and pings pass")
    return Result.of(_RECOVER, fault(cause, parts, summary, remedy))


def judge_other_rails(
    fabric: Fabric, port: Port, before: Mapping[Path, Result], takes: Sequence[Sequence[Result]]
) -> Iterator[Result]:
    """`takes` are the rounds on the same paths while `port` was down."""
    expected = schedule.expected_gbps(fabric, list(before))
    remedy = "Look for what the two rails share: a route, a bond, a NIC, or an address that the other answers for."
    for (path, first), *figures in zip(before.items(), *takes, strict=True):
        parts, summary = (port.name, path.source.name), f"With {port} down"
        blame = fault(causes.RAILS_NOT_INDEPENDENT, parts, summary, remedy)
        worst = min(figures, key=lambda figure: figure.value or 0)
        yield judge_path(path, worst, as_before(fabric, first, expected[path]), "other rails", blame)


@dataclass(frozen=True)
class PortDrill:
    """railcheck itself switches one port off."""

    context: Context
    check: "Drill"
    port: Port
    partner: Port
    setups: Sequence[temporary.PortSetup]

    async def results(self) -> AsyncIterator[Result]:
        context, fabric, nodes = self.context, self.context.fabric, self.context.nodes
        own, theirs = fabric.node(self.port.node).ports, fabric.node(self.partner.node).ports
        pairs = ((port, fabric.topology.far_end(port) or theirs[port.index]) for port in own)
        paths = [path for pair in pairs if not context.blocker(path := Path(*pair))]
        before = dict(zip(paths, await self._measure(paths, "before"), strict=True))
        for figure in (figure for figure in before.values() if figure.problem):
            yield figure
        cut = [path for path in paths if path.source in self._off]
        if any(before[path].problem for path in cut):
            return
        others = {path: figure for path, figure in before.items() if path not in cut and not figure.problem}
        async with _ignored_by_counters(nodes, fabric.topology.cable(self.port), [path.target for path in cut]):
            results, trouble, outcome = await context.unbroken(
                partial(self._off_and_on, cut, others, itertools.count())
            )
            for result in results:
                yield result
            if outcome.problem or not trouble:
                yield outcome
        if not (trouble or outcome.problem):
            for result in await self._full_speed([*cut, *(Path(path.target, path.source) for path in cut)]):
                yield result

    @property
    def _off(self) -> list[Port]:
        return [setup.port for setup in self.setups]

    async def _measure(self, paths: Sequence[Path], key: str) -> list[Result]:
        return await self.context.unbroken(
            partial(full_load.measure, self.context.nodes, paths, self.check.seconds, key)
        )

    async def _off_and_on(
        self, cut: Sequence[Path], others: dict[Path, Result], earlier: Iterator[int]
    ) -> tuple[list[Result], bool, Result]:
        """In a stall the node switches the port on by itself. It has to be back before the drill is begun again."""
        if next(earlier) and (outcome := await self._return("up again")).problem:
            return [], True, outcome
        return *await self._outage(cut, others), await self._return("up")

    async def _return(self, key: str) -> Result:
        with replay_key.scope(f"{replay_key.current()}/{key}"):
            recovery = await attempt(self._recovery(session := self.context.nodes.session()))
        judge = partial(judge_recovery, self.context.fabric, self.port, self.partner, self.check.recover_seconds)
        return about(self.port, judged(_RECOVER, recovery, judge), session)

    async def _outage(self, cut: Sequence[Path], others: dict[Path, Result]) -> tuple[list[Result], bool]:
        """What was seen while the port was down, and whether an obstacle cut that short."""
        nodes, seconds, session = self.context.nodes, self.check.seconds, self.context.nodes.session()
        results: list[Result] = []
        async with AsyncExitStack() as stack:
            # What crosses the port is a round of its own, which lasts until it is stopped.
            loads = [full_load.flowing(nodes, cut, seconds + _ROUND_SLACK_S, "cut", cut[0].source)]
            if paths := list(others):
                loads.append(full_load.flowing(nodes, paths, seconds, "across the cut", paths[0].source))
            doomed, *crossing = await asyncio.gather(*map(stack.enter_async_context, loads))
            try:
                with replay_key.scope(f"{replay_key.current()}/down"):
                    async with self._switched_off(session, doomed):
                        results.append(about(self.port, await self._detection(session), session))
                        # It would keep a GPU busy, and the next round off it.
                        doomed.cancel()
                        await asyncio.wait([doomed])
                        takes = [await load for load in crossing]
                        takes += [await full_load.measure(nodes, paths, seconds, "others")] if paths else []
            except Obstacle as obstacle:
                return [*results, about(self.port, Result.of(_DETECT, obstacle.problem), session)], True
        if not others:
            alone = Result(metric="other rails", status="skipped", reason="no other rail can be tested")
            results.append(about(self.port, alone, session))
        return [*results, *judge_other_rails(self.context.fabric, self.port, others, takes)], False

    @asynccontextmanager
    async def _switched_off(self, session: Session, traffic: asyncio.Task[list[Result]]) -> AsyncIterator[None]:
        longest_s = self.check.detect_seconds + _MOST_ROUNDS * (self.check.seconds + _ROUND_SLACK_S)
        if traffic.done():
            raise Obstacle(next((each.problem for each in traffic.result() if each.problem), _too_late(self.port)))
        async with AsyncExitStack() as stack:
            for setup in self.setups:
                self.context.journal("making", setup.change)
                down, what = temporary.port_down_command(session, setup, longest_s), f"take {setup.netdev} down"
                await stack.enter_async_context(temporary.applied(session, self.port.node, down, setup.port.name, what))
            yield

    async def _answers(self, session: Session) -> bool:
        return await ping.passes(session, self.partner, await network.last_address(session, self.port))

    async def _detection(self, session: Session) -> Result:
        async def all_down() -> bool:
            return await inactive(session, self._off) == self._off

        clock, limit_s = asyncio.get_running_loop().time, self.check.detect_seconds
        cut_s = clock()
        seen_s = clock() - cut_s if await poll(cut_s + limit_s, all_down) else None
        answers = seen_s is not None and await self._answers(session)
        return judge_detection(self.port, self.partner, limit_s, seen_s, answers=answers)

    async def _recovery(self, session: Session) -> Recovery:
        clock = asyncio.get_running_loop().time
        began_s, lacking = clock(), list[str]()
        until_s = began_s + self.check.recover_seconds

        async def switched_off() -> list[Port]:
            return [port for port in self._off if not (await network.interface(session, port)).up]

        async def has_link() -> bool:
            return not (await inactive(session, session.fabric.topology.cable(self.port)) or await switched_off())

        async def set_up() -> bool:
            now = await asyncio.gather(*(temporary.read_setup(session, port) for port in self._off))
            lacking[:] = [what for was, found in zip(self.setups, now, strict=True) for what in was.lacking_in(found)]
            return not lacking

        linked = await poll(until_s, has_link)
        still_off = [] if linked else await switched_off()
        for setup in (setup for setup in self.setups if setup.port not in still_off):
            self.context.journal("undone", setup.change)
        answers = linked and await poll(until_s, set_up) and await poll(until_s, lambda: self._answers(session))
        return Recovery(clock() - began_s, still_off, linked, lacking, answers)

    async def _full_speed(self, cut: Sequence[Path]) -> list[Result]:
        context, fabric, session = self.context, self.context.fabric, self.context.nodes.session()
        with replay_key.scope(f"{replay_key.current()}/speed"):
            state = await attempt(link.read(session, self.port))
        results = [about(self.port, judged("speed", state, lambda near: link.judge_speed(fabric, near, None)), session)]
        figures = await self._measure(cut, "after")
        expected, what = schedule.expected_gbps(fabric, cut), "After the drill, bandwidth"
        for path, figure in zip(cut, figures, strict=True):
            limit = full_load.path_limit(context, NAME, path, expected[path])
            results.append(figure if figure.problem else limits.judge_path(fabric, path, figure, limit, what))
        return results


def _too_late(port: Port) -> Problem:
    summary = f"The traffic through {port} ended before the port could be switched off."
    return fault(causes.DRILL_REFUSED, [port], summary, "Raise the step's `seconds`.", "error")


_PORTS_SHOWN = 4
_TRACE = "Check that the right part was removed. Then run the cabling check, and correct the cables or the design."


@dataclass(frozen=True)
class Sample:
    """One round of load, and the ports that were down after it."""

    figures: Mapping[Path, Result]
    down: Sequence[Port]
    evidence: tuple[int, ...]

    def worse_than(self, before: "Sample") -> list[Path]:
        return [p for p, now in self.figures.items() if (now.value or 0) < KEPT_SHARE * (before.figures[p].value or 0)]


@dataclass(frozen=True)
class Removal:
    """Judges what a person's removal of a part cost, by the design's failure domain."""

    fabric: Fabric
    domain: FailureDomain
    thing: str
    """What is removed, in words."""
    before: Sample

    def _about(self, result: Result, evidence: tuple[int, ...] = ()) -> Result:
        return about(Group(self.domain.switch, (self.domain.switch,)), result.having(evidence=evidence))

    def _problem(self, status: Status, cause: Cause, summary: str, remedy: str, *parts: str) -> Problem:
        return fault(cause, parts or (self.domain.switch,), summary, remedy, status)

    def untestable(self, paths: Sequence[Path]) -> Result | None:
        crossing = (self.domain.severs, self.domain.narrows)
        if any(crosses(self.fabric.topology, path.source, path.target) for path in paths for crosses in crossing):
            return None
        return self._about(Result(metric="loss", status="blocked", reason="no path through it can be tested"))

    def not_done(self, wait_s: float) -> Result:
        summary = f"Nobody removed {self.thing}, or nothing showed it within {wait_s:g} s."
        problem = self._problem("error", causes.DRILL_REFUSED, summary, "Run again with someone there.")
        return self._about(Result.of("loss", problem))

    def judge_loss(self, during: Sample) -> Iterator[Result]:
        fabric, topology, domain, down = self.fabric, self.fabric.topology, self.domain, set(during.down)
        tested = {end for path in during.figures for end in (path.source, path.target)}
        if not (down or during.worse_than(self.before)) and self._must_show():
            summary = f"Nothing was lost with {self.thing}, though the design puts traffic through it."
            yield self._about(Result.of("loss", self._problem("fail", causes.LOSS_NOT_SEEN, summary, _TRACE)))
            return
        extra = [port.name for port in during.down if port not in domain.ports]
        spared = [port.name for port in fabric.ports if port in domain.ports and port in tested and port not in down]
        said = []
        if extra:
            said.append(f"{some(extra, _PORTS_SHOWN)} went down, which the design does not put on {self.thing}.")
        if spared:
            said.append(f"{some(spared, _PORTS_SHOWN)} should have gone down with {self.thing}, and did not.")
        severed = {path: None for path in during.figures if domain.severs(topology, path.source, path.target)}
        parts = [*extra, *spared]
        if not domain.ports and (alive := [path for path in severed if during.figures[path].value]):
            said, parts = [*said, f"{alive[0].name} outlived {self.thing}, its only spine."], [*parts, domain.switch]
        lost = sum(figure.value is None for figure in during.figures.values())
        reason = f"it cost {len(down)} of {len(tested)} ports and {lost} of {len(during.figures)} paths, as designed"
        differs = self._problem("fail", causes.FAILURE_DOMAIN_DIFFERS, " ".join(said), _TRACE, *parts) if said else None
        yield self._about(Result(metric="loss", status="pass", reason=reason).showing(differs), during.evidence)
        blame = self._problem("fail", causes.FAILURE_DOMAIN_DIFFERS, f"Without {self.thing}", _TRACE)
        for path, figure in during.figures.items():
            if not (path in severed or down & {path.source, path.target}):
                share = 1 - domain.loss(topology, path.source, path.target)
                yield judge_path(path, figure, self._limit(path, share), "other paths", blame)

    def _must_show(self) -> bool:
        """Uplinks with room to spare can lose a spine, and leave no sign that a host could see."""
        topology, sent_gbps = self.fabric.topology, Counter[object]()
        for path, figure in self.before.figures.items():
            if self.domain.narrows(topology, path.source, path.target):
                sent_gbps[topology.leaf(path.source)] += round(figure.value or 0)
        left = 1 - self.domain.uplink_share
        tight = (leaf.capacity_gbps * left < KEPT_SHARE * sent_gbps[leaf] for leaf in self.domain.leaves)
        return bool(self.domain.ports) or any(tight)

    @cached_property
    def _expected_gbps(self) -> Mapping[Path, float]:
        return schedule.expected_gbps(self.fabric, list(self.before.figures))

    def _limit(self, path: Path, share: float = 1) -> Limit:
        return as_before(self.fabric, self.before.figures[path], self._expected_gbps[path], share)

    def recovered(self, now: Sample) -> bool:
        return not any(self._limit(path).miss(figure.value or 0) for path, figure in now.figures.items())

    def judge_return(self, last: Sample, seconds: float | None, *, put_back: bool) -> Iterator[Result]:
        """`seconds` is from the person's word that it was back, where there was one, to the end of `last`."""
        if self.recovered(last):
            reason = "from the word that it was back to the end of a round at full speed"
            untimed = passed("recovery", "every path is back at full speed")
            yield self._about(untimed if seconds is None else _duration(_RECOVER, seconds, reason), last.evidence)
        elif last.down and (put_back or not self.domain.ports <= set(last.down)):
            down = some([port.name for port in last.down], _PORTS_SHOWN)
            summary = f"{down} still had no link, though {self.thing} was put back."
            ends = dict.fromkeys(end.name for port in last.down for end in self.fabric.topology.cable(port))
            problem = self._problem("fail", causes.LINK_STAYS_DOWN, summary, "Reseat those cables.", *ends)
            yield self._about(Result.of(_RECOVER, problem))
            return
        elif not put_back:
            summary = f"The fabric is not as it was, and nothing shows that {self.thing} was put back."
            problem = self._problem("error", causes.DRILL_REFUSED, summary, "Put it back now.")
            yield self._about(Result.of(_RECOVER, problem))
            return
        remedy = "Check that all its links trained at full speed, and that routing has taken it in again."
        blame = self._problem("fail", causes.LINK_STAYS_DOWN, f"With {self.thing} back", remedy)
        for path, figure in last.figures.items():
            yield judge_path(path, figure, self._limit(path), "bandwidth", blame)


@dataclass(frozen=True)
class HandDrill:
    """A person removes a switch or a cable."""

    context: Context
    domain: FailureDomain
    thing: str
    seconds: int
    wait_s: float
    prompter: Prompter | None
    """None under `--confirm`."""
    _samples: Iterator[int] = field(default_factory=itertools.count)
    _begun: list[str] = field(default_factory=list)
    """The samples' names. One that a stall cut off is there twice."""

    async def results(self) -> AsyncIterator[Result]:
        context, fabric = self.context, self.context.fabric
        paths, left_out = full_load.everything(context, "paths", every_uplink=True)
        refusals = await self._logins_at_risk() if paths else []
        for result in (*left_out, *refusals):
            yield result
        if refusals or not paths:
            return
        before = await self._sample(paths)
        removal = Removal(fabric, self.domain, self.thing, before)
        for figure in (figure for figure in before.figures.values() if figure.problem):
            yield figure
        paths = [path for path in paths if not before.figures[path].problem]
        if untestable := removal.untestable(paths):
            yield untestable
            return
        lost = set(self.domain.ports)
        async with _ignored_by_counters(context.nodes, lost, fabric.ports):
            question = f"Drill: remove {self.thing} now, while traffic runs. Is it out?"
            if not await self._wait(paths, question, lambda now: bool(now.worse_than(before))):
                yield removal.not_done(self.wait_s)
                return
            during = await self._sample(paths)
            lost.update(during.down)
            for result in removal.judge_loss(during):
                yield result
            for result in await self._recover(paths, removal):
                yield result

    async def _logins_at_risk(self) -> list[Result]:
        fabric, session = self.context.fabric, self.context.nodes.session()
        at_risk = self.domain.ports | {port for leaf in self.domain.leaves for port in leaf.ports}
        ports = [port for port in fabric.ports if port in at_risk and not self.context.blocker(port)]
        refusals = await asyncio.gather(*(attempt(temporary.refuse_login_port(session, port)) for port in ports))
        return [about(port, Result.of("loss", no.problem)) for port, no in zip(ports, refusals, strict=True) if no]

    async def _sample(self, paths: Sequence[Path]) -> Sample:
        nodes, name = self.context.nodes, f"survey {next(self._samples)}"

        def load() -> Awaitable[list[Result]]:
            self._begun.append(name)
            return full_load.measure(nodes, paths, self.seconds, name)

        figures = dict(zip(paths, await self.context.unbroken(load), strict=True))
        session, ports = nodes.session(), dict.fromkeys(end for path in paths for end in (path.source, path.target))
        with replay_key.scope(f"{replay_key.current()}/after {name}"):
            found = await asyncio.gather(*(attempt(inactive(session, [port])) for port in ports))
        # A node that does not answer has that as its paths' results.
        down = [port for each in found if not isinstance(each, Obstacle) for port in each]
        return Sample(figures, down, tuple(dict.fromkeys(session.evidence)))

    async def _wait(self, paths: Sequence[Path], question: str, shows: Callable[[Sample], bool]) -> bool:
        """Keep the fabric loaded until the person says that it is done or, under `--confirm`, the fabric shows it."""
        until_s = asyncio.get_running_loop().time() + self.wait_s
        if self.prompter is None:

            async def shown() -> bool:
                return shows(await self._sample(paths))

            return await poll(until_s, shown)
        answer = asyncio.ensure_future(self.prompter.confirm(question))

        async def answered() -> bool:
            await self._sample(paths)
            return answer.done()

        try:
            await poll(until_s, answered)
            return await answer
        finally:
            answer.cancel()

    async def _recover(self, paths: Sequence[Path], removal: Removal) -> Iterator[Result]:
        clock, last = asyncio.get_running_loop().time, removal.before

        async def recovered() -> bool:
            nonlocal last
            return removal.recovered(last := await self._sample(paths))

        question = f"Drill: put {self.thing} back now. Is it plugged in and on?"
        put_back, began_s = await self._wait(paths, question, removal.recovered), clock()
        self._begun.clear()
        await poll(began_s + self.wait_s * put_back, recovered)
        timed = self.prompter and len(set(self._begun)) == len(self._begun)
        return removal.judge_return(last, clock() - began_s if timed else None, put_back=put_back)


class Drill(Check):
    """Under traffic, one port is switched off and on again. The loss must be seen, the other rails must carry on, and
    the port must return to full speed with its addresses and routes. It runs only with `--allow-drills`.

    With `switch` or `by_hand`, a person removes the part instead, and what was lost is compared with the design. They
    answer at a prompt; with `--confirm STEP`, railcheck watches for the loss.
    """

    name = NAME
    traits = ("rail-bandwidth", "gpudirect", "link-loss")
    limit_shape = LimitShape("min", "Gb/s")

    port: v.Verbatim | None = Field(None, description="Such as gpu01:rail3. Default: another port in each run.")
    switch: v.Verbatim | None = Field(None, description="A leaf or spine for a person to remove.")
    by_hand: bool = Field(False, description="A person pulls the cable of `port`. InfiniBand has no other way.")
    seconds: int = Field(10, ge=1, le=600, description="How long each round of traffic lasts.")
    detect_seconds: int = Field(10, ge=1, le=600, description="How long the RDMA port may take to show the loss.")
    recover_seconds: int = Field(60, ge=1, le=3600, description="How long the port may take to come back.")
    wait_seconds: int = Field(900, ge=1, le=86400, description="How long to wait for a person, or a switch's boot.")

    @model_validator(mode="after")
    def _one_part(self) -> Self:
        if self.port and self.switch:
            raise BadValue("a drill takes a `port` or a `switch`, not both", "Give each a step of its own")
        if self.by_hand and not (self.port or self.switch):
            raise BadValue("`by_hand` needs a `port`", "Name the port whose cable is to be pulled")
        return self

    @property
    def confirmable(self) -> bool:
        return self.by_hand or self.switch is not None

    def absent(self, fabric: Fabric) -> str | None:
        if len(fabric.nodes) < 2:
            return "there is no second node to send to"
        if fabric.infiniband and not self.confirmable:
            return "a host cannot safely switch an InfiniBand link off; name a `switch`, or a `port` with `by_hand`"
        return super().absent(fabric)

    def gaps(self, fabric: Fabric, *, handover: bool) -> list[Result]:
        if len(fabric.nodes) < 2 or not fabric.infiniband or self.confirmable:
            return []
        summary = "No link is taken down: a host cannot safely switch an InfiniBand link off."
        return [rounds.not_covered("drill", summary, "Give the drill a `switch`, or a `port` with `by_hand: true`.")]

    def prepared(self, fabric: Fabric) -> Self:
        ports = [port.name for port in fabric.ports]
        switches = fabric.topology.switches
        for kind, name, known in (("port", self.port, ports), ("switch", self.switch, switches)):
            if name is not None and name not in known:
                raise unknown(kind, name, known) if known else BadValue("the design has no switches", "Name a `port`")
        return self

    def requires(self, fabric: Fabric) -> Requires:
        # Root is left out: without --allow-drills, the lack of it must not count against a run.
        return full_load.requires(fabric)

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        return limits.known(bandwidth=full_load.limit(fabric, self.name, fabric.port_gbps))

    def estimate_s(self, fabric: Fabric) -> float:
        return 5 * (self.seconds + full_load.SET_UP_S)

    async def observe(self, context: Context) -> AsyncIterator[Result]:
        operator, number = context.operator, context.step.number
        if not operator.allows_drills:
            remedy = "Add --allow-drills, which lets the drill take one down."
        elif self.confirmable and operator.prompter is None and number not in operator.confirmed:
            remedy = f"Run the drill at a terminal, or with somebody standing by and --confirm {number}."
        else:
            async for result in self._by_hand(context) if self.confirmable else self._switch_off(context):
                yield result
            return
        yield rounds.not_covered("drill", "No link was taken down.", remedy)

    def _named(self, fabric: Fabric) -> list[Port]:
        return [port for port in fabric.ports if port.name == self.port]

    def _by_hand(self, context: Context) -> AsyncIterator[Result]:
        fabric = context.fabric
        if domain := fabric.topology.failure_domain(self.switch or ""):
            thing = domain.switch
        else:
            (port,) = self._named(fabric)
            domain, thing = FailureDomain(port.name, frozenset(fabric.topology.cable(port))), f"the cable of {port}"
        prompter = None if context.step.number in context.operator.confirmed else context.operator.prompter
        return HandDrill(context, domain, thing, self.seconds, self.wait_seconds, prompter).results()

    async def _switch_off(self, context: Context) -> AsyncIterator[Result]:
        """The port that is named, or else the first of a few that may be switched off."""
        fabric, refused = context.fabric, None
        own = [port for port in fabric.ports if port.node not in fabric.partners]
        start = context.rotation % len(own)
        candidates = self._named(fabric) or [*own[start:], *own[:start]]
        paired = ((port, _partner(context, port)) for port in candidates if not context.blocker(port))
        for port, partner in islice(((port, far) for port, far in paired if far), len(fabric.topology.networks)):
            session = context.nodes.session()
            setups = await attempt(prepare(session, port))
            if not isinstance(setups, Obstacle):
                async for result in PortDrill(context, self, port, partner, setups).results():
                    yield result
                return
            obstacle = about(port, Result.of(_DETECT, setups.problem), session)
            if setups.problem.cause in (causes.TOOL_FAILED, causes.TOOL_HANGS):  # Another port's pass would hide this.
                yield obstacle
                return
            refused = refused or obstacle
        reason = context.blocker(candidates[0]) or "every other port on its rail is blocked"
        yield refused or blocked(candidates[0], _DETECT, reason)
