"""What every report says about a step and its results."""

from collections.abc import Iterable, Sequence
from typing import Literal

from orchestrator.record.results import Comparison, Result, amount, severity
from orchestrator.record.run import StepRecord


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
    return f"{abs(comparison.loss):.1%} {'worse' if comparison.loss > 0 else 'better'}"


def remarks(result: Result) -> list[str]:
    """How a result stands to its baseline and its peers, and its waiver."""
    notes = [
        f"{difference(c)} than the {c.against}'s {amount(c.expected, result.unit)} (tolerance {c.tolerance:.1%})"
        for c in result.comparisons
    ]
    if result.waiver:
        notes.append(f"waived until {result.waiver.expires}: {result.waiver.reason}")
    return notes


def some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
