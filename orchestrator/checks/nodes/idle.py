import asyncio
from contextlib import suppress

from pydantic import Field

from orchestrator.checks.base import Check, Requires, passed
from orchestrator.probes import counters, gpus, host, rdma
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import RunState, Session
from orchestrator.record import causes
from orchestrator.record.results import Problem, Result, amount, fault
from orchestrator.spec.fabric import Fabric
from orchestrator.topology.model import Node, Port

_WATCH_S, _GLANCE_S = 2, 1
_Reading = dict[Port, counters.Counters | Obstacle]
_HEAD_START = RunState(dict[str, tuple[_Reading, float]])
"""By node, its counters early in the run, and the time by which they had been read."""


def judge_traffic(node: str, rates_gbps: dict[Port, float], most_gbps: float) -> Result:
    busy = [f"{port.device} carries {amount(rate, 'Gb/s')}" for port, rate in rates_gbps.items() if rate > most_gbps]
    if not busy:
        return passed("idle", "nobody is using it")
    summary = f"{node} is in use, and was left alone: {', '.join(busy)}."
    remedy = (
        "Run again when that job has ended. If such traffic is usual, raise `max_traffic_gbps` of `idle` under "
        "`settings` in the inventory."
    )
    return Result.of("idle", fault(causes.NODE_BUSY, (node,), summary, remedy, "blocked"))


class Idle(Check):
    """No process is on a node's GPUs and no traffic on its rails. Steps that need this leave a busy node alone.

    Without it, a run takes a shorter look before it changes or loads a node.
    """

    name = "idle"
    uses_rails = False

    max_traffic_gbps: float = Field(1, gt=0, description="A rail that carries more than this is in use.")
    excuse_days: float = Field(
        7,
        ge=0,
        le=365,
        description="An unattended run may pass without a busy node that passed this recently. 0 excuses none.",
    )

    def requires(self, fabric: Fabric) -> Requires:
        ethernet = fabric.subnets and not fabric.infiniband
        return Requires(tools=(*(["nvidia-smi"] if fabric.gpus.count else []), *(["ethtool"] if ethernet else [])))

    def estimate_s(self, fabric: Fabric) -> float:
        return _WATCH_S

    async def collect(self, session: Session, node: Node) -> dict[Port, float]:
        if session.fabric.gpus.count:
            await gpus.idle(session, node.name)
        return await _rates_gbps(session, node, _WATCH_S) if node.ports else {}

    def judge(self, fabric: Fabric, node: Node, rates_gbps: dict[Port, float]) -> list[Result]:
        return [judge_traffic(node.name, rates_gbps, self.max_traffic_gbps)]


async def in_use(
    session: Session, node: Node, check: Idle | None = None, *, watch_rails: bool = True
) -> Problem | None:
    """For whatever is about to change or load a node. Raises an obstacle if its GPUs cannot be asked."""

    jobs = await attempt(gpus.unused(session, node.name)) if session.fabric.gpus.count else None
    if isinstance(jobs, Obstacle) and jobs.problem.cause == causes.GPU_BUSY:
        return jobs.problem
    check = check or Idle.model_validate(session.fabric.settings.get(Idle.name, {}))
    rates = await attempt(_glance_gbps(session, node, check.max_traffic_gbps)) if watch_rails and node.ports else {}
    traffic = None if isinstance(rates, Obstacle) else judge_traffic(node.name, rates, check.max_traffic_gbps).problem
    if not traffic and isinstance(jobs, Obstacle):
        raise jobs
    return traffic


async def start_watching(session: Session, node: Node) -> None:
    """Ahead of `in_use`, which then need not wait where the rails have been quiet ever since."""
    if node.ports and not isinstance(reading := await attempt(_read(session, node)), Obstacle):
        _HEAD_START.of(session.nodes)[node.name] = reading, asyncio.get_running_loop().time()


async def _glance_gbps(session: Session, node: Node, most_gbps: float) -> dict[Port, float]:
    """All that has moved since the head start is charged to one glance, so that no burst is averaged away."""
    if not (early := _HEAD_START.of(session.nodes).pop(node.name, None)):
        return await _rates_gbps(session, node, _GLANCE_S)
    await asyncio.sleep(early[1] + _GLANCE_S - asyncio.get_running_loop().time())
    now = await _read(session, node)
    with suppress(Obstacle):
        if now.keys() == early[0].keys():
            rates = _between(node, early[0], now, _GLANCE_S)
            if all(0 <= rate <= most_gbps for rate in rates.values()):
                return rates
    return await _rates_gbps(session, node, _GLANCE_S, now)


async def _read(session: Session, node: Node) -> _Reading:
    # A port that is not there carries nothing, and is for the link check to report.
    ports = node.ports if session.fabric.infiniband else tuple(await rdma.netdevs(session, node.name))
    found = await counters.traffic(session, node.name, ports) if ports else {}
    return {port: found[port] for port in ports}


async def _rates_gbps(
    session: Session, node: Node, watch_s: float, before: _Reading | None = None
) -> dict[Port, float]:
    if not (before := before or await _read(session, node)):
        return {}
    began_s = (clock := asyncio.get_running_loop().time)()
    await asyncio.sleep(watch_s)
    after = await counters.traffic(session, node.name, tuple(before))
    return _between(node, before, after, max(watch_s, int(clock() - began_s)))  # A stall makes it longer.


def _between(node: Node, before: _Reading, after: _Reading, watch_s: float) -> dict[Port, float]:
    moved = {port: count for port in before if (count := _moved_bytes(before[port], after[port])) is not None}
    if not moved:
        raise host.unreadable(node.name, "The ports' byte counters")
    return {port: count * 8 / watch_s / 1e9 for port, count in moved.items()}


def _moved_bytes(before: counters.Counters | Obstacle, after: counters.Counters | Obstacle) -> int | None:
    if isinstance(before, Obstacle):
        raise before
    if isinstance(after, Obstacle):
        raise after
    counts = (counters.bytes_moved(before, after, direction) for direction in ("sent", "received"))
    return max((count for count in counts if count is not None), default=None)
