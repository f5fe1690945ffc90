"""One round of ib_write_bw, for the checks that measure bandwidth."""

import asyncio
import functools
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from orchestrator.checks import gpu_readiness, limits, repeats, schedule
from orchestrator.checks.base import Check, Context, Path, Requires, about, guarded
from orchestrator.checks.perftest_validity import valid_row
from orchestrator.probes import perftest
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.nodes import Session
from orchestrator.record.results import Limit, Result
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.playbook import LimitShape
from parsers.perftest import parse_bandwidth

TOOL = "ib_write_bw"
Memory = Literal["host", "gpu"]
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
        sessions = [context.nodes.session() for _ in paths]
        jobs = await asyncio.gather(*map(attempt, map(self._job, sessions, paths)))
        runs = iter(await perftest.run([job for job in jobs if not isinstance(job, Obstacle)]))
        outcomes = [job if isinstance(job, Obstacle) else next(runs) for job in jobs]
        results = await asyncio.gather(*(guarded("bandwidth", self._judge(outcome)) for outcome in outcomes))
        return list(map(about, paths, results, sessions))

    async def _job(self, session: Session, path: Path) -> perftest.Job:
        options = ("-s", str(self.size_bytes), "-q", str(self.queue_pairs), "-D", str(self.seconds), "--report_gbits")
        ends = (path.source, path.target) if self.buffer() == "gpu" else ()
        memory = await asyncio.gather(*(gpu_readiness.perftest_options(session, port) for port in ends))
        return perftest.Job(session, TOOL, path.source, path.target, options, self.seconds, *memory)

    async def _judge(self, run: perftest.Run | Obstacle) -> Result:
        if isinstance(run, Obstacle):
            raise run
        row = await valid_row(run, parse_bandwidth, self.size_bytes)
        fabric, memory = run.job.session.fabric, self.buffer()
        measured = Result(
            metric="bandwidth",
            status="pass",
            value=row.average_gbps,
            unit="Gb/s",
            parameters={
                "memory": memory,
                "size_bytes": self.size_bytes,
                "queue_pairs": self.queue_pairs,
                "seconds": self.seconds,
            },
        )
        what = "GPUDirect bandwidth" if memory == "gpu" else "Write bandwidth"
        what += " under full load" if self.side_by_side() else ""
        return limits.judge_path(fabric, Path(run.job.source, run.job.target), measured, self.path_limit(fabric), what)
