"""The checks that run perftest between ports: pair by pair, on all rails, under full load and many into one."""

import functools
import statistics
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from pydantic import Field

from orchestrator.checks.base import Benchmark, Context, Requires, about
from orchestrator.checks.gpus import gpu_readiness
from orchestrator.checks.perftest import runs
from orchestrator.checks.perftest.runs import BANDWIDTH_TOOL, Memory, Writes
from orchestrator.diagnosis import limits, schedule
from orchestrator.diagnosis.limits import is_unsettled
from orchestrator.diagnosis.load import (
    MOST_QUEUE_PAIRS,
    RECEIVED,
    TOTAL,
    UNDER_LOAD,
    FullLoad,
    ManyToOne,
    incast_remedy,
    with_totals,
)
from orchestrator.diagnosis.peers import PEER_LOSS_PERCENT, PeerLoss
from orchestrator.diagnosis.retests import PathRetests
from orchestrator.diagnosis.rounds import Group, Known, Path, Procedure, blocked, of_subject
from orchestrator.probes import gpus
from orchestrator.record import causes
from orchestrator.record.results import Limit, Result, amount, fault, path_name
from orchestrator.spec.fabric import Fabric
from orchestrator.spec.playbook import LimitShape
from orchestrator.topology.model import Port
from orchestrator.topology.parts import Part

# Owners have measured about 13 Gb/s on each half, https://github.com/NVIDIA/dgx-spark-playbooks/pull/108
_THROTTLED_GBPS = (10, 16)


def throttled(fabric: Fabric, results: Mapping[Path, Result]) -> Iterator[tuple[Path, Result]]:
    """The failed results that show it, with that as their cause."""
    low, high = _THROTTLED_GBPS
    receiving = {path.target for path, result in results.items() if result.status == "pass"}
    sending = {path.source for path, result in results.items() if not low <= (result.value or 0) <= high}
    for path, result in results.items() if fabric.halves else ():
        port = path.source
        if result.status == "fail" and result.value and port in receiving and port not in sending:
            summary = f"{port} receives at full speed, and sends only {amount(result.value, 'Gb/s')}."
            remedy = (
                f"Reboot {port.node} with its cables in place. If it stays so, update its firmware and leave it "
                "without power for a minute."
            )
            problem = fault(causes.SPARK_TX_THROTTLE, (Part.rail(port.node, port.rail),), summary, remedy)
            yield path, result.showing(problem)


# What one run costs beyond its traffic: connecting, and on a GPU making a context and registering its memory.
_SET_UP_S: dict[Memory, float] = {"host": 2, "gpu": 5}
_SHORT_S = 2
_SMALL_BYTES = 64
PAIRS = (
    "`all` tests every pair of ports on a rail, in 2(N-1) rounds or more. `rotating` takes other partners in each run."
)


def perftest_tools(fabric: Fabric) -> tuple[str, ...]:
    """What a run of perftest is prepared and checked with."""
    return (*(("ip", "ping") if fabric.addressed else ()), *(() if fabric.infiniband else ("ethtool",)), "taskset")


def best_memory(fabric: Fabric) -> Memory:
    return "gpu" if fabric.gpus.count and fabric.gpus.gpudirect else "host"


class Bandwidth(Benchmark):
    limit_shape = LimitShape("min", "Gb/s")

    seconds: int = Field(4, ge=1, le=3600, description="How long each path is loaded. The middle half is measured.")
    size_bytes: int = Field(65536, ge=1, le=2**30, description="The size of each write.")
    queue_pairs: int = Field(4, ge=1, le=256, description="One alone cannot always fill a fast link.")
    peer_loss_percent: PeerLoss = PEER_LOSS_PERCENT

    def buffer(self, fabric: Fabric) -> Memory:
        return best_memory(fabric)

    def writes(self, fabric: Fabric) -> Writes:
        return Writes(self.seconds, self.size_bytes, self.queue_pairs, self.buffer(fabric))

    def peer_loss(self, fabric: Fabric) -> int | None:
        """Paths that fill their links are alike. From the host memory of a GPU server, healthy ones are not."""
        return self.peer_loss_percent if self.buffer(fabric) == best_memory(fabric) else None

    @abstractmethod
    def rounds(self, field: schedule.Field) -> list[schedule.Paths]: ...

    def requires(self, fabric: Fabric) -> Requires:
        on_gpu = self.buffer(fabric) == "gpu"
        own = ("nvidia-smi", *gpu_readiness.on_host(fabric, BANDWIDTH_TOOL)) if on_gpu else (BANDWIDTH_TOOL,)
        pairing = ("rdma_topo",) if on_gpu and gpus.paired_by_rdma_topo(fabric) else ()
        tools = (*perftest_tools(fabric), *own, *pairing)
        return Requires(tools=tools, root=bool(pairing), locked_memory=True, gpu_perftest=on_gpu)

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        return limits.known(bandwidth=self.port_limit(fabric))

    def port_limit(self, fabric: Fabric) -> Limit | None:
        """Halves need not split their port's rate evenly, so only their sum is compared with healthy hardware."""
        limit = limits.of_port(fabric, self.rail_limit(fabric))
        return limits.floor_only(limit) if fabric.halves else limit

    def rail_limit(self, fabric: Fabric) -> Limit | None:
        """A check with no limit of its own takes that of a rail by itself."""
        alone = GpuDirectBandwidth.name if self.buffer(fabric) == "gpu" else WriteBandwidth.name
        metric = "rail" if self.limit_shape and self.limit_shape.metrics else ""
        key = f"{self.name}.{metric}" if metric else self.name
        return limits.of_line_rate(fabric, self.name, metric) or limits.borrowed(
            limits.of_line_rate(fabric, alone, ""), key
        )

    def estimate_s(self, fabric: Fabric) -> float:
        return len(self.rounds(schedule.Field.whole(fabric))) * (self.seconds + _SET_UP_S[self.buffer(fabric)])

    def what(self, fabric: Fabric) -> str:
        """The figure, in words."""
        return "GPUDirect bandwidth" if self.buffer(fabric) == "gpu" else "Write bandwidth"

    async def measure(self, context: Context, paths: Sequence[Path], metric: str) -> list[Result]:
        return self.compare(context, paths, await runs.bandwidth(context.nodes, paths, self.writes(context.fabric)))

    def compare(self, context: Known, paths: Sequence[Path], figures: Sequence[Result]) -> list[Result]:
        """Each path of a round with line rate, or with its part of the uplinks."""
        fabric, limit, what = context.fabric, self.port_limit(context.fabric), self.what(context.fabric)
        expected = schedule.expected_gbps(fabric, paths)
        floors = {gbps: limits.of_expected(fabric, limit, gbps) for gbps in set(expected.values())}
        results = {
            path: limits.judge_path(
                fabric, path, each, limits.waived(context.waived_share(path), floors[expected[path]]), what
            )
            for path, each in zip(paths, figures, strict=True)
        }
        # Across the spines each half takes an uplink of its own, and the other must not make up for a slow one.
        for halves in schedule.by_rail(path for path in paths if fabric.halves and not schedule.ways(fabric, path)):
            results |= zip(halves, as_one_port([results[path] for path in halves]), strict=True)
        return list(results.values())


def as_one_port(halves: Sequence[Result]) -> Sequence[Result]:
    """The halves of a port need not split its rate evenly, so where their sum is enough, both are."""
    spare = [half.value - half.limit.min for half in halves if half.value and half.limit and half.limit.min]
    if len(spare) < max(2, len(halves)) or not min(spare) < 0 <= sum(spare):
        return halves
    passed = {"status": "pass", "problem": None, "limit": None, "reason": "the sum of the halves is within its limit"}
    return [half.model_copy(update=passed) for half in halves]


class PairBandwidth(Bandwidth):
    """Each path has to reach line rate by itself."""

    pairs: schedule.Pairs = Field("rotating", description=PAIRS)

    def rounds(self, field: schedule.Field) -> list[schedule.Paths]:
        return schedule.pairwise(field, self.pairs)

    def shortened(self) -> Self | None:
        return self.having(seconds=_SHORT_S) if self.seconds > _SHORT_S else None

    def procedure(self, context: Context) -> Procedure[None]:
        fabric, field = context.fabric, schedule.field(context, "bandwidth")
        yield from field.left_out
        from_host, loss_percent = self.buffer(fabric) == "host", self.peer_loss(fabric)
        retests = PathRetests(
            context, crowding_expected=from_host, peer_loss_percent=loss_percent, what=self.what(fabric)
        )
        results = yield from retests.run(self.rounds(field))
        results |= throttled(fabric, results)
        yield from results.values()
        limit = self.rail_limit(fabric)
        for planes in schedule.by_rail(results if fabric.planes > 1 else ()):
            ends = tuple(str(Part.rail(end.node, end.rail)) for end in (planes[0].source, planes[0].target))
            parts = [results[path] for path in planes]
            if len(parts) == fabric.planes and all(part.value is not None for part in parts):
                own = limits.waived(statistics.fmean(map(context.waived_share, planes)), limit)
                yield of_subject(Group(path_name(*ends), ends), summed("sum", parts, own))


def summed(metric: str, parts: Sequence[Result], limit: Limit | None) -> Result:
    """Where the sum is low because a part is, it only repeats that part's problem."""
    value = round(sum(part.value or 0 for part in parts), 6)
    evidence = tuple(evidence for part in parts for evidence in part.evidence)
    origin = parts[0].carried_from if all(part.carried_from for part in parts) else None
    result = Result(
        metric=metric, status="pass", value=value, unit="Gb/s", limit=limit, evidence=evidence, carried_from=origin
    )
    failed = (part.problem for part in sorted(parts, key=is_unsettled) if part.status == "fail" or is_unsettled(part))
    # Misses that were put down to noise account for no more than their own shortfall.
    noisy = {
        part.problem: part.limit.min * part.limit.miss(part.value)
        for part in parts
        if part.problem and part.value and part.limit and part.limit.min
    }
    excuse = next(iter(noisy), None) if limit and not limit.miss(value + sum(noisy.values())) else None
    return result.showing(next(failed, excuse) if limit and limit.miss(value) else None)


class WriteBandwidth(PairBandwidth):
    """ib_write_bw from host memory, on each rail and in each direction. The planes of a rail run together.

    The figure counts only if the run used the right port and the full RDMA MTU, and both ports' counters moved. On
    switches the rails run side by side, and a path that misses its limit there is retested with more room.
    """

    name = "write-bw"
    traits = ("rail-bandwidth",)

    def buffer(self, fabric: Fabric) -> Memory:
        return "host"


def no_gpudirect(fabric: Fabric) -> str | None:
    if not fabric.gpus.count:
        return "the inventory has no GPUs"
    return None if fabric.gpus.gpudirect else "the platform has no GPUDirect"


class GpuDirectBandwidth(PairBandwidth):
    """ib_write_bw from the memory of each rail's own GPU, on the paths of `write-bw`.

    It uses Data Direct, DMA-BUF or peermem, as the platform, the driver and the perftest build allow, and never falls
    back to host memory.
    """

    name = "gpudirect-bw"
    traits = ("rail-bandwidth", "gpudirect")

    def absent(self, fabric: Fabric) -> str | None:
        return super().absent(fabric) or no_gpudirect(fabric)


def _over_five_switches(limit: Limit) -> Limit:
    return limit.having(max=round((limit.max or 0) * 5 / 3, 2), healthy=None, basis=f"five thirds of {limit.basis}")


class WriteLatency(Benchmark):
    """ib_write_lat from host memory, on each rail and in each direction. The average one-way time is judged.

    A path between two leaves takes three switches, and has the limit `across_spines` where there is one. One
    between two pods takes five, and has five thirds of that.
    """

    name = "write-lat"
    limit_shape = LimitShape("max", "us", shares=False, metrics=("across_spines",))

    size_bytes: int = Field(8, ge=1, le=2**23, description="The size of each write.")
    iterations: int = Field(1000, ge=5, le=1_000_000, description="Round trips per path.")
    pairs: schedule.Pairs = Field("rotating", description=PAIRS)

    def requires(self, fabric: Fabric) -> Requires:
        return Requires(tools=(*perftest_tools(fabric), runs.LATENCY_TOOL), locked_memory=True)

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        near, far = (limits.derive(fabric, self.name, metric) for metric in ("", "across_spines"))
        own = fabric.topology.spines and f"{self.name}.across_spines" in fabric.limits
        # Healthy figures are from direct cables, and a switch adds to them.
        return limits.known(
            latency=near if fabric.topology.switchless else limits.floor_only(near), across_spines=far if own else None
        )

    def estimate_s(self, fabric: Fabric) -> float:
        return 2 * len(self._rounds(schedule.Field.whole(fabric)))

    def _rounds(self, field: schedule.Field) -> list[schedule.Paths]:
        """One small write at a time loads nothing, so without switches too the rails run side by side."""
        rounds = schedule.pairwise(field, self.pairs)
        if self.size_bytes > _SMALL_BYTES or not field.fabric.topology.switchless:
            return rounds
        rails = schedule.by_rail(path for paths in rounds for path in paths)
        return schedule.pack(field.fabric, rails, schedule.own_ports)

    def procedure(self, context: Context) -> Procedure[None]:
        field = schedule.field(context, "latency")
        yield from field.left_out
        results = yield from PathRetests(context, crowding_expected=True).run(self._rounds(field))
        yield from results.values()

    async def measure(self, context: Context, paths: Sequence[Path], metric: str) -> list[Result]:
        fabric, known = context.fabric, self.limits(context.fabric)
        near = known.get("latency")
        far = known.get("across_spines", near)
        by_hop = {"spine": far, "core": far and _over_five_switches(far)}
        results = await runs.latency(context.nodes, paths, self.size_bytes, self.iterations)
        return [
            limits.judge_path(
                fabric,
                path,
                result,
                by_hop.get(fabric.topology.route(path.source, path.target).hop, near),
                "Write latency",
            )
            for path, result in zip(paths, results, strict=True)
        ]


class AllRails(Bandwidth):
    """ib_write_bw on every rail at once, judged per rail and in sum. It finds what the rails of a node share."""

    name = "all-rails"
    traits = ("rail-bandwidth", "gpudirect")
    limit_shape = LimitShape("min", "Gb/s", metrics=("rail", "total"))

    memory: Memory = Field("gpu", description="Where the buffers are. Host memory can seldom feed every rail.")

    def buffer(self, fabric: Fabric) -> Memory:
        return self.memory

    def rounds(self, field: schedule.Field) -> list[schedule.Paths]:
        return schedule.node_by_node(field)

    def absent(self, fabric: Fabric) -> str | None:
        return super().absent(fabric) or (no_gpudirect(fabric) if self.memory == "gpu" else None)

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        each = self.port_limit(fabric)
        if fabric.cables_share_pcie:
            each = limits.of_expected(fabric, each, _node_gbps(fabric) / len(fabric.subnets))
        return limits.known(bandwidth=each, total=self._total_limit(fabric))

    def _total_limit(self, fabric: Fabric) -> Limit | None:
        if fabric.cables_share_pcie:
            of = f"{amount(fabric.speed_gbps, 'Gb/s')}, as the cables share their PCIe links"
            return limits.as_guess(limits.derive(fabric, self.name, "total", fabric.speed_gbps, of))
        of = f"{fabric.rails} x {amount(fabric.speed_gbps, 'Gb/s')}"
        return limits.derive(fabric, self.name, "total", fabric.rails * fabric.speed_gbps, of)

    def what(self, fabric: Fabric) -> str:
        return f"{super().what(fabric)} under full load"

    def procedure(self, context: Context) -> Procedure[None]:
        fabric, whole = context.fabric, set[Port]()
        # On switches a node takes part with all its rails or not at all, so that its partner's sum is whole.
        for node in fabric.nodes:
            held = {port.name: reason for port in node.ports if (reason := context.blocker(port))}
            if held and any(map(fabric.topology.leaf, node.ports)):
                yield blocked(Group(node.name, tuple(held)), TOTAL, next(iter(held.values())))
            else:
                whole.update(node.ports)
        field = schedule.field(context, "bandwidth", whole)
        yield from field.left_out
        retests = PathRetests(
            context, whole_nodes=True, peer_loss_percent=self.peer_loss(fabric), what=self.what(fabric)
        )
        yield from with_totals(retests, self.rounds(field), functools.partial(self._total, context))

    async def measure(self, context: Context, paths: Sequence[Path], metric: str) -> list[Result]:
        rails = await super().measure(context, paths, metric)
        return [self._total(context, paths, rails)] if metric == TOTAL else rails

    def _total(self, context: Context, paths: Sequence[Path], rails: Sequence[Result]) -> Result:
        fabric, node = context.fabric, paths[0].source.node
        subject = Group(node, tuple(part for rail in rails for part in rail.parts))
        if sum(rail.value is not None for rail in rails) < len(fabric.subnets):
            # The rail that has no figure blocks what it has to. Its partner may be sound.
            direct = fabric.topology.far_end(paths[0].source)
            return blocked(subject if direct else Group(node, ()), TOTAL, "not every rail was measured")
        possible_gbps = sum(_unwaived_gbps(rail.limit) or fabric.port_gbps for rail in rails)
        share = min(1, round(possible_gbps / _node_gbps(fabric), 6))
        limit = limits.part_of(self._total_limit(fabric), share, "scaled to its part of the uplinks")
        limit = limits.waived(statistics.fmean(map(context.waived_share, paths)), limit)
        parameters = {name: value for name, value in rails[0].parameters.items() if name != "hop"}
        total = summed("total", rails, limit).having(parameters=parameters)
        if not total.problem:
            remedy = "Each rail passes alone, so look at what they share: PCIe links and memory."
            total = limits.judge(total, limit, subject.parts, f"The sum of the rails sending from {node} is", remedy)
        return about(subject, total)


def _node_gbps(fabric: Fabric) -> float:
    return fabric.speed_gbps * (1 if fabric.cables_share_pcie else fabric.rails)


def _unwaived_gbps(limit: Limit | None) -> float | None:
    return limit.reference / limit.waived_share if limit and limit.reference else None


class Load(Bandwidth):
    """Every port sends and receives at once, across the spines, from GPU memory where the platform can.

    Each path has to reach its share of the uplinks at the accepted oversubscription. A leaf with few ports would leave
    uplinks untried, so there are then up to eight loads. Where full leaves are oversubscribed, a part-filled one also
    gets a load in which they send less. After a miss the load is repeated with other partners, inside the leaves, and
    with more queue pairs, to tell a port from uplinks and hashing from lost capacity.

    From host memory it loads one rail at a time, or all the rails of a leaf where the hosts can feed them at once.
    """

    name = "load"
    traits = ("rail-bandwidth", "gpudirect", "uplinks", "full-load")

    queue_pairs: int = Field(8, ge=1, le=MOST_QUEUE_PAIRS, description="More of them spread better over the uplinks.")

    def absent(self, fabric: Fabric) -> str | None:
        return super().absent(fabric) or (
            None if fabric.topology.leaves and len(fabric.nodes) > 1 else "there is no switch"
        )

    def rounds(self, field: schedule.Field) -> list[schedule.Paths]:
        return schedule.load_rounds(field, field.fabric.rails if self.buffer(field.fabric) == "gpu" else 1)

    def gaps(self, fabric: Fabric, *, handover: bool) -> list[Result]:
        return schedule.idle_uplinks(fabric)

    def estimate_s(self, fabric: Fabric) -> float:
        return super().estimate_s(fabric) * schedule.loads_needed(schedule.Field.whole(fabric))

    def what(self, fabric: Fabric) -> str:
        return UNDER_LOAD

    def procedure(self, context: Context) -> Procedure[None]:
        field, from_gpus = schedule.field(context, "bandwidth", crowding=True), self.buffer(context.fabric) == "gpu"
        yield from field.left_out
        yield from FullLoad(context, field, from_gpus, self.queue_pairs, self.peer_loss_percent).run()


# Of an even share. Congestion control is not quite fair, but it gives every sender far more than this.
_STARVED = 0.2


class Incast(Bandwidth):
    """Several ports send to one at once, for every port in turn. Together they have to fill it, and none may starve.

    Without working PFC and ECN the sum collapses, though each sender reaches line rate by itself.
    """

    name = "incast"
    traits = ("rail-bandwidth", "gpudirect", "uplinks")

    senders: int = Field(2, ge=2, le=32, description="Senders into each port. It takes about as many rounds.")

    def absent(self, fabric: Fabric) -> str | None:
        if why := super().absent(fabric) or (None if len(fabric.nodes) > 2 else "it takes two senders and a receiver"):
            return why
        return None if any(len(network) > 2 for network in fabric.topology.networks) else "there is no switch"

    def rounds(self, field: schedule.Field) -> list[schedule.Paths]:
        rounds = schedule.many_to_one(field, self.senders)
        return rounds if self.buffer(field.fabric) == "gpu" else schedule.one_rail_at_a_time(rounds)

    def limits(self, fabric: Fabric) -> dict[str, Limit]:
        return limits.known(**{RECEIVED: self.port_limit(fabric)})

    def what(self, fabric: Fabric) -> str:
        return "By itself, bandwidth"

    def procedure(self, context: Context) -> Procedure[None]:
        field, from_gpus = schedule.field(context, RECEIVED, crowding=True), self.buffer(context.fabric) == "gpu"
        yield from field.left_out
        yield from ManyToOne(context, field, from_gpus, self.peer_loss_percent).run(self.rounds(field))

    async def measure(self, context: Context, paths: Sequence[Path], metric: str) -> list[Result]:
        if metric != RECEIVED:
            return await super().measure(context, paths, metric)
        fabric, limit = context.fabric, self.port_limit(context.fabric)
        measured = await runs.bandwidth(context.nodes, paths, self.writes(fabric))
        flows = dict(zip(paths, measured, strict=True))
        expected = schedule.expected_gbps(fabric, paths)
        results: list[Result] = []
        for rail in schedule.bundles(paths, lambda path: (path.target.node, path.target.rail)):
            ports = []
            for group in schedule.bundles(rail, lambda path: path.target):
                share = min(1, sum(expected[path] for path in group) / fabric.port_gbps)
                floor = limits.part_of(limit, share, "scaled to its part of the uplinks")
                sent = statistics.fmean(map(context.waived_share, group))
                floor = limits.waived(min(sent, context.waived_share(group[0].target)), floor)
                ports += judge_incast(fabric, group[0].target, [flows[path] for path in group], floor)
            results += as_one_port(ports) if fabric.halves else ports
        return results


def judge_incast(fabric: Fabric, port: Port, flows: Sequence[Result], limit: Limit | None) -> list[Result]:
    if broken := [flow.having(metric=RECEIVED) for flow in flows if flow.value is None]:
        return broken
    shares = ", ".join(f"{flow.value:.0f} from {flow.parts[0]}" for flow in flows)
    changes = {"reason": shares, "parameters": flows[0].parameters | {"senders": len(flows)}}
    measured = summed(RECEIVED, flows, None).model_copy(update=changes)
    remedy = incast_remedy(fabric)
    what = f"With {len(flows)} senders at once ({shares}), {port} receives"
    result = limits.judge(measured, limit, (port.name,), what, remedy)
    fair_gbps = (measured.value or 0) / len(flows)
    if not result.problem and min(flow.value or 0 for flow in flows) < _STARVED * fair_gbps:
        summary = f"With {len(flows)} senders at once into {port}, one starves ({shares})."
        result = result.showing(fault(causes.BELOW_LIMIT, (port.name,), summary, remedy))
    return [about(port, result)]
