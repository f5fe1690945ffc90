"""What a check is, and what it is given to work with."""

import asyncio
import itertools
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, Self

from orchestrator.diagnosis.rounds import Known, Procedure, S, Subject, T, parts_of, testable
from orchestrator.frozen import Frozen
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Nodes, Session
from orchestrator.record.causes import Cause, Trait
from orchestrator.record.gauges import Signal
from orchestrator.record.results import Limit, Result
from orchestrator.record.run import Change, GpuTotals
from orchestrator.record.switches import SeenCable, SeenSwitch
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.playbook import LimitShape
from orchestrator.topology.model import Port
from orchestrator.transport.base import Prompter


@dataclass(frozen=True)
class Operator:
    allows_drills: bool = False
    confirmed: frozenset[int] = frozenset()
    """The steps named by `--confirm`."""
    prompter: Prompter | None = None
    """None where nobody is at a terminal."""
    name: str = ""
    answered: Mapping[int, Result] = field(default_factory=dict)
    """By step, the confirmations given in the run that this one resumes or replays."""


def about(subject: Subject, result: Result, session: Session | None = None) -> Result:
    """A judgement, tied to its subject and its evidence."""
    evidence = tuple(sorted({*result.evidence, *(session.evidence if session else ())}))
    return result.having(subject=subject.name, parts=parts_of(subject), evidence=evidence)


def passed(metric: str, reason: str) -> Result:
    return Result(metric=metric, status="pass", reason=reason)


@dataclass(frozen=True)
class Facts:
    """Some of a part's configuration, for the record."""

    part: str
    facts: dict[str, str]


@dataclass(frozen=True)
class Totals:
    """A port's error counters, for the record."""

    part: str
    counters: dict[str, int]


@dataclass(frozen=True)
class Signals:
    """A port's light, temperature and bit errors, for the record."""

    part: str
    planes: tuple[Signal, ...]


@dataclass(frozen=True)
class GpuReading:
    """A GPU's error counters, for the record."""

    part: str
    totals: GpuTotals


@dataclass(frozen=True)
class NcclEnv:
    """By node, the environment under which NCCL passed."""

    env: dict[str, dict[str, str]]


@dataclass(frozen=True)
class Running:
    """A long step's result so far. A later one with the same key supersedes it."""

    key: Hashable
    result: Result


@dataclass(frozen=True)
class Sampled:
    """What has just been measured together, for whoever watches. None of it becomes a result by this."""

    results: Sequence[Result]


@dataclass(frozen=True)
class Switches:
    """The switches and their cables, for the record."""

    switches: tuple[SeenSwitch, ...]
    cables: tuple[SeenCable, ...]


Observation = Result | Facts | Totals | Signals | GpuReading | NcclEnv | Running | Sampled | Switches


@dataclass(frozen=True)
class Requires:
    """What `preflight` must find on every node for a check to run."""

    tools: tuple[str, ...] = ()
    partly: tuple[str, ...] = ()
    """Tools without which some of the check's results are missing, but not all."""
    root: bool = False
    tries_mlxlink: bool = False
    """Under sudo, on the nodes that have it."""
    locked_memory: bool = False
    gpu_perftest: bool = False

    @property
    def tags(self) -> tuple[str, ...]:
        """For `Problem.blocks`. Without root, a check only lacks some of its results."""
        flags = {"locked-memory": self.locked_memory, "gpu-perftest": self.gpu_perftest}
        return (*(f"tool:{tool}" for tool in self.tools), *(name for name, needed in flags.items() if needed))


@dataclass(frozen=True, kw_only=True)
class Context(Known):
    """One step's view of the run. A check reads it, and asks nodes through it; its results go only to its caller."""

    nodes: Nodes
    checks: Sequence["Check"]
    """Those of every step that this run will take."""
    apply: bool = False
    persist: bool = False
    operator: Operator = field(default_factory=Operator)
    journal: Callable[[Literal["making", "undone"], Change], None] = lambda action, change: None
    """Writes a change down before it is made, so that `revert` can undo it, and again once it is undone."""

    def checks_with(self, trait: Trait) -> list[str]:
        return [check.name for check in self.checks if trait in check.traits]

    async def unbroken(self, work: Callable[[], Awaitable[T]]) -> T:
        """For what is valid only as a whole: a stall cancels it, and it is begun again. A benchmark's rounds are so."""
        return await work()


async def tested(
    context: Context, metric: str, subjects: Iterable[S], test: Callable[[Session, S], Awaitable[Sequence[T]]]
) -> list[T | Result]:
    """All at once. Each result gets its subject and its evidence, and an obstacle becomes the subject's result."""

    async def one(session: Session, subject: S) -> Iterable[T | Result]:
        seen = await attempt(test(session, subject))
        own: Sequence[T | Result] = [Result.of(metric, seen.problem)] if isinstance(seen, Obstacle) else seen
        return [about(subject, each, session) if isinstance(each, Result) else each for each in own]

    return list(itertools.chain(*await asyncio.gather(*(one(context.nodes.session(), each) for each in subjects))))


def judged(metric: str, reading: T | Obstacle, judge: Callable[[T], Result]) -> Result:
    """One of a subject's several results, from a reading that may have failed."""
    return Result.of(metric, reading.problem) if isinstance(reading, Obstacle) else judge(reading)


@dataclass(frozen=True)
class PerNode(Generic[T]):
    """A reading of each node, taken once for all of its ports."""

    _by_node: dict[str, tuple[T | Obstacle, Session]]

    def of(self, session: Session, node: str) -> T:
        """As if this session had asked for it: it gets the evidence, and the obstacle if there was one."""
        value, reader = self._by_node[node]
        session.evidence += reader.evidence
        if isinstance(value, Obstacle):
            raise Obstacle(value.problem)
        return value

    def read(self) -> dict[str, T]:
        """Of the nodes that could be read."""
        return {node: value for node, (value, _) in self._by_node.items() if not isinstance(value, Obstacle)}


async def per_node(context: Context, read: Callable[[Session, str], Awaitable[T]]) -> PerNode[T]:
    """Of every node that is not blocked."""
    sessions = {node.name: context.nodes.session() for node in context.fabric.nodes if not context.blocker(node)}
    values = await asyncio.gather(*(attempt(read(session, node)) for node, session in sessions.items()))
    return PerNode(dict(zip(sessions, zip(values, sessions.values(), strict=True), strict=True)))


Collect = Callable[[Session, Any], Awaitable[T]]


class Check(Frozen):
    """A check measures through probes, then judges. Its fields are the step's `with`; its docstring is its manual."""

    name: ClassVar[str]
    metric: ClassVar[str] = ""
    """Of the result for a subject that is blocked or cannot be read. Default: the check's name."""
    limit_shape: ClassVar[LimitShape | None] = None
    unit: ClassVar[str | None] = None
    """Of a fixed limit, where there is no `limit_shape` to say."""
    traits: ClassVar[tuple[Trait, ...]] = ()
    uses_rails: ClassVar[bool] = True
    uses_gpus: ClassVar[bool] = False
    causes: ClassVar[tuple[Cause, ...]] = ()
    """The causes that only this check gives."""

    def absent(self, fabric: Fabric) -> str | None:
        """Why this fabric has nothing for the check to test, if that is so."""
        if self.uses_rails and not fabric.subnets:
            return "the inventory has no rails"
        if self.uses_gpus and not fabric.gpus.count:
            return "the inventory has no GPUs"
        return None

    def gaps(self, fabric: Fabric, *, handover: bool) -> list[Result]:
        """What the step is known beforehand not to measure. `handover` says that it is to cover a hand-over layer."""
        return []

    def covers(self, fabric: Fabric) -> Collection[str]:
        """The metrics of other checks' `gaps` that this one measures, so that they are no gaps of the run."""
        return ()

    @property
    def loads(self) -> bool:
        """Whether it would disturb a job, so that a busy node has to be left alone."""
        return self.limit_shape is not None

    @property
    def confirmable(self) -> bool:
        """Whether `--confirm` may name the step."""
        return False

    def prepared(self, fabric: Fabric) -> Self:
        """This check with the files that its settings name read in. Raises SpecError; no node has been contacted."""
        return self

    def requires(self, fabric: Fabric) -> Requires:
        return Requires()

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        """The limits by metric, as far as they can be known without asking a node."""
        return {}

    def estimate_s(self, fabric: Fabric) -> float:
        return 1

    def hang_s(self, fabric: Fabric) -> float:
        """How much longer it takes to find a node on which its program hangs, where that is many minutes."""
        return 0

    def desired(self, fabric: Fabric, *, persist: bool) -> list[str]:
        """In words, the state that `--apply` brings every port to in this step."""
        return []

    async def changes(self, context: Context, session: Session, port: Port) -> list[Change]:
        """What that would take on one port."""
        return []

    async def persistence(self, session: Session, port: Port) -> list[Change] | None:
        """What `--persist` would write, for a port that has passed. None where the step keeps nothing."""
        return None

    async def begin(self, context: Context) -> Sequence[Observation]:
        """Called before the run first touches a port, and again after each step's changes."""
        return ()

    def subjects(self, fabric: Fabric) -> Iterable[Any]:
        """The nodes, ports, paths or groups that are each collected and judged."""
        return fabric.nodes

    async def collect(self, session: Session, subject: Any) -> Any:
        """Read what `judge` needs, through probes. An `Obstacle` becomes the subject's result."""
        raise NotImplementedError

    async def collector(self, context: Context) -> Collect[Any]:
        """In place of `collect`, for a check whose subjects share readings or depend on the rest of the run."""
        return self.collect

    def judge(self, fabric: Fabric, subject: Any, reading: Any) -> Iterable[Observation]:
        """At least one result, without I/O. Its subject and evidence are filled in afterwards."""
        raise NotImplementedError

    async def observe(self, context: Context) -> AsyncIterator[Observation]:
        """Collects all subjects at once. A check that compares them, or that takes long, has its own."""
        metric, collect = self.metric or self.name, await self.collector(context)

        async def test(session: Session, subject: Any) -> list[Observation]:
            seen = list(self.judge(context.fabric, subject, await collect(session, subject)))
            results = [each for each in seen if isinstance(each, Result)]
            if not results or any(r.status in ("fail", "error", "warn") and not r.problem for r in results):
                raise ValueError(f"`judge` gave {subject.name} no result, or one that lacks its problem")
            return seen

        free, held = testable(context, metric, self.subjects(context.fabric))
        for observation in (*held, *await tested(context, metric, free, test)):
            yield observation


class Benchmark(Check):
    """A check whose figures are noisy, so that the engine measures it in rounds and may take any of them again."""

    @abstractmethod
    def procedure(self, context: Context) -> Procedure[object]:
        """The first rounds, handed to the procedure of `diagnosis` that suits them."""

    @abstractmethod
    async def measure(self, context: Context, subjects: Sequence[Any], metric: str, /) -> Sequence[Observation]:
        """Measure these at the same time, once, and judge each figure against its limit."""

    async def restore(self, context: Context, subjects: Sequence[Any], metric: str, /) -> None:
        """Before a round is repeated after a stall, in which the nodes have undone whatever they held."""

    async def end(self, context: Context) -> None:
        """Release what the rounds have left on the nodes, however the procedure ended."""

    def shortened(self) -> Self | None:
        """A quicker variant that gives the same figures, if there is one."""
        return None
