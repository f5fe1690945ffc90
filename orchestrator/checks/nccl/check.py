"""The nccl check: runs one collective on several jobs side by side, and compares each with its floor."""

import asyncio
import functools
from collections import Counter
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from pydantic import Field

from orchestrator.checks.base import Benchmark, Context, Facts, NcclEnv, Observation, Requires, about, passed, tested
from orchestrator.checks.gpus import gpu_readiness
from orchestrator.checks.nccl import choice
from orchestrator.checks.nccl import limits as nccl_limits
from orchestrator.checks.nccl.limits import CHECK, NVLINK_METRICS, RING_METRIC, SMALLEST_JUDGED_MIB
from orchestrator.checks.nccl.validity import valid_table, version_skew, with_data_direct
from orchestrator.diagnosis import collectives, limits, mesh
from orchestrator.diagnosis.collectives import (
    ENVIRONMENT,
    READY,
    VERSION,
    Collectives,
    Job,
    Scope,
    ScopeName,
    crowding,
    guessed,
    judge_job,
)
from orchestrator.diagnosis.peers import PEER_LOSS_PERCENT, PeerLoss
from orchestrator.diagnosis.rounds import Group, Procedure
from orchestrator.probes import mpi, nccl
from orchestrator.probes.answers import Obstacle, attempt
from orchestrator.probes.gpus import ComputeGpu, short_of_memory
from orchestrator.probes.nccl import NcclMember
from orchestrator.probes.nodes import RunState, Session
from orchestrator.record import causes
from orchestrator.record.results import Limit, Problem, Result, fault
from orchestrator.spec.fabric import Collective, Fabric
from orchestrator.spec.playbook import LimitShape

# nccl-tests holds three buffers of the largest size, and NCCL needs room of its own.
_FREE_PER_BUFFER = 5
# NCCL logs each rank's set-up and each connection that it makes. So many lines take about half of a command's output.
_LOG_LINES, _LINES_PER_RANK, _LINES_PER_PEER = 30_000, 300, 4
_ROUTES_FROM = (2, 30, 7)


@dataclass
class Launcher:
    max_mib: int
    message_mib: int | None
    iterations: int
    timeout_s: int
    own_choice: bool
    members: dict[str, NcclMember] = field(default_factory=dict)
    """By node, as it last ran over the rails."""
    versions: dict[str, str] = field(default_factory=dict)
    """Of NCCL, by node."""
    _logged: set[str] = field(default_factory=set)
    """The nodes whose log has shown RDMA, GPUDirect and every device."""

    async def measure(self, context: Context, jobs: Sequence[Job], collective: str) -> list[Result]:
        """Side by side, each against its floor."""
        busy = crowding(context.fabric, [node for job in jobs for node in job.nodes])

        def run(job: Job) -> Awaitable[list[Result]]:
            logged, share = self._to_log(context.fabric, job, collective), context.waived_share(job.group)
            test = functools.partial(self._test, job, collective, busy, logged, share)
            return tested(context, collective, [job.group], test)

        figures = await asyncio.gather(*map(run, jobs))
        return [self._judged(job, figure) for job, (figure,) in zip(jobs, figures, strict=True)]

    def _judged(self, job: Job, figure: Result) -> Result:
        if self.own_choice and job.over == "rails":
            return choice.beside_the_ring(figure)
        return figure if job.retest and guessed(figure) else judge_job(job, figure)

    async def unready(self, context: Context, alone: Job, metric: str) -> Result | None:
        """What would keep this one node out of a job."""
        session, (node,) = context.nodes.session(), alone.nodes
        member = await attempt(nccl.member(session, node, alone.over))
        if isinstance(member, Obstacle):
            return about(node, Result.of(metric, member.problem), session)
        self.members |= {node.name: member} if alone.over == "rails" else {}
        return None

    def _to_log(self, fabric: Fabric, job: Job, collective: str) -> list[str]:
        """A node logs once how it reaches the network, and again in a pair or where a failure is being narrowed."""
        gpus = fabric.gpus.count
        lines = _LINES_PER_RANK + (_LINES_PER_PEER * gpus * len(job.nodes) if collective == "alltoall" else 0)
        wanted = [name for name in job.names if job.retest or len(job.nodes) == 2 or name not in self._logged]
        return wanted[: _LOG_LINES // (lines * gpus)] if job.over == "rails" else []

    async def _test(
        self,
        job: Job,
        collective: str,
        busy: Counter[object],
        logged: Sequence[str],
        waived_share: float,
        session: Session,
        _: Group,
    ) -> list[Result]:
        """The figure and its floor, not yet compared."""
        one_platform = len({node.platform for node in job.nodes}) == 1
        fabric = session.fabric.design_of(job.nodes[0].name) if one_platform else session.fabric
        free = self.own_choice and job.over == "rails"
        members = await asyncio.gather(*(nccl.member(session, n, job.over, own_choice=free) for n in job.nodes))
        size = f"{self._size_mib(members)}M"
        sizes = ("-b", size if self.message_mib else "1M", "-e", size, "-f", "2")
        options = (*sizes, "-n", str(self.iterations), "-w", "5", "-c", "1")
        ceiling = await nccl_limits.expected(session, members, job.over, collective) if job.timed else None
        if ceiling and job.over == "rails":
            by_rails = nccl_limits.of_rails(fabric, collective, len(members), fabric.gpus.count)
            crossing = nccl_limits.across_leaves(fabric, by_rails, collective, job.nodes, busy)
            ceiling = crossing if crossing.gbytes_s < ceiling.gbytes_s else ceiling
        launch = nccl.NcclLaunch(members, job.over, collective, options, self.timeout_s, logged, self.own_choice)
        run = await nccl.run(session, launch)
        self.versions |= run.versions
        if fabric.topology.meshed and len(members) > 2 and job.over == "rails":
            _routes_by_subnet(run, self.versions)
        table = valid_table(fabric, run, every_rail=bool(ceiling and ceiling.every_rail))
        if not job.timed:
            return [passed(collective, "right values over RDMA; speed is not judged while a rail or uplink is out")]
        if free and job.retest:
            return [passed(collective, "right values; speed is not judged, as a smaller group may choose otherwise")]
        least_mib = self.message_mib or SMALLEST_JUDGED_MIB
        if not (rows := nccl_limits.judged_rows(table.rows, least_mib)):
            raise run.unreadable(f"it ran no size of {least_mib} MiB or more")
        self._logged.update(logged)
        self.members |= {member.node.name: member for member in run.launch.members if job.over == "rails"}
        shape = {"size_bytes": table.rows[-1].size_bytes, "nodes": len(members), "ranks": len(table.devices)}
        value = nccl_limits.busbw(rows)
        sizes_bytes = [row.size_bytes for row in rows]
        limit = nccl_limits.limit(fabric, collective, ceiling, len(members), len(table.devices), sizes_bytes)
        limit = limits.waived(waived_share, limit)
        if job.over == "rails" and not free and limit and limit.miss(value):
            with_data_direct(fabric, run, value)
        result = Result(
            metric=collective,
            status="pass",
            value=value,
            unit="GB/s",
            limit=limit,
            parameters={**shape, **({"over": "nvlink"} if job.over == "nvlink" else {})},
            curve=tuple((row.size_bytes, row.out_of_place.busbw_gbytes_s) for row in table.rows),
        )
        result = choice.described(result, run, table.rows[-1].size_bytes) if self.own_choice else result
        return [limits.on_platforms(result, job.nodes)]

    def _size_mib(self, members: Sequence[NcclMember]) -> int:
        """The largest power of two that every GPU has room for. A buffer that is too large can freeze a node."""
        tightest = min((gpu for member in members for gpu in member.gpus), key=self._room_mib)
        room = self._room_mib(tightest)
        if room < min(SMALLEST_JUDGED_MIB, self.message_mib or SMALLEST_JUDGED_MIB):
            raise short_of_memory(tightest)
        if room < (self.message_mib or 0):
            summary = f"{tightest} has only {tightest.free_mib} MiB free, and was left alone."
            raise Obstacle(fault(causes.GPU_BUSY, (tightest.name,), summary, "Lower `message_mib`.", "blocked"))
        return self.message_mib or 1 << (min(room, self.max_mib).bit_length() - 1)

    def _room_mib(self, gpu: ComputeGpu) -> int:
        """A GPU that shares the host's memory reports none, and gets no more than it must."""
        return self.message_mib or SMALLEST_JUDGED_MIB if gpu.free_mib is None else gpu.free_mib // _FREE_PER_BUFFER


def _routes_by_subnet(run: nccl.NcclRun, versions: Mapping[str, str]) -> None:
    """NVIDIA's playbook builds an earlier release with that routing added, so only a job that fails is refused."""
    old = [name for name in run.nodes if name in versions and tuple(map(int, versions[name].split("."))) < _ROUTES_FROM]
    if old and not (run.answer.output.ok or (run.log and any(table.rows for table in run.log.runs))):
        summary = f"NCCL {versions[old[0]]} did not connect all the nodes, though it does the two of each cable."
        remedy = "Install NCCL {}.{}.{} or later, which picks each peer's port by its subnet.".format(*_ROUTES_FROM)
        raise Obstacle(Problem(status="error", cause=mesh.NO_ROUTE, parts=tuple(old), summary=summary, next=remedy))


COLLECTIVES: tuple[Collective, ...] = get_args(Collective)
_LAUNCH_S = 30
_LAUNCHERS = RunState(dict[int, Launcher])
"""By step."""


class Nccl(Benchmark):
    """nccl-tests inside each node, over NVLink in each domain, then over the rails in each unit and on all nodes.

    The groups of a scope run side by side. One that fails is narrowed to its nodes at fault, and those are left out
    of the larger scopes. A figure counts only with the right ranks on the right hosts, no wrong values, RDMA rather
    than sockets, GPUDirect where the platform has it, and traffic on every rail that the job's shape can fill. Over
    the rails the ring algorithm is forced, and NVLink between nodes is off. The largest sizes are judged. A share is
    of the ceiling of the rails, NVLink or PCIe, whichever the job is bound by; `nvlink` and `nvlink_all_reduce` are
    the limits over NVLink. A group is also compared with its like peers. Busy GPUs are reported and left alone.

    Nodes that a bad port or switch keeps out run one collective on the rails that they have left. It has to meet all of
    the above but speed. In a ring or mesh the groups over the rails are each cable's two nodes, and then all the nodes,
    whose limit is `ring`.

    With `algorithm: auto` NCCL picks its own algorithm and media, as in a job, and the result says which. Bus bandwidth
    can then exceed line rate and hide a slow NIC, so it proves nothing of the rails. The values have to be right, and a
    figure under the ring's floor warns.
    """

    name = CHECK
    traits = ("rail-bandwidth", "gpudirect", "nvlink", "collective")
    limit_shape = LimitShape("min", "GB/s", metrics=(*COLLECTIVES, *NVLINK_METRICS, RING_METRIC), scales=True)
    uses_rails = False
    uses_gpus = True
    causes = (mesh.NO_ROUTE, choice.SLOW_CHOICE)

    collectives: tuple[Collective, ...] = Field(COLLECTIVES, min_length=1, description="Each is one launch a scope.")
    algorithm: Literal["ring", "auto"] = Field("ring", description="Over the rails. `auto` leaves it to NCCL.")
    scopes: tuple[ScopeName, ...] = Field(
        get_args(ScopeName), min_length=1, description="Where a node has one GPU, `node` runs in pairs."
    )
    group_nodes: int | None = Field(
        None, ge=1, le=100_000, description="Run groups of this many nodes over the rails, in place of the scopes."
    )
    max_mib: int = Field(
        2048, ge=SMALLEST_JUDGED_MIB, le=65536, description="The largest size; lowered where GPU memory is short."
    )
    message_mib: int | None = Field(None, ge=1, le=65536, description="Run and judge this one size, not a sweep.")
    iterations: int = Field(20, ge=1, le=1000, description="Timed iterations per size.")
    timeout_s: int = Field(300, ge=5, le=7200, description="How long one launch may take.")
    peer_loss_percent: PeerLoss = PEER_LOSS_PERCENT

    def _scopes(self, fabric: Fabric) -> list[Scope]:
        if fabric.topology.meshed:
            return [*self._off_the_rails(fabric), *mesh.scopes(fabric, self.scopes)]
        if self.group_nodes:
            return [scope for scope in [collectives.of_size(fabric, self.group_nodes)] if scope]
        return collectives.by_name(fabric, self.scopes)

    def _off_the_rails(self, fabric: Fabric) -> list[Scope]:
        return [scope for scope in collectives.by_name(fabric, self.scopes) if scope[0].over != "rails"]

    def absent(self, fabric: Fabric) -> str | None:
        if self.algorithm == "auto" and fabric.topology.meshed and len(fabric.nodes) > 2:
            return "without a switch, only NCCL's ring can follow the cables"
        if (why := super().absent(fabric)) or self._scopes(fabric):
            return why
        alone = fabric.gpus.count == 1 and not collectives.networked(fabric)
        return "a single GPU has no peer" if alone else "the design has no group of the kind that this step runs"

    def requires(self, fabric: Fabric) -> Requires:
        tools = ("nvidia-smi", *gpu_readiness.on_host(fabric, *map(nccl.program, self.collectives)))
        media = {scope[0].over for scope in self._scopes(fabric)}
        launcher = (*mpi.tools(fabric), "ip") if media - {"node"} else ()
        return Requires(tools=(*tools, *launcher), locked_memory="rails" in media)

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        """Those of the largest scope under the collectives' own names, and the others after their scope's first job."""
        scopes = self._scopes(fabric)
        if fabric.topology.meshed:  # The cables are alike.
            scopes = list({(len(scope[0].nodes), scope[0].over): scope for scope in scopes}.values())
        found = {
            name if scope is scopes[-1] else f"{name}, {scope[0].name}": self._planned(fabric, scope, scope[0], name)
            for scope in scopes
            for name in self.collectives
            if mesh.can_run(fabric, scope[0], name)
        }
        if self.algorithm == "auto" and scopes and scopes[-1][0].over == "rails":
            found = {name: choice.floor(limit) for name, limit in found.items()}
        return limits.known(**found)

    def _planned(self, fabric: Fabric, scope: Scope, job: Job, collective: str) -> Limit | None:
        nodes, ceiling = len(job.nodes), nccl_limits.of_nvlink(fabric)
        if job.over == "rails":
            busy = collectives.crowding(fabric, [node for each in scope for node in each.nodes])
            rails = nccl_limits.of_rails(fabric, collective, nodes, fabric.gpus.count)
            ceiling = nccl_limits.across_leaves(fabric, rails, collective, job.nodes, busy)
        sizes_mib = (
            [self.message_mib] if self.message_mib else [max(self.max_mib // 2, SMALLEST_JUDGED_MIB), self.max_mib]
        )
        sizes_bytes = [size << 20 for size in sizes_mib]
        return nccl_limits.limit(fabric, collective, ceiling, nodes, nodes * fabric.gpus.count, sizes_bytes)

    def estimate_s(self, fabric: Fabric) -> float:
        scopes = self._scopes(fabric)
        pairs = 3 if scopes and self._lone_three(fabric, scopes[-1]) else 0
        return _LAUNCH_S * (len(self.collectives) * len(scopes) + pairs)

    def hang_s(self, fabric: Fabric) -> float:
        return collectives.bisection_s(len(fabric.nodes), lambda _: self.timeout_s)

    def _lone_three(self, fabric: Fabric, jobs: Scope) -> bool:
        """Whether `node` is to run in pairs, and three nodes on a switch make only one group."""
        wanted = "node" in self.scopes and not self.group_nodes and fabric.gpus.count == 1
        return wanted and not fabric.topology.meshed and [(len(j.nodes), j.over) for j in jobs] == [(3, "rails")]

    def procedure(self, context: Context) -> Procedure[None]:
        fabric, jobs = context.fabric, Collectives(context, self.peer_loss_percent, self.collectives)
        if not fabric.topology.meshed:
            last = yield from jobs.run(self._scopes(fabric))
            if self._lone_three(fabric, last) and jobs.left_out.keys().isdisjoint(last[0].names):
                yield from mesh.in_pairs(context, last[0], self.collectives[0], self.peer_loss_percent)
            return
        yield from jobs.run(self._off_the_rails(fabric))
        yield from mesh.run(context, self.peer_loss_percent, self.collectives, self.scopes, jobs.left_out)

    async def restore(self, context: Context, jobs: Sequence[Job], metric: str) -> None:
        if context.fabric.slurm:  # Its ranks are under no watchdog.
            await asyncio.gather(*(mpi.stop_orphans(context.nodes.session(), job.names) for job in jobs))

    async def measure(self, context: Context, jobs: Sequence[Job], metric: str) -> Sequence[Observation]:
        fresh = Launcher(self.max_mib, self.message_mib, self.iterations, self.timeout_s, self.algorithm == "auto")
        launcher = _LAUNCHERS.of(context.nodes).setdefault(context.step.number, fresh)
        if metric == READY:
            new = (job for job in jobs if job.name not in launcher.members)
            unready = await asyncio.gather(*(launcher.unready(context, job, self.collectives[0]) for job in new))
            return [result for result in unready if result]
        if metric == VERSION:
            skew = version_skew(launcher.versions)
            return [about(Group("versions", skew.parts), Result.of(VERSION, skew))] if skew else []
        if metric == ENVIRONMENT and launcher.own_choice:  # It has proved nothing of the rails.
            return []
        if metric == ENVIRONMENT:
            proved = {name: launcher.members[name] for job in jobs for name in job.names}
            return [
                *(Facts(name, {"nccl": version}) for name, version in launcher.versions.items()),
                *(Facts(name, {"hostname": member.full_hostname}) for name, member in proved.items()),
                *([NcclEnv({name: member.job_env for name, member in proved.items()})] if proved else []),
            ]
        return await launcher.measure(context, jobs, metric)
