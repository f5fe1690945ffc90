"""The rates of one round in a few numbers, for whoever watches a run. No verdict rests on them."""

from collections.abc import Iterable
from statistics import median

from orchestrator.frozen import Frozen
from orchestrator.record.results import Result


class Throughput(Frozen):
    """As first measured: a retest may yet decide otherwise."""

    metric: str
    unit: str
    count: int
    """The paths, jobs or GPUs that gave a figure."""
    low: float
    median: float
    high: float
    total: float | None
    """Of RDMA flows, which ran at the same time."""
    slowest: str
    floor: float | None
    ideal: float | None
    """The slowest one's limit, and what perfect hardware could give it."""


def throughput(results: Iterable[Result]) -> Throughput | None:
    """Of the first metric, since the others may be its sums. None where no rate was measured."""
    rates = [result for result in results if result.value is not None and result.unit in ("Gb/s", "GB/s")]
    if not rates:
        return None
    alike = [result for result in rates if result.metric == rates[0].metric]
    values = [result.value or 0 for result in alike]
    slowest = alike[values.index(min(values))]
    return Throughput(
        metric=slowest.metric,
        unit=slowest.unit or "",
        count=len(values),
        low=min(values),
        median=round(median(values), 6),
        high=max(values),
        total=round(sum(values), 6) if slowest.unit == "Gb/s" else None,
        slowest=slowest.subject,
        floor=slowest.limit.min if slowest.limit else None,
        ideal=slowest.limit.reference if slowest.limit else None,
    )
