"""What takes a pass over all the results to work out. During a run, a thread does that from time to time."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.diagnosis.findings import diagnose
from orchestrator.lists import grouped
from orchestrator.record.results import Finding, Result, severity
from orchestrator.record.run import Record
from orchestrator.spec.fabric import Fabric
from orchestrator.views import blame
from orchestrator.views.headline import Headline, measured, unmeasured


class CabledSwitch(NamedTuple):
    switch: blame.Switch
    up: list[blame.Uplink]
    down: list[blame.Uplink]
    """Its cables to the switches of the tier above, and of the tier below."""


@dataclass(frozen=True, eq=False)
class Digest:
    findings: list[Finding]
    """The worst first."""
    marks: dict[str, Finding]
    headlines: list[Headline]
    switches: list[CabledSwitch]


def _settled(record: Record, running: int | None) -> Record:
    """Until its step's retests have had their say, a slow path would blame both of its ends."""

    def held(result: Result) -> Result:
        return result.having(problem=None) if result.problem and result.round and result.value is not None else result

    steps = [
        s.model_copy(update={"results": list(map(held, s.results))}) if s.number == running else s for s in record.steps
    ]
    return record.model_copy(update={"steps": steps})


def digest(record: Record, fabric: Fabric, idle_steps: Collection[int], running: int | None) -> Digest:
    """`idle_steps` are those that the plan skips, so that no figure is awaited from them."""
    findings = record.findings if record.finished else diagnose(_settled(record, running))
    findings = sorted(findings, key=lambda finding: severity(finding.status))
    record, topology = record.model_copy(update={"findings": findings}), fabric.topology
    found = measured(record)
    # A lone GPU has no other to copy to.
    steps = [
        s for s in record.steps if s.number not in idle_steps and (s.check != "nvbandwidth" or fabric.gpus.count > 1)
    ]
    # A step that has other figures may still lack its headline.
    steps = [step.model_copy(update={"results": []}) for step in steps]
    awaited = unmeasured(record.model_copy(update={"steps": steps}), found)
    leading = [*found.values(), *map(Headline, awaited)]
    cables = blame.uplinks(record, topology)
    up, down = grouped((each.lower, each) for each in cables), grouped((each.upper, each) for each in cables)
    switches = [CabledSwitch(s, up.get(s.name, []), down.get(s.name, [])) for s in blame.switches(record, topology)]
    return Digest(findings, blame.marks(record), leading, switches)
