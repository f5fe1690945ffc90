"""Places a result's curve, and its floor, in a chart whose axes each run from 0 to 1."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.record.results import Result, amount
from orchestrator.views.picking import in_turn
from orchestrator.views.reports.outcomes import worst_first

_SIZE_LABELS = 4


@dataclass(frozen=True)
class Chart:
    result: Result
    points: list[tuple[float, float]]
    sizes: list[tuple[float, str]]
    levels: list[tuple[float, str]]
    floor: float | None


def size(count_bytes: int) -> str:
    power = min(max(count_bytes.bit_length() - 1, 0) // 10, 3)
    return amount(count_bytes / 1024**power, ("B", "KiB", "MiB", "GiB")[power])


def most_telling(results: Iterable[Result]) -> list[Result]:
    """Those with a curve: the worst first, and then each collective at each size of group, the largest first."""
    curved = sorted((result for result in results if result.curve), key=lambda result: -len(result.parts))
    return worst_first(in_turn(curved, lambda result: (result.status, result.metric, len(result.parts))))


def chart(result: Result) -> Chart:
    """Sizes are on a logarithmic axis, and values on one that starts at zero."""
    curve = sorted(result.curve)
    floor = result.limit.min if result.limit else None
    highest = max(floor or 0, *(value for _, value in curve)) or 1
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
        sizes=[(xs[index], size(curve[index][0])) for index in labelled],
        levels=[(index / ticks, amount(tick * index, None)) for index in range(ticks + 1)],
        floor=None if floor is None else floor / top,
    )
