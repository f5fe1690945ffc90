import functools
from collections.abc import Sequence

from pydantic import Field

from orchestrator.checks import limits, repeats, schedule, write_runs
from orchestrator.checks.base import Check, Context, Path, Requires
from orchestrator.record.results import Limit, Result
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.playbook import LimitShape


class WriteLatency(Check):
    """ib_write_lat from host memory, on each rail and in each direction. The average one-way time is judged."""

    name = "write-lat"
    limit_shape = LimitShape("max", "us", shares=False)

    size_bytes: int = Field(8, ge=1, le=2**23, description="The size of each write.")
    iterations: int = Field(1000, ge=5, le=1_000_000, description="Round trips per path.")

    def requires(self, fabric: Fabric) -> Requires:
        return Requires(tools=("ip", "ethtool", "ping", "taskset", write_runs.LATENCY_TOOL), locked_memory=True)

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        return limits.known(latency=limits.derive(fabric, self.name, "latency"))

    def estimate_s(self, fabric: Fabric) -> float:
        return 2 * schedule.count(fabric, side_by_side=False)

    async def run(self, context: Context) -> None:
        for paths in schedule.rounds(context, "latency", side_by_side=False):
            await repeats.measure(context, functools.partial(self._take, context, paths), (p.name for p in paths))

    async def _take(self, context: Context, paths: Sequence[Path]) -> list[Result]:
        fabric, limit = context.fabric, self.limits(context.fabric).get("latency")
        results = await write_runs.latency(context.nodes, paths, self.size_bytes, self.iterations)
        return [
            result if result.problem else limits.judge_path(fabric, path, result, limit, "Write latency")
            for path, result in zip(paths, results, strict=True)
        ]
