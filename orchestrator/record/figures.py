"""A run's benchmarks in brief: the range of each kind of measurement, beside its limit."""

from statistics import median

from orchestrator.frozen import Frozen
from orchestrator.lists import grouped
from orchestrator.record.results import Limit, Result, Status, is_benchmark, parameters_text, worst
from orchestrator.record.run import Record
from orchestrator.topology.parts import Part


class Figure(Frozen):
    """The results of one check and metric that were taken with the same parameters."""

    check: str
    metric: str
    parameters: dict[str, str | int]
    unit: str | None
    count: int
    low: float
    median: float
    high: float
    status: Status
    """The worst of them."""
    limit: Limit | None
    """That of the result with that status."""
    of_planes: bool = False
    """Each is of a path between planes or halves, and so a share of its rail's figure."""


def figures(record: Record, *, retested: bool = False) -> list[Figure]:
    """In the order of the run. `retested` adds the paths whose retest left them with no parameters to compare by."""
    measured = (
        (step.check, result)
        for step, result in record.results()
        if is_benchmark(result) or (retested and result.is_path and result.value is not None)
    )
    alike = grouped(((check, result.metric, parameters_text(result)), result) for check, result in measured)
    return [_figure(check, results) for (check, _, _), results in alike.items()]


def _figure(check: str, results: list[Result]) -> Figure:
    values = [result.value for result in results if result.value is not None]
    status = worst(result.status for result in results)
    return Figure(
        check=check,
        metric=results[0].metric,
        parameters=results[0].parameters,
        unit=results[0].unit,
        count=len(values),
        low=min(values),
        median=median(values),
        high=max(values),
        status=status,
        limit=next(result.limit for result in results if result.status == status),
        of_planes=results[0].is_path and Part(results[0].parts[0]).kind == "plane",
    )
