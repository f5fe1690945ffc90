"""The few figures that a fabric was bought for, which every view leads with."""

from collections.abc import Sequence

from orchestrator.record.figures import Figure
from orchestrator.record.results import severity

_HEADLINES = {
    "RDMA write, a rail": (("gpudirect-bw", "bandwidth"), ("write-bw", "bandwidth")),
    "All rails of a node": (("all-rails", "total"),),
    "All links at once, a rail": (("load", "bandwidth"),),
    "Write latency": (("write-lat", "latency"),),
    "GPU to GPU": (("nvbandwidth", "device_to_device"),),
    "NCCL all-reduce": (("nccl", "all_reduce"),),
    "NCCL all-to-all": (("nccl", "alltoall"),),
}
"""Each is the first of its checks and metrics that was measured."""


def headlines(figures: Sequence[Figure]) -> dict[str, Figure]:
    """By title. Of several with the same metric, it is the widest job, the largest message and the worst hop."""
    found = {}
    for title, choices in _HEADLINES.items():
        measured = ([each for each in figures if (each.check, each.metric) == choice] for choice in choices)
        if alike := next(filter(None, measured), None):
            found[title] = min(alike, key=_rank)
    return found


def _rank(figure: Figure) -> tuple[float, ...]:
    nodes, size_bytes = (int(figure.parameters.get(name, 0)) for name in ("nodes", "size_bytes"))
    return -nodes, severity(figure.status), -size_bytes, -figure.high if figure.unit == "us" else figure.low
