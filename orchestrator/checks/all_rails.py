from collections import defaultdict
from collections.abc import Sequence

from pydantic import Field

from orchestrator.checks import limits
from orchestrator.checks.bandwidth import Bandwidth, Memory
from orchestrator.checks.base import Context, Group, Path, about
from orchestrator.checks.gpudirect_bw import no_gpudirect
from orchestrator.record.results import Limit, Result, amount
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.playbook import LimitShape


class AllRails(Bandwidth):
    """ib_write_bw on every rail at once, judged per rail and in sum. It finds what the rails of a node share."""

    name = "all-rails"
    limit_shape = LimitShape("min", "Gb/s", metrics=("rail", "total"))

    memory: Memory = Field("gpu", description="Where the buffers are. Host memory can seldom feed every rail.")

    def buffer(self) -> Memory:
        return self.memory

    def side_by_side(self) -> bool:
        return True

    def absent(self, fabric: Fabric) -> str | None:
        return super().absent(fabric) or (no_gpudirect(fabric) if self.memory == "gpu" else None)

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        return super().limits(fabric) | limits.known(total=self._total_limit(fabric))

    def _total_limit(self, fabric: Fabric) -> Limit | None:
        rails = len(fabric.subnets)
        of = f"{rails} x {amount(fabric.speed_gbps, 'Gb/s')}"
        return limits.derive(fabric, self.name, "total", rails * fabric.speed_gbps, of)

    async def take(self, context: Context, paths: Sequence[Path]) -> list[Result]:
        results = await super().take(context, paths)
        by_sender: dict[str, list[Result]] = defaultdict(list)
        for path, result in zip(paths, results, strict=True):
            by_sender[path.source.node].append(result)
        return [*results, *(self._total(context.fabric, *sender) for sender in by_sender.items())]

    def _total(self, fabric: Fabric, node: str, rails: Sequence[Result]) -> Result:
        subject = Group(node, tuple(part for rail in rails for part in rail.parts))
        values = [rail.value for rail in rails if rail.value is not None]
        if len(values) < len(fabric.subnets):
            return about(subject, Result(metric="total", status="blocked", reason="not every rail was measured"))
        measured = Result(
            metric="total",
            status="pass",
            value=round(sum(values), 6),
            unit="Gb/s",
            parameters=rails[0].parameters,
            evidence=tuple(evidence for rail in rails for evidence in rail.evidence),
        )
        # Where one rail is slow, the sum only repeats it, and should name that rail's parts alone.
        slow = [rail.problem for rail in rails if rail.problem]
        parts = [part for problem in slow for part in problem.parts] or subject.parts
        remedy = slow[0].next if slow else "Each rail passes alone, so look at what they share: PCIe links and memory."
        what = f"The sum of the rails sending from {node} is"
        return about(subject, limits.judge(measured, self._total_limit(fabric), parts, what, remedy))
