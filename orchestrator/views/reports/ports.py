"""Results laid out by port: the cables as found, and the heat maps."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from orchestrator.checks.cabling.placement import switch_of
from orchestrator.lists import grouped
from orchestrator.record.results import Finding, Result, Status, node_of, severity, within, worst
from orchestrator.record.run import Record, StepRecord
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Port
from orchestrator.topology.parts import Part
from orchestrator.views.blame import marks
from orchestrator.views.reports.results import worst_first

SHADES = 5
SHADE_STEP = 0.02
"""Each shade is this much further below the best figure of its map."""


@dataclass(frozen=True)
class Plug:
    """A port, and where its cable was seen to lead. Neither end is set where that was not learned."""

    port: Port
    status: Status
    reason: str
    far_port: Port | None
    far_switch: int | None
    """The index of the port by which its node should reach the switch that it is on: its own, for any other switch."""
    crossed: bool
    switch: str
    """The one that it should be on, where a design or a schedule names it."""
    switch_findings: tuple[Finding, ...]
    """Those that name that switch, or its uplinks as a whole."""


@dataclass(frozen=True)
class Wire:
    """One end's half of a cable between two nodes. The PCIe halves of a port share it."""

    plug: Plug
    """The worst of those halves."""
    near: tuple[Port, ...]
    far: tuple[Port, ...]
    column: int
    """Where it runs beside a stack of the nodes. Cables that pass each other have different ones."""


@dataclass(frozen=True)
class Cell:
    result: Result
    """The worst one."""
    state: str
    """Its status, or `involved` where it did not pass and the finding names another part."""
    value: float | None = None
    shade: int = 0


@dataclass(frozen=True)
class HeatMap:
    step: StepRecord | None
    """None for the map of all steps."""
    unit: str | None
    cells: dict[str, Cell]

    @property
    def nodes(self) -> set[str]:
        return set(map(node_of, self.cells))


def _naming(marked: dict[str, Finding], port: str) -> Finding | None:
    """The finding on a port or its rail. One on its whole node, such as a wrong clock, marks no port."""
    return next((marked[part] for part in within(port)[:-1] if part in marked), None)


def plugs(record: Record, fabric: Fabric) -> dict[str, Plug]:
    seen = _by_port((r.subject, r) for step, r in record.results() if "cables" in step.traits)
    ports = {port.name: port for port in fabric.ports}
    blamed: dict[str, dict[Finding, None]] = defaultdict(dict)
    for finding in record.findings:
        for part in (part for part in finding.parts if Part(part).kind != "uplink"):
            blamed[node_of(part)][finding] = None
    marked = marks(record)

    def meant(port: Port) -> str:
        leaf = fabric.topology.leaf(port) if fabric.switching else None
        scheduled = record.facts.get(fabric.topology.plug(port).name, {}).get("scheduled to")
        return scheduled or (leaf.name if leaf else switch_of(fabric, port))

    def plug(port: Port) -> Plug:
        far = record.facts.get(port.name, {}).get("far end", "")
        results = seen.get(port.name) or [Result(metric="", status="skipped", reason="not checked in this run")]
        status, far_port, leaf = worst(r.status for r in results), ports.get(far), fabric.topology.leaf(port)
        indexes = (
            each.index
            for each in (port, *fabric.node(port.node).ports)
            if far in (meant(each), switch_of(fabric, each))
        )
        far_switch = next(indexes, port.index) if far and not far_port else None
        crossed = (
            far_port != fabric.topology.far_end(port)
            if far_port
            else far not in ("", meant(port), switch_of(fabric, port))
        )
        findings = tuple(blamed.get(leaf.name, ())) if leaf else ()
        name = "" if meant(port) == switch_of(fabric, port) else meant(port)
        reason = results[0].reason
        if (own := _naming(marked, port.name)) and status != own.status == worst([status, own.status]):
            status, reason = own.status, f"A finding names it: {own.cause}."
        return Plug(port, status, reason, far_port, far_switch, crossed, name, findings)

    return {port.name: plug(port) for port in fabric.ports}


def wires(plugs: dict[str, Plug], fabric: Fabric) -> list[Wire]:
    topology, rows = fabric.topology, {port.name: row for row, port in enumerate(fabric.ports)}
    ends = []
    for near in map(topology.halves, topology.plugs):
        plug = min((plugs[half.name] for half in near), key=lambda each: severity(each.status))
        if far := plug.far_port or topology.far_end(plug.port):
            top, bottom = sorted(rows[end.name] for end in (near[0], topology.plug(far)))
            ends.append((plug, near, topology.halves(far), range(top, bottom + 1)))
    columns: dict[range, int] = {}
    for span in sorted(dict.fromkeys(span for *_, span in ends), key=len):
        taken = {column for other, column in columns.items() if other.start < span.stop and span.start < other.stop}
        columns[span] = min(set(range(len(taken) + 1)) - taken)
    return [Wire(plug, near, far, columns[span]) for plug, near, far, span in ends]


def heat_maps(record: Record, fabric: Fabric) -> list[HeatMap]:
    """One of every port's worst result, then one for each step that measured bandwidth from port to port."""
    names = {port.name for port in fabric.ports}

    def own(result: Result) -> bool:
        """About one port or one path. A collective's status says nothing of any one port in it."""
        return (result.is_path or result.parts == (result.subject,)) and names.issuperset(result.parts)

    blamed = {
        result: parts for finding in record.findings if (parts := set(finding.parts)) for result in finding.results
    }
    switches = {port.name: (leaf.name, leaf.uplinks_name) for leaf in fabric.topology.leaves for port in leaf.ports}

    def at_fault(result: Result) -> Sequence[str]:
        """A bad path counts only at the end that its finding names, or whose leaf that names."""
        if result.id not in blamed:
            return result.parts
        return [end for end in result.parts if not blamed[result.id].isdisjoint((*within(end), *switches.get(end, ())))]

    marked = marks(record)

    def cell(name: str, results: list[Result]) -> Cell:
        def state(result: Result) -> str:
            elsewhere = result.id in blamed and blamed[result.id].isdisjoint(within(name))
            return "involved" if elsewhere and result.status in ("fail", "error", "warn") else result.status

        lead = next((result for result in results if result.problem and state(result) != "involved"), results[0])
        return Cell(lead, state(lead))

    # A port is none the worse for a path that a GPU, an uplink or a spine has slowed.
    pairs = ((part, result) for _, result in record.results() if own(result) for part in at_fault(result))
    overall = {name: cell(name, results) for name, results in _by_port(pairs).items()}
    for name, each in overall.items():
        if finding := _naming(marked, name):
            overall[name] = replace(each, state=finding.status)
    maps = [HeatMap(None, None, overall)]
    for step in record.steps:
        sent = [result for result in step.results if own(result) and (result.is_path or result.status == "blocked")]
        if any(result.unit == "Gb/s" for result in sent):
            maps.append(_bandwidth_map(step, sent, at_fault, cell, fabric))
    return maps


def _bandwidth_map(
    step: StepRecord,
    sent: list[Result],
    at_fault: Callable[[Result], Sequence[str]],
    cell: Callable[[str, list[Result]], Cell],
    fabric: Fabric,
) -> HeatMap:
    sent = [result for result in sent if result.unit == "Gb/s" or result.value is None]
    best = max(result.value or 0 for result in sent) or 1
    # A whole node may be blocked by one result.
    blocked = {result.subject: Cell(result, "blocked") for result in step.results if result.status == "blocked"}
    cells = {port.name: blocked[port.node] for port in fabric.ports if port.node in blocked}
    # A sender has a path that is blamed on its far end only if it has no other.
    shown = _by_port((r.parts[0], r) for r in sent) | _by_port(((at_fault(r) or r.parts)[0], r) for r in sent)
    for name, results in shown.items():
        low = min((result.value for result in results if result.value is not None), default=None)
        shade = min(int((1 - (low or 0) / best) / SHADE_STEP), SHADES - 1)
        cells[name] = replace(cell(name, results), value=low, shade=shade)
    return HeatMap(step, "Gb/s", cells)


def _by_port(pairs: Iterable[tuple[str, Result]]) -> dict[str, list[Result]]:
    return {name: worst_first(results) for name, results in grouped(pairs).items()}
