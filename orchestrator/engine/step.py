"""One step: what its check may know, the measure-and-retest loop, and the log of its results."""

import asyncio
from collections import Counter
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Collection,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, count
from typing import Any, cast

from orchestrator.checks.base import (
    Benchmark,
    Context,
    Facts,
    GpuReading,
    NcclEnv,
    Observation,
    Running,
    Sampled,
    Signals,
    Switches,
    Totals,
    about,
)
from orchestrator.checks.nodes import idle
from orchestrator.diagnosis import in_use
from orchestrator.diagnosis.pods import in_pod
from orchestrator.diagnosis.rounds import (
    Group,
    Parallel,
    Procedure,
    Round,
    Subject,
    T,
    cut_short,
    missed,
    not_for_baseline,
    parts_of,
    retried,
)
from orchestrator.diagnosis.steps import Block, Blocks, Waivers
from orchestrator.engine.plan import PlannedStep
from orchestrator.engine.regression import Regression
from orchestrator.engine.resume import ResumeCache
from orchestrator.engine.stalls import Stalls
from orchestrator.probes import replay_key
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.record import causes
from orchestrator.record.deferrals import Deferral
from orchestrator.record.results import Result, node_of
from orchestrator.record.run import (
    CountersSeen,
    Event,
    FactsSeen,
    GpuSeen,
    NcclProved,
    Record,
    ResultRevised,
    ResultTaken,
    SignalsSeen,
    SwitchesSeen,
    ThroughputSeen,
)
from orchestrator.record.throughput import throughput
from orchestrator.topology.model import Leaf, Node


@dataclass(frozen=True, kw_only=True)
class StepContext(Context):
    planned: PlannedStep
    blocks: Blocks
    record: Record
    stalls: Stalls

    async def unbroken(self, work: Callable[[], Awaitable[T]]) -> T:
        return await self.stalls.unbroken(work)

    def blocker(self, subject: Subject) -> str | None:
        parts = parts_of(subject)
        block = self.block_on(chain(parts, self._switches(subject, parts)))
        return block.reason if block else None

    def only_in_use(self, subject: Subject) -> bool:
        block = self.block_on(parts_of(subject))
        return bool(block and block.in_use)

    def shared_leaves(self) -> Collection[Leaf]:
        """Pings are too light to matter."""
        return in_use.shared_leaves(self.fabric, self.record) if self.record.excuse_s and self._loads else ()

    @property
    def _loads(self) -> bool:
        return self.planned.check.loads or "switches" in self.planned.check.traits

    def block_on(self, parts: Iterable[str]) -> Block | None:
        # The step's own number is there for its changes: a port that could not be set up is not then judged.
        return self.blocks.first(parts, self.planned.needs | {self.planned.step.number}, self.tags)

    @cached_property
    def tags(self) -> frozenset[str]:
        return frozenset((*self.planned.check.traits, *self.planned.check.requires(self.fabric).tags))

    def _switches(self, subject: Subject, parts: Sequence[str]) -> Iterator[str]:
        """A port needs its leaf. A path needs the uplinks and spines too if it crosses them, and a group always."""
        leaves = {self._leaves[part] for part in parts if part in self._leaves}
        for leaf in leaves:
            yield leaf.name
            if isinstance(subject, Group) or len(leaves) > 1:
                yield from (leaf.uplinks_name, *leaf.above)

    @cached_property
    def _leaves(self) -> dict[str, Leaf]:
        leaves = self.fabric.topology.leaves
        return {name: leaf for leaf in leaves for name in (leaf.uplinks_name, *(port.name for port in leaf.ports))}

    def at_fault(self) -> Collection[str]:
        problems = (r.problem for _, r in self.record.results() if r.problem and (r.status == "fail" or r.waiver))
        return {part for problem in problems for part in problem.parts}

    def earlier(self) -> Iterable[Result]:
        return (result for _, result in self.record.results())

    def facts_seen(self) -> Mapping[str, Mapping[str, str]]:
        return self.record.facts

    @cached_property
    def waivers(self) -> Waivers:
        return Waivers(self.fabric, self.record, self.record.step(self.step.number))

    def waived_share(self, subject: Subject) -> float:
        return self.waivers.share(parts_of(subject))


class StepLog:
    """A step's results. Each is published when it is observed, and once more if the step concludes otherwise."""

    def __init__(self, context: StepContext, emit: Callable[[Event], None]) -> None:
        self.context, self.emit = context, emit
        self.results: list[Result] = []
        """As far as they are concluded."""
        self._number = context.step.number
        self._published: list[Result] = []
        self._running: dict[Hashable, str] = {}
        self._ports = {port.name: port for port in context.fabric.ports}

    def add(self, *observations: Observation) -> None:
        for seen in observations:
            match seen:
                case Result():
                    self.record([seen])
                case Running(key, result) if key in self._running:
                    self.conclude(result.having(id=self._running[key]))
                    self.publish()
                case Running(key, result):
                    self._running[key] = self.record([result])[0].id
                case Sampled(results) if rates := throughput(results):
                    self.emit(ThroughputSeen(step=self._number, throughput=rates))
                case Facts(part, facts) if facts:
                    self.emit(FactsSeen(part=part, facts=facts))
                case Totals(part, counters):
                    self.emit(CountersSeen(part=part, counters=counters))
                case Switches(switches, cables):
                    self.emit(SwitchesSeen(switches=switches, cables=cables))
                case GpuReading(part, totals):
                    self.emit(GpuSeen(part=part, totals=totals))
                case Signals(part, planes):
                    self.emit(SignalsSeen(part=part, signals=planes))
                case NcclEnv(env):
                    self.emit(NcclProved(env=env))

    def record(self, results: Iterable[Result], round_name: str = "") -> list[Result]:
        """Give them their ids, and publish them."""
        first = len(self.results)
        pods = self.context.fabric.kubernetes
        for result in (in_pod(pods, each) for each in results) if pods else results:
            filled: dict[str, object] = {"id": f"{self._number}.{len(self.results) + 1}"}
            filled["round"] = round_name or result.round
            if result.parameters and result.is_path:
                route = self.context.fabric.topology.route(*(self._ports[part] for part in result.parts))
                filled["parameters"] = result.parameters | {"hop": route.hop}
            self.results.append(result.model_copy(update=filled))
            self._published.append(self.results[-1])
            self.emit(ResultTaken(step=self._number, result=self.results[-1]))
        return self.results[first:]

    def conclude(self, result: Result) -> None:
        """One with an id stands for the observation that has it. Any other is new."""
        if result.id:
            self.results[result.position] = result
        else:
            self.record([result])

    def publish(self) -> None:
        for position, (old, new) in enumerate(zip(self._published, self.results, strict=True)):
            if old is not new and old != new:
                self._published[position] = new
                self.emit(ResultRevised(step=self._number, result=new))

    def allow_for_jobs(self) -> None:
        """Take back the blame that a job's traffic may have earned, and mark what jobs kept from being measured."""
        context = self.context
        if any(result.in_use and result.problem for result in self.results):
            self.publish()  # It may be a retest that met the job.
        if not (context.record.excuse_s and context.record.in_use):
            return
        results = self.beside().without_blame(self.results)
        faultless = not any(result.status in ("fail", "error") for result in results)

        def by_a_job(result: Result) -> bool:
            """What nothing blocks was left without a partner."""
            block = context.block_on(result.parts)
            return block.in_use if block else faultless

        self.results = [
            r.having(in_use=True) if r.status == "blocked" and not r.problem and by_a_job(r) else r for r in results
        ]

    def excuse(self, history: in_use.History) -> list[Deferral]:
        """After `block`, since what is excused is still in the way of later steps."""
        if not (self.context.record.excuse_s and self.context.record.in_use):
            return []
        self.results, deferrals = self.beside().settled(self.results, history)
        return deferrals

    def beside(self) -> in_use.Beside:
        fabric, record = self.context.fabric, self.context.record
        return in_use.Beside(fabric, record, record.step(self._number), in_use.shared_leaves(fabric, record))

    def block(self) -> None:
        """From now on, what did not pass in this step stands in the way of whatever needs it."""
        held_by = [self.context.block_on(r.parts) if r.status == "blocked" else None for r in self.results]
        for result, block in zip(self.results, held_by, strict=True):
            self.context.blocks.add(self._number, result, block)


async def run_check(log: StepLog, resumed: ResumeCache | None, regression: Regression | None) -> None:
    """A benchmark's rounds may come from the run that is resumed, and a baseline may ask for more of them."""
    context, check = log.context, log.context.planned.check
    if not isinstance(check, Benchmark):
        async with aclosing(cast(AsyncGenerator[Observation, None], check.observe(context))) as observations:
            async for seen in observations:
                log.add(seen)
        return
    loop = _Loop(log, check, resumed)
    try:
        await loop.run(check.procedure(context))
    except asyncio.CancelledError:
        log.results = list(map(cut_short, log.results))
        raise
    finally:
        await check.end(context)
    if regression:
        await loop.run(regression.retests(check.name, list(log.results), loop.recorded))


class _Loop:
    """Measures the rounds that a procedure asks for, and keeps what it concludes."""

    def __init__(self, log: StepLog, check: Benchmark, resumed: ResumeCache | None) -> None:
        self._log, self._check, self._resumed = log, check, resumed
        self._step_key = replay_key.current()
        self._attempts = Counter[str]()
        self.recorded: dict[str, Round] = {}
        """By result id, the round that measures it again."""

    async def run(self, procedure: Procedure[T]) -> T:
        answer: Any = None
        while True:
            try:
                wanted = procedure.send(answer)
            except StopIteration as end:
                return cast(T, end.value)
            if isinstance(wanted, Round):
                answer = await self._round(wanted)
            elif isinstance(wanted, Parallel):
                answer = await asyncio.gather(*map(self.run, wanted.procedures))
            else:
                self._log.conclude(wanted)
                answer = None

    async def _round(self, wanted: Round) -> Sequence[Result]:
        results = wanted.derived
        if self._resumed and wanted.record and (short := self._check.shortened()):
            context, confirm = self._log.context, partial(self._measure, short, wanted)
            results = await self._resumed.results(context.nodes, self._check, context.step.number, wanted.name, confirm)
        results = results or await self._attempt(wanted)
        if wanted.retry == "measured":  # What gave no figure would only hang again.
            both = zip(wanted.subjects, results, strict=True)
            wanted = replace(wanted, subjects=[subject for subject, result in both if result.value is not None])
        if wanted.retry and any(map(missed, results)):
            results = retried(results, await self._attempt(wanted))
        if not wanted.record:
            return results
        results = self._log.record(results, "" if wanted.derived else wanted.name)
        again = replace(wanted, record=False, retry=None, derived=())
        self.recorded |= {result.id: again for result in results}
        return results

    async def _attempt(self, wanted: Round) -> list[Result]:
        """Each has a replay key of its own, so that a replay cannot mistake one for another."""
        key = f"{self._step_key}/{wanted.name}" if wanted.name else self._step_key
        number = self._attempts[key] if wanted.attempt is None else wanted.attempt
        self._attempts[key] += bool(wanted.name)
        with replay_key.scope(f"{replay_key.REPEAT} {number} of {key}" if number else key):
            return await self._measure(self._check.model_copy(update=wanted.settings), wanted)

    async def _measure(self, check: Benchmark, wanted: Round) -> list[Result]:
        context, earlier = self._log.context, count()

        async def measure() -> Sequence[Observation]:
            if next(earlier):
                await check.restore(context, wanted.subjects, wanted.metric)
            return await check.measure(context, wanted.subjects, wanted.metric)

        seen = await context.unbroken(measure)
        self._log.add(*(each for each in seen if not isinstance(each, Result)))
        results = [each if wanted.baseline else not_for_baseline(each) for each in seen if isinstance(each, Result)]
        self._log.add(Sampled(results))
        return list(map(self._log.beside().as_measured, results)) if context.shared_leaves() else results


def _will_look(context: StepContext) -> bool:
    checks, fabric = context.checks, context.fabric
    changes = context.apply and any(check.desired(fabric, persist=context.persist) for check in checks)
    return changes or (any(check.loads for check in checks) and not any(isinstance(c, idle.Idle) for c in checks))


class BusyNodes:
    def __init__(self) -> None:
        self._reasons: dict[Node, str] = {}
        self._watched: set[Node] = set()
        self._unreadable: set[Node] = set()
        self._begun = False

    async def hold_back(self, log: StepLog) -> None:
        """Before a step. A node that is found in use is reported once, and left alone for the rest of the run."""
        context, planned, fabric = log.context, log.context.planned, log.context.fabric
        changes = context.apply and bool(planned.check.desired(fabric, persist=context.persist))
        loads = planned.check.loads
        checked = any(context.record.step(number).check == idle.Idle.name for number in planned.needs)
        first, self._begun = not self._begun, True
        if not (changes or (loads and not checked)):
            if first and _will_look(context):
                session, reached = context.nodes.session(), (n for n in fabric.nodes if not context.blocker(n))
                await asyncio.gather(*(idle.start_watching(session, node) for node in reached))
            return
        passed_over = self._reasons.keys() | self._unreadable
        nodes = [node for node in fabric.nodes if node not in passed_over and not context.blocker(node)]
        looks = await asyncio.gather(*(self._look(context, node) for node in nodes))
        log.add(*filter(None, looks))
        for node, reason in self._reasons.items():
            # A change at the far end of a cable takes this end's link down too.
            ends = (end.name for port in node.ports for end in fabric.topology.cable(port) if changes)
            held = Result(metric=idle.Idle.name, status="blocked", reason=reason, parts=(node.name, *ends))
            context.blocks.add(planned.step.number, held.having(in_use=True))

    async def explain_loss(self, log: StepLog) -> None:
        """A job that fills a link can cost it some pings, and they are sent before anyone has looked for jobs."""
        context = log.context
        lossy = [r for r in log.results if r.problem and r.problem.cause == causes.PACKET_LOSS and r.unit == "%"]
        names = {node_of(part) for result in lossy for part in result.parts}
        nodes = [node for node in context.fabric.nodes if node.name in names and context.record.excuse_s]
        own = next((check for check in context.checks if isinstance(check, idle.Idle)), None)
        looks = await asyncio.gather(*(attempt(idle.in_use(context.nodes.session(), node, own)) for node in nodes))
        busy = {node.name for node, seen in zip(nodes, looks, strict=True) if seen and not isinstance(seen, Obstacle)}
        for result in lossy:
            if (result.value or 0) < 100 and not busy.isdisjoint(map(node_of, result.parts)):
                log.conclude(in_use.set_aside(result, f"{result.reason} {in_use.CONGESTION}"))

    async def _look(self, context: StepContext, node: Node) -> Result | None:
        """Rails are watched once, before the run has put any traffic of its own on them."""
        session, first = context.nodes.session(), node not in self._watched
        self._watched.add(node)
        own = next((check for check in context.checks if isinstance(check, idle.Idle)), None)
        problem = await attempt(idle.in_use(session, node, own, watch_rails=first))
        if isinstance(problem, Obstacle):
            # The steps that need the same tools report what is wrong with them.
            self._unreadable.add(node)
        elif problem:
            self._reasons[node] = f"step {context.step.number} found {problem.cause} on {node.name}"
            return about(node, Result.of(idle.Idle.name, problem), session)
        return None
