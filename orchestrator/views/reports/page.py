"""The hand-over page: one HTML file with no script and nothing to fetch."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from typing import get_args

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from orchestrator.lists import grouped
from orchestrator.record import identity
from orchestrator.record.results import Evidence, Result, Status, amount
from orchestrator.record.run import Facts, Record, StepRecord
from orchestrator.record.versions import readings
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.slurm import by_number
from orchestrator.topology.parts import Part
from orchestrator.views import blame, layers, ranges, words
from orchestrator.views.reports import gpus, opening, ports, switches
from orchestrator.views.reports import results as outcomes
from orchestrator.views.reports.results import size_text, worst_first
from orchestrator.views.words import round_robin

_SIZE_LABELS = 4


@dataclass(frozen=True)
class Chart:
    result: Result
    points: list[tuple[float, float]]
    sizes: list[tuple[float, str]]
    levels: list[tuple[float, str]]
    floor: float | None
    baseline: tuple[float, float] | None
    """Its figure, which is of the size that is judged, and its height."""


def results_with_curves(results: Iterable[Result]) -> list[Result]:
    """Those with a curve: the worst first, and then each collective at each size of group, the largest first."""
    curved = sorted((result for result in results if result.curve[1:]), key=lambda result: -len(result.parts))
    return worst_first(round_robin(curved, lambda result: (result.status, result.metric, len(result.parts))))


def chart(result: Result) -> Chart:
    """Sizes are on a logarithmic axis, and values on one that starts at zero."""
    curve = sorted(result.curve)
    floor = result.limit.min if result.limit else None
    before = found.expected if (found := outcomes.compared(result, "baseline")) else None
    highest = max(floor or 0, before or 0, *(value for _, value in curve)) or 1
    decade = 10 ** math.floor(math.log10(highest / 5))
    tick = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor * 5 >= highest)
    ticks = math.floor(highest / tick) + 1
    top = tick * ticks
    logs = [math.log2(max(count, 1)) for count, _ in curve]
    xs = [(log - logs[0]) / (logs[-1] - logs[0]) if logs[-1] > logs[0] else 0.5 for log in logs]
    labelled = range(len(curve) - 1, -1, -math.ceil(len(curve) / _SIZE_LABELS))
    return Chart(
        result=result,
        points=[(x, value / top) for x, (_, value) in zip(xs, curve, strict=True)],
        sizes=[(xs[index], size_text(curve[index][0])) for index in labelled],
        levels=[(index / ticks, amount(tick * index, None)) for index in range(ticks + 1)],
        floor=None if floor is None else floor / top,
        baseline=None if before is None else (before, before / top),
    )


Loader = Callable[[Collection[int]], Iterable[Evidence]]

PASSED_CHARACTERS = 2_000_000
# Room for hundreds of failed paths. It is there so that a browser still opens the page of a fabric that failed whole.
NOT_PASSED_CHARACTERS = 20_000_000
_COMMAND_MARKUP = 200
_LINK_MARKUP = 30


@dataclass
class EvidenceGroup:
    """The results of one step that rest on the same commands."""

    step: StepRecord
    results: list[Result]
    commands: list[Evidence] = field(default_factory=list)
    elsewhere: list[int] = field(default_factory=list)
    """Commands that another group shows."""

    @property
    def cited(self) -> tuple[int, ...]:
        return self.results[0].evidence

    @property
    def left_out(self) -> int:
        return len(self.cited) - len(self.commands) - len(self.elsewhere)

    @property
    def firsts(self) -> set[int]:
        """The commands that do not repeat an earlier one on the same node."""
        return set({(entry.node, entry.command): entry.id for entry in reversed(self.commands)}.values())

    @property
    def passed(self) -> bool:
        return all(result.status in ("pass", "skipped") for result in self.results)


@dataclass(frozen=True)
class EvidenceSelection:
    groups: list[EvidenceGroup]
    """What did not pass comes first."""
    shown: int
    passed_left_out: int
    not_passed_left_out: int


def select_evidence(record: Record, load: Loader) -> EvidenceSelection:
    by_step = [_evidence_groups(step) for step in record.steps]
    # Taking the steps in turn gives each its share of the room.
    in_turn = [group for group in chain.from_iterable(zip_longest(*by_step)) if group]
    leads = {finding.results[0] for finding in record.findings if finding.results}
    poor = sorted((e for e in in_turn if not e.passed), key=lambda e: leads.isdisjoint(r.id for r in e.results))
    good = [group for group in in_turn if group.passed]
    poor_ids, good_ids = (dict.fromkeys(chain.from_iterable(e.cited for e in some)) for some in (poor, good))
    wanted = {
        *islice(poor_ids, NOT_PASSED_CHARACTERS // _COMMAND_MARKUP),
        *islice(good_ids, PASSED_CHARACTERS // _COMMAND_MARKUP),
    }
    entries = {entry.id: entry for entry in load(wanted)}
    shown: set[int] = set()
    _fill(poor, entries, shown, NOT_PASSED_CHARACTERS)
    _fill(good, entries, shown, PASSED_CHARACTERS)
    kept = [group for group in chain.from_iterable(by_step) if group.commands or group.elsewhere]
    return EvidenceSelection(
        groups=sorted(kept, key=lambda group: group.passed),
        shown=len(shown),
        passed_left_out=len(good_ids.keys() - poor_ids.keys() - shown),
        not_passed_left_out=len(poor_ids.keys() - shown),
    )


def _evidence_groups(step: StepRecord) -> list[EvidenceGroup]:
    by_evidence = grouped((result.evidence, result) for result in worst_first(step.results) if result.evidence)
    return [EvidenceGroup(step, results) for results in by_evidence.values()]


def _fill(groups: Iterable[EvidenceGroup], entries: dict[int, Evidence], shown: set[int], room: int) -> None:
    """An output is shown whole or not at all."""
    for group in groups:
        for entry in (entries[number] for number in group.cited if number in entries):
            size = _COMMAND_MARKUP + len(entry.command) + len(entry.stdout) + len(entry.stderr)
            cost = _LINK_MARKUP if entry.id in shown else size
            if cost > room:
                continue
            room -= cost
            if entry.id in shown:
                group.elsewhere.append(entry.id)
            else:
                group.commands.append(entry)
                shown.add(entry.id)


@dataclass(frozen=True)
class Version:
    """One version of one item, and the parts that have it."""

    label: str
    kind: str
    version: str
    parts: list[str]


def versions(facts: Facts) -> list[Version]:
    groups = grouped(((each.item.label, each.kind or "", each.version), each.part) for each in readings(facts))
    return [Version(*key, parts) for key, parts in groups.items()]


@dataclass(frozen=True)
class FactTable:
    """What all the parts of a kind share is said once, so that the one that differs stands out."""

    title: str
    parts: Facts
    shared: dict[str, str]
    columns: list[str]


def fact_tables(facts: Facts) -> list[FactTable]:
    """Serials first, and apart from settings, so that each table fits a sheet. An uplink's are with its switches."""
    names = {name for each in identity.COMPONENTS for name in (each.serial, *each.ids)}
    tables: dict[str, Facts] = defaultdict(dict)
    for part in sorted(facts, key=by_number):
        kind = {"gpu": "GPUs", "device": "Nodes", "uplink": ""}.get(Part(part).kind, "Ports")
        for name, value in facts[part].items():
            tables[f"Serials: {kind}" if name in names else kind].setdefault(part, {})[name] = value
    titles = (prefix + kind for prefix in ("Serials: ", "") for kind in ("Nodes", "Ports", "GPUs"))
    return [_fact_table(title, tables[title]) for title in titles if title in tables]


def _fact_table(title: str, parts: Facts) -> FactTable:
    names = dict.fromkeys(name for own in parts.values() for name in own)
    first = next(iter(parts.values()))
    shared = {name: value for name, value in first.items() if all(own.get(name) == value for own in parts.values())}
    return FactTable(title, parts, shared, [name for name in names if name not in shared])


# How many of each the page lists, worst first. It says how many it left out.
_MOST = {"findings": 200, "parts": 32, "links": 8, "rows": 200, "listed": 2000, "charts": 12}


def render(record: Record, fabric: Fabric, load: Loader, missing_evidence: int = 0, sha256: str | None = None) -> str:
    """`load` gives the evidence that has the given ids. `sha256` is the stored record's, where there is one."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    selection = select_evidence(record, load)
    results = [result for _, result in record.results()]
    series = outcomes.series(record)
    curved = results_with_curves(results)
    plugs, facts = ports.plugs(record, fabric), identity.facts_of(record)
    environment.globals.update(
        amount=amount,
        words=words,
        layers=layers,
        ranges=ranges,
        outcomes=outcomes,
        size=size_text,
        most=_MOST,
        statuses=get_args(Status),
        record=record,
        fabric=fabric,
        by_id={result.id: result for result in results},
        gaps=outcomes.gaps(record),
        waived=[result for result in results if result.waiver],
        plugs=plugs,
        wires=ports.wires(plugs, fabric),
        heat_maps=ports.heat_maps(record, fabric),
        shades=[ports.SHADE_STEP * shade for shade in range(ports.SHADES)],
        series=series,
        sources=list(dict.fromkeys(each.limit.source for each in series if each.limit)),
        curved=curved,
        charts=[chart(result) for result in curved[: _MOST["charts"]]],
        compared=outcomes.against_baseline(record),
        opening=opening.opening(record, fabric, missing_evidence),
        signing=opening,
        sha256=sha256,
        layout=switches,
        all_switches=blame.switches(record, fabric.topology),
        uplinks=blame.uplinks(record, fabric.topology),
        gpu_readings=gpus.readings(record),
        gpus_by_node=gpus.by_node(record, fabric),
        facts=facts,
        versions_seen=versions(record.facts),
        fact_tables=fact_tables({part: own for part, own in facts.items() if part not in fabric.topology.switches}),
        selection=selection,
        missing_evidence=missing_evidence,
        with_evidence={result.id for group in selection.groups for result in group.results},
        room={"passed": PASSED_CHARACTERS, "not_passed": NOT_PASSED_CHARACTERS},
    )
    return environment.get_template("page.html").render() + "\n"


def _visible(value: object) -> object:
    """Escaping stops markup. This stops the control characters that would hide or reorder text."""
    return value if isinstance(value, Markup) else words.printable(str(value), lines=True)
