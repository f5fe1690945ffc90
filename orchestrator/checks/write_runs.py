"""One round of perftest. Each path gets a valid figure that is yet to be judged, or the reason why it has none."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.checks import gpu_readiness
from orchestrator.checks.base import Path, about, guarded
from orchestrator.checks.perftest_validity import valid_row
from orchestrator.probes import perftest
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Nodes, Session
from orchestrator.record.results import Result
from parsers.perftest import parse_bandwidth, parse_latency

BANDWIDTH_TOOL, LATENCY_TOOL = "ib_write_bw", "ib_write_lat"
Memory = Literal["host", "gpu"]
# A round trip that takes longer than this is a hang.
_SLOWEST_ROUND_TRIP_S = 0.01


@dataclass(frozen=True)
class Writes:
    seconds: int
    size_bytes: int
    queue_pairs: int
    memory: Memory


async def bandwidth(nodes: Nodes, paths: Sequence[Path], writes: Writes) -> list[Result]:
    """All the paths at once. A port may send on one and receive on several."""
    sessions = [nodes.session() for _ in paths]
    jobs = await asyncio.gather(*(attempt(_job(*each, writes)) for each in zip(sessions, paths, strict=True)))
    runs = iter(await perftest.run([job for job in jobs if not isinstance(job, Obstacle)]))
    outcomes = [job if isinstance(job, Obstacle) else next(runs) for job in jobs]
    results = await asyncio.gather(*(guarded("bandwidth", _bandwidth(outcome, writes)) for outcome in outcomes))
    return list(map(about, paths, results, sessions))


async def _job(session: Session, path: Path, writes: Writes) -> perftest.Job:
    options = ("-s", str(writes.size_bytes), "-q", str(writes.queue_pairs), "-D", str(writes.seconds), "--report_gbits")
    ends = (path.source, path.target) if writes.memory == "gpu" else ()
    memory = await asyncio.gather(*(gpu_readiness.perftest_options(session, port) for port in ends))
    return perftest.Job(session, BANDWIDTH_TOOL, path.source, path.target, options, writes.seconds, *memory)


async def _bandwidth(run: perftest.Run | Obstacle, writes: Writes) -> Result:
    if isinstance(run, Obstacle):
        raise run
    row = await valid_row(run, parse_bandwidth, writes.size_bytes)
    return Result(metric="bandwidth", status="pass", value=row.average_gbps, unit="Gb/s", parameters=vars(writes))


async def latency(nodes: Nodes, paths: Sequence[Path], size_bytes: int, iterations: int) -> list[Result]:
    options = ("-s", str(size_bytes), "-n", str(iterations))
    seconds = iterations * _SLOWEST_ROUND_TRIP_S
    jobs = [perftest.Job(nodes.session(), LATENCY_TOOL, p.source, p.target, options, seconds) for p in paths]
    results = await asyncio.gather(*(guarded("latency", _latency(run, size_bytes)) for run in await perftest.run(jobs)))
    return list(map(about, paths, results, (job.session for job in jobs)))


async def _latency(run: perftest.Run | Obstacle, size_bytes: int) -> Result:
    if isinstance(run, Obstacle):
        raise run
    row = await valid_row(run, parse_latency, size_bytes)
    if not row.average_us:
        raise run.server.unreadable("its client shows no average latency", LATENCY_TOOL)
    return Result(
        metric="latency",
        status="pass",
        value=row.average_us,
        unit="us",
        reason=f"99th percentile {row.p99_us:g} us" if row.p99_us else "",
        parameters={"memory": "host", "size_bytes": size_bytes},
    )
