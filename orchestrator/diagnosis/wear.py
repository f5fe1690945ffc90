"""Which gauges are heading for their limit, from their course over the latest runs.

A fabric has thousands of series, nearly all flat, and steps are common: a link trains anew, or a rack gets a
neighbour. A line fits a step well, so none is fitted. A series has to worsen three times in a row instead, between
the medians of four blocks of readings. A step or a spike does so once.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, date, datetime
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from orchestrator.lists import grouped
from orchestrator.record import causes
from orchestrator.record.gauges import (
    NO_ERRORS,
    RAW_BER_WARNING,
    ROWS_IN_A_BANK,
    Forecast,
    Gauge,
    Metric,
    Series,
    Signal,
)
from orchestrator.record.results import Finding, node_of
from orchestrator.record.run import BOOT, Record

_BLOCKS = (11, 7, 5, 3, 2)
"""Readings in a block. Long ones show a slow drift through noise, and short ones a fast one in time."""
READINGS = 4 * max(_BLOCKS) + 1
HORIZON_DAYS = 60
_CONFIDENCE = 2.2
"""Standard errors, for each of the three rises."""
# The least rise from one block to the next, and the largest jump that is still the same link, in decades, dB and C.
_LEAST: dict[Metric, float] = {"raw BER": 0.35, "light": 0.2, "temperature": 1.2}
_JUMP: dict[Metric, float] = {"raw BER": 0.5, "light": 1.0, "temperature": 5}
_REACH = 8
"""The limit is at most so many such rises away: a small one says nothing of a distant limit."""
_PAST_FOR = 3
"""So many readings past the limit need no trend."""
# One remapped row is history. It takes new ones on so many different nights.
_NIGHTS_WITH_ROWS: dict[Metric, int] = {"uncorrected rows": 2, "corrected rows": 3}
_FEWEST_PEERS = 3
_DAY_S = 86400

Reading = tuple[datetime, Gauge]


def gauges(record: Record) -> list[Gauge]:
    """All that a run read."""
    ends = [
        (part, f"plane{number}" if len(planes) > 1 else "", node_of(part), signal)
        for part, planes in record.signals.items()
        for number, signal in enumerate(planes)
    ]
    ends += (
        (cable.part, end.switch, end.switch, end.signal) for cable in record.cables for end in cable.ends if end.signal
    )
    # The room warms all transceivers, and its own load warms those of one node or switch.
    heat = grouped((device, each.temperature_c) for *_, device, each in ends if each.temperature_c is not None)
    heat[""] = [degrees for own in heat.values() for degrees in own]
    peers = {device: median(own) for device, own in heat.items() if len(own) >= _FEWEST_PEERS}
    found = list[Gauge]()
    for part, end, device, signal in ends:
        boot = record.facts.get(device, {}).get(BOOT, "")
        found += _of_signal(part, end, signal, f"{boot[:8]} {signal.link_downs}", peers.get(device, peers.get("")))
    for part, gpu in record.gpus.items():
        kinds: dict[Metric, int | None] = {"corrected rows": None, "uncorrected rows": ROWS_IN_A_BANK}
        for metric, limit in kinds.items():
            if (count := gpu.counters.get(f"rows_remapped_{metric.split()[0]}")) is not None:
                found.append(Gauge(part, "", metric, count, limit, gpu.uuid))
    return found


def _of_signal(part: str, end: str, signal: Signal, training: str, peers: float | None) -> Iterator[Gauge]:
    which = signal.serial or "", training
    if signal.raw_ber is not None:
        yield Gauge(part, end, "raw BER", signal.raw_ber, RAW_BER_WARNING, *which, None, signal.bit_errors, signal.bits)
    if signal.light_dbm is not None:
        yield Gauge(part, end, "light", signal.light_dbm, signal.light_alarm_dbm, *which)
    if signal.temperature_c is not None:
        yield Gauge(part, end, "temperature", signal.temperature_c, signal.temperature_alarm_c, *which, peers)


def own_values(course: Sequence[Gauge]) -> list[float]:
    """Each reading's value. A BER is an average since the counters were cleared, and becomes that since the last."""
    values = []
    for last, now in zip((None, *course), course, strict=False):
        if now.bits and now.bit_errors is not None:
            errors, bits = now.bit_errors, now.bits
            if last and last.bits and last.bit_errors is not None and last.bits < bits and last.bit_errors <= errors:
                errors, bits = errors - last.bit_errors, bits - last.bits
            values.append(errors / bits)
        else:
            values.append(now.value)
    return values


class _Point(NamedTuple):
    day: float
    harm: float
    """On a scale on which wear is a rising line."""
    value: float


def _scaled(metric: Metric, value: float) -> float:
    return math.log10(max(value, NO_ERRORS)) if metric == "raw BER" else -value if metric == "light" else value


def _since_repair(readings: Sequence[Reading], standing: bool) -> list[_Point]:
    """Another piece starts a new series. So does a link that was down or cleared, unless it came back as it was."""
    course, points, piece = [gauge for _, gauge in readings], list[_Point](), ""
    for (time, now), last, value in zip(readings, (course[0], *course), own_values(course), strict=False):
        point = _Point(time.timestamp() / _DAY_S, _scaled(now.metric, value) - (now.peers or 0), value)
        trained = now.training != last.training or (now.bits or 0) < (last.bits or 0)
        gain = points[-1].harm - point.harm if trained else 0
        # A link that is wearing out also flaps, and coming back worse must not end its warning.
        jumped = (gain if standing else abs(gain)) > _JUMP.get(now.metric, 0)
        if jumped or (now.piece or piece) != (piece or now.piece) or (now.peers is None) != (last.peers is None):
            points = []
        piece = now.piece or piece
        points.append(point)
    return points


def _date(day: float) -> date:
    return datetime.fromtimestamp(day * _DAY_S, UTC).date()


def forecast(readings: Sequence[Reading], *, standing: bool = False) -> Forecast | None:
    """Of one series, oldest first. A `standing` warning is kept on less evidence, so that it does not come and go."""
    now, of_rows = readings[-1][1], readings[-1][1].metric in _NIGHTS_WITH_ROWS
    if now.value < 2 if of_rows else now.limit is None:
        return None
    points = _since_repair(readings, standing)
    if not (found := _rows(now, points) if of_rows else _drift(now, points, standing)):
        return None
    evidence, days = found
    return Forecast(
        part=now.part,
        end=now.end,
        metric=now.metric,
        limit=now.limit,
        due=None if days is None else _date(points[-1].day + days),
        points=tuple((_date(point.day), float(f"{point.value:.3g}")) for point in evidence),
    )


_Outlook = tuple[Sequence[_Point], float | None]
"""The evidence, and the days that are left."""


def _rows(now: Gauge, points: Sequence[_Point]) -> _Outlook | None:
    rises = [(before, after) for before, after in pairwise(points) if after.value > before.value]
    if len(rises) < _NIGHTS_WITH_ROWS[now.metric]:
        return None
    first, last = rises[0][0], points[-1]
    left = (now.limit or 0) - last.value
    days = left * (last.day - first.day) / (last.value - first.value) if left > 0 and last.value > first.value else None
    return [first, *(after for _, after in rises[-3:])], days


def _drift(now: Gauge, points: Sequence[_Point], standing: bool) -> _Outlook | None:
    latest, ease = points[-_PAST_FOR:], 2 if standing else 1
    rooms = [_scaled(now.metric, now.limit or 0) - _scaled(now.metric, point.value) for point in latest]
    if rooms[-1] <= 0 and (standing or (len(rooms) == _PAST_FOR and max(rooms) <= 0)):
        return latest, None
    harms, room = [point.harm for point in points], median(rooms)
    least = max(_LEAST[now.metric], room / _REACH) / ease
    if len(points) < 4 * min(_BLOCKS) or max(harms[-2:]) - min(harms) < 3 * least:
        return None
    if now.metric == "temperature" and now.peers is None:
        return None
    changes = [after - before for before, after in pairwise(harms)]
    usual = median(changes)
    # The standard deviation of a difference between two readings, which neither a trend nor a step adds to.
    noise = 1.48 * median(abs(change - usual) for change in changes)
    outlooks = []
    for size in (size for size in _BLOCKS if 4 * size <= len(points)):
        starts = range(len(points) - 4 * size, len(points), size)
        blocks = [_Point(*map(median, zip(*points[start : start + size], strict=True))) for start in starts]
        rises = [(after.harm - before.harm, after.day - before.day) for before, after in pairwise(blocks)]
        steady = min(rise for rise, _ in rises) > max(least, _CONFIDENCE * noise / math.sqrt(size) / ease)
        # It has been mended if the latest readings are back where they were.
        if steady and max(harms[-2:]) > blocks[-2].harm:
            outlooks.append((blocks, max(room / median(rise / days for rise, days in rises), 1)))
    soonest = min(outlooks, key=lambda each: each[1], default=None)
    return soonest if soonest and soonest[1] <= HORIZON_DAYS * ease else None


def forecasts(runs: Iterable[tuple[datetime, Iterable[Gauge]]], standing: Collection[Series] = ()) -> list[Forecast]:
    """From runs at different times, oldest first. The most urgent come first."""
    courses = grouped((gauge.series, (time, gauge)) for time, own in runs for gauge in own)
    # An end that has been read since, and no longer gave this figure, has other hardware.
    read = {series[:2]: own[-1][0] for series, own in sorted(courses.items(), key=lambda item: item[1][-1][0])}
    found = (forecast(own, standing=key in standing) for key, own in courses.items() if own[-1][0] == read[key[:2]])
    return sorted(filter(None, found), key=lambda each: (each.limit is None, each.due or date.min, each.series))


_CABLE = "Clean and reseat the cable at both ends while its nodes are idle. If it goes on, replace it."
_REMEDIES: dict[Metric, str] = {
    "raw BER": _CABLE,
    "light": _CABLE,
    "temperature": "Check the airflow over that cage. If it goes on, replace the transceiver.",
    "corrected rows": "Run `dcgmi diag -r 3` on it while its node is idle, and have a spare ready.",
    "uncorrected rows": "Run NVIDIA's field diagnostic on it, which decides on a return, and have a spare ready.",
}
_ARRIVED = (causes.DIRTY_OPTIC_BER, causes.MODULE_OVERHEAT, causes.LINK_DOWN, causes.ROW_REMAP_FAILED)


def findings(record: Record, others: Iterable[Finding]) -> Iterator[Finding]:
    """One for each cable or GPU, but for one that already has the fault that was coming."""
    faulty = {part for finding in others if finding.cause in _ARRIVED for part in finding.parts}
    for parts, own in grouped((each.cable or (each.part,), each) for each in record.forecasts or ()).items():
        if faulty.isdisjoint(parts):
            first = {each.metric: each for each in reversed(own)}
            shown = [each for each in own if each is first[each.metric]]
            yield Finding(
                cause=causes.GPU_MEMORY_DEGRADING if own[0].of_gpu else causes.CABLE_DEGRADING,
                status="warn",
                parts=parts,
                summary=" ".join(map(str, shown)),
                next=f"{_REMEDIES[own[0].metric]} `railcheck history {own[0].part}` has its readings.",
            )
