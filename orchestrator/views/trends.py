"""Each measurement's course over the stored runs, as terminal text and as CSV."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from rich.text import Text

from orchestrator.record.results import amount
from orchestrator.store.history import History, Trend
from orchestrator.views.reports.table import csv_text
from orchestrator.views.terminal import Lines, grid, status, text
from orchestrator.views.words import count

_BARS = "▁▂▃▄▅▆▇█"
_POINTS_DRAWN = 30
# A trend line spans at least this share of its value, so that noise looks flat.
_SMALLEST_SPAN = 0.05
_LISTED_WHOLE = 400
_WARNINGS_SHOWN = 40
_COLUMNS = (
    *("time", "run_id", "simulated", "part", "check", "metric", "direction"),
    *("value", "unit", "status", "parameters"),
)


def _sparkline(values: Sequence[float]) -> str:
    middle = (min(values) + max(values)) / 2
    span = max(max(values) - min(values), _SMALLEST_SPAN * middle) or 1
    return "".join(_BARS[min(int(((value - middle) / span + 0.5) * len(_BARS)), len(_BARS) - 1)] for value in values)


def lines(history: History) -> Lines:
    trends = history.trends
    yield text(f"History of {history.fabric}{' (SIMULATED)' if history.simulated else ''}, oldest first", "bold")
    if len(trends) <= _LISTED_WHOLE:
        yield grid(_rows([(trend.part, trend, [point.value for point in trend.points]) for trend in trends]))
    else:
        yield grid(_rows(list(_medians(trends))))
        yield text("Each line is the median of its parts. `railcheck history NODE` gives those of one node.")
    decaying = sorted((trend for trend in trends if trend.decay), key=lambda trend: -(trend.decay or 0))
    for trend in decaying[:_WARNINGS_SHOWN]:
        warning = f" slow decay: {trend.part} {_what(trend)} has grown {trend.decay:.1%} worse over its latest runs."
        yield Text.assemble(status("warn"), text(warning))
    if more := len(decaying[_WARNINGS_SHOWN:]):
        yield text(f"And {more:,} more that decay less, which `--json` has.")


def _what(trend: Trend) -> str:
    return f"{trend.check} {trend.direction or trend.metric}"


def _rows(courses: Sequence[tuple[str, Trend, list[float]]]) -> Iterator[tuple[str, ...]]:
    """Of the parameters, only those are given that tell two rows apart."""
    common: dict[tuple[str, str], set[str]] = {}
    for parts, trend, _ in courses:
        own = set(trend.parameters.split())
        common[parts, _what(trend)] = common.get((parts, _what(trend)), own) & own
    for parts, trend, values in courses:
        span = f"{amount(values[0], None)} -> {amount(values[-1], trend.unit)}"
        telling = " ".join(word for word in trend.parameters.split() if word not in common[parts, _what(trend)])
        note = count(len(values), "run") + (f", {telling}" if telling else "")
        yield parts, _what(trend), _sparkline(values[-_POINTS_DRAWN:]), span, note


def _medians(trends: Sequence[Trend]) -> Iterator[tuple[str, Trend, list[float]]]:
    alike: dict[tuple[str, str, str], list[Trend]] = defaultdict(list)
    for trend in trends:
        alike[_what(trend), trend.metric, trend.parameters].append(trend)
    for _, some in sorted(alike.items()):
        by_run: dict[str, list[float]] = defaultdict(list)
        for point in (point for trend in some for point in trend.points):
            by_run[point.run_id].append(point.value)
        yield "median", some[0], [median(by_run[run_id]) for run_id in sorted(by_run)]


def csv(history: History) -> str:
    cells = (
        {**dict(trend), **dict(point), "time": point.time.isoformat(), "simulated": history.simulated}
        for trend in history.trends
        for point in trend.points
    )
    return csv_text(_COLUMNS, ([row[name] for name in _COLUMNS] for row in cells))
