"""A waiver turns a failure into a warning, until it expires. It never turns something unmeasured into one."""

from collections.abc import Iterable
from datetime import date

from orchestrator.record.results import Result, node_of
from orchestrator.spec.fabric import Waiver


def waive(result: Result, check: str, waivers: Iterable[Waiver], today: date) -> Result:
    problem = result.problem
    if problem is None or problem.status != "fail":
        return result
    covered = {name for part in problem.parts for name in (part, node_of(part))}
    waiver = next((w for w in waivers if w.check == check and w.part in covered and today <= w.expires), None)
    if waiver is None:
        return result
    remedy = f"Waived until {waiver.expires}: {waiver.reason.rstrip('.')}. {problem.next}"
    warning = problem.model_copy(update={"status": "warn", "next": remedy})
    return result.showing(warning).model_copy(update={"waiver": waiver})
