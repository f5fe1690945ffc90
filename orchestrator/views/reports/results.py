"""What every report says about results: like measurements together, and what was not measured by its reason."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from orchestrator.lists import some
from orchestrator.record import identity
from orchestrator.record.results import Comparison, Finding, Limit, Result, Status, amount, severity, worst
from orchestrator.record.run import Facts, Record, StepRecord
from orchestrator.views.ranges import brief
from orchestrator.views.words import figure


def outcomes(step: StepRecord) -> list[Result]:
    """A step's results, and a blocked one for the rest where the run stopped short of the step's end."""
    if step.status != "blocked" or any(result.status == "blocked" for result in step.results):
        return step.results
    reason = f"The run stopped {'during' if step.results else 'before'} this step."
    return [*step.results, Result(subject="all", metric=step.check, status="blocked", reason=reason)]


def worst_first(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda result: severity(result.status))


def compared(result: Result, against: Literal["baseline", "fleet"]) -> Comparison | None:
    return next((comparison for comparison in result.comparisons if comparison.against == against), None)


def difference(comparison: Comparison) -> str:
    share = f"{abs(comparison.loss):.1%}"
    return "none" if share == "0.0%" else f"{share} {'worse' if comparison.loss > 0 else 'better'}"


def regression(results: Iterable[Result]) -> str:
    """Why figures that are within their limit can still fail: the worst loss against a baseline or the fleet."""
    losses = [each for result in results for each in result.comparisons if each.regressed]
    if not losses:
        return ""
    lost = max(losses, key=lambda each: (each.against == "baseline", each.loss))
    return f"{difference(lost)} than {lost.against} {amount(lost.expected, None)}"


def span(values: Collection[float], unit: str | None) -> str:
    low, high = amount(min(values), None), amount(max(values), unit)
    return high if low == amount(max(values), None) else f"{low} to {high}"


def size_text(count_bytes: int) -> str:
    power = min(max(count_bytes.bit_length() - 1, 0) // 10, 3)
    return amount(count_bytes / 1024**power, ("B", "KiB", "MiB", "GiB")[power])


def hardware(record: Record, facts: Facts, finding: Finding) -> list[tuple[str, str]]:
    """Labelled lines: what is printed on the blamed hardware, what changed there, and how to return it."""
    serials = {}
    for part in finding.parts[:_MOST_PATHS]:
        own = identity.known(facts.get(part, {}))
        if labels := [f"{each.hardware} {own[each.serial]}" for each in identity.COMPONENTS if each.serial in own]:
            serials[part] = f"{part}: " * (len(finding.parts) > 1) + ", ".join(labels)
    lines = [("Serials", text) for text in serials.values()]
    lines += [("Changed", change) for change in finding.config_changes[:_MOST_PATHS]]
    if finding.status == "fail" and serials and not finding.suspects:
        command = ["railcheck", "report", record.run_id, "--part", next(iter(serials)), "-o", "part.zip"]
        elsewhere = record.invocation and record.invocation.runs_dir
        lines.append(("For a vendor", shlex.join([*command, *(("--runs-dir", elsewhere) if elsewhere else ())])))
    return lines


def account(result: Result) -> list[str]:
    """A result's figure, its reason and its waiver, as far as it has them."""
    waiver = f"Waived until {result.waiver.expires}: {result.waiver.reason}" if result.waiver else ""
    return [line for line in dict.fromkeys([figure(result), result.reason, waiver]) if line]


_MOST_LIMITS = 6
_MOST_PATHS = 4


@dataclass(frozen=True)
class MetricSeries:
    """One step's values of one metric that face the same limit, or each a limit of its own."""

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
        return span([result.value for result in self.results if result.value is not None], self.unit)

    @property
    def baseline(self) -> str:
        expected = [found.expected for result in self.results if (found := compared(result, "baseline"))]
        return span(expected, None) if expected else ""

    @property
    def regression(self) -> str:
        return regression(self.results)

    @property
    def bound(self) -> str:
        described = self.limit.describe(self.unit) if self.limit else "none"
        return described if all(r.limit == self.limit for r in self.results) else f"each its own, such as {described}"


@dataclass(frozen=True)
class Gap:
    """What was not measured, for one reason."""

    status: Status
    reason: str
    subjects: tuple[str, ...]
    of_paths: bool
    steps: list[int]

    @property
    def what(self) -> str:
        return some(self.subjects, _MOST_PATHS) if self.of_paths else brief(self.subjects)


def series(record: Record) -> list[MetricSeries]:
    groups: dict[tuple[int, str, str | None], dict[Limit | None, list[Result]]] = defaultdict(dict)
    for step, result in record.results():
        if result.value is not None:
            groups[step.number, result.metric, result.unit].setdefault(result.limit, []).append(result)
    return [
        MetricSeries(record.step(number), metric, unit, limit, results)
        for (number, metric, unit), by_limit in groups.items()
        for limit, results in _merged_if_many(by_limit).items()
    ]


def _merged_if_many(by_limit: dict[Limit | None, list[Result]]) -> dict[Limit | None, list[Result]]:
    """A limit that comes from a port's own earlier figure would give a row for every port."""
    if len(by_limit) <= _MOST_LIMITS:
        return by_limit
    return {next(iter(by_limit)): [result for results in by_limit.values() for result in results]}


def gaps(record: Record) -> list[Gap]:
    groups: dict[tuple[int, Status, str], dict[str, bool]] = defaultdict(dict)
    for step in record.steps:
        for result in outcomes(step):
            if result.status in ("error", "blocked", "skipped"):
                groups[step.number, result.status, result.reason][result.subject] = result.is_path
    steps: dict[tuple[Status, str, tuple[str, ...], bool], list[int]] = defaultdict(list)
    for (number, status, reason), subjects in groups.items():
        steps[status, reason, tuple(subjects), any(subjects.values())].append(number)
    return [Gap(*key, numbers) for key, numbers in steps.items()]


def against_baseline(record: Record) -> list[tuple[StepRecord, Result, Comparison]]:
    """The furthest past its tolerance first."""
    rows = [(step, result, found) for step, result in record.results() if (found := compared(result, "baseline"))]
    return sorted(rows, key=lambda row: row[2].tolerance - row[2].loss)
