"""Baselines, their differences, and each measurement's trend over the stored runs."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from rich.text import Text

from orchestrator.lists import grouped
from orchestrator.record.gauges import NO_ERRORS, figure
from orchestrator.record.results import amount
from orchestrator.store.baselines import Baseline, BaselineHead, Measured, Measurement
from orchestrator.store.comparison import Difference
from orchestrator.store.history import Diff, History, Trend
from orchestrator.views.reports.table import csv_text
from orchestrator.views.terminal import Lines, grid, status, text
from orchestrator.views.words import count, round_robin

_LISTED_WHOLE = 200
_WORST_SHOWN = 40
_STATE_STYLES = {"regressed": "bold red", "improved": "green", "missing": "yellow", "new": "yellow", "untested": "dim"}


def _title(baseline: BaselineHead) -> str:
    which = f"baseline {baseline.version}" if baseline.version else f"run {baseline.runs[0]}"
    return f"{which} of {baseline.fabric}{' (SIMULATED)' if baseline.simulated else ''}"


def _marks(baseline: BaselineHead) -> Lines:
    word = "FORCED" if baseline.version else "Note"
    yield from (text(f"{word}: {mark}.", "yellow") for mark in baseline.marks)
    for outlier in baseline.outliers or ():
        left_out = f"left out {count(outlier.left_out, 'sample')} of run {outlier.run_id}"
        yield text(f"OUTLIER: {left_out}. The farthest: {outlier.summary}", "yellow")


def _what(entry: Measured) -> str:
    return f"{entry.check} {entry.direction or entry.metric}"


def saved(baseline: Baseline, path: Path) -> Lines:
    yield text(f"Saved {_title(baseline)} as {path}: {len(baseline.measurements)} measurements.")
    yield from _marks(baseline)
    if len(baseline.runs) == 1:
        yield text("One run shows no spread, so only larger losses will be seen. Five runs make a sharper baseline.")


def listing(baselines: Sequence[Baseline]) -> Lines:
    def row(baseline: Baseline) -> tuple[str, ...]:
        notes = [*(["FORCED"] if baseline.marks else []), f"runs: {len(baseline.runs)}", baseline.why]
        fabric = baseline.fabric + (" (simulated)" if baseline.simulated else "")
        return fabric, str(baseline.version), f"{baseline.saved:%Y-%m-%d}", baseline.saved_by, "  ".join(notes)

    yield grid(map(row, baselines)) if baselines else text("There are no baselines yet.")


def detail(baseline: Baseline) -> Lines:
    yield text(f"This is {_title(baseline)}.", "bold")
    yield text(f"Saved {baseline.saved:%Y-%m-%d %H:%M} UTC by {baseline.saved_by}. {baseline.why}")
    yield text(f"From {', '.join(baseline.runs)}")
    yield from _marks(baseline)
    yield Text()
    if len(baseline.measurements) > _LISTED_WHOLE:
        yield grid(_spreads(baseline.measurements))
        yield text(f"`--json` has all {len(baseline.measurements):,} measurements, and each part's configuration.")
        return
    yield grid(
        (
            entry.part,
            _what(entry),
            amount(entry.mean, entry.unit) + ("" if entry.spread is None else f" ±{entry.spread / entry.mean:.1%}"),
            entry.parameters,
        )
        for entry in baseline.measurements
    )
    yield Text()
    yield grid(
        (part, ", ".join(f"{name} {value}" for name, value in facts.items()))
        for part, facts in baseline.configuration.items()
    )


def _spreads(measurements: Sequence[Measurement]) -> Iterator[tuple[str, ...]]:
    alike = grouped(((_what(entry), entry.unit, entry.parameters), entry.mean) for entry in measurements)
    for (what, unit, parameters), means in sorted(alike.items()):
        yield what, count(len(means), "part"), f"{amount(min(means), None)} to {amount(max(means), unit)}", parameters


def _more(items: Sequence[object]) -> Lines:
    if len(items) > _WORST_SHOWN:
        yield text(f"And {len(items) - _WORST_SHOWN:,} more, which `--json` has.")


def diff(found: Diff) -> Lines:
    old, new, differences, changes = found.old, found.new, found.measurements, found.config_changes

    def row(entry: Difference) -> tuple[Text | str, ...]:
        before, after = (amount(value, entry.unit) if value else "-" for value in (entry.before, entry.after))
        note = entry.parameters
        if entry.before and entry.after:
            note = f"{entry.after / entry.before - 1:+.1%}, where noise accounts for {entry.tolerance:.1%}"
        return text(entry.state, _STATE_STYLES[entry.state]), entry.part, _what(entry), f"{before} -> {after}", note

    yield text(f"From {_title(old)} to {_title(new)}", "bold")
    yield from (*_marks(old), *_marks(new))
    moved = sorted((entry for entry in differences if entry.state != "same"), key=lambda entry: -(entry.loss or 0))
    # Chosen so that many of one state do not hide another, and then shown worst first.
    shown = round_robin(moved, lambda entry: entry.state)[:_WORST_SHOWN]
    yield grid(map(row, sorted(shown, key=lambda entry: -(entry.loss or 0))))
    yield from _more(moved)
    if changes:
        yield text("Configuration:", "bold")
        yield from (text(f"  {change}") for change in changes[:_WORST_SHOWN])
        yield from _more(changes)
    counts = ", ".join(f"{number} {state}" for state, number in Counter(entry.state for entry in differences).items())
    yield Text.assemble("Verdict: ", status(found.verdict), f" ({counts})")


_BARS = "▁▂▃▄▅▆▇█"
_POINTS_DRAWN = 30
# A trend line spans at least this share of its value, so that noise looks flat.
_SMALLEST_SPAN = 0.05
_SMALLEST_SPANS = {"BER": 3.0, "dBm": 3.0, "C": 15.0}
"""In decades, dB and degrees."""
_TRENDS_LISTED = 400
_WARNINGS_SHOWN = 40
_COLUMNS = (
    *("time", "run_id", "simulated", "part", "check", "metric", "direction"),
    *("value", "unit", "status", "parameters"),
)


def _sparkline(values: Sequence[float], smallest_span: float | None = None) -> str:
    middle = (min(values) + max(values)) / 2
    span = max(max(values) - min(values), smallest_span or _SMALLEST_SPAN * middle) or 1
    return "".join(_BARS[min(int(((value - middle) / span + 0.5) * len(_BARS)), len(_BARS) - 1)] for value in values)


def history_lines(history: History) -> Lines:
    trends = history.trends
    yield text(f"History of {history.fabric}{' (SIMULATED)' if history.simulated else ''}, oldest first", "bold")
    if len(trends) <= _TRENDS_LISTED:
        yield grid(_rows([(trend.part, trend, [point.value for point in trend.points]) for trend in trends]))
    else:
        yield grid(_rows(list(_medians(trends))))
        yield text("Each line is the median of its parts. `railcheck history NODE` gives those of one node.")
    yield from (Text.assemble(status("warn"), text(f" {each}")) for each in history.forecasts[:_WARNINGS_SHOWN])
    yield from _more(history.forecasts)
    decaying = sorted((trend for trend in trends if trend.decay), key=lambda trend: -(trend.decay or 0))
    for trend in decaying[:_WARNINGS_SHOWN]:
        warning = f" slow decay: {trend.part} {_what(trend)} has grown {trend.decay:.1%} worse over its latest runs."
        yield Text.assemble(status("warn"), text(warning))
    if more := len(decaying[_WARNINGS_SHOWN:]):
        yield text(f"And {more:,} more that decay less, which `--json` has.")


def _rows(courses: Sequence[tuple[str, Trend, list[float]]]) -> Iterator[tuple[str, ...]]:
    """Of the parameters, only those are given that tell two rows apart."""
    common: dict[tuple[str, str], set[str]] = {}
    for parts, trend, _ in courses:
        own = set(trend.parameters.split())
        common[parts, _what(trend)] = common.get((parts, _what(trend)), own) & own
    for parts, trend, values in courses:
        span, drawn = f"{amount(values[0], None)} -> {amount(values[-1], trend.unit)}", values[-_POINTS_DRAWN:]
        if trend.unit == "BER":
            span = " -> ".join(figure(value, trend.unit) for value in (values[0], values[-1]))
            drawn = [math.log10(max(value, NO_ERRORS)) for value in drawn]
        differing = " ".join(word for word in trend.parameters.split() if word not in common[parts, _what(trend)])
        note = count(len(values), "run") + (f", {differing}" if differing else "")
        yield parts, _what(trend), _sparkline(drawn, _SMALLEST_SPANS.get(trend.unit)), span, note


def _medians(trends: Sequence[Trend]) -> Iterator[tuple[str, Trend, list[float]]]:
    alike = grouped(((_what(trend), trend.metric, trend.parameters), trend) for trend in trends)
    for _, some in sorted(alike.items()):
        by_run = grouped((point.run_id, point.value) for trend in some for point in trend.points)
        yield "median", some[0], [median(by_run[run_id]) for run_id in sorted(by_run)]


def history_csv(history: History) -> str:
    cells = (
        {
            **dict(trend),
            "run_id": point.run_id,
            "value": point.value,
            "status": point.status,
            "time": point.time.isoformat(),
            "simulated": history.simulated,
        }
        for trend in history.trends
        for point in trend.points
    )
    return csv_text(_COLUMNS, ([row[name] for name in _COLUMNS] for row in cells))
