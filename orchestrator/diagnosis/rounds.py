"""How diagnosis asks for measurements without doing any I/O.

A procedure is a generator. It yields the next `Round` that is worth running, and is sent that round's results. It also
yields each `Result` that it concludes. The engine runs it against nodes, and a test runs it against a table.
"""

import hashlib
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from orchestrator.record import causes
from orchestrator.record.causes import Trait
from orchestrator.record.results import Result, amount, fault, path_name
from orchestrator.spec.fabric import Declinable, Fabric
from orchestrator.spec.playbook import Step
from orchestrator.topology.model import Leaf, Node, Port

MARGINAL = 0.10
"""A miss by less than this share of the limit may be noise."""
_LITTLE_TO_SPARE = "It has little to spare. Run again later, and treat it as failing if it misses again."
_COMES_AND_GOES = "It is slow only at times. Run again later, and treat it as failing if it misses again."


@dataclass(frozen=True)
class Path:
    """One direction between two ports."""

    source: Port
    target: Port

    @property
    def name(self) -> str:
        return path_name(self.source.name, self.target.name)


@dataclass(frozen=True)
class Group:
    """Parts that are tested as one, such as the members of a collective."""

    name: str
    parts: tuple[str, ...]


Subject = Node | Port | Path | Group
S = TypeVar("S", Node, Port, Path, Group)
T = TypeVar("T")


def parts_of(subject: Subject) -> tuple[str, ...]:
    if isinstance(subject, Path):
        return (subject.source.name, subject.target.name)
    return subject.parts if isinstance(subject, Group) else (subject.name,)


def of_subject(subject: Subject, result: Result) -> Result:
    return result.having(subject=subject.name, parts=parts_of(subject))


def blocked(subject: Subject, metric: str, reason: str) -> Result:
    return Result(subject=subject.name, parts=parts_of(subject), metric=metric, status="blocked", reason=reason)


@dataclass(frozen=True, kw_only=True)
class Known:
    """What is known when a step begins: here, that nothing came before. It contacts no node and changes nothing."""

    fabric: Fabric
    step: Step
    rotation: int = 0
    """A number that goes up by one from run to run."""

    def blocker(self, subject: Subject) -> str | None:
        """Why this subject cannot be tested in this step, if something that the step needs did not pass on it."""
        return None

    def only_in_use(self, subject: Subject) -> bool:
        """Whether what blocks it is a job."""
        return False

    def shared_leaves(self) -> Collection[Leaf]:
        """Those whose uplinks the step has to leave to running jobs."""
        return ()

    def checks_with(self, trait: Trait) -> Collection[str]:
        """The names of this run's checks that have it."""
        return ()

    def at_fault(self) -> Collection[str]:
        """The parts that earlier steps found a fault in, waived or not, whether or not this step needs those."""
        return ()

    def earlier(self) -> Iterable[Result]:
        """The results of the steps so far."""
        return ()

    def facts_seen(self) -> Mapping[str, Mapping[str, str]]:
        """By part, the configuration that they saw."""
        return {}

    def waived_share(self, subject: Subject) -> float:
        """The share of its rate that waived faults leave this subject."""
        return 1


def testable(known: Known, metric: str, subjects: Iterable[S]) -> tuple[list[S], list[Result]]:
    """The subjects that can be tested, and a blocked result for each of the others."""
    reasons = {subject: known.blocker(subject) for subject in subjects}
    free = [subject for subject, reason in reasons.items() if not reason]
    return free, [blocked(subject, metric, reason) for subject, reason in reasons.items() if reason]


@dataclass(frozen=True)
class Round:
    """Subjects that are measured at the same time."""

    subjects: Sequence[Any]
    name: str
    """Tells it from the step's other rounds, for `--resume` and replay. The same name again is a repeat.

    Empty for a round that only reads, or that is never repeated.
    """
    metric: str = ""
    """Which figure is wanted, where the check can give several."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """Of the check, that differ from the step's."""
    record: bool = False
    """Its results are the step's, and are published at once. Otherwise they only inform a conclusion."""
    retry: Literal["all", "measured"] | None = None
    """Who is measured again after a miss: all, so that conditions are the same, or those that gave a figure."""
    attempt: int | None = None
    """Given where several rounds of one name make up an attempt, so that they are no repeats of each other."""
    baseline: bool = True
    """Whether a baseline may hold its figures."""
    inside_node: bool = False
    """It is its node's only round, and uses nothing outside that node."""
    derived: Sequence[Result] = ()
    """Its first results, where they follow from those of other rounds."""


@dataclass(frozen=True)
class Parallel:
    """Procedures that share no part, and so run side by side. What each returns is sent back."""

    procedures: Sequence["Procedure[Any]"]


Procedure = Generator[Round | Parallel | Result, Any, T]


def round_name(*what: str) -> str:
    return hashlib.sha256(" ".join(what).encode()).hexdigest()[:12]


def measured(subjects: Sequence[T], name: str, metric: str = "") -> Procedure[dict[T, Result]]:
    """A round that gives one result for each subject, and is not recorded."""
    return dict(zip(subjects, (yield Round(subjects, name, metric)), strict=True))


def side_by_side(rounds: Iterable[Round]) -> Procedure[list[Result]]:
    """The results of rounds that share no part."""

    def one(wanted: Round) -> Procedure[Sequence[Result]]:
        results: Sequence[Result] = yield wanted
        return results

    return [result for results in (yield Parallel(list(map(one, rounds)))) for result in results]


def not_for_baseline(result: Result) -> Result:
    """A baseline holds each port's figure from the first full rounds."""
    return result if result.status == "fail" else result.having(parameters={})


def missed(result: Result) -> bool:
    """However widely: a healthy node can give one sample that is a quarter low."""
    return result.status == "fail" and result.value is not None


def one_low_sample(result: Result) -> bool:
    """It blames no part, where its retest cannot be had."""
    low = result.limit and result.value is not None and result.limit.miss(result.value)
    return bool(low and result.status in ("fail", "error") and not result.attempts)


def marginal(result: Result) -> bool:
    if result.status != "fail" or result.limit is None or result.value is None:
        return False
    return 0 < result.limit.miss(result.value) < MARGINAL


def second_attempt(first: Result, second: Result | None) -> Result:
    """The verdict of two attempts: the second decides, and a pass at the second is not hidden."""
    assert first.value is not None and first.problem is not None
    evidence = (*first.evidence, *(second.evidence if second else ()))
    if second and second.status == "blocked" and second.problem:  # The job that is there now may have slowed it.
        return second.having(id=first.id, round=first.round, evidence=evidence)
    if second and second.status == "error" and second.value is None:
        return cut_short(first.having(evidence=evidence), f"Its retest gave no figure. {second.reason}")
    if second is None or second.value is None:
        return first.having(evidence=evidence)
    both = second.having(
        id=first.id,
        round=first.round,
        parameters=first.parameters,
        attempts=(*(first.attempts or [first.value]), *(second.attempts or [second.value])),
        evidence=evidence,
    )
    if second.status != "pass":
        return both
    summary = f"{first.problem.summary} A second attempt passed, at {amount(second.value, second.unit)}."
    remedy = _LITTLE_TO_SPARE if marginal(first) else _COMES_AND_GOES
    return both.showing(fault(causes.MARGINAL, first.problem.parts, summary, remedy, "warn"))


def retried(first: Sequence[Result], second: Sequence[Result]) -> list[Result]:
    """A round's results, with each miss decided by its second attempt."""
    again = {(result.subject, result.metric): result for result in second}
    # An obstacle is one result for a whole node or job, where the figures were one for each GPU.
    whole = second[0] if len(second) == 1 and second[0].value is None else None
    return [second_attempt(r, again.get((r.subject, r.metric), whole)) if missed(r) else r for r in first]


def not_covered(name: Declinable, summary: str, remedy: str) -> Result:
    """It leaves the run incomplete, unless the inventory declines it."""
    problem = fault(causes.NOT_COVERED, (), summary, remedy, "error", blocks=(), declinable=name)
    return Result.of(name, problem).having(subject="all")


def declined(name: Declinable, reason: str) -> Result:
    return Result(subject="all", metric=name, status="skipped", reason=reason, declined=name)


def untested(metric: str, reason: str, subject: str = "all") -> Result:
    return Result(subject=subject, metric=metric, status="skipped", reason=reason, untested=True)


def cut_short(result: Result, why: str = "The run stopped before a retest could settle it.") -> Result:
    if not (missed(result) and one_low_sample(result) and result.problem) or result.problem.cause != causes.BELOW_LIMIT:
        return result
    return result.amended(status="error", summary=f"{result.problem.summary} {why}", next="Run again.")
