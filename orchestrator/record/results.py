"""Results, the problems that they show, the evidence behind them, and what makes two of them alike."""

from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple

from pydantic import Field

from orchestrator.frozen import Frozen
from orchestrator.record.causes import IN_USE, Cause
from orchestrator.spec.fabric import Declinable, Quantity, Waiver
from orchestrator.topology.model import Port
from orchestrator.topology.parts import Part


class Confirmation(Frozen):
    by: str
    at: datetime
    through: Literal["prompt", "--confirm"]

    def __str__(self) -> str:
        how = "at a prompt" if self.through == "prompt" else "with --confirm"
        return f"confirmed by {self.by} on {self.at:%Y-%m-%d at %H:%M:%S %Z}, {how}"


Status = Literal["pass", "warn", "fail", "error", "blocked", "skipped"]
_WORST_FIRST: tuple[Status, ...] = ("fail", "error", "blocked", "warn", "pass", "skipped")
# How much worse than the worst healthy figure is worth a warning. Latency varies more between hosts than a rate does.
_RATE_SLACK, _LATENCY_SLACK = 0.05, 0.10


def severity(status: Status) -> int:
    """A sort key that puts the worst status first."""
    return _WORST_FIRST.index(status)


def worst(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=severity)


def node_of(part: str) -> str:
    return Part(part).device


@lru_cache(maxsize=1 << 16)
def within(part: str) -> tuple[str, ...]:
    """The part and those that hold it, smallest first: a plane, its rail and its node; uplinks and their leaf."""
    return tuple(map(str, Part(part).lineage))


def path_name(source: str, target: str) -> str:
    return f"{source}->{target}"


def amount(value: float, unit: str | None) -> str:
    """A figure as people read it: four significant digits, and no exponent."""
    number = f"{value:.0f}" if abs(value) >= 1000 else f"{round(value, 4):.4g}"
    return f"{number}{'' if unit in (None, '%') else ' '}{unit or ''}"


class Limit(Frozen):
    """A bound in the result's unit, and how it was arrived at."""

    min: float | None = None
    max: float | None = None
    basis: str
    source: str = "the design"
    provisional: bool = False
    reference: float | None = None
    """What perfect hardware could give, such as line rate."""
    healthy: float | None = None
    """The worst figure that healthy hardware is known to give in this setting."""
    key: str | None = None
    """The entry under `limits` that would replace it: CHECK, or CHECK.METRIC."""
    written: Quantity | None = None
    """The bound as that entry would give it."""
    waived_share: float = 1
    """What the figures were multiplied by, because a part under test has a waived fault."""

    def shortfall(self, value: float) -> float:
        """The share by which a value is worse than healthy hardware's. Zero where noise could account for that."""
        if not self.healthy:
            return 0.0
        if self.min is None:
            return value / self.healthy - 1 if value >= self.healthy * (1 + _LATENCY_SLACK) else 0.0
        return 1 - value / self.healthy if value <= self.healthy * (1 - _RATE_SLACK) else 0.0

    def miss(self, value: float) -> float:
        """How far outside the limit a value lies, as a share of the limit. Zero when it is inside."""
        if self.min is not None and value < self.min:
            return 1 - value / self.min
        if self.max is not None and value > self.max:
            return value / self.max - 1 if self.max else 1.0
        return 0.0

    def describe(self, unit: str | None) -> str:
        word, bound = ("at least", self.min) if self.min is not None else ("at most", self.max or 0)
        figure = amount(bound, unit)
        notes = [*([self.basis] if self.basis != figure else []), *(["provisional"] if self.provisional else [])]
        known = f"; healthy hardware gives {amount(self.healthy, unit)}" if self.healthy else ""
        return f"{word} {figure}" + (f" ({', '.join(notes)})" if notes else "") + known


class Suspect(Frozen):
    """One possible explanation, and the test that would confirm it."""

    cause: Cause
    parts: tuple[str, ...]
    test: str


class Problem(Frozen):
    """What a check concludes from one result that did not pass. Diagnosis merges these into findings."""

    status: Status
    cause: Cause
    parts: tuple[str, ...]
    summary: str
    next: str
    suspects: tuple[Suspect, ...] = ()
    undecided: bool = False
    """The fault is in one of `parts`, or between them, and this result cannot say where."""
    shared: str | None = None
    """Problems of one cause with the same word here are one finding, though they have no part in common."""
    blocks: tuple[str, ...] | None = None
    """It blocks the checks that have one of these traits or requirements; None for all checks."""
    ceilings_gbps: tuple[tuple[str, float], ...] = ()
    """The ports that it slows, where those are known, each with the most that it leaves."""
    declinable: Declinable | None = None
    """The name under `decline` in the inventory that lets a run pass without this measurement."""

    def nonblocking(self) -> "Problem":
        return self.model_copy(update={"blocks": ()})


def fault(
    cause: Cause, parts: Iterable[str | Port], summary: str, remedy: str, status: Status = "fail", **more: object
) -> Problem:
    """`more` are further fields of the problem."""
    names = tuple(part if isinstance(part, str) else part.name for part in parts)
    return Problem.model_validate(dict(status=status, cause=cause, parts=names, summary=summary, next=remedy, **more))


class Evidence(Frozen):
    """One request to one node, and its raw answer."""

    id: int
    node: str
    command: str
    exit_status: int | None
    ending: str
    duration_s: float
    stdout: str
    stderr: str
    truncated: bool = False
    scene: str = ""
    """The replay key, which says where in the run it was asked: the step, and the round or attempt within it."""
    asked: int = 1
    """How many parts of a check shared this one answer."""
    ended_s: float = 0
    """When it was answered, from the start of the run."""
    listening: bool | None = None
    """For a server, whether it got as far as listening."""
    unavailable: Problem | None = None
    """Why the node gave no answer."""


class Comparison(Frozen):
    """A measurement beside what was expected of it."""

    against: Literal["baseline", "fleet"]
    expected: float
    loss: float
    """The share by which the value is worse than expected. Negative where it is better."""
    tolerance: float
    """The loss that noise can account for."""

    @property
    def regressed(self) -> bool:
        return self.loss > self.tolerance


class Result(Frozen):
    id: str = ""
    """STEP.N, for `railcheck show RUN ID`."""
    subject: str = ""
    metric: str
    status: Status
    value: float | None = None
    unit: str | None = None
    limit: Limit | None = None
    reason: str = ""
    """What was seen, or why nothing was."""
    parts: tuple[str, ...] = ()
    """The parts under test."""
    parameters: dict[str, str | int] = Field(default_factory=dict)
    """The settings that the value depends on. Only a benchmark has any."""
    attempts: tuple[float, ...] = ()
    """Every value taken, where the measurement was repeated."""
    curve: tuple[tuple[int, float], ...] = ()
    """The value at each message size in bytes, where several were run."""
    evidence: tuple[int, ...] = ()
    round: str | None = None
    """Shared by the results that were measured together."""
    carried_from: str | None = None
    """The run that measured it, where `--resume` carried it over."""
    comparisons: tuple[Comparison, ...] = ()
    problem: Problem | None = None
    waiver: Waiver | None = None
    """The waiver that turned a failure into this warning."""
    declined: Declinable | None = None
    """It was not measured, and the inventory accepts that."""
    untested: bool = False
    """The fabric, as it is built, does not let it be measured. `reason` says what and why."""
    in_use: bool = False
    """A job kept it from being measured. It is `skipped` where a night excuses that, and otherwise `blocked`."""
    confirmation: Confirmation | None = None
    """Who vouched for a manual step, and when."""

    @property
    def is_path(self) -> bool:
        """Whether it was measured from one port to another. Its parts are then those two, in that order."""
        between = len(self.parts) == 2 and self.subject == path_name(*self.parts)
        return between and all(Part(part).is_port for part in self.parts)

    @property
    def step(self) -> int:
        return int(self.id.partition(".")[0])

    @property
    def position(self) -> int:
        """Its index among its step's results."""
        return int(self.id.partition(".")[2]) - 1

    @classmethod
    def of(cls, metric: str, problem: Problem) -> "Result":
        in_use = problem.cause in IN_USE
        return cls(metric=metric, status=problem.status, reason=problem.summary, problem=problem, in_use=in_use)

    def showing(self, problem: Problem | None) -> "Result":
        """This result with its figures kept and its status taken from the problem, if there is one."""
        if problem is None:
            return self
        shown = {"status": problem.status, "reason": problem.summary, "problem": problem}
        return self.model_copy(update=shown | {"in_use": problem.cause in IN_USE})

    def amended(self, **changes: object) -> "Result":
        """With these fields of its problem changed, if it has one."""
        return self.showing(self.problem and self.problem.having(**changes))


class Finding(Frozen):
    """One cause, the parts that it is in, and what to do next."""

    cause: Cause
    status: Status
    parts: tuple[str, ...]
    summary: str
    next: str
    suspects: tuple[Suspect, ...] = ()
    command: str | None = None
    """Exactly what to run once `next` has been seen to."""
    results: tuple[str, ...] = ()
    """The ids of the results that show it, the most relevant first."""
    config_changes: tuple[str, ...] = ()
    """What has changed on its nodes since the baseline."""


Direction = Literal["send", "receive", ""]


class Key(NamedTuple):
    """A path's partner is no part of it, so partners can change from run to run."""

    part: str
    check: str
    metric: str
    direction: Direction
    parameters: str
    """They include the kind of hop."""


def is_benchmark(result: Result) -> bool:
    return result.value is not None and bool(result.parameters)


def parameters_text(result: Result) -> str:
    return " ".join(f"{name}={value}" for name, value in sorted(result.parameters.items()))


def keys(check: str, result: Result) -> list[Key]:
    """A path says something about both of its ports."""
    ends: list[tuple[str, Direction]] = [(result.subject, "")]
    if result.is_path:
        ends = [(result.parts[0], "send"), (result.parts[1], "receive")]
    return [Key(part, check, result.metric, direction, parameters_text(result)) for part, direction in ends]


def loss(value: float, expected: float, unit: str | None) -> float:
    """The share by which a value is worse than expected. For a time, more is worse."""
    return (value / expected - 1) * (1 if unit == "us" else -1)
