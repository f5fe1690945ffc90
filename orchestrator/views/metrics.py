"""Runs as Prometheus metrics, in a text file or scraped. Series grow with the ports, not with their pairs."""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time
from typing import NamedTuple, get_args

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from orchestrator.record.deferrals import oldest
from orchestrator.record.results import Result, Status, node_of, path_name
from orchestrator.record.run import Record, StepRecord, Verdict
from orchestrator.store.latest import LatestRuns, RunKind
from orchestrator.store.notices import Ledger, ledgers
from orchestrator.topology.parts import Part
from orchestrator.views.words import printable

Labels = dict[str, str]
Sample = tuple[str, Labels, float]
"""A name without its prefix, labels, and a value."""
_DAY_S = 86400


@dataclass(frozen=True)
class _Quantity:
    stem: str
    unit: str
    meaning: str
    more_is_better: bool = False

    def name(self, role: str = "") -> str:
        return "_".join(filter(None, (self.stem, role, self.unit)))


_BANDWIDTH = _Quantity("bandwidth", "bytes_per_second", "Bandwidth or link speed", more_is_better=True)
_LATENCY = _Quantity("latency", "seconds", "Latency")
_SHARE = _Quantity("result", "ratio", "A share, such as packet loss")
_OTHER = _Quantity("result", "value", "A count, or a figure in the unit that its label names")
QUANTITIES = (_BANDWIDTH, _LATENCY, _SHARE, _OTHER)
_UNITS: dict[str | None, tuple[_Quantity, float]] = {
    "Gb/s": (_BANDWIDTH, 1e9 / 8),
    "GB/s": (_BANDWIDTH, 1e9),
    "us": (_LATENCY, 1e-6),
    "%": (_SHARE, 0.01),
}


def labels_of(kind: RunKind) -> Labels:
    flags = {"simulated": str(kind.simulated).lower(), "narrowed": str(kind.narrowed).lower()}
    return {"fabric": kind.fabric, "playbook": kind.playbook, **flags}


def samples(records: Sequence[Record]) -> Iterator[Sample]:
    latest: dict[RunKind, tuple[Record, datetime]] = {}
    for record in sorted(records, key=lambda record: record.started.timestamp()):
        if record.finished is not None:
            kind = RunKind.of(record)
            # A full run has measured afresh whatever a narrowed one before it did.
            latest.pop(kind._replace(narrowed=True), None)
            latest[kind] = record, record.finished
    for kind, (record, finished) in sorted(latest.items()):
        common = labels_of(kind)
        for name, labels, value in (*_run(record, finished), *_waivers(record), *_counters(record)):
            yield name, common | labels, value
        switches = {switch.name for switch in record.switches}
        for step in record.steps:
            of_step = common | {"step": str(step.number), "check": step.check}
            yield from ((name, of_step | labels, value) for name, labels, value in _step(step, switches))


def _run(record: Record, finished: datetime) -> Iterator[Sample]:
    about = {"run_id": record.run_id, "platform": record.platform, "version": record.railcheck_version}
    yield "run_info", about | {"steps": record.narrowed or ""}, 1
    for node in record.absent:
        yield "node_absent", {"node": node}, 1
    if record.not_persisted:
        yield "ports_not_persisted", {}, len(record.not_persisted)
    ages_s = {node: last.age_s if last else math.inf for node, last in oldest(record.deferred).items()}
    for node, age_s in ages_s.items():
        yield "node_untested_age_seconds", {"node": node}, age_s
    if record.excuse_s:
        yield "oldest_measurement_age_seconds", {}, max(ages_s.values(), default=0)
        yield "oldest_measurement_limit_seconds", {}, record.excuse_s
    for verdict in get_args(Verdict):
        yield "verdict", {"verdict": verdict}, verdict == record.verdict
    yield "last_run_timestamp_seconds", {}, finished.timestamp()
    yield "last_run_duration_seconds", {}, record.duration_s
    for (cause, status), count in Counter((finding.cause, finding.status) for finding in record.findings).items():
        yield "findings", {"cause": cause, "status": status}, count
    if baseline := record.baseline:
        yield "baseline_version", {"forced": str(bool(baseline.marks)).lower()}, baseline.version
        yield "baseline_differences", {"kind": "missing"}, len(baseline.missing)
        yield "baseline_differences", {"kind": "new"}, len(baseline.new)
        yield "baseline_differences", {"kind": "config"}, len(baseline.config_changes)


def _waivers(record: Record) -> Iterator[Sample]:
    used = Counter((result.waiver.part, result.waiver.check) for _, result in record.results() if result.waiver)
    # Where a waiver was renewed and the old one left in, only the later expiry matters.
    lasting = {(w.part, w.check): w for w in sorted(record.waivers, key=lambda waiver: waiver.expires)}
    for key, waiver in lasting.items():
        labels = {"part": waiver.part, "check": waiver.check}
        last_day = datetime.combine(waiver.expires, time(), UTC)
        yield "waiver_expiry_timestamp_seconds", labels | {"reason": waiver.reason}, last_day.timestamp() + _DAY_S
        yield "waived_results", labels, used[key]


def _counters(record: Record) -> Iterator[Sample]:
    for port, counters in record.counters.items():
        for name, count in counters.items():
            yield "port_errors_total", _SeriesLabels.of(port)._asdict() | {"counter": name}, count


class _SeriesLabels(NamedTuple):
    """What a series is about. It never names a partner, so that it outlives a change of partners."""

    node: str = ""
    rail: str = ""
    gpu: str = ""
    switch: str = ""
    uplink: str = ""
    group: str = ""
    direction: str = ""

    @classmethod
    def of(cls, part: str, direction: str = "") -> "_SeriesLabels":
        own = Part(part)
        if own.kind == "gpu":
            return cls(own.device, gpu=own.piece, direction=direction)
        if own.kind == "uplink":
            return cls(switch=own.device, uplink=own.piece)
        return cls(own.device, rail=own.piece, direction=direction)


def _places(result: Result, switches: Collection[str]) -> list[_SeriesLabels]:
    if result.subject in switches:
        return [_SeriesLabels(switch=result.subject)]
    if len(result.parts) == 2 and result.subject == path_name(*result.parts):
        return list(map(_SeriesLabels.of, result.parts, ("send", "receive")))
    if node_of(result.subject) in map(node_of, result.parts):
        return [_SeriesLabels.of(result.subject)]
    return [_SeriesLabels(group=result.subject)]


def _step(step: StepRecord, switches: Collection[str]) -> Iterator[Sample]:
    for status in get_args(Status):
        yield "step_status", {"status": status}, status == step.status
    if any(result.status != "skipped" for result in step.results):
        yield "step_duration_seconds", {}, step.duration_s
    tally: Counter[tuple[_SeriesLabels, Status]] = Counter()
    measured: dict[tuple[_SeriesLabels, str, str | None], list[tuple[float, Result]]] = defaultdict(list)
    for result in step.results:
        for place in _places(result, switches):
            tally[place._replace(direction=""), result.status] += 1
            if result.value is not None and math.isfinite(result.value):
                measured[place, result.metric, result.unit].append((result.value, result))
    for (place, status), count in tally.items():
        yield "results", place._asdict() | {"status": status}, count
    for (place, metric, unit), taken in measured.items():
        yield from _measurement(place._asdict() | {"metric": metric}, unit, taken)


def _measurement(labels: Labels, unit: str | None, taken: Sequence[tuple[float, Result]]) -> Iterator[Sample]:
    """The worst of one part's values, with the limit and the expectations that belong to that value."""
    quantity, factor = _UNITS.get(unit, (_OTHER, 1))
    if quantity is _OTHER:
        labels = labels | {"unit": unit or ""}

    def scaled(value: float) -> float:
        return float(f"{value * factor:.12g}")

    value, result = max(taken, key=lambda one: _badness(quantity, *one))
    yield quantity.name(), labels, scaled(value)
    if result.limit:
        for bound, figure in (("min", result.limit.min), ("max", result.limit.max)):
            if figure is not None:
                yield quantity.name("limit"), labels | {"bound": bound}, scaled(figure)
    for comparison in result.comparisons:
        yield quantity.name("expected"), labels | {"against": comparison.against}, scaled(comparison.expected)
    # The path that lost most need not be the slowest.
    comparisons = sorted((c for _, one in taken for c in one.comparisons), key=lambda c: c.loss - c.tolerance)
    for against, comparison in {c.against: c for c in comparisons}.items():
        yield "regression_loss_ratio", labels | {"against": against}, comparison.loss
        yield "regression_tolerance_ratio", labels | {"against": against}, comparison.tolerance


def _badness(quantity: _Quantity, value: float, result: Result) -> tuple[float, float]:
    """Paths can have different limits, so how far a value is outside its own comes first."""
    limit = result.limit
    more_is_better = limit.min is not None if limit else quantity.more_is_better
    return limit.miss(value) if limit else 0, -value if more_is_better else value


HELP = {
    "run_info": "Which run the other series come from.",
    "ports_not_persisted": "Ports on which a restart will undo what --apply set.",
    "node_absent": "1 for each node that the inventory has as absent, and that the run did not test.",
    "node_untested_age_seconds": "For a node that jobs kept from a test, how long before the run it last had it.",
    "oldest_measurement_age_seconds": "The most of that for any node; 0 where jobs kept none from a test.",
    "oldest_measurement_limit_seconds": "The age beyond which a busy node makes the run incomplete.",
    "verdict": "1 for the verdict of the latest finished run, 0 for the others.",
    "last_run_timestamp_seconds": "When the latest finished run ended.",
    "last_run_duration_seconds": "How long the latest finished run took.",
    "step_status": "1 for the status of a step, 0 for the others.",
    "step_duration_seconds": "How long a step took.",
    "findings": "Findings, by cause and status.",
    "results": "A step's results on one part, by status.",
    **{
        quantity.name(role): f"{quantity.meaning}: {text}."
        for quantity in QUANTITIES
        for role, text in (
            ("", "the worst that was measured on a part"),
            ("limit", "the limit of that measurement"),
            ("expected", "what the baseline or the fleet gives for that measurement"),
        )
    },
    "regression_loss_ratio": "The share by which a part is worse than expected; negative where it is better.",
    "regression_tolerance_ratio": "The loss that noise can account for.",
    "baseline_version": "The baseline that the run was compared with.",
    "baseline_differences": "Parts that are missing or new, and settings that changed, since the baseline.",
    "port_errors_total": "A port's own error counters, as read at the end of the run.",
    "waiver_expiry_timestamp_seconds": "When a waiver stops holding.",
    "waived_results": "Failures that a waiver turned into warnings.",
    "notification_failed": "1 if `notify` did not work when it was last tried, else 0.",
    "unused_runs": "Runs that are unfinished or damaged, and that no finished run of their kind has followed.",
}


def _notifications(ledgers: Iterable[Ledger]) -> Iterator[Sample]:
    # Narrowed runs share a series, and the last sample counts.
    for ledger in sorted(ledgers, key=lambda ledger: bool(ledger.error)):
        of = ledger.latest
        kind = RunKind(of.fabric, of.playbook, of.simulated, bool(of.narrowed))
        yield "notification_failed", labels_of(kind), bool(ledger.error)


def render(records: Sequence[Record], starting: RunKind | None = None, ledgers: Iterable[Ledger] = ()) -> str:
    """The latest finished run of each kind, in the text format.

    Nobody rewrites a file for a run that is killed, so a pass is withdrawn as the next run of its kind is `starting`.
    """
    stale = [labels_of(kind) for r in records if (kind := RunKind.of(r)) == starting and r.verdict == "pass"]
    withdrawn = [("verdict", labels | {"verdict": verdict}) for labels in stale for verdict in get_args(Verdict)]
    standing = (each for each in samples(records) if each[:2] not in withdrawn)
    return exposition(families([*standing, *_notifications(ledgers)]))


def exposition(metrics: list[Metric]) -> str:
    return generate_latest(_Fixed(metrics)).decode()


def families(found: Iterable[Sample]) -> list[Metric]:
    by_name: dict[str, dict[tuple[tuple[str, str], ...], float]] = defaultdict(dict)
    for name, labels, value in found:
        # To Prometheus an empty label is no label, and it drops a series that it is given twice.
        by_name[name][tuple((key, printable(text)) for key, text in labels.items() if text)] = value
    metrics = []
    for name in filter(by_name.__contains__, HELP):
        kind = "counter" if name.endswith("_total") else "gauge"
        metric = Metric(f"railcheck_{name.removesuffix('_total')}", HELP[name], kind)
        for pairs, value in by_name[name].items():
            metric.add_sample(f"railcheck_{name}", dict(pairs), value)
        metrics.append(metric)
    return metrics


@dataclass(frozen=True, eq=False)
class _Fixed(Collector):
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


class Exporter(Collector):
    """Looks for new runs at each scrape."""

    def __init__(self, latest: LatestRuns) -> None:
        self._latest = latest
        self._scraping = threading.Lock()

    def collect(self) -> list[Metric]:
        with self._scraping:
            records, unused = self._latest.scan()
        counts = [
            ("unused_runs", (labels_of(kind) if kind else {}) | {"state": state}, count)
            for (kind, state), count in unused.items()
        ]
        return families([*samples(records), *counts, *_notifications(ledgers(self._latest.runs))])
