"""Each GPU's health, throughput and error counters."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.lists import grouped
from orchestrator.record import identity
from orchestrator.record.results import Result, amount, node_of, severity, worst
from orchestrator.record.run import Record
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.parts import Part
from orchestrator.views.blame import marks

_CHECKS = ("gpu-health", "gpu-diag")
_THROUGHPUT = "TFLOPS"
_FIGURES = {_THROUGHPUT: ("throughput", min), "Hottest, C": ("gpu temperature", max), "Lowest MHz": ("gpu clock", min)}
_COUNTERS = {
    "ECC corrected": ("ecc_corrected",),
    "ECC uncorrected": ("ecc_uncorrected",),
    "Rows remapped": ("rows_remapped_corrected", "rows_remapped_uncorrected"),
    "PCIe replays": ("pcie_replays",),
}


@dataclass(frozen=True)
class Gpu:
    part: str
    state: str
    """A status, or `involved` where its node's GPUs have a fault together."""
    cells: dict[str, str]
    """By column, what was read."""

    @property
    def throughput(self) -> str:
        return self.cells.get(_THROUGHPUT, "")


@dataclass(frozen=True)
class Reading:
    """One thing that is read on every GPU or node."""

    name: str
    worst: Result
    tally: str


def readings(record: Record) -> list[Reading]:
    found = []
    alike = grouped((f"{step.check} {r.metric}", r) for step, r in record.results() if step.check in _CHECKS)
    for name, results in alike.items():
        results.sort(key=lambda result: (severity(result.status), result.value or 0))
        tally = ", ".join(f"{count} {status}" for status, count in Counter(r.status for r in results).items())
        found.append(Reading(name, results[0], tally))
    return found


def by_node(record: Record, fabric: Fabric) -> dict[str, list[Gpu]]:
    marked = marks(record)
    measured = grouped(((r.subject, r.metric), r.value) for _, r in record.results() if r.value is not None)
    of_node = grouped((r.subject, r.status) for step, r in record.results() if step.check in _CHECKS)

    def state(part: str) -> str:
        if part in marked:
            return marked[part].status
        status = worst([*of_node[part], *of_node[node_of(part)], "skipped"])
        # One result stands for all of a node's sound GPUs, which a lost one is not among.
        if status == "pass" and not (part in record.gpus or of_node[part]):
            return "skipped"
        return "involved" if status in ("fail", "warn") else status

    def cells(part: str) -> Iterator[tuple[str, str]]:
        if serial := record.facts.get(part, {}).get(identity.GPU.serial):
            yield "Serial", serial
        for title, (metric, pick) in _FIGURES.items():
            if values := measured.get((part, metric)):
                yield title, amount(pick(values), None)
        counters = record.gpus[part].counters if part in record.gpus else {}
        for title, names in _COUNTERS.items():
            if counts := [counters[name] for name in names if name in counters]:
                yield title, str(sum(counts))

    slots = {node.name: [Part.gpu(node.name, n) for n in range(fabric.gpus.count)] for node in fabric.nodes}
    return {node: [Gpu(part, state(part), dict(cells(part))) for part in parts] for node, parts in slots.items()}
