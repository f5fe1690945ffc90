"""The few figures that a fabric was bought for, which every view leads with."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from orchestrator.record.figures import Figure, figures
from orchestrator.record.results import Result, Status, is_benchmark, severity
from orchestrator.record.run import Record, StepRecord

_OWN_CHOICE = "All-reduce as jobs run it"
"""It may use NVLink or SHARP and exceed line rate, so it never stands for the ring that proves the rails."""
_HEADLINES = {
    "RDMA write, a rail": (("gpudirect-bw", "bandwidth"), ("write-bw", "bandwidth")),
    "All rails of a node": (("all-rails", "total"),),
    "All links at once, a rail": (("load", "bandwidth"),),
    "Write latency": (("write-lat", "latency"),),
    "GPU to GPU": (("nvbandwidth", "device_to_device"),),
    "NCCL all-reduce": (("nccl", "all_reduce"),),
    "NCCL all-to-all": (("nccl", "alltoall"),),
    _OWN_CHOICE: (("nccl", "all_reduce"),),
    "GPU compute": (("gpu-diag", "throughput"),),
}
"""Each is the first of its checks and metrics that was measured, unless a later one did worse."""


def headlines(figures: Sequence[Figure]) -> dict[str, Figure]:
    """By title. Of several with the same metric, it is the widest job, the largest message and the worst hop."""
    found = {}
    for title, choices in _HEADLINES.items():
        eligible = [each for each in figures if ("algorithm" in each.parameters) == (title == _OWN_CHOICE)]
        measured = ([each for each in eligible if (each.check, each.metric) == choice] for choice in choices)
        if leading := [min(alike, key=_rank) for alike in measured if alike]:
            found[title] = min(leading, key=lambda figure: severity(figure.status))
    return found


def exact_title(title: str, figure: Figure) -> str:
    """Where the rails are blocked, the widest collective is one that never left its node."""
    if figure.parameters.get("nodes") == 1:
        return f"{title}, 1 node"
    return title.replace(", a rail", ", a plane") if figure.of_planes else title


State = Status | Literal["partial"]
"""A figure's status, or `partial` where it passed and its step has left some parts unmeasured."""


class Headline(NamedTuple):
    title: str
    state: State = "blocked"
    figure: Figure | None = None
    step: int | None = None

    @property
    def worst(self) -> float:
        assert self.figure, "only what was measured has a value"
        return self.figure.high if self.figure.unit == "us" else self.figure.low


def left_out(result: Result) -> bool:
    """It is skipped, though the fabric has what it would have measured."""
    return result.status == "skipped" and bool(result.declined or result.untested or result.in_use)


def measured(record: Record) -> dict[str, Headline]:
    """One run's, by the titles of `headlines`."""
    found = {}
    for title, figure in headlines(figures(record, retested=True)).items():
        alike = (step for step in record.steps if step.check == figure.check)
        steps = [step for step in alike if any(result.parameters == figure.parameters for result in step.results)]
        valueless = (result for step in steps for result in step.results if result.value is None)
        gaps = any(result.status in ("fail", "error", "blocked") or left_out(result) for result in valueless)
        state: State = "partial" if gaps and figure.status == "pass" else figure.status
        found[title] = Headline(exact_title(title, figure), state, figure, steps[0].number)
    return found


def unmeasured(record: Record, found: Collection[str]) -> list[str]:
    """The titles that the run set out to measure and has no figure for."""
    tried = {
        (step.check, metric, step.settings.get("algorithm") == "auto")
        for step in record.steps
        if step.status in ("fail", "error", "blocked")
        for metric in _attempted(step)
    }
    return [
        title
        for title, choices in _HEADLINES.items()
        if title not in found
        and any((check, name, title == _OWN_CHOICE) in tried for check, metric in choices for name in (metric, None))
    ]


def _attempted(step: StepRecord) -> Sequence[str | None]:
    """Its metrics. None stands for all, where it got as far as none."""
    if collectives := step.settings.get("collectives"):
        return list(collectives)
    return [result.metric for result in step.results] if any(map(is_benchmark, step.results)) else [None]


def _rank(figure: Figure) -> tuple[float, ...]:
    nodes, size_bytes = (int(figure.parameters.get(name, 0)) for name in ("nodes", "size_bytes"))
    return -nodes, severity(figure.status), -size_bytes, -figure.high if figure.unit == "us" else figure.low
