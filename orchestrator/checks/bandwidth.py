"""One round of ib_write_bw, for the checks that measure bandwidth."""

import functools
from collections.abc import Sequence

from pydantic import Field

from orchestrator.checks import gpu_readiness, limits, repeats, schedule, write_runs
from orchestrator.checks.base import Check, Context, Path, Requires
from orchestrator.checks.write_runs import BANDWIDTH_TOOL as TOOL
from orchestrator.checks.write_runs import Memory as Memory
from orchestrator.checks.write_runs import Writes
from orchestrator.record.results import Limit, Result
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.playbook import LimitShape

# What one run costs beyond its traffic: connecting, and on a GPU making a context and registering its memory.
_SET_UP_S: dict[Memory, float] = {"host": 2, "gpu": 5}


class Bandwidth(Check):
    """RDMA writes on every path, one rail at a time unless a subclass says otherwise."""

    limit_shape = LimitShape("min", "Gb/s")

    seconds: int = Field(4, ge=1, le=3600, description="How long each path is loaded. The middle half is measured.")
    size_bytes: int = Field(65536, ge=1, le=2**30, description="The size of each write.")
    queue_pairs: int = Field(4, ge=1, le=256, description="One alone cannot always fill a fast link.")

    def buffer(self) -> Memory:
        return "host"

    def side_by_side(self) -> bool:
        return False

    def requires(self, fabric: Fabric) -> Requires:
        on_gpu = self.buffer() == "gpu"
        own = ("nvidia-smi", *gpu_readiness.on_host(fabric, TOOL)) if on_gpu else (TOOL,)
        return Requires(tools=("ip", "ethtool", "ping", "taskset", *own), locked_memory=True, gpu_perftest=on_gpu)

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        return limits.known(bandwidth=self.path_limit(fabric))

    def path_limit(self, fabric: Fabric) -> Limit | None:
        return limits.of_line_rate(fabric, self.name, "rail")

    def estimate_s(self, fabric: Fabric) -> float:
        return schedule.count(fabric, side_by_side=self.side_by_side()) * (self.seconds + _SET_UP_S[self.buffer()])

    async def run(self, context: Context) -> None:
        rounds = schedule.rounds(context, "bandwidth", side_by_side=self.side_by_side())
        slow = await self._slow_paths(context, rounds)
        # One path by itself would not be under the load in which it was slow.
        if not self.side_by_side():
            await self._slow_paths(context, schedule.cross_checks(slow, [path for paths in rounds for path in paths]))

    async def _slow_paths(self, context: Context, rounds: Sequence[schedule.Round]) -> list[Path]:
        """Measure and report these rounds, and give the paths that missed the limit."""
        slow = []
        for paths in rounds:
            results = await repeats.measure(
                context, functools.partial(self.take, context, paths), (p.name for p in paths)
            )
            names = {result.subject for result in results if result.status == "fail" and result.value is not None}
            slow += [path for path in paths if path.name in names]
        return slow

    async def take(self, context: Context, paths: Sequence[Path]) -> list[Result]:
        fabric, writes = context.fabric, Writes(self.seconds, self.size_bytes, self.queue_pairs, self.buffer())
        what = "GPUDirect bandwidth" if writes.memory == "gpu" else "Write bandwidth"
        what += " under full load" if self.side_by_side() else ""
        return [
            result if result.problem else limits.judge_path(fabric, path, result, self.path_limit(fabric), what)
            for path, result in zip(paths, await write_runs.bandwidth(context.nodes, paths, writes), strict=True)
        ]
