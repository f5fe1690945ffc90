"""What every report says about a step and its results."""

from collections.abc import Iterable
from typing import Literal

from orchestrator.record.results import Comparison, Result, severity
from orchestrator.record.run import StepRecord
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


def account(result: Result) -> list[str]:
    """A result's figure, its reason and its waiver, as far as it has them."""
    waiver = f"Waived until {result.waiver.expires}: {result.waiver.reason}" if result.waiver else ""
    return [line for line in dict.fromkeys([figure(result), result.reason, waiver]) if line]
