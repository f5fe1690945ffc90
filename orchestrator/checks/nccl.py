import asyncio
import functools
from collections.abc import Sequence
from typing import Literal, get_args

from pydantic import Field

from orchestrator.checks import gpu_readiness, limits, repeats
from orchestrator.checks.base import Check, Context, Group, Requires, about, tested, unblocked
from orchestrator.checks.nccl_limits import CHECK, SMALLEST_JUDGED_MIB, expected, large_size_busbw, network_limit
from orchestrator.checks.nccl_validity import valid_table
from orchestrator.probes import nccl
from orchestrator.probes.answers import Obstacle
from orchestrator.probes.gpus import Gpu
from orchestrator.probes.nccl import Member
from orchestrator.probes.nodes import Session
from orchestrator.record.results import Limit, Problem, Result, Suspect
from orchestrator.spec.fabric import Fabric, Node
from orchestrator.spec.playbook import LimitShape

Collective = Literal["all_reduce", "all_gather", "broadcast", "sendrecv", "alltoall"]
COLLECTIVES: tuple[Collective, ...] = get_args(Collective)
# nccl-tests holds three buffers of the largest size, and NCCL needs room of its own.
_FREE_PER_BUFFER = 5


class Nccl(Check):
    """nccl-tests on every GPU, over exactly the planned rails; without rails, inside each node.

    A figure counts only with the right ranks on the right hosts, no wrong values, RDMA rather than sockets, GPUDirect
    where the platform has it, and traffic on every rail that the job's shape can fill. The ring algorithm is forced,
    and the largest sizes are judged. A share is of the rails' ceiling, or of the GPUs' PCIe links where a run finds
    those narrower. Busy GPUs are reported and left alone.
    """

    name = CHECK
    limit_shape = LimitShape("min", "GB/s", metrics=COLLECTIVES)
    uses_rails = False
    uses_gpus = True

    collectives: tuple[Collective, ...] = Field(COLLECTIVES, min_length=1, description="Each is one launch.")
    max_mib: int = Field(
        2048, ge=SMALLEST_JUDGED_MIB, le=65536, description="The largest size; lowered where GPU memory is short."
    )
    iterations: int = Field(20, ge=1, le=1000, description="Timed iterations per size.")
    timeout_s: int = Field(300, ge=5, le=7200, description="How long one launch may take.")

    def absent(self, fabric: Fabric) -> str | None:
        alone = fabric.gpus.count == 1 and not _networked(fabric)
        return super().absent(fabric) or ("a single GPU has no peer" if alone else None)

    def requires(self, fabric: Fabric) -> Requires:
        tools = ("nvidia-smi", *gpu_readiness.on_host(fabric, *map(nccl.program, self.collectives)))
        networked = _networked(fabric)
        return Requires(tools=(*tools, *(("mpirun", "ip", "ethtool") if networked else ())), locked_memory=networked)

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        if not _networked(fabric):
            return limits.known(**{name: limits.derive(fabric, self.name, name) for name in self.collectives})
        shape = len(fabric.nodes), fabric.gpus.count
        return limits.known(**{name: network_limit(fabric, name, *shape) for name in self.collectives})

    def estimate_s(self, fabric: Fabric) -> float:
        return 30 * len(self.collectives)

    async def run(self, context: Context) -> None:
        fabric, metric = context.fabric, self.collectives[0]
        groups = {_group(node.name, [node]): node for node in fabric.nodes}
        free = [groups[group] for group in unblocked(context, metric, groups)]
        if not _networked(fabric):
            await asyncio.gather(*(self._job(context, _group(node.name, [node]), [node]) for node in free))
            return
        members = [m for m in await asyncio.gather(*(_ready(context, metric, node) for node in free)) if m]
        nodes = [member.node for member in members]
        group = _group("all", nodes)
        if len(nodes) == 1:
            context.report(about(group, Result(metric=metric, status="blocked", reason="no other node is ready")))
        elif nodes and (members := await self._job(context, group, nodes)):
            for member in members:
                context.note(member.node.name, {"hostname": member.full_hostname})
            context.proved({member.node.name: member.env for member in members})

    async def _job(self, context: Context, group: Group, nodes: Sequence[Node]) -> list[Member]:
        """Run every collective. If all passed, return the members as they were last run."""
        results: list[Result] = []
        last: list[Member] = []
        for collective in self.collectives:
            if broken := next((result for result in results if result.problem and result.value is None), None):
                # Each launch would run into the same thing, and a hang costs minutes.
                reason = f"{broken.metric} could not be measured"
                context.report(about(group, Result(metric=collective, status="blocked", reason=reason)))
                continue
            test = functools.partial(self._test, context, nodes, collective, last)
            take = functools.partial(tested, context, collective, group, test)
            # NCCL shows its version only when it runs, so a resumed run launches once before it carries the rest over.
            results += await repeats.measure(context, take, (collective, *group.parts), afresh=not results)
        return last if all(result.status in ("pass", "warn") for result in results) else []

    async def _test(
        self,
        context: Context,
        nodes: Sequence[Node],
        collective: str,
        last: list[Member],
        session: Session,
        group: Group,
    ) -> list[Result]:
        fabric, networked = context.fabric, len(nodes) > 1
        members = await asyncio.gather(*(nccl.member(session, node, networked=networked) for node in nodes))
        size_mib = self._size_mib(members)
        options = ("-b", "1M", "-e", f"{size_mib}M", "-f", "2", "-n", str(self.iterations), "-w", "5", "-c", "1")
        expect = await expected(session, members, collective)
        run = await nccl.run(session, members, collective, options, self.timeout_s)
        last[:] = run.members
        table = valid_table(fabric, run, collective, every_rail=expect.every_rail)
        value = large_size_busbw(table.rows)
        if value is None:
            raise run.answer.unreadable(
                f"it ran no size of {SMALLEST_JUDGED_MIB} MiB or more", nccl.program(collective)
            )
        for node in nodes:
            context.note(node.name, {"nccl": table.nccl_version} if table.nccl_version else {})
        measured = Result(
            metric=collective,
            status="pass",
            value=value,
            unit="GB/s",
            parameters={"size_bytes": table.rows[-1].size_bytes, "nodes": len(nodes), "ranks": len(table.devices)},
            curve=tuple((row.size_bytes, row.out_of_place.busbw_gbytes_s) for row in table.rows),
        )
        remedy = "If the bandwidth steps passed, the links are sound: try another NCCL release, and tune `nccl: {env}`."
        below = "gpudirect-bw" if networked else "nvbandwidth"
        suspects = [
            Suspect(cause="nccl-release-regression", parts=run.nodes, test=f"topology and {below} pass everywhere"),
            Suspect(cause="below-limit", parts=group.parts, test=f"topology or {below} fails on one part"),
        ]
        what = f"NCCL {collective} bus bandwidth is"
        return [limits.judge(measured, expect.limit, run.nodes, what, remedy, suspects)]

    def _size_mib(self, members: Sequence[Member]) -> int:
        """The largest power of two that every GPU has room for. A buffer that is too large can freeze a node."""
        tightest = min((gpu for member in members for gpu in member.gpus), key=_free_mib)
        room = min(self.max_mib, _free_mib(tightest) // _FREE_PER_BUFFER)
        if room < SMALLEST_JUDGED_MIB:
            summary = f"{tightest} has only {tightest.free_mib} MiB free, and was left alone."
            remedy = "Run again when its memory is free."
            raise Obstacle(
                Problem(status="blocked", cause="gpu-busy", parts=(tightest.name,), summary=summary, next=remedy)
            )
        return 1 << (room.bit_length() - 1)


def _networked(fabric: Fabric) -> bool:
    return len(fabric.nodes) > 1 and bool(fabric.subnets)


def _group(name: str, nodes: Sequence[Node]) -> Group:
    return Group(name, tuple(part for node in nodes for part in (node.name, *(port.name for port in node.ports))))


async def _ready(context: Context, metric: str, node: Node) -> Member | None:
    """A node that cannot take part is reported, and the job goes on without it."""
    session = context.nodes.session()
    try:
        return await nccl.member(session, node, networked=True)
    except Obstacle as obstacle:
        context.report(about(node, Result.of(metric, obstacle.problem), session))
        return None


def _free_mib(gpu: Gpu) -> int:
    """A GPU that shares the host's memory reports none, and gets the smallest size that can be judged."""
    return SMALLEST_JUDGED_MIB * _FREE_PER_BUFFER if gpu.free_mib is None else gpu.free_mib
