"""How fast a collective runs, from what the wire and the links inside a node can carry."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from orchestrator.sim.switches import crossing_gbps
from orchestrator.sim.tools import nvlink
from orchestrator.sim.tools.cuda import peer_copy_gbytes_s
from orchestrator.sim.tools.nccl.paths import Paths
from orchestrator.sim.tools.nccl.ranks import Member

PAYLOAD_SHARE = 0.98
STAGED_SHARE = 0.4
"""What is left when the data is copied through host memory on its way."""
SOCKET_GBPS = 20.0
PCIE_RING_SHARE = 0.85
NVLINK_SHARP_GAIN = 1.3
"""The NVLink switch does an all-reduce's sums itself."""
LOCAL_COPY_GBYTES_S = 1400.0


@dataclass(frozen=True)
class Collective:
    bus_factor: Callable[[int], float]
    """Bus bandwidth over algorithm bandwidth, for a number of ranks."""
    efficiency: float
    """Of the wire's payload rate. Calibrated on two Stations; all_gather has no figure, and borrows all_reduce's."""
    reduction: str = "none"
    root: int = -1
    split: bool = False
    """The size is divided among the ranks."""
    checks_in_place: bool = True


COLLECTIVES = {
    "all_reduce_perf": Collective(lambda n: 2 * (n - 1) / n, 0.94, "sum"),
    "all_gather_perf": Collective(lambda n: (n - 1) / n, 0.94, split=True),
    "broadcast_perf": Collective(lambda n: 1, 1.0, root=0),
    "sendrecv_perf": Collective(lambda n: 1, 1.0, "sum", checks_in_place=False),
    "alltoall_perf": Collective(lambda n: (n - 1) / n, 0.818, split=True, checks_in_place=False),
}


@dataclass(frozen=True)
class Pace:
    algbw_gbytes_s: float
    """For very large sizes."""
    latency_us: float
    wire_share: float
    """The bytes that each node sends to the network for one byte of size."""


def _node_gbytes_s(paths: Paths) -> float:
    """What the slowest node sends. NCCL deals its data evenly, so the slowest rail paces the others."""
    if paths.sockets:
        return min(SOCKET_GBPS, *(0.94 * end.speed_gbps for ends in paths.sockets for end in ends)) / 8
    flows = [flow for hop in paths.flows for flow in hop]
    staged = 1 if flows[0].source.port.host.hardware.unified_memory else STAGED_SHARE
    slowest_gbps = min(flow.rate_gbps * (1 if flow.source.gpu and flow.sink.gpu else staged) for flow in flows)
    return len(paths.flows[0]) * slowest_gbps / 8


def _exchange_gbytes_s(paths: Paths) -> float:
    """What the uplinks let a node send to all the others at once. A ring leaves each leaf only once."""
    nodes, limits_gbps = len(paths.flows), [math.inf]
    for lane in zip(*paths.flows, strict=True):
        for switch, inside in Counter(flow.source.port.switch for flow in lane).items():
            if switch and inside < nodes:
                # The leaf's rails have its uplinks between them.
                rails = len({port.rail for port in switch.design.ports}) * len(lane[0].source.port.halves)
                limits_gbps.append(crossing_gbps(switch) / rails / inside * (nodes - 1) / (nodes - inside))
    return len(paths.flows[0]) * PAYLOAD_SHARE * min(limits_gbps) / 8


def _over_nvlink(member: Member) -> bool:
    return bool(nvlink.copy_gbytes_s(member.first.console.world, member.host, member.first.gpu))


def _inside_gbytes_s(members: list[Member]) -> float:
    rates = [
        peer_copy_gbytes_s(one.console.world, member.host, one.gpu, other.gpu)
        for member in members
        for one, other in pairwise(member.ranks)
    ]
    return min(rates, default=math.inf) * (1 if _over_nvlink(members[0]) else PCIE_RING_SHARE)


def pace(program: str, members: list[Member], paths: Paths) -> Pace:
    collective, first = COLLECTIVES[program], members[0].first
    ranks, local = sum(len(member.ranks) for member in members), max(len(member.ranks) for member in members)
    if ranks == 1:
        return Pace(LOCAL_COPY_GBYTES_S, 4, 0)
    free_to_choose = program == "all_reduce_perf" and first.env.get("NCCL_ALGO", "").lower() != "ring"
    bus_gbytes_s = _inside_gbytes_s(members)
    if free_to_choose and _over_nvlink(members[0]):
        bus_gbytes_s *= NVLINK_SHARP_GAIN
    bus_factor, wire_share = collective.bus_factor(ranks), 0.0
    if paths.flows or paths.sockets:
        if local > 1 and _over_nvlink(members[0]):
            bus_gbytes_s *= local / (local - 1)  # in each node, one step of a ring takes the network instead
        wire_share, node_gbytes_s = bus_factor, _node_gbytes_s(paths)
        if free_to_choose and len(members) == 2:
            wire_share = 1  # a tree sends each node's sum across just once
        elif program == "alltoall_perf":
            wire_share = local * (ranks - local) / ranks
            node_gbytes_s = min(node_gbytes_s, _exchange_gbytes_s(paths)) if paths.flows else node_gbytes_s
        bus_gbytes_s = min(bus_gbytes_s, node_gbytes_s * bus_factor / wire_share)
    share = collective.efficiency * min(member.host.software.nccl_share for member in members)
    if math.isinf(bus_gbytes_s):  # one GPU in each node, and NVLink between them
        bus_gbytes_s = min(nvlink.copy_gbytes_s(first.console.world, m.host, m.first.gpu) for m in members)
    return Pace(bus_gbytes_s * share / bus_factor, 10 + 6 * math.log2(ranks), wire_share)
