"""Results gathered for reading: like measurements together, and what was not measured by its reason."""

from collections import defaultdict
from dataclasses import dataclass

from orchestrator.record.results import Comparison, Limit, Result, Status, amount, worst
from orchestrator.record.run import Record, StepRecord
from orchestrator.views.reports.outcomes import compared, outcomes


@dataclass(frozen=True)
class Series:
    """One step's values of one metric that face the same limit."""

    step: StepRecord
    metric: str
    unit: str | None
    limit: Limit | None
    results: list[Result]

    @property
    def status(self) -> Status:
        return worst(result.status for result in self.results)

    @property
    def range(self) -> str:
        values = [result.value for result in self.results if result.value is not None]
        low, high = amount(min(values), None), amount(max(values), self.unit)
        return high if low == amount(max(values), None) else f"{low} to {high}"

    @property
    def bound(self) -> str:
        return self.limit.describe(self.unit) if self.limit else "none"


@dataclass(frozen=True)
class Gap:
    """What was not measured, for one reason."""

    status: Status
    reason: str
    subjects: tuple[str, ...]
    steps: list[int]


def series(record: Record) -> list[Series]:
    groups: dict[tuple[int, str, str | None, Limit | None], list[Result]] = defaultdict(list)
    for step, result in record.results():
        if result.value is not None:
            groups[step.number, result.metric, result.unit, result.limit].append(result)
    return [Series(record.step(key[0]), *key[1:], results) for key, results in groups.items()]


def gaps(record: Record) -> list[Gap]:
    groups: dict[tuple[int, Status, str], dict[str, None]] = defaultdict(dict)
    for step in record.steps:
        for result in outcomes(step):
            if result.status in ("error", "blocked", "skipped"):
                groups[step.number, result.status, result.reason][result.subject] = None
    steps: dict[tuple[Status, str, tuple[str, ...]], list[int]] = defaultdict(list)
    for (number, status, reason), subjects in groups.items():
        steps[status, reason, tuple(subjects)].append(number)
    return [Gap(*key, numbers) for key, numbers in steps.items()]


def against_baseline(record: Record) -> list[tuple[StepRecord, Result, Comparison]]:
    """The furthest past its tolerance first."""
    rows = [(step, result, found) for step, result in record.results() if (found := compared(result, "baseline"))]
    return sorted(rows, key=lambda row: row[2].tolerance - row[2].loss)
