"""What a run comes to for whoever is notified, and whether that is news."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Literal

from orchestrator.frozen import Frozen
from orchestrator.record import causes
from orchestrator.record.causes import Cause
from orchestrator.record.results import Status
from orchestrator.record.run import Verdict

Change = Literal["fault", "changed", "recovered", "warning", "test"]
FORECASTS = (causes.CABLE_DEGRADING, causes.GPU_MEMORY_DEGRADING)


class Fault(Frozen):
    """A finding that keeps a run from passing, or says that a part is on its way there."""

    cause: Cause
    status: Status
    parts: tuple[str, ...] = ()
    summary: str
    next: str = ""
    undecided: bool = False
    """It is in one of `parts`."""

    @property
    def name(self) -> str:
        return " ".join((self.cause, *self.parts))


class Series(Frozen):
    """Runs are compared only within one, so that no trial or partial run is taken for a recovery."""

    fabric: str
    playbook: str
    simulated: bool = False
    narrowed: str | None = None
    """The steps and nodes that were chosen."""


class Outcome(Series):
    run_id: str | None = None
    """None for a run that was refused or not stored."""
    time: datetime
    verdict: Verdict
    faults: tuple[Fault, ...] = ()
    forecasts: tuple[Fault, ...] = ()
    warnings: int = 0
    caveats: tuple[str, ...] = ()


class Notice(Frozen):
    change: Change
    outcome: Outcome
    new: tuple[Fault, ...] = ()
    lasting: tuple[Fault, ...] = ()
    gone: tuple[Fault, ...] = ()
    forecasts: tuple[Fault, ...] = ()


def notice(told: Outcome | None, now: Outcome, warned: Collection[str] = ()) -> Notice | None:
    """None where there is nothing to tell. Whoever has been told nothing takes the fabric to be well."""
    verdict, known = (told.verdict, told.faults) if told else ("pass", ())
    new = tuple(fault for fault in now.faults if not _is_among(fault, known))
    gone = tuple(fault for fault in known if not _overlapping(fault, now.faults))
    forecasts = tuple(each for each in now.forecasts if each.name not in warned)
    change: Change = "recovered" if now.verdict == "pass" else "fault" if verdict == "pass" else "changed"
    if now.verdict == verdict and not new and not gone:
        if not forecasts:
            return None
        change = "warning"
    lasting = tuple(fault for fault in now.faults if _is_among(fault, known))
    return Notice(change=change, outcome=now, new=new, lasting=lasting, gone=gone, forecasts=forecasts)


def _marks(fault: Fault) -> set[tuple[str, str]]:
    """One slow port is a regression tonight and under its floor tomorrow, and jobs move from node to node."""
    if fault.cause in causes.IN_USE:
        return {("in use", "")}
    kind = "symptom" if fault.cause.symptom and fault.status == "fail" else f"{fault.cause} {fault.status}"
    return {(kind, part) for part in fault.parts or ("",)}


def _overlapping(fault: Fault, others: Sequence[Fault]) -> list[Fault]:
    marks = _marks(fault)
    return [other for other in others if not marks.isdisjoint(_marks(other))]


def _is_among(fault: Fault, others: Sequence[Fault]) -> bool:
    """Suspects change with the night's partners, and the reach of a symptom with noise. A cause's parts do not."""
    alike = _overlapping(fault, others)
    if fault.undecided or fault.cause.symptom:
        return bool(alike)
    return _marks(fault) <= {mark for other in alike for mark in _marks(other)}
