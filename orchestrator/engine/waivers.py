"""A waiver turns a failure into a warning, until it expires. It never turns something unmeasured into one."""

from collections.abc import Iterator
from datetime import date

from orchestrator.diagnosis import locating
from orchestrator.record.results import Result, within
from orchestrator.record.run import StepRecord
from orchestrator.spec.fabric import Fabric, Waiver


def waived(fabric: Fabric, step: StepRecord, today: date, *, benchmark: bool) -> Iterator[Result]:
    """The step's failures that waivers cover, as warnings.

    A failure is covered only if every part that it may lie in is. Otherwise one waived port would hide the faults of
    all its partners.
    """
    named = {w.part: w for w in fabric.waivers if w.check == step.check and today <= w.expires}
    if not named:
        return

    def waiver_of(part: str) -> Waiver | None:
        return next((named[whole] for whole in within(part) if whole in named), None)

    # A direct cable is one thing with two names.
    by_cable = {end.name: own for port in fabric.ports if (own := waiver_of(port.name)) for end in fabric.cable(port)}
    failures = [sign for sign in locating.signs_of(step) if sign.problem.status == "fail"]
    for signs in locating.cluster(failures):
        waivers = [waiver_of(part) or by_cable.get(part) for part in locating.locate(signs).parts]
        if waivers and all(waivers) and (waiver := waivers[0]):
            yield from (_warning(s.result, waiver) for s in signs if s.result.value is not None or not benchmark)


def _warning(result: Result, waiver: Waiver) -> Result:
    assert result.problem is not None
    remedy = f"Waived until {waiver.expires}: {waiver.reason.rstrip('.')}. {result.problem.next}"
    problem = result.problem.model_copy(update={"status": "warn", "next": remedy})
    return result.showing(problem).model_copy(update={"waiver": waiver})
