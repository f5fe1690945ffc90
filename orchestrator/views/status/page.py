"""The status page and the list of runs: HTML with no script and nothing to fetch."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from orchestrator.lists import grouped
from orchestrator.record.figures import Figure
from orchestrator.record.notices import FORECASTS
from orchestrator.record.results import amount
from orchestrator.views import ranges, words
from orchestrator.views.headline import exact_title, headlines
from orchestrator.views.reports.opening import clipped
from orchestrator.views.reports.results import span
from orchestrator.views.status.survey import Night, Watched, key_of

STALE_AFTER = timedelta(hours=26)
"""A day and two hours to spare, as in the alert rules."""
_DAYS_SHOWN, _TREND_DAYS = 30, 365
_WORST_FIRST = ("fail", "incomplete", "stale", "partial", "pass", "running")
# An axis spans at least this share of the figure, so that noise does not look like a trend.
_LEAST_SPAN = 0.1


def look(night: Night) -> str:
    """Its colour."""
    if night.state == "pass" and night.put_off:
        return "partial"
    return night.state if night.state in _WORST_FIRST else "incomplete"


def standing(watched: Watched, now: datetime) -> tuple[str, str]:
    """A colour and a word. An old pass says nothing of the fabric as it is."""
    if not watched.nights:
        return "running", "RUNNING"
    last = watched.nights[-1]
    if last.state == "pass" and now - last.started > STALE_AFTER:
        return "stale", "STALE"
    return look(last), last.state.upper() if last.state in _WORST_FIRST else "INCOMPLETE"


def age(then: datetime, now: datetime) -> str:
    minutes = max(int((now - then).total_seconds() // 60), 0)
    if minutes >= 48 * 60:
        return f"{minutes // (24 * 60)} days ago"
    return f"{minutes // 60} h ago" if minutes >= 60 else f"{minutes} min ago"


def days(nights: Sequence[Night], now: datetime) -> list[tuple[date, Night | None]]:
    """Each with its worst run. A night that was missed is a gap."""
    shown = [now.date() - timedelta(back) for back in reversed(range(_DAYS_SHOWN))]
    by_day = grouped((night.started.date(), night) for night in reversed(nights) if night.started.date() >= shown[0])
    return [(day, min(by_day.get(day, ()), key=lambda n: _WORST_FIRST.index(look(n)), default=None)) for day in shown]


@dataclass(frozen=True)
class Trend:
    title: str
    figure: Figure
    fresh: bool
    """The last night measured it."""
    most: int
    """The most results that a night has had."""
    first: date
    last: date
    bottom: float
    top: float
    limit: float | None
    medians: list[tuple[float, float]]
    worst: list[tuple[float, float]]
    """Points run from 0 to 100, rightwards and down."""

    def height(self, value: float) -> float:
        return round(100 * (self.top - value) / (self.top - self.bottom), 1)


def trends(watched: Watched) -> list[Trend]:
    tonight = (watched.nights and watched.nights[-1].ranges) or {}
    found = headlines(watched.figures)
    for title, figure in headlines([each for each in watched.figures if key_of(each) in tonight]).items():
        # With the rails blocked, a collective within one node is all that is left, and it does not stand for them.
        if figure.parameters.get("nodes") != 1 or found[title].parameters.get("nodes") == 1:
            found[title] = figure
    return [_trend(exact_title(title, figure), figure, watched.nights) for title, figure in found.items()]


def _trend(title: str, figure: Figure, nights: Sequence[Night]) -> Trend:
    """Only figures that were taken with the same parameters are on one line."""
    key, is_time = key_of(figure), figure.unit == "us"
    taken = [(night.started, night.ranges[key]) for night in nights if night.ranges and key in night.ranges]
    last = max(when for when, _ in taken)
    points = [(when, mid, high if is_time else low) for when, (low, mid, high, _) in taken]
    points = sorted(point for point in points if (last - point[0]).days < _TREND_DAYS)
    first, limit = points[0][0], (figure.limit.max if is_time else figure.limit.min) if figure.limit else None
    values = [value for _, *own in points for value in own] + ([limit] if limit else [])
    low, high = min(values), max(values)
    margin = max((high - low) * 0.1, (high * _LEAST_SPAN - (high - low)) / 2) or 1
    fresh, most = key in (nights[-1].ranges or ()), max(own[-1] for _, own in taken[-_DAYS_SHOWN:])
    axis = max(low - margin, 0), high + margin
    trend = Trend(title, figure, fresh, most, first.date(), last.date(), *axis, limit, [], [])
    for when, median, worst in points:
        across = round(100 * (when - first) / (last - first), 2) if last > first else 100
        trend.medians.append((across, trend.height(median)))
        trend.worst.append((across, trend.height(worst)))
    return trend


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else words.printable(str(value)),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = look, standing, age, days, trends, amount, span, clipped
    environment.globals.update({each.__name__: each for each in helpers})
    environment.globals.update(words=words, ranges=ranges, forecasts=FORECASTS, stale_after=STALE_AFTER)
    return environment


def status(watched: Sequence[Watched], nights: Sequence[Night], now: datetime) -> str:
    def order(each: Watched) -> tuple[bool, int, str]:
        return each.kind.simulated, _WORST_FIRST.index(standing(each, now)[0]), each.kind.fabric

    return _environment().get_template("status.html").render(watched=sorted(watched, key=order), nights=nights, now=now)


def every_run(nights: Sequence[Night], now: datetime) -> str:
    return _environment().get_template("runs.html").render(nights=nights, now=now)
