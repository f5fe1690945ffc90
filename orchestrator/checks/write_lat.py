import asyncio
import functools
from collections.abc import Sequence

from pydantic import Field

from orchestrator.checks import limits, repeats, schedule
from orchestrator.checks.base import Check, Context, Path, Requires, about, guarded
from orchestrator.checks.perftest_validity import valid_row
from orchestrator.probes import perftest
from orchestrator.probes.answers import Obstacle
from orchestrator.record.results import Limit, Result
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.playbook import LimitShape
from parsers.perftest import parse_latency

_TOOL = "ib_write_lat"
# A round trip that takes longer than this is a hang.
_SLOWEST_ROUND_TRIP_S = 0.01


class WriteLatency(Check):
    """ib_write_lat from host memory, on each rail and in each direction. The average one-way time is judged."""

    name = "write-lat"
    limit_shape = LimitShape("max", "us", shares=False)

    size_bytes: int = Field(8, ge=1, le=2**23, description="The size of each write.")
    iterations: int = Field(1000, ge=5, le=1_000_000, description="Round trips per path.")

    def requires(self, fabric: Fabric) -> Requires:
        return Requires(tools=("ip", "ethtool", "ping", "taskset", _TOOL), locked_memory=True)

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        return limits.known(latency=limits.derive(fabric, self.name, "latency"))

    def estimate_s(self, fabric: Fabric) -> float:
        return 2 * schedule.count(fabric, side_by_side=False)

    async def run(self, context: Context) -> None:
        for paths in schedule.rounds(context, "latency", side_by_side=False):
            await repeats.measure(context, functools.partial(self._take, context, paths), (p.name for p in paths))

    async def _take(self, context: Context, paths: Sequence[Path]) -> list[Result]:
        options = ("-s", str(self.size_bytes), "-n", str(self.iterations))
        seconds = self.iterations * _SLOWEST_ROUND_TRIP_S
        jobs = [perftest.Job(context.nodes.session(), _TOOL, p.source, p.target, options, seconds) for p in paths]
        results = await asyncio.gather(*(guarded("latency", self._judge(run)) for run in await perftest.run(jobs)))
        return list(map(about, paths, results, (job.session for job in jobs)))

    async def _judge(self, run: perftest.Run | Obstacle) -> Result:
        if isinstance(run, Obstacle):
            raise run
        row = await valid_row(run, parse_latency, self.size_bytes)
        if not row.average_us:
            raise run.server.unreadable("its client shows no average latency", _TOOL)
        measured = Result(
            metric="latency",
            status="pass",
            value=row.average_us,
            unit="us",
            reason=f"99th percentile {row.p99_us:g} us" if row.p99_us else "",
            parameters={"memory": "host", "size_bytes": self.size_bytes},
        )
        fabric, path = run.job.session.fabric, Path(run.job.source, run.job.target)
        return limits.judge_path(fabric, path, measured, self.limits(fabric).get("latency"), "Write latency")
