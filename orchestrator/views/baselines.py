"""Baselines, their differences and trends, as terminal text."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.text import Text

from orchestrator.record.results import amount
from orchestrator.store.baseline import Baseline, BaselineHead
from orchestrator.store.comparison import Difference
from orchestrator.store.diff import Diff
from orchestrator.store.history import Trend
from orchestrator.views.terminal import Lines, grid, status, text

_BARS = "▁▂▃▄▅▆▇█"
_POINTS_DRAWN = 30
# A trend line spans at least this share of its value, so that noise looks flat.
_SMALLEST_SPAN = 0.05
_STATE_STYLES = {"regressed": "bold red", "improved": "green", "missing": "yellow", "new": "yellow"}


def _called(baseline: BaselineHead) -> str:
    which = f"baseline {baseline.version}" if baseline.version else f"run {baseline.runs[0]}"
    return f"{which} of {baseline.fabric}{' (SIMULATED)' if baseline.simulated else ''}"


def _marks(baseline: BaselineHead) -> Lines:
    word = "FORCED" if baseline.version else "Note"
    yield from (text(f"{word}: {mark}.", "yellow") for mark in baseline.marks)


def _what(entry: Difference | Trend) -> str:
    return f"{entry.check} {entry.direction or entry.metric}"


def saved(baseline: Baseline, path: Path) -> Lines:
    yield text(f"Saved {_called(baseline)} as {path}: {len(baseline.measurements)} measurements.")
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
    yield text(f"This is {_called(baseline)}.", "bold")
    yield text(f"Saved {baseline.saved:%Y-%m-%d %H:%M} UTC by {baseline.saved_by}. {baseline.why}")
    yield text(f"From {', '.join(baseline.runs)}")
    yield from _marks(baseline)
    yield Text()
    yield grid(
        (
            entry.part,
            f"{entry.check} {entry.direction or entry.metric}",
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


def diff(found: Diff) -> Lines:
    old, new, differences, changes = found.old, found.new, found.measurements, found.config_changes

    def row(entry: Difference) -> tuple[Text | str, ...]:
        before, after = (amount(value, entry.unit) if value else "-" for value in (entry.before, entry.after))
        note = entry.parameters
        if entry.before and entry.after:
            note = f"{entry.after / entry.before - 1:+.1%}, where noise accounts for {entry.tolerance:.1%}"
        return text(entry.state, _STATE_STYLES[entry.state]), entry.part, _what(entry), f"{before} -> {after}", note

    yield text(f"From {_called(old)} to {_called(new)}", "bold")
    yield from (*_marks(old), *_marks(new))
    yield grid(row(entry) for entry in differences if entry.state != "same")
    if changes:
        yield text("Configuration:", "bold")
        yield from (text(f"  {change}") for change in changes)
    counts = ", ".join(f"{count} {state}" for state, count in Counter(entry.state for entry in differences).items())
    yield Text.assemble("Verdict: ", status(found.verdict), f" ({counts})")


def sparkline(values: Sequence[float]) -> str:
    middle = (min(values) + max(values)) / 2
    span = max(max(values) - min(values), _SMALLEST_SPAN * middle) or 1
    return "".join(_BARS[min(int(((value - middle) / span + 0.5) * len(_BARS)), len(_BARS) - 1)] for value in values)


def history(fabric: str, simulated: bool, trends: Sequence[Trend]) -> Lines:
    def row(trend: Trend) -> tuple[str, ...]:
        values = [point.value for point in trend.points]
        span = f"{amount(values[0], None)} -> {amount(values[-1], trend.unit)}"
        twin = shared[trend.part, _what(trend)] > 1
        note = f"{len(values)} runs" + (f", {trend.parameters}" if twin else "")
        return trend.part, _what(trend), sparkline(values[-_POINTS_DRAWN:]), span, note

    shared = Counter((trend.part, _what(trend)) for trend in trends)
    yield text(f"History of {fabric}{' (SIMULATED)' if simulated else ''}, oldest first", "bold")
    yield grid(map(row, trends))
    for trend in (trend for trend in trends if trend.decay):
        warning = f" slow decay: {trend.part} {_what(trend)} has grown {trend.decay:.1%} worse over its latest runs."
        yield Text.assemble(status("warn"), text(warning))
