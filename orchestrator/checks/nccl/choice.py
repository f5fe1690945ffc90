"""What NCCL chose when it was free to, and what can be said of the figure that it then gave."""

from orchestrator.probes.nccl import NcclRun
from orchestrator.record.causes import Cause
from orchestrator.record.results import Limit, Result, amount, fault

SLOW_CHOICE = Cause(
    "nccl-choice-slow", "The algorithm that NCCL picks is slower than a ring has to be.", fabric_wide=True
)
_IN_WORDS = {
    "RING": "a ring",
    "TREE": "a tree",
    "COLLNET_DIRECT": "in-network SHARP",
    "COLLNET_CHAIN": "in-network SHARP",
    "NVLS": "NVLink SHARP",
    "NVLS_TREE": "NVLink SHARP and a tree",
}


def in_words(algorithm: str | None, *, over_rails: bool, over_nvlink: bool) -> str:
    """The media are those between nodes. NVLS crosses the rails only by in-network SHARP (src/graph/tuning.cc)."""
    meaning = (
        "NVLink SHARP and in-network SHARP" if algorithm == "NVLS" and over_rails else _IN_WORDS.get(algorithm or "")
    )
    chose = f"NCCL chose {algorithm}" + (f" ({meaning})" if meaning else "") if algorithm else "NCCL logged no choice"
    media = [name for name, used in (("NVLink between nodes", over_nvlink), ("the rails", over_rails)) if used]
    return chose + (f", over {' and '.join(media)}" if media else "")


def described(result: Result, run: NcclRun, size_bytes: int) -> Result:
    """The algorithm at this size is a parameter, so that no baseline compares its figure with another's."""
    logs = list(run.said.values())
    algorithm = next((name for log in logs for size, name in log.algorithms if size == size_bytes), None)
    # Of many trays, each carries only a little of what leaves their domain.
    over_rails = sum(run.rdma_bytes.values()) > size_bytes
    reason = in_words(algorithm, over_rails=over_rails, over_nvlink=any(log.multi_node_nvlink for log in logs))
    return result.having(reason=reason, parameters=result.parameters | {"algorithm": algorithm or "unknown"})


def floor(of_ring: Limit | None) -> Limit | None:
    """Without the ring's ceiling and healthy figure, which mean nothing for another algorithm."""
    basis = "a ring's floor, of which a miss only warns"
    return of_ring and Limit(min=of_ring.min, basis=basis, source=of_ring.source, provisional=True)


def beside_the_ring(result: Result) -> Result:
    """Sound hardware can give a poor figure, so it blames no part."""
    result = result.having(limit=floor(result.limit))
    if result.value is None or not (result.limit and result.limit.min and result.limit.miss(result.value)):
        return result
    figures = f"{amount(result.value, result.unit)}. A ring has to give {amount(result.limit.min, result.unit)}"
    summary = f"Left to itself, {result.reason}, and its {result.metric} reached {figures}."
    remedy = "If the forced ring passed, no part is at fault. Try another NCCL release, or give jobs NCCL_ALGO=Ring."
    return result.showing(fault(SLOW_CHOICE, (), summary, remedy, "warn"))
